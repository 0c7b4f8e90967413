"""How traced calls are related, so that a duplicate that arrives later is recognised."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required, where

spans = Table(
    "spans",
    metadata,
    key("span", BigInteger),
    key("tenant_id", Integer),
    Column("parent", BigInteger),
    required("started_at", BigInteger),
    # Only of a span with no response id, whose call must go if its parent or child is the same call.
    Column("call_id", Name),
    Index("spans_by_parent", "parent", **where("parent IS NOT NULL")),
    sqlite_with_rowid=False,
)
