"""Reading the audit log."""

from functools import partial

from aisoc_cost.ledger import audit
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.cursors import Page, newest_first


def history(who: Principal, only: audit.Only, limit: int, cursor: str | None = None) -> Page[audit.Entry]:
    who.require(Scope.ADMIN)
    with who.read() as db:
        return newest_first(partial(audit.history, db, who.reach, only), limit, cursor)
