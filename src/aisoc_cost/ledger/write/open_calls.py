"""Proxied calls that have been sent and not yet filed. Each row is a call's first record, and its hold on a budget."""

from collections.abc import Collection
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Dialect, bindparam, delete, select, update

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import NEVER, SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger.measures import NOT_FILED
from aisoc_cost.ledger.rows import Entry, read_evidence, write_tags
from aisoc_cost.ledger.schema.calls import calls, open_calls
from aisoc_cost.ledger.sql import BulkInsert, among, as_list

# A holder renews its rows well within this time. Once it has passed, the holder is taken for silent.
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
    """A cap on money or tokens covers it."""
    lasting: bool = False
    """It is for a provider's batch, and lasts until it is released, whatever becomes of the server."""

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
        *(call.call_id, tenant_id, call.run_id, hold.nano, hold.tokens if hold.hosted else 0),
        *(NEVER if hold.lasting else expires_at, _encode(call).decode()),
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


def renew(db: Connection, call_ids: Collection[str], until: Micros) -> None:
    db.execute(_statements(db.dialect)[1], {"ids": as_list(call_ids), "until": until})


def spent_holds(db: Connection, expired_by: Micros, dead_by: Micros) -> list[str]:
    """The ids of the expired calls that have got a cost by another way, or whose holders count as dead."""
    o, c = open_calls.c, calls.c
    has_cost = select(c.id).where(c.call_id == o.call_id, c.tenant_id == o.tenant_id, c.cost_nano.is_not(None)).exists()
    return list(db.scalars(select(o.call_id).where(o.expires_at <= expired_by, (o.expires_at <= dead_by) | has_cost)))


def abandoned(db: Connection, expired_by: Micros) -> list[Entry]:
    """The expired calls that are not yet filed, as calls of unknown outcome."""
    o = open_calls.c
    query = select(o.tenant_id, o.evidence).where(o.expires_at <= expired_by, NOT_FILED)
    return [
        (tenant_id, msgspec.structs.replace(read_evidence(stored), outcome=Outcome.UNKNOWN))
        for tenant_id, stored in db.execute(query)
    ]
