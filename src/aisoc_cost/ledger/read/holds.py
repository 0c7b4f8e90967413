"""What a tenant's calls in flight hold."""

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, bindparam, func, null, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.sql import among, as_list, const, total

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


def by_value(db: Connection, query: Query, dimension: str | None, until: Micros) -> dict[str | None, Held]:
    """For a query's calls that began before `until`. With no dimension, all of them have the value None."""
    given: dict[str, object] = {"tenant_id": query.tenant_id, "since": query.since or 0, "until": until}
    for index, values in enumerate(query.filters.values()):
        given[f"values_{index}"] = as_list(value or "" for value in values)
    rows = db.execute(_grouped(db.dialect, dimension, tuple(query.filters)), given)
    return {value: Held(nano, tokens) for nano, tokens, value in rows}


@lru_cache(maxsize=256)
def _grouped(dialect: Dialect, dimension: str | None, filtered: tuple[str, ...]) -> Any:
    held = _HELD.where(_o.started_at >= bindparam("since"), _o.started_at < bindparam("until"))
    for index, name in enumerate(filtered):
        held = held.where(
            among(dialect, f"values_{index}", func.coalesce(measures.label(dialect, open_calls, name), ""))
        )
    if dimension is None:
        return held.add_columns(null())
    return held.add_columns(measures.label(dialect, open_calls, dimension).label("value")).group_by("value")
