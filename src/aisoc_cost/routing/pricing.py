"""A direct call's figure, from the bundled gateway's calculator, whose rates are remembered for a minute."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from operator import mul

from msgspec import Struct

from aisoc_cost.cost.money import NANO_PER_USD
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.size import parts, word
from aisoc_cost.dialects.usage import Json
from aisoc_cost.routing.providers import Target

# In dollars: the total, the total before any discount or margin, and tools' fees. Zeros if there is no price.
Figure = tuple[float, float, float]
# The rates of plain input, output, cache reads and cache writes: in the total, and before any discount or margin.
_Rates = tuple[list[float], list[float]]
_MOST_OUTPUT = 2**17


class Question(Struct, frozen=True):
    target: Target
    model: str | None
    """As the reply names it."""
    usage: Usage
    search_context_size: str | None = None


class Calculator:
    """Rates may depend on the hour and on the prompt's size, so they are cached for a minute, by range of size."""

    def __init__(self, post: Callable[[Json], Awaitable[list[Figure] | None]]) -> None:
        self._post, self._minute = post, 0
        self._rates: dict[object, _Rates] = {}
        self._asked: Counter[object] = Counter()

    async def price(self, question: Question) -> Figure | None:
        """None if the gateway did not answer in time."""
        usage = question.usage
        if (minute := int(time.time() // 60)) != self._minute:
            self._minute, self._rates, self._asked = minute, {}, Counter()
        if usage.other or usage.steps or (usage.output or 0) > _MOST_OUTPUT or usage.input < 4:
            return await self._ask(question)
        key, rates = (question.target, question.model, usage.service_tier, usage.input.bit_length()), self._rates
        if known := rates.get(key):
            figure = _figure(known, usage)
            if not (_is_halfway(figure[0]) or _is_halfway(figure[1])):
                return figure
        self._asked[key] += 1
        # Learning the rates takes seven prices from the calculator, so it is done only for the second such call.
        if self._asked[key] != 2:
            return await self._ask(question)
        if (figures := await self._post(_request_body(question, probes := _probes(usage)))) is None:
            return None
        learned = _solve(probes, figures, 0), _solve(probes, figures, 1)
        if all(_agree(_figure(learned, probe), figure) for probe, figure in zip(probes, figures, strict=True)):
            rates[key] = learned
        return figures[-1]

    async def _ask(self, question: Question) -> Figure | None:
        figures = await self._post(_request_body(question, [question.usage]))
        return figures[0] if figures else None


def search_context_size(body: Fields) -> str | None:
    options = (*parts(body.get("web_search_options")), *parts(body.get("tools")))
    return next(filter(None, (word(one.get("search_context_size")) for one in options)), None)


def _request_body(question: Question, usages: list[Usage]) -> Json:
    facts = {"answered_by": question.model, "search_context_size": question.search_context_size}
    return question.target.pricing | facts | {"usages": usages}


def _probes(usage: Usage) -> list[Usage]:
    """Four calls that each show one rate, a mixed one at each end of the range of sizes, and the call itself."""
    least, most = 1 << usage.input.bit_length() - 1, (1 << usage.input.bit_length()) - 1
    counts = [(most, 0, 0, 0), (most, _MOST_OUTPUT, 0, 0), (most, 0, most, 0), (most, 0, 0, most)]
    counts += [(size, 7, size // 2, size // 4) for size in (least, most)]
    return [*(Usage(*one, service_tier=usage.service_tier) for one in counts), usage]


def _solve(probes: list[Usage], figures: list[Figure], which: int) -> list[float]:
    plain, with_output, read, written = (figure[which] for figure in figures[:4])
    size = probes[0].input
    return [plain / size, (with_output - plain) / _MOST_OUTPUT, read / size, written / size]


def _figure(rates: _Rates, usage: Usage) -> Figure:
    counts = (
        usage.input - usage.cache_read - usage.cache_write,
        usage.output or 0,
        usage.cache_read,
        usage.cache_write,
    )
    return sum(map(mul, rates[0], counts)), sum(map(mul, rates[1], counts)), 0


def _agree(ours: Figure, theirs: Figure) -> bool:
    return all(abs(one - other) * NANO_PER_USD < 0.001 for one, other in zip(ours, theirs, strict=True))


def _is_halfway(usd: float) -> bool:
    """Between two nano-dollars, where only the calculator's own arithmetic can say which way it rounds."""
    return abs(usd * NANO_PER_USD % 1 - 0.5) < 0.01
