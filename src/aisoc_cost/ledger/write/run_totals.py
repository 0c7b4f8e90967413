"""Keeping each run's totals, the funnel of runs, and their ranks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, Dialect, delete, exists

from aisoc_cost.cost.clock import Micros
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.read.run_sums import EVERY_RUN
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.schema.totals import funnel_totals, run_ranks, run_totals, sum_columns
from aisoc_cost.ledger.sql import BulkInsert, among, as_list, by_keys, call_count, named_rows
from aisoc_cost.ledger.write.counted import Counted
from aisoc_cost.ledger.write.netting import Delta, bucket_rows, negated, net

# A tenant's id and a run's.
RunKey = tuple[int, str]

_r = runs.c
_add_totals, _add_funnel, _add_ranks = map(BulkInsert.adding, (run_totals, funnel_totals, run_ranks))
_name_runs = BulkInsert(runs, ("tenant_id", "run_id", "case_id", "started_at"), replace=("case_id", "started_at"))
_funnel_sums = attrgetter(*sum_columns(funnel_totals))


def move(db: Connection, removed: Sequence[Counted], added: Sequence[Counted]) -> None:
    """Calls that have no run are passed over. Lock the tenants first."""
    changes: list[Delta] = []
    for calls, is_added in ((removed, False), (added, True)):
        for call in calls:
            if call.run_id:
                sums = astuple(call.totals) if is_added else negated(astuple(call.totals))
                changes += [(0, (call.tenant_id, only, call.run_id), sums) for only in range(call.budgeted + 1)]
    if not changes:
        return
    with changing_runs(db, {(tenant_id, run_id) for _, (tenant_id, _, run_id), _ in changes}) as known:
        named = _name(db, added, known)
        _add_totals(db, [(*key, *sums) for _, key, sums in net(changes)])
        if left := known.keys() - named:
            db.execute(_deleting_empty_runs(db.dialect), {"keys": as_list((run, tenant) for tenant, run in left)})


@contextmanager
def changing_runs(db: Connection, keys: Collection[RunKey]) -> Iterator[dict[RunKey, Any]]:
    """The block is given the runs, and changes them. The funnel and the ranks follow. Lock the tenants first."""
    given = {"keys": as_list(keys)}
    before = named_rows(db.execute(_by_keys(db.dialect), given))
    yield {(run.tenant_id, run.run_id): run for run in before}
    changes: dict[int, list[Delta]] = defaultdict(list)
    ranks: list[Delta] = []
    for rows, sign in ((before, -1), (named_rows(db.execute(_by_keys(db.dialect), given)), 1)):
        for run in rows:
            sums = _funnel_sums(run) if sign > 0 else negated(_funnel_sums(run))
            changes[run.tenant_id].append((run.started_at, (run.status, run.verdict, run.deterministic_only), sums))
            ranks.append((run.started_at, (run.tenant_id, run.run_id), (sign, sign * run.rank)))
    _add_funnel(db, [row for tenant, own in changes.items() for row in bucket_rows(tenant, own, buckets.COARSE)])
    _add_ranks(db, [(tenant_id, at, run_id, *sums) for at, (tenant_id, run_id), sums in net(ranks)])


def _name(db: Connection, calls: Sequence[Counted], known: dict[RunKey, Any]) -> Collection[RunKey]:
    """A run exists as soon as a call names it, starts no later than its first call, and takes the first case."""
    stored = {key: (run.case_id, run.started_at) for key, run in known.items()}
    named: dict[RunKey, tuple[str | None, Micros]] = {}
    for call in calls:
        if call.run_id:
            key = (call.tenant_id, call.run_id)
            case_id, started_at = named.get(key) or stored.get(key) or (None, call.started_at)
            named[key] = (case_id or call.case_id, min(started_at, call.started_at))
    _name_runs(db, [(*key, *values) for key, values in named.items() if values != stored.get(key)])
    return named


@cache
def _by_keys(dialect: Dialect) -> Any:
    return by_keys(dialect, EVERY_RUN, _r.tenant_id, _r.run_id)


@cache
def _deleting_empty_runs(dialect: Dialect) -> Any:
    """A run that only calls had named goes with the last of them."""
    t = run_totals.c
    has_calls = exists().where(t.tenant_id == _r.tenant_id, t.budgeted_only == 0, t.run_id == _r.run_id)
    untouched = {"status": "running", "deterministic_only": False, "event_count": 0}
    untouched |= dict.fromkeys(("verdict", "completed_at", "alert_summary"))
    found = delete(runs).where(among(dialect, "keys", _r.run_id, _r.tenant_id)).filter_by(**untouched)
    return found.where(~has_calls.where(call_count(run_totals) > 0))
