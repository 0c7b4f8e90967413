"""Slices: a tenant's calls of one stretch of time, with a version that every write to them replaces.

A file is named by its slice's version, so it is exact for as long as the ledger has that version. A version is random,
and not a counter, so that a ledger which has been restored from a backup never matches a later file.
"""

import secrets
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, NEVER, SECOND, Micros
from aisoc_cost.ledger.buckets import Level, floor
from aisoc_cost.ledger.schema.totals import slices
from aisoc_cost.ledger.sql import BulkInsert

# A day gets a file once it is over. Until then its hours do, and so on down, so that few calls are ever in no file.
LEVELS = (Level(5 * SECOND, 2 * MINUTE), Level(MINUTE, 2 * HOUR), Level(HOUR, 2 * DAY), Level(DAY))
# A slice with fewer is read as quickly from the ledger.
FEWEST_WRITES = 200

touch = BulkInsert(slices, replace=["version"], add=["writes"])
_s = slices.c
_LARGE: Any = select(_s.tenant_id, _s.width, _s.start, _s.version).where(_s.writes >= bindparam("fewest"))
_OVERLAPPING = _LARGE.where(
    _s.tenant_id == bindparam("tenant_id"), _s.start < bindparam("until"), _s.start + _s.width > bindparam("since")
).order_by(_s.start, _s.width.desc())


class Slice(NamedTuple):
    tenant_id: int
    width: Micros
    start: Micros
    version: int

    @property
    def end(self) -> Micros:
        return self.start + self.width

    def is_due(self, now: Micros) -> bool:
        """It should have a file: it is over, and the wider slice that holds it is not."""
        wider = next((level.width for level in LEVELS if level.width > self.width), None)
        return self.end <= now and (wider is None or floor(self.start, wider) == floor(now, wider))


def holding(tenant_id: int, instants: Iterable[Micros], swept_at: Micros) -> list[tuple[int, ...]]:
    """The rows for `touch`, if calls that started at these instants have been written or deleted."""
    counts, version, rows = Counter(instants), _new_version(), list[tuple[int, ...]]()
    for level in LEVELS:
        finer, counts, first = counts, Counter[Micros](), level.first(swept_at)
        for at, count in finer.items():
            counts[at - at % level.width] += count
        rows += [(tenant_id, level.width, start, version, count) for start, count in counts.items() if start >= first]
    return rows


def renew(db: Connection, tenant_id: int, since: Micros = 0, until: Micros = NEVER) -> None:
    """Put the files of a stretch of whole days out of date. Lock the tenant first."""
    these = (_s.tenant_id == tenant_id, _s.start >= since, _s.start < until)
    db.execute(update(slices).where(*these).values(version=_new_version()))


def sweep(db: Connection, tenant_id: int, now: Micros) -> None:
    """Forget the fine slices that have aged out. From then on, `holding` must be given this time."""
    for level in LEVELS[:-1]:
        db.execute(
            delete(slices).where(_s.tenant_id == tenant_id, _s.width == level.width, _s.start < level.first(now))
        )


def overlapping(db: Connection, tenant_id: int, since: Micros, until: Micros) -> list[Slice]:
    """Those that may have a file, in order of time, and each before those that it holds."""
    given = {"tenant_id": tenant_id, "since": since, "until": until, "fewest": FEWEST_WRITES}
    return [Slice(*row) for row in db.execute(_OVERLAPPING, given)]


def every(db: Connection) -> list[Slice]:
    """Those that may have a file, the newest first."""
    return [Slice(*row) for row in db.execute(_LARGE.order_by(_s.start.desc()), {"fewest": FEWEST_WRITES})]


def days(db: Connection, tenant_id: int) -> list[Slice]:
    """Every day that has ever had a call, the oldest first."""
    found = _LARGE.filter_by(tenant_id=tenant_id, width=DAY).order_by(_s.start)
    return [Slice(*row) for row in db.execute(found, {"fewest": 0})]


def _new_version() -> int:
    return secrets.randbits(63)
