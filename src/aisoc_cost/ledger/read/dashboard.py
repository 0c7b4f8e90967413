"""The figures for a window of days, read from rollups alone."""

import calendar
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, exists, select, union_all

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.models import concrete, split
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import BASES, Reason, Rule, State
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.schema.totals import (
    TOTALS,
    case_bounds,
    case_totals,
    day_sums,
    day_totals,
    run_counts,
    step_totals,
    week_totals,
)
from aisoc_cost.ledger.sql import Condition, Expression, among, as_list, call_count, const, total, totals
from aisoc_cost.ledger.write.rollups import RUN_COUNTS, WEEK
from aisoc_cost.prices.book import sample_call
from aisoc_cost.prices.card import Card

TOP_CASES = 10
TOP_STEPS = 20
_CASE_CANDIDATES = (16, 400)
_SCAN_CASES_BELOW_CALLS = 2_000
_SELF_HOSTED = (Rule.SELF_HOSTED, Rule.DECLARED_SELF_HOSTED)


class Window(Struct, frozen=True):
    """Whole UTC days."""

    first_day: Day
    days: int

    @classmethod
    def last(cls, days: int) -> "Window":
        return cls(clock.today() - days + 1, days)

    @classmethod
    def ever(cls) -> "Window":
        return cls(0, clock.today() + 1)

    @classmethod
    def month(cls, name: str) -> "Window":
        try:
            first = date.fromisoformat(f"{name}-01")
        except ValueError:
            raise UserError(f"{name!r} is not a month. Write it as 2026-12.") from None
        return cls(clock.to_day(first), calendar.monthrange(first.year, first.month)[1])

    @property
    def is_past(self) -> bool:
        return self.first_day + self.days <= clock.today()

    @property
    def start(self) -> clock.Micros:
        return self.first_day * DAY

    @property
    def end(self) -> clock.Micros:
        return (self.first_day + self.days) * DAY

    @property
    def label(self) -> str:
        first, last = clock.to_date(self.first_day), clock.to_date(self.first_day + self.days - 1)
        if first == last:
            return f"{last:%b} {last.day}, {last.year}"
        year = f", {first.year}" if first.year != last.year else ""
        month = f"{last:%b} " if year or first.month != last.month else ""
        return f"{first:%b} {first.day}{year} – {month}{last.day}, {last.year}"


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
    """The calls that share a requested model, a resolved model, and the rule or reason for their state."""

    model: str
    resolved_model: str | None
    basis: str
    totals: Totals
    run_measured_nano: NanoUsd
    imputed: Imputed

    @property
    def reason(self) -> Reason:
        return Reason(self.basis)


class Group(Struct, frozen=True):
    """All calls, or those for one requested model."""

    name: str
    totals: Totals
    runs: int
    per_run: Average
    imputed: Imputed
    resolved: list[tuple[str | None, Totals]]
    """By resolved model, the most called first."""

    @property
    def resolved_model(self) -> str | None:
        return next((model for model, _ in self.resolved if model), None)


class Case(Struct, frozen=True):
    case_id: str
    totals: Totals
    runs: int


class Dashboard(Struct, frozen=True):
    tenant: tenants.Tenant
    window: Window
    overall: Group
    days: list[tuple[Day, Totals]]
    models: list[Group]
    cases: list[Case]
    steps: list[tuple[str, int]]
    gaps: list[Slice]
    """Unpriced calls, the largest group first."""
    self_hosted_count: int
    reference_model: str | None

    @property
    def provider(self) -> str:
        model = self.overall.resolved_model
        return (model and split(model)[0]) or "unknown"


def read(db: Connection, tenant_id: int, window: Window, books: PriceBooks, reference_model: str | None) -> Dashboard:
    """Self-hosted calls are compared with `reference_model`, at its standard rates of today."""
    tenant = tenants.get(db, tenant_id)
    reference = books.of(db, tenant).card(sample_call(concrete(reference_model))) if reference_model else None
    parts = slices(db, tenant_id, window, reference)
    overall, models = grouped(db, tenant_id, window, parts)
    by_day = select(day_sums).where(_within(day_sums, tenant_id, window)).order_by(day_sums.c.day)
    days = [(day, Totals(*sums)) for _, day, *sums in db.execute(by_day)]
    return Dashboard(
        tenant,
        window,
        overall,
        [(day, sums) for day, sums in days if sums.calls],
        models,
        _top_cases(db, tenant_id, window, overall.totals.calls),
        _top_steps(db, tenant_id, window),
        sorted((part for part in parts if part.basis in BASES[State.NOT_MEASURED]), key=lambda gap: -gap.totals.calls),
        sum(part.totals.calls for part in parts if part.basis in _SELF_HOSTED),
        reference.model if reference else None,
    )


def slices(db: Connection, tenant_id: int, window: Window, reference: Card | None = None) -> list[Slice]:
    # Whole weeks, and the days before the first of them. A window that has ended is read by days alone.
    first_week = window.first_day + (window.days if window.is_past else -window.first_day % WEEK)
    parts = [
        select(day_totals).where(
            day_totals.c.tenant_id == tenant_id, day_totals.c.day.between(window.first_day, first_week - 1)
        )
    ]
    if not window.is_past:
        parts.append(select(week_totals).where(week_totals.c.tenant_id == tenant_id, week_totals.c.day >= first_week))
    rows = union_all(*parts).subquery()
    d = rows.c
    keys = (d.model, d.resolved_model, d.basis)
    sums = (d.run_measured_nano, d.counted_calls, d.list_nano, d.listed_count, d.listed_paid_nano, d.listed_tokens)
    query = select(*keys, *map(total, sums), *totals(rows))
    found = []
    for row in db.execute(query.group_by(*keys).order_by(*keys)):
        model, resolved, basis, in_runs, counted, list_nano, listed, paid, listed_tokens = row[: -len(TOTALS)]
        part = Totals(*row[-len(TOTALS) :])
        imputed = Imputed(list_nano, paid, listed, 0 if part.estimated_count else part.tokens - listed_tokens)
        if reference and basis in _SELF_HOSTED:
            nano = reference.charge({"input": part.input_tokens, "output": part.output_tokens})
            imputed = imputed if nano is None else Imputed(nano, 0, counted)
        if part.calls:
            found.append(Slice(model, resolved or None, basis, part, in_runs, imputed))
    return found


def grouped(db: Connection, tenant_id: int, window: Window, parts: list[Slice]) -> tuple[Group, list[Group]]:
    """The whole window, and each requested model in it, dearest first."""
    by_model = defaultdict(list)
    for part in parts:
        by_model[part.model].append(part)
    runs = _runs(db, tenant_id, window, "model", by_model)
    models = [_group(name, members, *runs[name]) for name, members in by_model.items()]
    models.sort(key=lambda group: (*group.totals.most_expensive_first, group.name))
    return _group("__total__", parts, *_runs(db, tenant_id, window, "all", [""])[""]), models


def _group(name: str, parts: list[Slice], runs: int, measured_runs: int) -> Group:
    by_resolved = defaultdict(list)
    for part in parts:
        by_resolved[part.resolved_model].append(part.totals)
    resolved = [(model, Totals.sum(members)) for model, members in by_resolved.items()]
    return Group(
        name,
        Totals.sum(sums for _, sums in resolved),
        runs,
        Average(sum(part.run_measured_nano for part in parts), measured_runs),
        Imputed.sum([part.imputed for part in parts]),
        sorted(resolved, key=lambda pair: -pair[1].calls),
    )


def _within(table: Any, tenant_id: int, window: Window) -> Condition:
    condition: Condition = (table.c.tenant_id == tenant_id) & _on_days(table.c.day, window)
    return condition


def _on_days(day: Expression, window: Window) -> Condition:
    # Otherwise no upper bound: a client's clock may run a little ahead at midnight, and its call must not go missing.
    return (
        day.between(window.first_day, window.first_day + window.days - 1) if window.is_past else day >= window.first_day
    )


def _runs(
    db: Connection, tenant_id: int, window: Window, scope: str, names: Collection[str]
) -> dict[str, tuple[int, int]]:
    """For each name, the runs with a call in the window, and those with a measured one."""
    counts: Any = run_counts
    if window.is_past:
        counts = RUN_COUNTS.rows(lambda table: _within(table, tenant_id, window))
    r = counts.c
    query = select(r.name, total(r.runs), total(r.runs, r.last_measured_day >= window.first_day)).where(
        r.tenant_id == tenant_id, r.scope == scope, among(db.dialect, "names", r.name), r.last_day >= window.first_day
    )
    found = db.execute(query.group_by(r.name), {"names": as_list(names)})
    return dict.fromkeys(names, (0, 0)) | {name: (runs, measured) for name, runs, measured in found}


def _top_steps(db: Connection, tenant_id: int, window: Window) -> list[tuple[str, int]]:
    count = total(step_totals.c.call_count)
    query = select(step_totals.c.step, count).where(_within(step_totals, tenant_id, window)).group_by("step")
    rows = db.execute(query.having(count > 0).order_by(count.desc(), "step").limit(TOP_STEPS))
    return [(step, calls) for step, calls in rows]


def _top_cases(db: Connection, tenant_id: int, window: Window, calls: int) -> list[Case]:
    top = _by_lifetime_cost(db, tenant_id, window) if calls >= _SCAN_CASES_BELOW_CALLS else None
    if top is None:
        c = case_totals.c
        order = [total(column).desc() for column in (c.measured_nano, c.estimated_nano, c.unpriced_count)]
        # The expression keeps the planner on the index by day, and off the key, which would walk every case.
        case_id = c.case_id.concat(const("")) if window.days < 100 else c.case_id
        query = select(case_id).where(_within(case_totals, tenant_id, window)).group_by(case_id)
        query = query.having(total(call_count(case_totals)) > 0).order_by(*order, case_id).limit(TOP_CASES)
        top = _dearest(db, tenant_id, window, db.scalars(query).all())
    runs = _runs(db, tenant_id, window, "case", [name for name, _ in top])
    return [Case(name, sums, runs[name][0]) for name, sums in top]


def _by_lifetime_cost(db: Connection, tenant_id: int, window: Window) -> list[tuple[str, Totals]] | None:
    """The dearest cases, if trying those with the highest lifetime cost is enough to prove which they are."""
    b = case_bounds.c
    active = exists().where(_within(case_totals, tenant_id, window), case_totals.c.case_id == b.case_id)
    cost = (b.measured_nano, b.estimated_nano, b.unpriced_count)
    query = select(*cost, b.case_id).where(b.tenant_id == tenant_id, active)
    for count in _CASE_CANDIDATES:
        bounds = db.execute(query.order_by(*(column.desc() for column in cost), b.case_id).limit(count)).all()
        top = _dearest(db, tenant_id, window, [bound.case_id for bound in bounds])
        if len(bounds) < count:
            return top
        *least, name = bounds[-1]
        if len(top) == TOP_CASES and _rank(top[-1]) <= (-least[0] - least[1], -least[2], name):
            return top
    return None


def _dearest(db: Connection, tenant_id: int, window: Window, names: Collection[str]) -> list[tuple[str, Totals]]:
    c = case_totals.c
    query = select(c.case_id, *totals(case_totals)).where(
        c.tenant_id == tenant_id, among(db.dialect, "names", c.case_id), _on_days(c.day + const(0), window)
    )
    cases = [(row[0], Totals(*row[1:])) for row in db.execute(query.group_by(c.case_id), {"names": as_list(names)})]
    return sorted((case for case in cases if case[1].calls), key=_rank)[:TOP_CASES]


def _rank(case: tuple[str, Totals]) -> tuple[Any, ...]:
    return *case[1].most_expensive_first, case[0]
