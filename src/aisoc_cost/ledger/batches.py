"""Providers' batches: the files and batches that their owners can read, and those whose lines are yet to be booked."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, Select, delete, insert, select, true, update

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger import ownership
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.rows import read_evidence
from aisoc_cost.ledger.schema.batches import batch_objects, open_batches
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.schema.owners import owners
from aisoc_cost.ledger.sql import among, as_list, page_of, upsert

_b, _j, _o = batch_objects.c, open_batches.c, owners.c
_OWNED = batch_objects.join(owners, (_o.digest == _b.digest) & (_o.tenant_id == _b.tenant_id))


class Stored(Struct, frozen=True, kw_only=True):
    """A file or a batch at a provider."""

    own_id: str
    path: str
    """Where the provider's API keeps its kind."""
    created_at: Micros
    account: str
    call_id: str | None = None


class Job(Struct, frozen=True, kw_only=True):
    """A batch whose lines are yet to be booked."""

    call_id: str
    tenant_id: int
    user: str | None
    path: str
    account: str
    file_id: str | None = None
    batch_id: str | None = None


_JOB = [_j[field] for field in Job.__struct_fields__]


def store(db: Connection, tenant_id: int, user: str | None, stored: Stored, contents: str | None = None) -> None:
    ownership.record(db, [(stored.own_id, tenant_id, user)])
    row = asdict(stored) | {"digest": ownership.digest(stored.own_id), "tenant_id": tenant_id, "contents": contents}
    db.execute(upsert(db.dialect, batch_objects).values(row).on_conflict_do_nothing())


def forget(db: Connection, tenant_id: int, own_ids: Iterable[str]) -> None:
    db.execute(delete(batch_objects).where(_b.tenant_id == tenant_id, _b.digest.in_(map(ownership.digest, own_ids))))


def find(db: Connection, key: Key, path: str, own_id: str) -> Stored | None:
    row = db.execute(_readable(key, path).where(_b.digest == ownership.digest(own_id), _b.own_id == own_id)).first()
    return Stored(**row._mapping) if row else None


def page(
    db: Connection, key: Key, path: str, after: Stored | None, limit: int, oldest_first: bool, uploaded: bool | None
) -> list[Stored]:
    query, start = _readable(key, path), after and (after.created_at, after.own_id)
    if uploaded is not None:
        query = query.where(_b.call_id.is_(None) if uploaded else _b.call_id.is_not(None))
    query = page_of(query, (_b.created_at, _b.own_id), start, oldest_first, limit)
    return [Stored(**row._mapping) for row in db.execute(query)]


def expire_contents(db: Connection, tenant_id: int, before: Micros) -> None:
    old = (_b.tenant_id == tenant_id) & (_b.created_at < before) & _b.contents.is_not(None)
    db.execute(update(batch_objects).where(old).values(contents=None))


def of_other_users(db: Connection, key: Key, own_ids: Collection[str]) -> list[str]:
    """Those of these ids that name a file or a batch of the key's tenant which the key may not read."""
    these = among(db.dialect, "ids", _b.digest)
    query = select(_b.own_id).select_from(_OWNED).where(these, _b.tenant_id == key.tenant_id, ~_may_read(key))
    return list(db.scalars(query, {"ids": as_list(map(ownership.digest, own_ids))}))


def file_contents(db: Connection, tenant_id: int, file_id: str) -> str | None:
    return _text(db, select(_b.contents).where(_b.digest == ownership.digest(file_id), _b.tenant_id == tenant_id))


def _text(db: Connection, query: Select[Any]) -> str | None:
    text: str | None = db.scalar(query)
    return text


def _readable(key: Key, path: str) -> Select[Any]:
    chosen = select(*(_b[field] for field in Stored.__struct_fields__)).select_from(_OWNED)
    return chosen.where(_b.tenant_id == key.tenant_id, _b.path == path, _may_read(key))


def _may_read(key: Key) -> Any:
    """What a key with no user made is a service's, and is kept from the keys that people have."""
    return true() if Scope.ADMIN in key.scopes else _o.user == key.user


def add_job(db: Connection, job: Job, contents: str, due_at: Micros) -> None:
    db.execute(insert(open_batches).values(**asdict(job), contents=contents, due_at=due_at))


def name_job(db: Connection, job: Job) -> None:
    """Save the provider's id for it."""
    db.execute(update(open_batches).where(_j.call_id == job.call_id).values(batch_id=job.batch_id))


def remove_job(db: Connection, job: Job) -> None:
    db.execute(delete(open_batches).where(_j.call_id == job.call_id))


def job(db: Connection, call_id: str) -> Job | None:
    row = db.execute(select(*_JOB).where(_j.call_id == call_id)).first()
    return Job(**row._mapping) if row else None


def job_contents(db: Connection, job: Job) -> str | None:
    return _text(db, select(_j.contents).where(_j.call_id == job.call_id))


def held_call(db: Connection, job: Job) -> Evidence | None:
    """The batch as it was admitted, with its date and labels. None if it was refused, or has been booked."""
    stored = _text(db, select(open_calls.c.evidence).where(open_calls.c.call_id == job.call_id))
    return read_evidence(stored) if stored else None


def in_progress(db: Connection, tenant_id: int) -> list[tuple[Evidence, NanoUsd]]:
    """Each of a tenant's open batches, oldest first, with what it holds."""
    o = open_calls.c
    held = select(o.evidence, o.hold_nano).join(open_batches, _j.call_id == o.call_id).where(_j.tenant_id == tenant_id)
    return [(read_evidence(stored), nano) for stored, nano in db.execute(held.order_by(o.started_at))]


def any_due(db: Connection, now: Micros) -> bool:
    return db.scalar(select(_j.call_id).where(_j.due_at <= now).limit(1)) is not None


def take_due(db: Connection, now: Micros, until: Micros, busy: Collection[str]) -> list[Job]:
    """The jobs that are due. No other server takes them, or those that this one is `busy` with, before `until`."""
    mine = among(db.dialect, "ids", _j.call_id)
    taking = update(open_batches).where((_j.due_at <= now) | mine).values(due_at=until).returning(*_JOB)
    return [Job(**row._mapping) for row in db.execute(taking, {"ids": as_list(busy)}) if row.call_id not in busy]
