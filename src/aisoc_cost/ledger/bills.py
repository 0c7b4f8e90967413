"""What providers billed for each day. It is kept apart from the calls, and enters none of their sums."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from sqlalchemy import Connection, delete, func, select

from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Reason, Rule
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.schema.bills import bill_lines
from aisoc_cost.ledger.schema.totals import day_totals
from aisoc_cost.ledger.sql import BulkInsert, Condition, among, as_list, call_count, totals

_SELF_HOSTED = (Rule.SELF_HOSTED, Rule.DECLARED_SELF_HOSTED, Reason.BYPASSED_GATEWAY)
_keep = BulkInsert(bill_lines, replace=bill_lines.c.keys())


class Bill(Struct, frozen=True):
    """One provider's charges for one day. With no lines, the provider has stated no amount, which is not a zero."""

    provider: str
    day: Day
    lines: dict[tuple[str | None, str], NanoUsd]
    """By model and description."""

    @property
    def nano(self) -> NanoUsd | None:
        return sum(self.lines.values()) if self.lines else None


def replace(db: Connection, tenant_id: int, bills: Collection[Bill]) -> dict[tuple[str, Day], Bill]:
    """Store these in place of what was held for their days. Returns what was held, from the first of them on."""
    tenants.lock(db, [tenant_id])
    before = since(db, tenant_id, min((bill.day for bill in bills), default=0))
    b = bill_lines.c
    same_days = delete(bill_lines).where(b.tenant_id == tenant_id, among(db.dialect, "days", b.provider, b.day))
    db.execute(same_days, {"days": as_list((bill.provider, bill.day) for bill in bills)})
    rows = [
        (tenant_id, bill.day, bill.provider, number, *name, nano)
        for bill in bills
        for number, (name, nano) in enumerate(bill.lines.items())
    ]
    _keep(db, rows)
    return before


def since(db: Connection, tenant_id: int, first_day: Day) -> dict[tuple[str, Day], Bill]:
    b = bill_lines.c
    query = select(b.provider, b.day, b.model, b.description, b.billed_nano)
    found: dict[tuple[str, Day], Bill] = {}
    for provider, day, model, description, nano in db.execute(
        query.where(b.tenant_id == tenant_id, b.day >= first_day)
    ):
        found.setdefault((provider, day), Bill(provider, day, {})).lines[model, description] = nano
    return found


def billed_days(db: Connection, tenant_id: int) -> list[Day]:
    """Oldest first."""
    query = select(bill_lines.c.day).where(bill_lines.c.tenant_id == tenant_id).distinct().order_by("day")
    return list(db.scalars(query))


def hosted_calls(db: Connection, tenant_id: int, first_day: Day) -> Iterator[tuple[Day, str, Totals]]:
    """The calls that a provider may have billed, by day and resolved model, which is empty if unknown."""
    keys = (day_totals.c.day, day_totals.c.resolved_model)
    query = select(*keys, *totals(day_totals)).where(_hosted(tenant_id), day_totals.c.day >= first_day)
    return ((day, model, Totals(*sums)) for day, model, *sums in db.execute(query.group_by(*keys)))


def first_called(db: Connection, tenant_id: int) -> dict[str, Day]:
    """The day of each resolved model's first call."""
    d = day_totals.c
    query = select(d.resolved_model, func.min(d.day)).where(_hosted(tenant_id)).group_by(d.resolved_model)
    return {row[0]: row[1] for row in db.execute(query)}


def _hosted(tenant_id: int) -> Condition:
    d = day_totals.c
    return (d.tenant_id == tenant_id) & d.basis.not_in(_SELF_HOSTED) & (call_count(day_totals) > 0)
