"""Noticing, off the request path, that an allowance has crossed a cap or a tenant has begun to make unpriced calls."""

from collections.abc import Collection

from sqlalchemy import Connection

from aisoc_cost.budgets import history, standing
from aisoc_cost.budgets.policy import Budget, Policy
from aisoc_cost.budgets.polling import poll
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.states import Reason
from aisoc_cost.ledger import budgets, events, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read.query import Query, by_value
from aisoc_cost.ledger.tenants import Tenant

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 60
_UNPRICED = {"basis": (Reason.NO_PUBLISHED_PRICE, Reason.MODEL_UNKNOWN, Reason.NO_USAGE)}


class Watch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: set[tuple[Tenant, int]] = set()
        self._told: dict[int, int] = {}
        """For each tenant, the last day that is known to need no more word of unpriced calls."""

    async def run(self) -> None:
        await poll(self._check, "budgets", SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)

    def _check(self) -> None:
        """A tenant's row changes whenever its spend or its budgets do."""
        now = clock.now()
        with self._database.read() as db:
            seen = {(tenant, standing.horizon(now)) for tenant in tenants.every(db)}
            changed, over = {tenant for tenant, _ in seen - self._seen}, budgets.tenants_over_a_cap(db)
            with_any = budgets.tenants_with_any(db) | over
            due = [one for one, _ in seen if one.id in with_any and (one in changed or one.id in over)]
            moved = {tenant.id: found for tenant in due if (found := _moved(db, tenant))}
            unpriced = self._unpriced_today(db, changed)
        for tenant_id, which in moved.items():
            # Look again under the tenant's lock, so that of several replicas only one records each change.
            with self._database.write() as db:
                current = Policy.read(db, tenants.get_locked(db, tenant_id)).budgets
                again = [current[budget.covers] for budget in which if budget.covers in current]
                history.record(db, tenant_id, standing.of_budgets(db, again, clock.now()))
        for tenant_id, count in unpriced.items():
            with self._database.write() as db:
                _tell_of_unpriced(db, tenant_id, count)
            self._told[tenant_id] = now // DAY
        self._seen = seen

    def _unpriced_today(self, db: Connection, changed: Collection[Tenant]) -> dict[int, int]:
        today = clock.today()
        ids = {tenant.name: tenant.id for tenant in changed if self._told.get(tenant.id) != today}
        query = Query(None, today * DAY, (today + 1) * DAY, _UNPRICED, budgeted=True)
        found = by_value(db, query, "tenant") if ids else {}
        return {tenant_id: found[name].calls for name, tenant_id in ids.items() if name in found}


def _moved(db: Connection, tenant: Tenant) -> list[Budget]:
    standings = standing.of_budgets(db, Policy.read(db, tenant).budgets.values(), clock.now())
    return list(dict.fromkeys(one.allowance.budget for _, one in history.moved(db, tenant.id, standings)))


def _tell_of_unpriced(db: Connection, tenant_id: int, count: int) -> None:
    """Unless it has had such calls on every day since it was last told."""
    today, last = clock.today(), events.last_at(db, tenant_id, "unpriced")
    if last is not None:
        since = Query(tenant_id, last // DAY * DAY, (today + 1) * DAY, _UNPRICED, budgeted=True)
        if len(by_value(db, since, "day")) > today - last // DAY:
            return
    message = f"Unpriced calls have appeared ({wording.counted(count)} so far), and no cap can see their whole cost."
    message += " The dashboard's coverage panel has the fix."
    events.add_event(db, tenant_id, "unpriced", message, link="/costs/dashboard#coverage", key=f"unpriced:{today}")
