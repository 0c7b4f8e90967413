"""What closed statements keep. Nothing here is ever changed or deleted."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, insert, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.schema.statements import closed_months, statement_lines
from aisoc_cost.ledger.sql import BulkInsert

Lines = dict[str | None, Totals]

# The order in which a line's sums are stored. Add only at the end.
_KEPT = (
    *("measured_nano", "measured_count", "estimated_nano", "estimated_count", "unpriced_count", "own_priced_count"),
    *("failed_count", "gateway_unpriced_count"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)


class Month(Struct, frozen=True):
    month: str
    """Such as 2026-12."""
    time_zone: str
    since: Micros
    until: Micros
    closed_at: Micros | None = None


def kept(totals: Totals) -> Totals:
    """Only the sums that a statement keeps."""
    return Totals(**{name: getattr(totals, name) for name in _KEPT})


def closed(db: Connection, tenant_id: int) -> dict[str, Month]:
    query = select(*closed_months.c[1:]).where(closed_months.c.tenant_id == tenant_id).order_by("month")
    return {row.month: Month(*row) for row in db.execute(query)}


def lines(
    db: Connection, tenant_id: int, dimension: str, month: str | None, of_month: str | None
) -> dict[tuple[str, str], Lines]:
    """By the statement's month and the month of the calls. With only `month`, that statement's adjustments."""
    s = statement_lines.c
    query = select(s.month, s.of_month, s.lines).filter_by(tenant_id=tenant_id, dimension=dimension)
    query = query.where(s.of_month == of_month if of_month else s.of_month != s.month)
    rows = db.execute(query.where(s.month == month) if month else query)
    return {(row.month, row.of_month): _decode(row.lines) for row in rows}


def encode(found: Lines) -> str:
    rows = [(value, [getattr(totals, name) for name in _KEPT]) for value, totals in found.items()]
    return msgspec.json.encode(rows).decode()


def _decode(text: str) -> Lines:
    return {value: Totals(**dict(zip(_KEPT, sums, strict=False))) for value, sums in msgspec.json.decode(text)}


def close(db: Connection, tenant_id: int, month: Month, encoded: Mapping[tuple[str, str], str]) -> None:
    """`encoded` is keyed by dimension and by the month of the calls."""
    db.execute(insert(closed_months).values(tenant_id=tenant_id, **asdict(month)))
    rows = [(tenant_id, dimension, of_month, month.month, text) for (dimension, of_month), text in encoded.items()]
    BulkInsert(statement_lines)(db, rows)


def dimensions(db: Connection, tenant_id: int, of_month: str) -> list[str]:
    query = select(statement_lines.c.dimension).filter_by(tenant_id=tenant_id, of_month=of_month)
    return list(db.scalars(query.distinct()))
