"""What a tenant's calls in flight hold: money, then tokens."""

from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, bindparam, func, select

from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger import measures
from aisoc_cost.ledger.schema.calls import open_calls
from aisoc_cost.ledger.sql import const, total

_o = open_calls.c
_HOLDING = (_o.tenant_id == bindparam("tenant_id")) & (_o.hold_tokens > const(0))
_HELD = select(total(_o.hold_nano), total(_o.hold_tokens)).where(_HOLDING)


def count(db: Connection, tenant_id: int) -> int:
    return db.execute(select(func.count()).where(_HOLDING), {"tenant_id": tenant_id}).scalar_one()


def of_tenant(db: Connection, tenant_id: int) -> tuple[NanoUsd, int]:
    nano, tokens = db.execute(_HELD, {"tenant_id": tenant_id}).one()
    return nano, tokens


def by_value(db: Connection, tenant_id: int, dimension: str) -> dict[str | None, tuple[NanoUsd, int]]:
    rows = db.execute(_grouped(db.dialect, dimension), {"tenant_id": tenant_id})
    return {value: (nano, tokens) for nano, tokens, value in rows}


@lru_cache(maxsize=256)
def _grouped(dialect: Dialect, dimension: str) -> Any:
    return _HELD.add_columns(measures.label(dialect, open_calls, dimension).label("value")).group_by("value")
