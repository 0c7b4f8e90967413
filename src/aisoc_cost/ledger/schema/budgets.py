"""What budgets have refused and announced."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Serial, key, metadata, required, rollup, where

refusals = rollup("refusals", [key("minute", BigInteger), key("cause")], "call_count")

budget_events = Table(
    "budget_events",
    metadata,
    Column("id", Serial, primary_key=True),
    required("tenant_id", Integer),
    required("at", BigInteger),
    required("kind"),
    required("message", Text),
    # When the webhook is next tried. Null once it is delivered, given up, or not wanted.
    Column("notify_at", BigInteger),
    required("attempts", Integer, "0"),
    Index("budget_events_by_tenant", "tenant_id", "id"),
    Index("budget_events_to_notify", "notify_at", **where("notify_at IS NOT NULL")),
)
