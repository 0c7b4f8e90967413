"""Budgets, what they have refused, and the events that a tenant is told of."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, Serial, key, metadata, required, where

# The row of tenant 0 holds the server's defaults. `caps` is JSON, with only the fields that were set.
budgets = Table(
    "budgets",
    metadata,
    *(key("tenant_id", Integer), key("covers"), key("window_kind")),
    required("caps", Text),
    required("locked", Boolean),
    # The names of the caps that were set under schema 0007, in which a user's or a key's budget replaced no allowance.
    required("stacked", Text),
    # The server's defaults fill in the tenant's rolling budget, unless a calendar one from that schema says this.
    required("takes_defaults", Boolean),
)

# The allowances that were over a cap when last looked at. It serves the history, and never admission.
budget_states = Table(
    "budget_states",
    metadata,
    *(key("tenant_id", Integer), key("covers"), key("window_kind"), key("value")),
    required("state"),
)

refusals = Table(
    "refusals",
    metadata,
    *(key("tenant_id", Integer), key("minute", BigInteger), key("covers"), key("window_kind"), key("cause")),
    required("call_count", BigInteger),
    sqlite_with_rowid=False,
)

# The last minutes of the calls that rate limits cover. `budgets/rates.py` reads and writes `uses`.
rate_log = Table(
    "rate_log",
    metadata,
    Column("id", Serial, primary_key=True),
    required("tenant_id", Integer),
    required("at", BigInteger),
    required("uses", Text),
    Index("rate_log_by_tenant", "tenant_id", "id"),
)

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
    Column("link", Text),
    # An event that has a key happens once, however many replicas notice it.
    Column("key", Name),
    # Why the last attempt to send it failed.
    Column("problem", Text),
    # For an alert, the spend that the webhook was last told of. It is only compared, and never shown.
    Column("told_nano", BigInteger),
    Index("budget_events_by_tenant", "tenant_id", "id"),
    Index("budget_events_by_key", "tenant_id", "key", unique=True),
    Index("budget_events_to_notify", "notify_at", **where("notify_at IS NOT NULL")),
)

webhooks = Table("webhooks", metadata, key("tenant_id", Integer), required("url", Text))
