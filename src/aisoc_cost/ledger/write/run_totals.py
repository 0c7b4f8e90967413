"""Keeping each run's totals, the counts of distinct runs, and the funnel, by adding differences.

A run's stored totals are read only when a call is its first of a kind in a quarter of an hour, or the run's own start
or status changes. They have no row for a case, so the work does not grow with the run's calls or cases.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, delete, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.buckets import QUARTER
from aisoc_cost.ledger.schema.runs import RESOLVED, runs
from aisoc_cost.ledger.schema.totals import TOTALS, funnel_totals, run_resumptions, run_starts, run_totals
from aisoc_cost.ledger.sql import BulkInsert, as_list, by_keys
from aisoc_cost.ledger.write.netting import Delta, Packed, Packing, bucket_rows, net

RunKey = tuple[int, str]

_TOTALS, _FUNNEL, _COUNTS = map(Packing, (run_totals, funnel_totals, run_starts))
_ANY_CALL, _MEASURED_CALL = (
    _TOTALS.mask("measured_count", "estimated_count", "unpriced_count"),
    _TOTALS.mask("measured_count"),
)
_RUN, _MEASURED_RUN, _RESOLVED_RUN, _RESOLVE_MS = map(
    _FUNNEL.one, ("runs", "measured_runs", "resolved_runs", "resolve_ms")
)
_COUNTED = ((_ANY_CALL, _COUNTS.one("runs")), (_MEASURED_CALL, _COUNTS.one("measured_runs")))
_add_totals, _add_starts, _add_resumptions, _add_funnel = map(
    BulkInsert.adding, (run_totals, run_starts, run_resumptions, funnel_totals)
)
_name_runs = BulkInsert(runs, ("tenant_id", "run_id", "case_id", "started_at"), replace=("case_id", "started_at"))


class _Run(NamedTuple):
    """What the funnel needs to know of a run, and what its calls can change."""

    started_at: Micros
    case_id: str | None
    status: str = "running"
    verdict: str | None = None
    deterministic_only: bool = False
    completed_at: Micros | None = None
    event_count: int = 0
    alert_summary: str | None = None

    def in_funnel(self, sums: Packed) -> Delta:
        return self.started_at, (self.status, self.verdict or "", int(self.deterministic_only)), sums

    def whole(self, rows: list[Delta]) -> Packed:
        """All that it adds to the funnel, if these are its totals."""
        sums = sum([sums for _, _, sums in rows])
        sums += _RUN + (_MEASURED_RUN if sums & _MEASURED_CALL else 0)
        if self.status in RESOLVED and self.completed_at is not None and self.completed_at >= self.started_at:
            sums += _RESOLVED_RUN + _RESOLVE_MS * ((self.completed_at - self.started_at) // 1000)
        return sums


class RunChanges:
    def __init__(self) -> None:
        self._added: dict[RunKey, list[Delta]] = defaultdict(list)
        self._named: dict[RunKey, tuple[Micros, str | None]] = {}

    def add(self, tenant_id: int, run_id: str, change: Delta) -> None:
        self._added[tenant_id, run_id].append(change)

    def name(self, tenant_id: int, run_id: str, started_at: Micros, case_id: str | None) -> None:
        """A run exists as soon as a call names it, starts no later than its first call, and takes the first case."""
        first, first_case = self._named.get((tenant_id, run_id), (started_at, case_id))
        self._named[tenant_id, run_id] = min(first, started_at), first_case or case_id

    def write(self, db: Connection) -> None:
        if not self._added:
            return
        added = {key: net(changes, QUARTER) for key, changes in self._added.items()}
        before = _read_runs(db, added)
        after = dict(before)
        for key, (started_at, case_id) in self._named.items():
            run = before.get(key) or _Run(started_at, case_id)
            after[key] = run._replace(started_at=min(run.started_at, started_at), case_id=run.case_id or case_id)
        counted = [key for key in before if any(_moves_a_count(sums) for _, _, sums in added[key])]
        touched = _read_totals(db, {(*key, start) for key in counted for start, _, _ in added[key]})
        recount = {key for key in counted if _active(touched[key]) != _active(touched[key] + added[key])}
        recount |= {key for key, run in before.items() if run.started_at != after[key].started_at}
        stored, counts = _read_totals(db, recount), _Counts()
        for key, run in after.items():
            if key in recount:
                counts.add(key[0], before[key], stored[key], -1)
                # A run that only calls had named goes with the last of them.
                if run == _Run(run.started_at, run.case_id) and not _active(stored[key] + added[key]):
                    db.execute(delete(runs).where(runs.c.tenant_id == key[0], runs.c.run_id == key[1]))
                    continue
            if key in recount or key not in before:
                counts.add(key[0], run, stored[key] + added[key], 1)
            else:
                counts.funnel[key[0]] += [run.in_funnel(sums) for _, _, sums in added[key]]
        _name_runs(db, [(*key, run.case_id, run.started_at) for key, run in after.items() if run != before.get(key)])
        _add_totals(
            db,
            [(*key, start, *rest, *_TOTALS.unpack(sums)) for key, rows in added.items() for start, rest, sums in rows],
        )
        counts.write(db)


@contextmanager
def changing_runs(db: Connection, keys: Collection[RunKey]) -> Iterator[None]:
    """Keep the funnel right while the block makes or edits these runs. Their tenants must be locked."""
    before = _read_runs(db, keys)
    yield
    changed = {key: run for key, run in _read_runs(db, keys).items() if run != before.get(key)}
    stored, counts = _read_totals(db, changed), _Counts()
    for key, run in changed.items():
        if key in before:
            counts.funnel[key[0]].append(before[key].in_funnel(-before[key].whole(stored[key])))
        counts.funnel[key[0]].append(run.in_funnel(run.whole(stored[key])))
    counts.write(db)


class _Counts:
    """Changes to the tables that count runs."""

    def __init__(self) -> None:
        self.funnel: dict[int, list[Delta]] = defaultdict(list)
        self._starts: dict[int, list[Delta]] = defaultdict(list)
        self._resumptions: list[Delta] = []

    def add(self, tenant_id: int, run: _Run, rows: list[Delta], sign: int) -> None:
        """Count a run with these totals, or with a sign of -1 take it out."""
        self.funnel[tenant_id].append(run.in_funnel(sign * run.whole(rows)))
        starts, latest = self._starts[tenant_id], dict[tuple[str, Packed], Micros]()
        for start, model, count in sorted(_active(rows)):
            if (previous := latest.get((model, count))) is None:
                starts.append((start, (model,), sign * count))
            else:
                key = (tenant_id, buckets.gap_class(start - previous), start, previous, model)
                self._resumptions.append((0, key, sign * count))
            latest[model, count] = start

    def write(self, db: Connection) -> None:
        _add_resumptions(db, [(*key, *_COUNTS.unpack(sums)) for _, key, sums in net(self._resumptions, 1)])
        for add, changes, packing, levels in (
            (_add_starts, self._starts, _COUNTS, buckets.LASTING),
            (_add_funnel, self.funnel, _FUNNEL, buckets.COARSE),
        ):
            add(db, [row for tenant_id, own in changes.items() for row in bucket_rows(tenant_id, own, packing, levels)])


def _moves_a_count(sums: Packed) -> bool:
    """A new price changes neither how many calls a run has, nor how many of them are measured."""
    change = Totals(*_TOTALS.unpack(sums))
    return bool(change.calls or change.measured_count)


def _active(rows: Iterable[Delta]) -> set[tuple[Micros, str, Packed]]:
    """Each bucket and model in which a run has a call, or a measured call, with what that adds to a count of runs.

    The empty name stands for any model.
    """
    totals: dict[tuple[Micros, str], Packed] = defaultdict(int)
    for start, key, sums in rows:
        totals[start, key[0]] += sums
        totals[start, ""] += sums
    return {(start, model, count) for (start, model), sums in totals.items() for kind, count in _COUNTED if sums & kind}


@cache
def _lookups(dialect: Dialect) -> tuple[Any, dict[int, Any]]:
    r, t = runs.c, run_totals.c
    of_runs = select(r.tenant_id, r.run_id, *(r[name] for name in _Run._fields))
    key = (t.tenant_id, t.run_id, t.start)
    of_totals = {length: by_keys(dialect, select(run_totals), *key[:length]) for length in (2, 3)}
    return by_keys(dialect, of_runs, r.tenant_id, r.run_id), of_totals


def _read_runs(db: Connection, keys: Collection[RunKey]) -> dict[RunKey, _Run]:
    return {(row[0], row[1]): _Run(*row[2:]) for row in db.execute(_lookups(db.dialect)[0], {"keys": as_list(keys)})}


def _read_totals(db: Connection, keys: Collection[tuple[Any, ...]]) -> dict[RunKey, list[Delta]]:
    """Each key is a tenant and a run, with or without the start of one bucket."""
    found: dict[RunKey, list[Delta]] = defaultdict(list)
    if keys:
        for row in db.execute(_lookups(db.dialect)[1][len(next(iter(keys)))], {"keys": as_list(keys)}):
            found[row[0], row[1]].append((row[2], row[3 : -len(TOTALS)], _TOTALS.pack(row[-len(TOTALS) :])))
    return found
