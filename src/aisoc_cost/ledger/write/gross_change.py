"""A tenant's gross change: every rise and fall in the spend that budgets count, added up without its sign.

It only grows. `budgets/meter.py` says what it is for.
"""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, update

from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.write.totals import Change

_t = tenants.c
_ADD = (
    update(tenants)
    .where(_t.id == bindparam("tenant"))
    .values(
        gross_change_nano=_t.gross_change_nano + bindparam("nano"),
        gross_change_tokens=_t.gross_change_tokens + bindparam("tokens"),
    )
)


def add(db: Connection, changes: Iterable[Change]) -> None:
    """Lock the tenants first."""
    nano, tokens = Counter[int](), Counter[int]()
    for change in changes:
        for call in change if change[0] != change[1] else ():
            if call and call.hosted:
                nano[call.tenant_id] += call.totals.rank_nano + call.totals.floor_nano
                # One more, so that a change to a call with no tokens shows too.
                tokens[call.tenant_id] += call.totals.tokens + call.totals.floor_tokens + 1
    if tokens:
        db.execute(_ADD, [{"tenant": one, "nano": nano[one], "tokens": count} for one, count in tokens.items()])
