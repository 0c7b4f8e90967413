"""What a tenant's allowances have spent and hold, read from the ledger only where the answer could matter.

A tenant's turnover grows with every change to its spend, whichever process made it. So an allowance has spent at
most its last reading plus the turnover since. While even that is under the cap, the exact figure would admit the same
calls, and no query is needed.
"""

from collections.abc import Mapping

from sqlalchemy import Connection

from aisoc_cost.budgets import standing
from aisoc_cost.budgets.policy import Allowance
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger.read import holds
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write.open_calls import NEVER

MOST_READINGS = 100_000

Amounts = dict[Allowance, Amount]


class Meter:
    def __init__(self) -> None:
        self.standings: dict[Allowance, Standing] = {}
        """The last reading of each allowance."""
        self._less_turnover: Amounts = {}
        """What each had used at that reading, less the tenant's turnover at that time."""
        self._read_at = 0

    def read(
        self, db: Connection, tenant: Tenant, asked: Mapping[Allowance, Amount], now: Micros
    ) -> tuple[Amounts, Amounts]:
        """What is spent and held. Each is exact, or an upper bound that leaves room for all that is `asked`."""
        self._forget_if_outdated(now)
        turnover = Amount(tenant.turnover_nano, tenant.turnover_tokens)
        spent = {one: self._less_turnover[one].plus(turnover) for one in asked if one in self._less_turnover}
        held = dict.fromkeys(asked, Amount(*holds.of_tenant(db, tenant.id)))

        def could_be_full(one: Allowance) -> bool:
            return bool(spent[one].plus(held[one]).plus(asked[one]).reaches(one.caps))

        unread = [one for one in asked if one not in spent]
        spent |= self._refresh(db, unread, turnover, now)
        near = list(filter(could_be_full, asked))
        held |= standing.held(db, near, now, NEVER)
        stale = [one for one in filter(could_be_full, near) if not self._is_current(one, spent[one], now)]
        return spent | self._refresh(db, stale, turnover, now), held

    def _refresh(self, db: Connection, allowances: list[Allowance], turnover: Amount, now: Micros) -> Amounts:
        for one in standing.read(db, allowances, now):
            self.standings[one.allowance] = one
            self._less_turnover[one.allowance] = one.used.plus(Amount(-turnover.nano, -turnover.tokens))
        return {one: self.standings[one].used for one in allowances}

    def _is_current(self, one: Allowance, bound: Amount, now: Micros) -> bool:
        """Nothing has been filed since the last reading, and its window has not moved."""
        last = self.standings[one]
        return bound == last.used and standing.window(one.budget, last.now) == standing.window(one.budget, now)

    def _forget_if_outdated(self, now: Micros) -> None:
        # Spend can enter a window with no turnover: when its end moves on, or when the clock is put back.
        moved = standing.horizon(now) != standing.horizon(self._read_at) or now < self._read_at
        if moved or len(self.standings) > MOST_READINGS:
            self.standings, self._less_turnover = {}, {}
        self._read_at = now
