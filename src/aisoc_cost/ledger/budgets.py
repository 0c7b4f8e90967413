"""Stored budgets, the last recorded state of their allowances, and the calls that they have refused."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import Connection, Dialect, delete, exists, select, update

from aisoc_cost.cost.clock import MINUTE, Micros
from aisoc_cost.ledger.keys import NO_TENANT
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.budgets import budget_states, budgets
from aisoc_cost.ledger.schema.budgets import refusals as refusal_counts
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, const, total
from aisoc_cost.ledger.tenants import Tenant

_b, _s, _r = budgets.c, budget_states.c, refusal_counts.c
_HAS_ANY = exists().where(_b.tenant_id.in_([const(NO_TENANT), tenants.c.id]))
_save = BulkInsert(budgets, replace=("caps", "locked"))
_save_state = BulkInsert(budget_states, replace=("state",))
_add_refusals = BulkInsert.adding(refusal_counts)


def stored(db: Connection, tenant_id: int) -> dict[str, tuple[str, bool]]:
    """Each budget's caps as JSON, and whether it is locked, by what it covers."""
    rows = db.execute(select(budgets).where(_b.tenant_id == tenant_id).order_by(_b.covers))
    return {row.covers: (row.caps, row.locked) for row in rows}


def save(db: Connection, tenant_id: int, covers: str, caps: str, locked: bool) -> None:
    _save(db, [(tenant_id, covers, caps, locked)])
    _revise(db, tenant_id)


def remove(db: Connection, tenant_id: int, covers: str) -> None:
    db.execute(delete(budgets).where(_b.tenant_id == tenant_id, _b.covers == covers))
    _revise(db, tenant_id)


def defaults(db: Connection) -> str:
    return db.scalar(select(_b.caps).where(_b.tenant_id == NO_TENANT)) or "{}"


def save_defaults(db: Connection, caps: str) -> None:
    if caps == defaults(db):
        return
    # In the order in which every other transaction locks tenants.
    db.execute(select(tenants.c.id).order_by(tenants.c.id).with_for_update())
    if caps == "{}":
        remove(db, NO_TENANT, "tenant")
    else:
        save(db, NO_TENANT, "tenant", caps, False)


def _revise(db: Connection, tenant_id: int) -> None:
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


def states(db: Connection, tenant_id: int) -> dict[tuple[str, str], str]:
    """By what the budget covers and whose allowance it is. One that is under its caps has no row."""
    return {
        (row.covers, row.value): row.state for row in db.execute(select(budget_states).filter_by(tenant_id=tenant_id))
    }


def tenants_over_a_cap(db: Connection) -> set[int]:
    return set(db.scalars(select(_s.tenant_id).distinct()))


def save_state(db: Connection, tenant_id: int, covers: str, value: str, state: str) -> None:
    if state == "ok":
        db.execute(delete(budget_states).filter_by(tenant_id=tenant_id, covers=covers, value=value))
    else:
        _save_state(db, [(tenant_id, covers, value, state)])


def forget_states(db: Connection, tenant_id: int, covers: str) -> set[str]:
    """Returns the states that there were."""
    return set(db.scalars(delete(budget_states).filter_by(tenant_id=tenant_id, covers=covers).returning(_s.state)))


def count_refusals(db: Connection, tenant_id: int, counts: Counter[tuple[str, str]], now: Micros) -> None:
    """`counts` is by what the budget covers, and the cause."""
    _add_refusals(db, [(tenant_id, now // MINUTE, covers, cause, count) for (covers, cause), count in counts.items()])


def refusals(db: Connection, tenant_id: int, since: Micros) -> defaultdict[str, Counter[str]]:
    """By what the budget covers, and then by cause."""
    query = select(_r.covers, _r.cause, total(_r.call_count)).group_by(_r.covers, _r.cause)
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for covers, cause, count in db.execute(query.where(_r.tenant_id == tenant_id, _r.minute >= since // MINUTE)):
        found[covers][cause] = count
    return found
