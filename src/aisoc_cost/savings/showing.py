"""A finding as it is shown: whose it is, its arithmetic, and its waste week by week."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, timedelta

from aisoc_cost.cost import wording
from aisoc_cost.cost.models import split
from aisoc_cost.cost.period import Period
from aisoc_cost.ledger.read.waste.tallies import Owner
from aisoc_cost.savings import advice, shapes
from aisoc_cost.savings.arithmetic import REGIONAL, Kind, Line, PricedTally
from aisoc_cost.savings.findings import Finding
from aisoc_cost.savings.shapes import ArithmeticLine, Estimate, Week


def monday(period: Period) -> date:
    """The first day of the period's first week."""
    return period.first - timedelta(days=period.first.weekday())


def finding(
    found: Finding,
    priced: list[PricedTally],
    unseen: Counter[tuple[str, Owner]],
    period: Period,
    key_names: Mapping[str, str],
) -> shapes.Finding:
    waste, count, by = found.waste, found.totals.calls, _by(found)
    blind = sum(unseen[found.model, owner] for owner in found.owners)
    low, high = (Estimate.of(end, count, blind) for end in found.range)
    tier = next(iter(found.parts)).lot.service_tier if waste.kind == Kind.PREMIUM_TIER and waste != REGIONAL else None
    return shapes.Finding(
        kind=waste.kind,
        cause=waste.cause,
        certainty="proven" if found.is_proven else "likely",
        by=by,
        title=advice.title(waste),
        whose=_whose(by, key_names),
        fix=advice.fix(waste, found.model),
        saving=Estimate.of(found.nano, count, blind),
        low=low,
        high=high,
        arithmetic=[_line(line, count) for line in found.lines],
        weeks=_weeks(found, priced, period),
        filters=by | ({"service_tier": tier} if tier else {}),
        run_id=_example_run(found),
    )


def _by(found: Finding) -> dict[str, str]:
    """With the user too, if the calls of a step, a key or a whole model are all one user's."""
    by = dict([found.owner] if found.owner else [])
    users = {calls.tally.user for calls in found.parts}
    if len(users) == 1 and (user := users.pop()):
        by["user"] = user
    return by | ({"resolved_model": found.model} if found.model else {})


def _whose(by: dict[str, str], key_names: Mapping[str, str]) -> str:
    named = [
        f"{name} {key_names.get(value, value) if name == 'key' else value}"
        for name, value in by.items()
        if name != "resolved_model"
    ]
    model = split(by["resolved_model"])[1] if "resolved_model" in by else "an unknown model"
    return f"{', '.join(named) or 'many small callers'}{',' * (len(named) > 1)} on {model}"


def _line(line: Line, count: int) -> ArithmeticLine:
    rate = f"{wording.unrounded(round(abs(line.nano) * 10**6 // line.tokens, -5))} per million" if line.tokens else None
    return ArithmeticLine(what=line.words, tokens=line.tokens or None, rate=rate, amount=Estimate.of(line.nano, count))


def _weeks(found: Finding, priced: list[PricedTally], period: Period) -> list[Week]:
    """Spread over all of the owner's calls to the model, the waste falls to nothing once it is fixed."""
    by_week: dict[int, list[PricedTally]] = defaultdict(list)
    for calls in priced:
        if (calls.lot.model or "") == found.model and calls.tally.owner in found.owners:
            by_week[calls.tally.week].append(calls)
    weeks = []
    for week, alike in sorted(by_week.items()):
        count = sum(calls.lot.totals.calls for calls in alike)
        nano = max(0, found.saved_on(calls for calls in alike if calls in found.parts))
        first = max(period.first, monday(period) + timedelta(weeks=week))
        weeks.append(Week(first=first, waste=Estimate.of(nano, count), per_call=wording.imputed(nano // count, count)))
    return weeks


def _example_run(found: Finding) -> str | None:
    if found.waste.kind not in (Kind.BROKEN_CACHE, Kind.WASTED_CALLS):
        return None
    return max(found.parts, key=lambda calls: found.saved_on([calls])).tally.costliest_run
