"""Moving the totals, and the versions of the slices, by what a batch of calls adds and takes away."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Connection, delete, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import MINUTE, Micros
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.measures import LABEL_LEVELS
from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.totals import NO_USER, TOTALS, label_totals, model_totals
from aisoc_cost.ledger.sql import BulkInsert
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.ledger.write import run_totals
from aisoc_cost.ledger.write.counted import Counted
from aisoc_cost.ledger.write.netting import Delta, Key, bucket_rows, negated, net

SWEEP_EVERY = 10 * MINUTE

# A call as it was and as it is. None stands for one that was not, or is no longer.
Change = tuple[Counted | None, Counted | None]

_add_labels, _add_models = BulkInsert.adding(label_totals), BulkInsert.adding(model_totals)


def move(db: Connection, owners: Mapping[int, Tenant], changes: Collection[Change]) -> None:
    """Lock the tenants first."""
    by_tenant: dict[int, _Deltas] = defaultdict(_Deltas)
    for call in (call for change in changes for call in change if call):
        by_tenant[call.tenant_id].instants.append(call.started_at)
    removed = [before for before, after in changes if before and before != after]
    added = [after for before, after in changes if after and before != after]
    for calls, is_added in ((removed, False), (added, True)):
        for call in calls:
            by_tenant[call.tenant_id].count(call, is_added)
    labels: list[Key] = []
    models: list[Key] = []
    touched: list[Key] = []
    for tenant_id, deltas in by_tenant.items():
        swept_at = _sweep(db, owners[tenant_id])
        labels += bucket_rows(tenant_id, deltas.everything, buckets.OF_ALL_CALLS, swept_at)
        of_users, of_others = _by_each_label(net(deltas.labelled, MINUTE))
        labels += bucket_rows(tenant_id, of_users, buckets.OF_USERS, swept_at)
        labels += bucket_rows(tenant_id, of_others, buckets.OF_LABELS, swept_at)
        models += bucket_rows(tenant_id, deltas.models, buckets.COARSE)
        touched += slices.holding(tenant_id, deltas.instants, swept_at)
    _add_labels(db, labels)
    _add_models(db, models)
    slices.touch(db, touched)
    run_totals.move(db, removed, added)


class _Deltas:
    """What one tenant's calls change."""

    def __init__(self) -> None:
        self.instants: list[Micros] = []
        self.everything: list[Delta] = []
        self.labelled: list[Delta] = []
        self.models: list[Delta] = []

    def count(self, call: Counted, is_added: bool) -> None:
        at, origin, budgeted = call.started_at, call.origin, call.budgeted
        compared = astuple(call.totals) + astuple(call.comparison)
        compared = compared if is_added else negated(compared)
        sums = compared[: len(TOTALS)]
        self.everything.append((at, ("", "", origin, budgeted), sums))
        self.models.append((at, (*call.model_labels, origin, budgeted), compared))
        self.labelled.append((at, (call.user, call.key_id, call.step, call.tags, origin, budgeted), sums))


def _by_each_label(deltas: list[Delta]) -> tuple[list[Delta], list[Delta]]:
    """Changes under whole sets of labels, as changes under each user and under each other label."""
    users: list[Delta] = []
    others: list[Delta] = []
    for at, (user, key_id, step, tags, origin, budgeted), sums in deltas:
        if user or budgeted:
            users.append((at, ("user" if user else NO_USER, user or key_id or "", origin, budgeted), sums))
        labels = (("key", key_id), ("step", step), *_tags(tags))
        others += [(at, (dimension, value, origin, budgeted), sums) for dimension, value in labels if value]
    return users, others


@lru_cache(maxsize=4_096)
def _tags(text: str | None) -> tuple[tuple[str, str], ...]:
    return tuple((TAG + name, value) for name, value in msgspec.json.decode(text or "{}").items())


def _sweep(db: Connection, tenant: Tenant) -> Micros:
    """Drop the fine buckets that have aged out. Readers and writers both go by the time of the last sweep."""
    now, t = clock.now(), label_totals.c
    if now < tenant.swept_at + SWEEP_EVERY:
        return tenant.swept_at
    for levels, whose in LABEL_LEVELS.items():
        for level in levels if tenant.swept_at else ():
            if level.kept:
                aged = (t.start >= level.first(tenant.swept_at)) & (t.start < level.first(now))
                db.execute(delete(label_totals).where(t.tenant_id == tenant.id, t.width == level.width, aged, whose))
    slices.sweep(db, tenant.id, now)
    db.execute(update(tenants).where(tenants.c.id == tenant.id).values(swept_at=now))
    return now
