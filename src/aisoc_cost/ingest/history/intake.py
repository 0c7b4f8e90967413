"""Where an import goes, and its report of what it took and left out."""

from collections import Counter

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY, Day
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.ledger.write.filing import Filer

PRUNED = "Left out, on days that have been pruned"
OVERLAPPING = "Left out, since the ledger may have them from another source (--overlap takes them)"
UNREADABLE = "Left out, since they cannot be read"


class Intake:
    def __init__(self, database: Database, filer: Filer, tenant_id: int, *, overlap: bool) -> None:
        """With `overlap`, it also takes calls that cannot be told apart from those that the ledger has."""
        self.database, self.filer, self.tenant_id, self.overlap = database, filer, tenant_id, overlap
        self._counts: Counter[tuple[str, str]] = Counter()
        self._days: set[Day] = set()
        self.warnings: list[str] = []

    def count(self, result: str, noun: str, number: int = 1) -> None:
        self._counts[result, noun] += number

    def took(self, result: str, call: Evidence) -> None:
        self.count(result, "call", call.call_count)
        self._days.add(call.started_at // DAY)

    def account(self) -> str:
        counts = sorted(self._counts.items())
        lines = [f"{result}: {wording.counted(number, noun)}" for (result, noun), number in counts if number]
        return "\n".join([*lines, self._outcome(), *(f"Warning: {warning}" for warning in self.warnings)])

    def _outcome(self) -> str:
        if not self._days:
            return "There were no calls to import for this tenant."
        first, last = min(self._days), max(self._days)
        with self.database.read() as db:
            held = wording.display(totals(db, Query(self.tenant_id, first * DAY, (last + 1) * DAY)))
        return f"From {clock.to_date(first)} to {clock.to_date(last)} the tenant now has {held}"
