"""Noticing, off the request path, that a tenant has crossed a cap or begun to make unpriced calls."""

import asyncio
import itertools
import logging

from sqlalchemy import Connection

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost import wording
from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.ledger.database import Database

TICK_SECONDS = 0.5
LOOK_AT_ALL_EVERY = 60
_SEVERITY = ("ok", "soft", "deterministic_only")

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, database: Database, defaults: Caps, *, notify: bool) -> None:
        self._database, self._defaults, self._notify = database, defaults, notify
        self._budgets: dict[int, str | None] = {}

    async def run(self, touched: set[int]) -> None:
        """`touched` is where the writer notes the tenants that it has changed."""
        for tick in itertools.count():
            changed = None if tick % LOOK_AT_ALL_EVERY == 0 else set(touched)
            touched.clear()
            try:
                await asyncio.to_thread(self._look, changed)
            except Unavailable:
                pass
            except Exception:
                log.exception("The budgets could not be checked")
            await asyncio.sleep(TICK_SECONDS)

    def _look(self, changed: set[int] | None) -> None:
        with self._database.read() as db:
            everyone = tenants.every(db)
            unpriced = budgets.newly_unpriced(db, [one.id for one in everyone] if changed is None else changed)
            moved = [
                tenant.id
                for tenant in everyone
                if (changed is None or tenant.id in changed or self._may_move(tenant)) and self._has_moved(db, tenant)
            ]
        self._budgets = {tenant.id: tenant.budget for tenant in everyone}
        for tenant_id in {*moved, *unpriced}:
            with self._database.write() as db:
                self._record(db, tenants.lock(db, [tenant_id])[tenant_id])

    def _may_move(self, tenant: tenants.Tenant) -> bool:
        return tenant.budget_state != "ok" or tenant.budget != self._budgets.get(tenant.id)

    def _has_moved(self, db: Connection, tenant: tenants.Tenant) -> bool:
        caps = self._defaults.of(tenant)
        capped = caps.can_refuse or caps.soft_usd is not None
        return tenant.budget_state != (Standing.read(db, tenant.id, caps).state if capped else "ok")

    def _record(self, db: Connection, tenant: tenants.Tenant) -> None:
        """Look again under the tenant's lock, so that of several replicas only one records each change."""
        standing = Standing.read(db, tenant.id, self._defaults.of(tenant))
        was, state = _SEVERITY.index(tenant.budget_state), _SEVERITY.index(standing.state)
        events = []
        if was == 0 and state == 2 and (soft := standing.caps.soft_nano) is not None and standing.spend.nano >= soft:
            events.append(("soft", f"The budget has passed its soft cap of {wording.dollars(soft)}.", True))
        if state != was:
            kind = ("cleared", "soft", "tripped")[state] if was < 2 else "lifted"
            events.append((kind, standing.sentence(standing.lifts_at(db)), state > was))
            budgets.move_state(db, tenant.id, standing.state)
        if count := budgets.newly_unpriced(db, [tenant.id]).get(tenant.id):
            message = f"Unpriced calls have appeared ({wording.counted(count)} so far), and no cap can see them."
            events.append(("unpriced", f"{message} The dashboard's coverage panel has the fix.", True))
        for kind, message, notify in events:
            budgets.add_event(db, tenant.id, standing.now, kind, message, notify=notify and self._notify)
