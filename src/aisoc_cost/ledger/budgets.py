"""Stored budgets, the last recorded state of their allowances, the calls that they have refused, and the rate log."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, Dialect, bindparam, delete, exists, insert, select, update

from aisoc_cost.cost.clock import MINUTE, Micros
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.budgets import budget_states, budgets
from aisoc_cost.ledger.schema.budgets import rate_log as rate_rows
from aisoc_cost.ledger.schema.budgets import refusals as refusal_counts
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, const, total
from aisoc_cost.ledger.tenants import NO_TENANT, Tenant

_b, _s, _r = budgets.c, budget_states.c, refusal_counts.c
_HAS_ANY = exists().where(_b.tenant_id.in_([const(NO_TENANT), tenants.c.id]))
_save = BulkInsert(budgets, replace=("caps", "locked", "stacked", "takes_defaults"))
_save_state = BulkInsert(budget_states, replace=("state",))
_add_refusals = BulkInsert.adding(refusal_counts)


class BudgetId(NamedTuple):
    covers: str
    window: str


class AllowanceId(NamedTuple):
    covers: str
    window: str
    value: str
    """Empty for the tenant, and for calls without the budget's label."""

    @property
    def budget(self) -> BudgetId:
        return BudgetId(self.covers, self.window)


class Stored(Struct, frozen=True):
    """The schema says what each field means."""

    caps: str = "{}"
    locked: bool = False
    stacked: str = ""
    takes_defaults: bool = False


_DEFAULTS = BudgetId("tenant", "rolling")


def _row_of(tenant_id: int, name: BudgetId) -> dict[str, object]:
    return {"tenant_id": tenant_id, "covers": name.covers, "window_kind": name.window}


def stored(db: Connection, tenant_id: int) -> dict[BudgetId, Stored]:
    rows = db.execute(select(budgets).where(_b.tenant_id == tenant_id))
    return {BudgetId(covers, window): Stored(*rest) for _, covers, window, *rest in rows}


def save(db: Connection, tenant_id: int, name: BudgetId, row: Stored) -> None:
    _save(db, [(tenant_id, *name, *astuple(row))])
    revise(db, tenant_id)


def remove(db: Connection, tenant_id: int, name: BudgetId) -> None:
    db.execute(delete(budgets).filter_by(**_row_of(tenant_id, name)))
    revise(db, tenant_id)


def defaults(db: Connection) -> str:
    return db.scalar(select(_b.caps).where(_b.tenant_id == NO_TENANT)) or "{}"


def save_defaults(db: Connection, caps: str) -> None:
    if caps == defaults(db):
        return
    # In the order in which every other transaction locks tenants.
    db.execute(select(tenants.c.id).order_by(tenants.c.id).with_for_update())
    if caps == "{}":
        remove(db, NO_TENANT, _DEFAULTS)
    else:
        save(db, NO_TENANT, _DEFAULTS, Stored(caps))


def revise(db: Connection, tenant_id: int) -> None:
    """Tell every server to read the tenant's budgets again, or for a change of the defaults every tenant's."""
    revised = update(tenants).values(budget_revision=tenants.c.budget_revision + 1)
    db.execute(revised if tenant_id == NO_TENANT else revised.where(tenants.c.id == tenant_id))


def tenants_with_any(db: Connection) -> set[int]:
    return set(db.scalars(select(tenants.c.id).where(_HAS_ANY)))


@cache
def _locking(dialect: Dialect) -> Any:
    these = select(tenants).where(among(dialect, "ids", tenants.c.id), _HAS_ANY)
    return these.order_by(tenants.c.id).with_for_update(of=tenants)


def lock_tenants_with_any(db: Connection, ids: Collection[int]) -> dict[int, Tenant]:
    """Those that have no budget are left unlocked, so that their calls need not take turns."""
    return {row.id: Tenant(*row) for row in db.execute(_locking(db.dialect), {"ids": as_list(ids)})}


def states(db: Connection, tenant_id: int) -> dict[AllowanceId, str]:
    """An allowance that is under its caps has no row."""
    rows = db.execute(select(budget_states).filter_by(tenant_id=tenant_id))
    return {AllowanceId(row.covers, row.window_kind, row.value): row.state for row in rows}


def tenants_over_a_cap(db: Connection) -> set[int]:
    return set(db.scalars(select(_s.tenant_id).distinct()))


def save_state(db: Connection, tenant_id: int, name: AllowanceId, state: str) -> None:
    if state == "ok":
        db.execute(delete(budget_states).filter_by(**_row_of(tenant_id, name.budget), value=name.value))
    else:
        _save_state(db, [(tenant_id, *name, state)])


def forget_states(db: Connection, tenant_id: int, name: BudgetId) -> set[str]:
    """Returns the states that there were."""
    return set(db.scalars(delete(budget_states).filter_by(**_row_of(tenant_id, name)).returning(_s.state)))


def count_refusals(db: Connection, tenant_id: int, counts: Counter[tuple[BudgetId, str]], now: Micros) -> None:
    """`counts` is by the budget and the cause."""
    _add_refusals(db, [(tenant_id, now // MINUTE, *name, cause, count) for (name, cause), count in counts.items()])


def refusals(db: Connection, tenant_id: int, since: Micros) -> defaultdict[BudgetId, Counter[str]]:
    """By the budget, and then by cause."""
    names = (_r.covers, _r.window_kind, _r.cause)
    query = select(*names, total(_r.call_count)).where(_r.tenant_id == tenant_id, _r.minute >= since // MINUTE)
    found: defaultdict[BudgetId, Counter[str]] = defaultdict(Counter)
    for covers, window, cause, count in db.execute(query.group_by(*names)):
        found[BudgetId(covers, window)][cause] = count
    return found


_l = rate_rows.c
_LATER_RATES = (
    select(_l.id, _l.at, _l.uses)
    .where(_l.tenant_id == bindparam("tenant_id"), _l.id > bindparam("after"), _l.at > bindparam("since"))
    .order_by(_l.id)
)
_ADD_RATES = insert(rate_rows).inline()


def rate_log(db: Connection, tenant_id: int, after: int, since: Micros) -> Iterable[Any]:
    """The id, time and text of the rows after one. Under the tenant's lock, a later row has a higher id."""
    return db.execute(_LATER_RATES, {"tenant_id": tenant_id, "after": after, "since": since}).all()


def add_to_rate_log(db: Connection, tenant_id: int, at: Micros, uses: str) -> None:
    db.execute(_ADD_RATES, {"tenant_id": tenant_id, "at": at, "uses": uses})


def sweep_rate_log(db: Connection, tenant_id: int, before: Micros) -> None:
    """Add a row first, since SQLite would use the id of a deleted last row again."""
    db.execute(delete(rate_rows).where(_l.tenant_id == tenant_id, _l.at < before))
