"""What a tenant's allowances have spent and hold, read from the ledger only where the answer could matter.

A tenant's gross change adds up every rise and fall in its spend, without the sign, whichever process made it. So an
allowance has spent at most its last reading plus what the gross change has grown by since. While even that is under the
cap, the exact figure would admit the same calls, and no query is needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from aisoc_cost.budgets import standing
from aisoc_cost.budgets.policy import Allowance
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.cost.clock import NEVER, Micros
from aisoc_cost.ledger.read import holds
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write.open_calls import Hold

MOST_READINGS = 100_000
_UNLIMITED = 2**62

Amounts = dict[Allowance, Amount]


class Meter:
    def __init__(self) -> None:
        self.standings: dict[Allowance, Standing] = {}
        """The last reading of each allowance."""
        self._gross_then: Amounts = {}
        """The tenant's gross change at that reading."""
        self._full_at: Amounts = {}
        """The gross change at which each could reach its caps."""
        self._read_at = 0

    def read(
        self, db: Connection, tenant: Tenant, calls: Sequence[tuple[Hold, Sequence[Allowance]]], now: Micros
    ) -> tuple[Amounts, Amounts]:
        """What is spent and held, exactly, of the allowances that these calls could fill. The rest have room."""
        self._forget_if_outdated(now)
        gross = Amount(tenant.gross_change_nano, tenant.gross_change_tokens)
        # A batch must leave a part of each cap free, so only an exact reading will do for it.
        most = [Amount(_UNLIMITED, _UNLIMITED) if hold.lasting else hold for hold, _ in calls]
        nano, tokens = holds.of_tenant(db, tenant.id)
        all_holds = Amount(nano + sum(one.nano for one in most), tokens + sum(one.tokens for one in most))
        near = self._could_be_full({one for _, allowances in calls for one in allowances}, gross.plus(all_holds))
        if not near:
            return {}, {}
        held, asked = standing.held(db, near, now, NEVER), defaultdict[str, Amount](Amount)
        for hold, (_, allowances) in zip(most, calls, strict=True):
            for one in near.intersection(allowances):
                asked[one.account] = asked[one.account].plus(hold)
        near = {one for one in near if self._could_be_full([one], gross.plus(held[one]).plus(asked[one.account]))}
        self._refresh(db, [one for one in near if not self._is_current(one, gross, now)], gross, now)
        return {one: self.standings[one].used for one in near}, held

    def _could_be_full(self, allowances: Iterable[Allowance], at: Amount) -> set[Allowance]:
        full_at = self._full_at.get
        return {
            one for one in allowances if not (full := full_at(one)) or at.nano >= full.nano or at.tokens >= full.tokens
        }

    def _refresh(self, db: Connection, allowances: list[Allowance], gross: Amount, now: Micros) -> None:
        for one in standing.read(db, allowances, now):
            caps = one.allowance.caps
            nano, tokens = (_UNLIMITED if cap is None else cap for cap in (caps.hard_nano, caps.hard_tokens))
            self.standings[one.allowance], self._gross_then[one.allowance] = one, gross
            self._full_at[one.allowance] = gross.plus(Amount(nano - one.used.nano, tokens - one.used.tokens))

    def _is_current(self, one: Allowance, gross: Amount, now: Micros) -> bool:
        """Nothing has been filed since the last reading, and its window has not moved."""
        if self._gross_then.get(one) != gross:
            return False
        return standing.window(one.budget, self.standings[one].now) == standing.window(one.budget, now)

    def _forget_if_outdated(self, now: Micros) -> None:
        # Spend can enter a window with nothing filed: when its end moves on, or when the clock is put back.
        moved = standing.horizon(now) != standing.horizon(self._read_at) or now < self._read_at
        if moved or len(self.standings) > MOST_READINGS:
            self.standings, self._gross_then, self._full_at = {}, {}, {}
        self._read_at = now
