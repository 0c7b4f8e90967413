"""Each tenant's terms, and what its closed statements keep. A closed statement is never changed."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, insert, select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.terms import Terms
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.schema.statements import closed_months, statement_lines, tenant_terms
from aisoc_cost.ledger.sql import BulkInsert, as_json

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
    terms: Terms | None = None
    """While the month is open, they are the tenant's present terms, with no exchange rate."""
    tenant_name: str | None = None
    operator_name: str | None = None
    """This and the tenant's name are kept when the month is closed."""


def kept(totals: Totals) -> Totals:
    """Only the sums that a statement keeps."""
    return Totals(**{name: getattr(totals, name) for name in _KEPT})


def terms(db: Connection, tenant_id: int) -> Terms | None:
    return _read_terms(db.scalar(select(tenant_terms.c.terms).filter_by(tenant_id=tenant_id)))


def set_terms(db: Connection, tenant_id: int, new: Terms | None) -> None:
    db.execute(delete(tenant_terms).filter_by(tenant_id=tenant_id))
    if new:
        db.execute(insert(tenant_terms).values(tenant_id=tenant_id, terms=as_json(new)))


def _read_terms(text: str | None) -> Terms | None:
    return msgspec.json.decode(text, type=Terms) if text else None


def closed(db: Connection, tenant_id: int) -> dict[str, Month]:
    query = select(*closed_months.c[Month.__struct_fields__]).filter_by(tenant_id=tenant_id).order_by("month")
    rows = db.execute(query).mappings()
    return {row["month"]: Month(**{**row, "terms": _read_terms(row["terms"])}) for row in rows}


def key_names(db: Connection, tenant_id: int, month: str) -> dict[str, str]:
    """By id, as they were when the month was closed."""
    query = select(closed_months.c.key_names).filter_by(tenant_id=tenant_id, month=month)
    return msgspec.json.decode(db.execute(query).scalar_one(), type=dict[str, str])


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
    return as_json([(value, [getattr(totals, name) for name in _KEPT]) for value, totals in found.items()])


def _decode(text: str) -> Lines:
    return {value: Totals(**dict(zip(_KEPT, sums, strict=False))) for value, sums in msgspec.json.decode(text)}


def close(
    db: Connection, tenant_id: int, month: Month, names: Mapping[str, str], encoded: Mapping[tuple[str, str], str]
) -> None:
    """`names` are the keys'. `encoded` is keyed by dimension and by the month of the calls."""
    row = asdict(month) | {"terms": month.terms and as_json(month.terms), "key_names": as_json(names)}
    db.execute(insert(closed_months).values(tenant_id=tenant_id, **row))
    rows = [(tenant_id, dimension, of_month, month.month, text) for (dimension, of_month), text in encoded.items()]
    BulkInsert(statement_lines)(db, rows)


def dimensions(db: Connection, tenant_id: int, of_month: str) -> list[str]:
    query = select(statement_lines.c.dimension).filter_by(tenant_id=tenant_id, of_month=of_month)
    return list(db.scalars(query.distinct()))
