"""The dashboard's figures for a period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.cost import fixes, wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.models import ALIAS_PREFIX, concrete, split
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.period import Period, PeriodRequest
from aisoc_cost.cost.states import BASES, MissingRates, Reason, Rule, State
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.ledger import rows, tenants
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.counts import Runs, distinct_runs, top_steps
from aisoc_cost.ledger.read.query import DEFAULT_LIMIT, Query, breakdown, by_value
from aisoc_cost.ledger.read.ranking import Case, top_cases
from aisoc_cost.prices.book import sample_call
from aisoc_cost.prices.card import Card
from aisoc_cost.reports import calls

TOP_CASES = 10
TOP_STEPS = 20
RESOLVED_MODELS_SHOWN = 20
# Measured and list prices that are closer than this are taken to agree.
PRICE_TOLERANCE_PERCENT = 2
_SELF_HOSTED = (Rule.SELF_HOSTED, Rule.DECLARED_SELF_HOSTED)


class Imputed(Struct, frozen=True):
    """Measured calls set against what they would have cost at list price."""

    list_nano: NanoUsd = 0
    paid_nano: NanoUsd = 0
    count: int = 0
    unpriced_tokens: int = 0

    @classmethod
    def sum(cls, parts: Sequence["Imputed"]) -> "Imputed":
        return cls(*(sum(getattr(part, name) for part in parts) for name in cls.__struct_fields__))

    @property
    def savings_nano(self) -> NanoUsd:
        return self.list_nano - self.paid_nano


class Slice(Struct, frozen=True):
    """The calls that share a requested model, a resolved model, the basis of their state, missing rates and source."""

    model: str
    resolved_model: str | None
    basis: str
    missing_rates: str | None
    source: str | None
    totals: Totals
    run_measured_nano: NanoUsd
    imputed: Imputed


class Gap(Struct, frozen=True):
    """Unpriced calls that have one cause."""

    model: str
    resolved_model: str | None
    reason: Reason
    totals: Totals
    fix: fixes.Fix


class Group(Struct, frozen=True):
    """All calls, or those for one requested model."""

    name: str
    totals: Totals
    runs: int
    per_run: Average
    imputed: Imputed
    resolved: list[tuple[str | None, Totals]]
    """The RESOLVED_MODELS_SHOWN most expensive resolved models, the most called first."""
    other_resolved: Totals
    resolved_model: str | None
    """The one that answered most often."""


class PriceDifference(Struct, frozen=True):
    """A model whose measured calls did not cost what the list says. Either of the two may be the wrong one."""

    resolved_model: str
    imputed: Imputed


class Models(Struct, frozen=True):
    overall: Group
    top: list[Group]
    """The most expensive first."""
    rest: Totals
    count: int


class Dashboard(Struct, frozen=True):
    tenant: tenants.Tenant
    period: Period
    overall: Group
    days: list[tuple[date, Totals]]
    models: list[Group]
    other_models: Totals
    """The sum of those beyond the limit."""
    model_count: int
    cases: list[Case]
    steps: list[tuple[str, int]]
    gaps: list[Gap]
    """The largest first."""
    gap_count: int
    price_differences: list[PriceDifference]
    """The largest first."""
    self_hosted_count: int
    subscriptions: Imputed
    """The calls that plans cover, at list price. What the plans cost is not known, so this is no saving."""
    reference_model: str | None

    @property
    def has_byok(self) -> bool:
        """Whether the BYOK panel is of use: to AiSOC, or for models that are not paid for by the call."""
        unbilled = any(gap.reason in ("bypassed_gateway", "subscription") for gap in self.gaps)
        uses_roles = any(model.name.startswith(ALIAS_PREFIX) for model in self.models)
        return bool(self.self_hosted_count or self.subscriptions.count) or unbilled or uses_roles

    @property
    def provider(self) -> str:
        model = self.overall.resolved_model
        return (model and split(model)[0]) or "unknown"


def of(who: Principal, asked: PeriodRequest, books: PriceBooks, reference_model: str | None, limit: int) -> Dashboard:
    with who.read_own() as db:
        return read(db, who.tenant_id, asked, books, reference_model, limit, who.query().filters)


def read(
    db: Connection,
    tenant_id: int,
    asked: PeriodRequest,
    books: PriceBooks,
    reference_model: str | None,
    limit: int = DEFAULT_LIMIT,
    filters: Filters | None = None,
) -> Dashboard:
    """Self-hosted calls are compared with `reference_model`, at its rates of today. `limit` bounds models and gaps."""
    tenant = tenants.get(db, tenant_id)
    period = asked.resolve(tenant.time_zone)
    query = Query.over(tenant_id, period, filters)
    reference = books.of(db, tenant).card(sample_call(concrete(reference_model))) if reference_model else None
    parts = _slices(db, query, reference)
    models = _models(db, query, parts, limit)
    gaps = _gaps(parts)
    return Dashboard(
        tenant=tenant,
        period=period,
        overall=models.overall,
        days=sorted((date.fromisoformat(str(day)), sums) for day, sums in by_value(db, query, "day").items()),
        models=models.top,
        other_models=models.rest,
        model_count=models.count,
        cases=top_cases(db, query, TOP_CASES),
        steps=top_steps(db, tenant, query, TOP_STEPS),
        gaps=[_gap(members, tenant.name) for members in gaps[:limit]],
        gap_count=len(gaps),
        price_differences=_price_differences(parts)[:limit],
        subscriptions=Imputed.sum([part.imputed for part in parts if part.basis == Reason.SUBSCRIPTION]),
        self_hosted_count=sum(part.totals.calls for part in parts if part.basis in _SELF_HOSTED),
        reference_model=reference.model if reference else None,
    )


def by_model(who: Principal, period: Period, limit: int) -> Models:
    query = who.query(period)
    with who.read_own() as db:
        return _models(db, query, _slices(db, query), limit)


def cost_per_run(who: Principal, period: Period, overall: Group) -> wording.Display:
    """Counting only the calls that were made in the period."""
    in_no_run = calls.total(who, period, {"run_id": [None]})
    return wording.per_run(overall.per_run, in_no_run and overall.totals - in_no_run, overall.runs)


def _slices(db: Connection, query: Query, reference: Card | None = None) -> list[Slice]:
    found = []
    dimensions = ["model", "resolved_model", "basis", "missing_rates", "source"]
    for group in breakdown(db, query, dimensions, None, compare=True).groups:
        (model, resolved, basis, missing, source), sums, more = group.by.values(), group.totals, group.comparison
        unlisted_tokens = 0 if sums.estimated_count else sums.tokens - more.listed_tokens
        imputed = Imputed(more.list_nano, more.listed_paid_nano, more.listed_count, unlisted_tokens)
        if reference and basis in _SELF_HOSTED:
            nano = reference.charge({"input": sums.input_tokens, "output": sums.output_tokens})
            imputed = imputed if nano is None else Imputed(nano, 0, more.counted_calls)
        found.append(Slice(str(model), resolved, str(basis), missing, source, sums, more.run_measured_nano, imputed))
    return found


def _sum(parts: Iterable[Slice]) -> Totals:
    return Totals.sum(part.totals for part in parts)


def _models(db: Connection, query: Query, parts: list[Slice], limit: int) -> Models:
    members = defaultdict(list)
    for part in parts:
        members[part.model].append(part)
    names = sorted(members, key=lambda name: (_sum(members[name]).most_expensive_first, name))
    all_runs, runs = distinct_runs(db, query, names[:limit])
    overall = _group("__total__", parts, all_runs)
    top = [_group(name, members[name], runs[name]) for name in names[:limit]]
    return Models(overall, top, overall.totals - Totals.sum(group.totals for group in top), len(names))


def _group(name: str, parts: list[Slice], runs: Runs) -> Group:
    members = defaultdict(list)
    for part in parts:
        members[part.resolved_model].append(part)
    resolved = [(model, _sum(own)) for model, own in members.items()]
    resolved.sort(key=lambda pair: (-pair[1].calls, pair[0] or ""))
    shown = dict(sorted(resolved, key=lambda pair: pair[1].most_expensive_first)[:RESOLVED_MODELS_SHOWN])
    return Group(
        name=name,
        totals=_sum(parts),
        runs=runs.runs,
        per_run=Average(sum(part.run_measured_nano for part in parts), runs.measured),
        imputed=Imputed.sum([part.imputed for part in parts if part.basis != Reason.SUBSCRIPTION]),
        resolved=[(model, sums) for model, sums in resolved if model in shown],
        other_resolved=Totals.sum(sums for model, sums in resolved if model not in shown),
        resolved_model=next((model for model, _ in resolved if model), None),
    )


def _price_differences(parts: list[Slice]) -> list[PriceDifference]:
    members = defaultdict(list)
    for part in parts:
        if part.basis == Rule.REPORTED and part.resolved_model and part.imputed.count:
            members[part.resolved_model].append(part.imputed)
    found = [PriceDifference(model, Imputed.sum(own)) for model, own in members.items()]
    found = [
        one for one in found if abs(one.imputed.savings_nano) * 100 > one.imputed.list_nano * PRICE_TOLERANCE_PERCENT
    ]
    return sorted(found, key=lambda one: (-abs(one.imputed.savings_nano), one.resolved_model))


def _gaps(parts: list[Slice]) -> list[list[Slice]]:
    members = defaultdict(list)
    for part in parts:
        if part.basis in BASES[State.NOT_MEASURED]:
            members[part.model, part.resolved_model or "", part.basis].append(part)
    return [members[key] for key in sorted(members, key=lambda key: (-_sum(members[key]).calls, key))]


def _gap(parts: list[Slice], tenant: str) -> Gap:
    """Its fix names every rate that any of its calls lacks."""
    missing = MissingRates.merged(one for part in parts for one in rows.read_missing(part.missing_rates))
    model, resolved, reason = parts[0].model, parts[0].resolved_model, Reason(parts[0].basis)
    fix = fixes.fix(reason, model, resolved, tenant, missing, traced=all(part.source == "trace" for part in parts))
    return Gap(model, resolved, reason, _sum(parts), fix)
