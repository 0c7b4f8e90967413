"""Proxied calls that have been sent and not yet filed. Each row is a call's first record, and its hold on a budget."""

from collections.abc import Collection
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Dialect, bindparam, delete, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger.rows import Entry, write_tags
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.sql import BulkInsert, among, as_list

# A holder renews its rows well within this time. Once it has passed, the holder is taken for dead.
LEASE = 15 * SECOND

_add = BulkInsert(open_calls)
_encode = msgspec.json.Encoder().encode


class Hold(msgspec.Struct, frozen=True, gc=False):
    """The most that a call could cost."""

    nano: NanoUsd = 0
    tokens: int = 0
    hosted: bool = False
    priced: bool = True
    unpriced_wildcard: bool = False
    """A model with no price could answer, which only a wildcard serves."""
    sized: bool = True
    """False if the request was not measured, because its tenant had no budget."""
    rated_nano: NanoUsd = 0
    """The part of it that known rates, fees and margins account for."""
    hidden_work: bool = False
    """It may be billed for work that its stream does not show, such as reasoning or a tool."""
    capped: bool = False
    """It is a stream, and a cap on money or tokens covers it."""

    def must_finish(self, *, input_is_counted: bool) -> bool:
        """Whether a stream whose caller has left is read to its end, since a floor could be far below its cost."""
        return self.capped and (self.hidden_work or not input_is_counted)


class OpenCall(msgspec.Struct, frozen=True, gc=False):
    tenant_id: int
    evidence: Evidence
    hold: Hold


def add(db: Connection, opened: Collection[OpenCall]) -> None:
    expires_at = clock.now() + LEASE
    _add(db, [_row(call.tenant_id, call.evidence, call.hold, expires_at) for call in opened])


def _row(tenant_id: int, call: Evidence, hold: Hold, expires_at: Micros) -> tuple[Any, ...]:
    return (
        *(call.call_id, tenant_id, call.run_id, hold.nano, hold.tokens, expires_at, _encode(call).decode()),
        *(call.started_at, call.model, call.resolved_model, call.provider),
        *(call.key_id, call.user, write_tags(call.tags), call.case_id, call.step, call.api),
    )


@cache
def _statements(dialect: Dialect) -> tuple[Any, Any]:
    these = among(dialect, "ids", open_calls.c.call_id)
    return delete(open_calls).where(these), update(open_calls).where(these).values(expires_at=bindparam("until"))


def remove(db: Connection, call_ids: Collection[str]) -> None:
    if call_ids:
        db.execute(_statements(db.dialect)[0], {"ids": as_list(call_ids)})


def probe(db: Connection) -> None:
    """Leave nothing changed, yet give the commit something to write."""
    _add(db, [_row(0, Evidence("", Source.REPLY, Outcome.PENDING, 0, ""), Hold(), 0)])
    remove(db, [""])


def renew(db: Connection, call_ids: Collection[str]) -> None:
    db.execute(_statements(db.dialect)[1], {"ids": as_list(call_ids), "until": clock.now() + LEASE})


def abandoned(db: Connection, expired_by: Micros) -> list[Entry]:
    """The calls whose holders died, as calls of unknown outcome."""
    query = select(open_calls.c.tenant_id, open_calls.c.evidence).where(open_calls.c.expires_at <= expired_by)
    return [
        (tenant_id, msgspec.structs.replace(msgspec.json.decode(stored, type=Evidence), outcome=Outcome.UNKNOWN))
        for tenant_id, stored in db.execute(query)
    ]
