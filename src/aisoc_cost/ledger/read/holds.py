"""What a tenant's calls in flight hold."""

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, bindparam, func, null, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.sql import const, total

_o = open_calls.c
_HOLDING = (_o.tenant_id == bindparam("tenant_id")) & (_o.hold_tokens > const(0))
_HELD = select(total(_o.hold_nano), total(_o.hold_tokens)).where(_HOLDING)


class Held(NamedTuple):
    nano: NanoUsd
    tokens: int


def count(db: Connection, tenant_id: int) -> int:
    return db.execute(select(func.count()).where(_HOLDING), {"tenant_id": tenant_id}).scalar_one()


def of_tenant(db: Connection, tenant_id: int) -> Held:
    return Held(*db.execute(_HELD, {"tenant_id": tenant_id}).one())


def by_value(
    db: Connection, tenant_id: int, since: Micros, until: Micros, dimension: str | None, without_user: bool
) -> dict[str | None, Held]:
    """For the calls that began in a stretch of time. With no dimension, all of them have the value None."""
    given = {"tenant_id": tenant_id, "since": since, "until": until}
    rows = db.execute(_grouped(db.dialect, dimension, without_user), given)
    return {value: Held(nano, tokens) for nano, tokens, value in rows}


@lru_cache(maxsize=256)
def _grouped(dialect: Dialect, dimension: str | None, without_user: bool) -> Any:
    held = _HELD.where(_o.started_at >= bindparam("since"), _o.started_at < bindparam("until"))
    held = held.where(_o.user.is_(None)) if without_user else held
    if dimension is None:
        return held.add_columns(null())
    return held.add_columns(measures.label(dialect, open_calls, dimension).label("value")).group_by("value")
