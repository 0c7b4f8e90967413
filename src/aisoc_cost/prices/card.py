"""One set of rates, and what a call comes to at them."""

from decimal import Decimal
from functools import cached_property

import msgspec

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.money import MAX_CALL_USD, NANO_PER_USD, NanoUsd
from aisoc_cost.cost.states import Estimated, Price

PER_THOUSAND = frozenset({"requests", "web_searches", "storage_searches"})
# A model with no rate of its own for these bills them as ordinary input.
_PLAIN_INPUT_UNLESS_RATED = ("input_image", "input_video")
_ATTO_PER_NANO = 10**9


class Card(msgspec.Struct, dict=True, omit_defaults=True):
    """Dollars per million tokens (or per thousand uses) by kind, and the calls to which they apply."""

    source: str
    model: str
    rates: dict[str, Decimal]
    since: Micros = 0
    hours: tuple[Micros, Micros] | None = None
    """From and until, within the UTC day."""
    above_input_tokens: int = 0
    service_tier: str | None = None

    def covers(self, started_at: Micros, service_tier: str | None, input_tokens: int) -> bool:
        if started_at < self.since or service_tier != self.service_tier:
            return False
        if self.above_input_tokens and input_tokens <= self.above_input_tokens:
            return False
        return self.hours is None or (started_at - self.hours[0]) % DAY < (self.hours[1] - self.hours[0]) % DAY

    @cached_property
    def price(self) -> Price:
        return Price(self.source, self.model, tuple(self.rates.items()))

    @cached_property
    def _atto_each(self) -> dict[str, int]:
        return {kind: round(usd.scaleb(15 if kind in PER_THOUSAND else 12)) for kind, usd in self.rates.items()}

    def charge(self, used: dict[str, int]) -> NanoUsd | None:
        """None unless there is a rate for everything in `used`: a partial price is a wrong one."""
        each, atto = self._atto_each, 0
        for kind, count in used.items():
            if count:
                if count < 0 or kind not in each:
                    return None
                atto += count * each[kind]
        return (atto + _ATTO_PER_NANO // 2) // _ATTO_PER_NANO

    def estimate(self, call: Evidence) -> Estimated | None:
        if call.input_tokens is None or call.output_tokens is None:
            return None
        read, written = call.cache_read_tokens or 0, call.cache_write_tokens or 0
        used = {
            "input": call.input_tokens - read - written,
            "output": call.output_tokens,
            "cache_read": read,
            "cache_write": written,
        }
        if "requests" in self.rates:
            used["requests"] = call.call_count
        if call.other_usage and not self._separate(used, msgspec.json.decode(call.other_usage)):
            return None
        nano = self.charge(used)
        return None if nano is None or nano > MAX_CALL_USD * NANO_PER_USD else Estimated(nano, self.price)

    def _separate(self, used: dict[str, int], other: dict[str, int]) -> bool:
        """Take the specially rated tokens out of the counts that include them. False if that cannot be done."""
        for kind in _PLAIN_INPUT_UNLESS_RATED:
            if self.rates.get(kind) in (None, self.rates.get("input")):
                other.pop(kind, None)
            elif kind in other and used["cache_read"]:
                return False
        if cached_audio := other.get("cache_audio_read"):
            other["input_audio"] = other.get("input_audio", 0) - cached_audio
        for kind, count in other.items():
            whole = {"cache_audio_read": "cache_read", "cache_write_1h": "cache_write"}.get(kind, kind.split("_")[0])
            if whole in ("input", "output", "cache_read", "cache_write"):
                used[whole] -= count
            used[kind] = count
        return True
