"""Noticing, off the request path, that an allowance has crossed a cap or a tenant has begun to make unpriced calls."""

from collections.abc import Iterator

from sqlalchemy import Connection

from aisoc_cost.budgets import changes, history, standing
from aisoc_cost.budgets.policy import Policy
from aisoc_cost.budgets.polling import poll
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.states import Reason
from aisoc_cost.ledger import budgets, events, tenants
from aisoc_cost.ledger.budgets import BudgetId
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.tenants import Tenant

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 60
_UNPRICED = {"basis": (Reason.NO_PUBLISHED_PRICE, Reason.MODEL_UNKNOWN, Reason.NO_USAGE)}


class Watch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: set[tuple[Tenant, int]] = set()
        self._warned_on: dict[int, int] = {}
        """For each tenant, the last day on which its unpriced calls were found and dealt with."""

    async def run(self) -> None:
        await poll(self._check, "budgets", SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)

    def _check(self) -> Iterator[None]:
        """A tenant's row changes whenever its spend or its budgets do."""
        horizon = standing.horizon(clock.now())
        with self._database.read() as db:
            seen = {(tenant, horizon) for tenant in tenants.every(db)}
            changed = {tenant.id for tenant, _ in seen - self._seen}
            due = budgets.tenants_over_a_cap(db) | (changed and changed & budgets.tenants_with_any(db))
        yield
        for tenant_id in due:
            self._record_crossings(tenant_id)
            yield
        for tenant_id in changed:
            self._look_for_unpriced(tenant_id)
            yield
        self._seen = seen

    def _record_crossings(self, tenant_id: int) -> None:
        with self._database.read() as db:
            tenant = tenants.get(db, tenant_id)
            moved, ended = _with_changed_state(db, tenant), changes.ended(db, tenant)
        if moved or ended:
            # Look again under the tenant's lock, so that of several replicas only one records each change.
            with self._database.write() as db:
                changes.remove_ended(db, tenant := tenants.get_locked(db, tenant_id))
                again = [budget for name, budget in Policy.read(db, tenant).budgets.items() if name in moved]
                history.record(db, tenant_id, standing.of_budgets(db, again, clock.now()))

    def _look_for_unpriced(self, tenant_id: int) -> None:
        if self._warned_on.get(tenant_id) == (today := clock.today()):
            return
        with self._database.read() as db:
            count = totals(db, Query(tenant_id, today * DAY, (today + 1) * DAY, _UNPRICED, budgeted=True)).calls
        if count:
            with self._database.write() as db:
                _warn_of_unpriced(db, tenant_id, count)
            self._warned_on[tenant_id] = today


def _with_changed_state(db: Connection, tenant: Tenant) -> set[BudgetId]:
    standings = standing.of_budgets(db, Policy.read(db, tenant).budgets.values(), clock.now())
    return {one.allowance.budget.id for _, one in history.changed(db, tenant.id, standings)}


def _warn_of_unpriced(db: Connection, tenant_id: int, count: int) -> None:
    """No new warning is given if the tenant has had such calls on every day since the last one."""
    today, last = clock.today(), events.last_at(db, tenant_id, "unpriced")
    if last is not None:
        since = Query(tenant_id, last // DAY * DAY, (today + 1) * DAY, _UNPRICED, budgeted=True)
        if len(by_value(db, since, "day")) > today - last // DAY:
            return
    message = f"Unpriced calls have appeared ({wording.counted(count)} so far), and no cap can see their whole cost."
    message += " The dashboard's coverage panel has the fix."
    events.add_event(db, tenant_id, "unpriced", message, link="/costs/dashboard#coverage", key=f"unpriced:{today}")
