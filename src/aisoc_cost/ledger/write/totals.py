"""Moving the totals by what a batch of calls adds and takes away."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, delete, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import MINUTE, Micros
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.cost.evidence import Outcome, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Reason, Rule, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.buckets import QUARTER
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.totals import (
    MISSING_RATES_KEPT,
    NO_LABEL,
    TOTALS,
    TRUE,
    case_totals,
    cost_bounds,
    label_totals,
    model_totals,
)
from aisoc_cost.ledger.sql import BulkInsert
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write.netting import Delta, Key, Packed, Packing, bucket_rows, net
from aisoc_cost.ledger.write.run_totals import RunChanges

SWEEP_EVERY = 10 * MINUTE
ROW = [name for name in calls.c.keys() if name != "id"]  # noqa: SIM118 (iterating would give columns, not names)

_ADD = {table: BulkInsert.adding(table) for table in (label_totals, model_totals, case_totals, cost_bounds)}
PLAIN, COMPARED = Packing(label_totals), Packing(model_totals)
_ONLY_TOTALS = COMPARED.mask(*TOTALS)
# Looking a member up on an enum is slow, and these are used for every call.
_MEASURED, _ESTIMATED, _OWN_PRICE, _FAILED = map(str, (State.MEASURED, State.ESTIMATED, Rule.OWN_PRICE, Reason.FAILED))
_SUCCESS, _IMPORT = int(Outcome.SUCCESS), int(Source.IMPORT)


class Counted(Struct, frozen=True, gc=False):
    """The columns of a call that any total depends on."""

    tenant_id: int
    started_at: Micros
    origin: int
    hosted: bool
    model: str
    resolved_model: str | None
    provider: str | None
    state: str
    basis: str
    missing_rates: str | None
    key_id: str | None
    user: str | None
    tags: str | None
    run_id: str | None
    case_id: str | None
    step: str | None
    outcome: int
    via_gateway: bool
    doubt: str | None
    call_count: int
    cost_nano: NanoUsd | None
    list_nano: NanoUsd | None
    floor_nano: NanoUsd | None
    floor_tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    latency_ms: int | None

    @property
    def kind(self) -> tuple[int, int]:
        return self.origin, 1 if self.hosted and self.origin > _IMPORT else 0

    @property
    def model_labels(self) -> tuple[str, ...]:
        missing = self.missing_rates if self.missing_rates and len(self.missing_rates) <= MISSING_RATES_KEPT else ""
        return self.model, self.resolved_model or "", self.provider or "", self.state, self.basis, missing

    def sums(self) -> Packed:
        """The fields of `Totals`, then those of `Comparison`. `ledger/measures.py` says the same in SQL."""
        count, nano, listed = self.call_count, self.cost_nano or 0, self.list_nano is not None
        measured, estimated = self.state == _MEASURED, self.state == _ESTIMATED
        unpriced = 0 if measured or estimated else count
        input_tokens, output_tokens = self.input_tokens or 0, self.output_tokens or 0
        sums = (
            nano if measured else 0,
            count if measured else 0,
            nano if estimated else 0,
            count if estimated else 0,
            unpriced,
            count if self.basis == _OWN_PRICE else 0,
            input_tokens,
            output_tokens,
            self.latency_ms or 0,
            0 if self.latency_ms is None else count,
            self.cache_read_tokens or 0,
            self.cache_write_tokens or 0,
            count if self.basis == _FAILED else 0,
            unpriced if self.via_gateway and self.outcome == _SUCCESS and self.doubt is None else 0,
            self.floor_nano or 0,
            0 if self.floor_nano is None else count,
            self.floor_tokens or 0,
            nano if measured and self.run_id else 0,
            0 if self.input_tokens is None else count,
            self.list_nano or 0,
            count if listed else 0,
            nano if listed else 0,
            input_tokens + output_tokens if listed else 0,
        )
        return COMPARED.pack(sums)


_counted_columns = itemgetter(*map(ROW.index, Counted.__struct_fields__))


def counted(row: Any) -> Counted:
    """From a row that has the columns of ROW, in that order."""
    return Counted(*_counted_columns(row))


def move(
    db: Connection, owners: Mapping[int, Tenant], changes: Iterable[tuple[Counted | None, Counted | None]]
) -> None:
    """Each change is a call as it was and as it is, None if it was not or is no longer. Lock the tenants first."""
    by_tenant: dict[int, _Changes] = defaultdict(_Changes)
    runs = RunChanges()
    for before, after in changes:
        if before != after:
            if before:
                by_tenant[before.tenant_id].add(before, -1, runs)
            if after:
                by_tenant[after.tenant_id].add(after, 1, runs)
                if after.run_id:
                    runs.name(after.tenant_id, after.run_id, after.started_at, after.case_id)
    rows: dict[Any, list[Key]] = {table: [] for table in _ADD}
    for tenant_id, changed in by_tenant.items():
        swept_at = _sweep(db, owners[tenant_id])
        rows[label_totals] += bucket_rows(tenant_id, changed.everything, PLAIN, buckets.OF_ALL_CALLS, swept_at)
        rows[label_totals] += bucket_rows(tenant_id, changed.labels, PLAIN, buckets.OF_LABELS, swept_at)
        rows[model_totals] += bucket_rows(tenant_id, changed.models, COMPARED, buckets.COARSE)
        for start, (case_id, *key), sums in net(changed.cases, QUARTER):
            rows[case_totals].append((tenant_id, case_id, start, *key, *PLAIN.unpack(sums)))
        for _, named, sums in net(changed.lifetimes, 1):
            rank_nano, unpriced_count = Totals(*PLAIN.unpack(sums)).most_expensive_first
            rows[cost_bounds].append((tenant_id, *named, -rank_nano, -unpriced_count))
    for table, add in _ADD.items():
        add(db, rows[table])
    runs.write(db)


class _Changes:
    """What one tenant's calls add to each kind of total."""

    def __init__(self) -> None:
        self.everything: list[Delta] = []
        self.labels: list[Delta] = []
        self.models: list[Delta] = []
        self.cases: list[Delta] = []
        self.lifetimes: list[Delta] = []

    def add(self, call: Counted, sign: int, runs: RunChanges) -> None:
        at, (origin, budgeted), compared = call.started_at, call.kind, call.sums()
        sums = sign * (compared & _ONLY_TOTALS)
        self.everything.append((at, ("", "", origin, budgeted), sums))
        self.models.append((at, (*call.model_labels, origin, budgeted), sign * compared))
        labels = (("key", call.key_id), ("user", call.user), ("step", call.step), *_tags(call.tags))
        self.labels += [(at, (dimension, value, origin, budgeted), sums) for dimension, value in labels if value]
        if call.case_id:
            self.cases.append((at, (call.case_id, call.run_id or "", origin, budgeted), sums))
            self.lifetimes.append((0, ("case_id", call.case_id), sums))
        else:
            self.labels.append((at, (NO_LABEL["case_id"], TRUE, origin, budgeted), sums))
        if call.run_id:
            self.lifetimes.append((0, ("run_id", call.run_id), sums))
            runs.add(call.tenant_id, call.run_id, (at, (call.model, call.resolved_model or "", origin, budgeted), sums))
        else:
            self.labels.append((at, (NO_LABEL["run_id"], TRUE, origin, budgeted), sums))


@lru_cache(maxsize=4_096)
def _tags(text: str | None) -> tuple[tuple[str, str], ...]:
    return tuple((TAG + name, value) for name, value in msgspec.json.decode(text or "{}").items())


def _sweep(db: Connection, tenant: Tenant) -> Micros:
    """Drop the fine buckets that have aged out. Readers and writers both go by the time of the last sweep."""
    now, t = clock.now(), label_totals.c
    if now < tenant.swept_at + SWEEP_EVERY:
        return tenant.swept_at
    for levels, whose in ((buckets.OF_ALL_CALLS, t.dimension == ""), (buckets.OF_LABELS, t.dimension != "")):
        for level in levels if tenant.swept_at else ():
            if level.kept:
                aged = (t.start >= level.first(tenant.swept_at)) & (t.start < level.first(now))
                db.execute(delete(label_totals).where(t.tenant_id == tenant.id, t.width == level.width, aged, whose))
    db.execute(update(tenants).where(tenants.c.id == tenant.id).values(swept_at=now))
    return now
