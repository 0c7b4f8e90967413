"""Tenants, their keys and sessions, and the audit log."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, Serial, key, metadata, required

tenants = Table(
    "tenants",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Name, nullable=False, unique=True),
    required("uuid"),
    required("price_revision", Integer, "0"),
    # Days before this one have been pruned: they keep their totals and take no more changes.
    required("frozen_before", Integer, "0"),
    required("time_zone", Name, "'UTC'"),
    # When its fine buckets of totals were last swept away.
    required("swept_at", BigInteger, "0"),
    # Days before this one were pruned under schema 0001, which kept less of them.
    required("pruned_by_0001", Integer, "0"),
    required("budget_revision", BigInteger, "0"),
    # See `ledger/write/gross_change.py`.
    required("gross_change_nano", BigInteger, "0"),
    required("gross_change_tokens", BigInteger, "0"),
    # The secret behind the digests of its requests' tools and system prompts. No route gives it out.
    required("digest_key", Name, "''"),
    # A removed tenant keeps its row, so that no other gets its id, and with that its audit log or what servers cache.
    Column("removed_at", BigInteger),
)

keys = Table(
    "keys",
    metadata,
    key("id"),
    Column("digest", Name, nullable=False, unique=True),
    # 0 for an operator key.
    required("tenant_id", Integer),
    required("scopes"),
    required("created_at", BigInteger),
    Column("revoked_at", BigInteger),
    Column("name", Name),
    Column("user", Name),
    # As JSON: an object of tags, and the globs of the models that it may call.
    Column("tags", Text),
    Column("models", Text),
    Column("used_at", BigInteger),
    # Its user made it while signed in, so their grant sets its scopes, its labels and its end.
    required("is_personal", Boolean, "false"),
    required("subscription", Boolean, "false"),
    Column("expires_at", BigInteger),
    # The secret from before the last rotation, and when it stops working.
    Column("old_digest", Name),
    Column("old_until", BigInteger),
    Index("keys_by_old_digest", "old_digest"),
)

sessions = Table(
    "sessions",
    metadata,
    key("digest"),
    required("key_id"),
    required("is_link", Boolean),
    required("expires_at", BigInteger),
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", Serial, primary_key=True),
    required("at", BigInteger),
    # 0 for a change that only the operator sees.
    required("tenant_id", Integer),
    Column("key_id", Name),
    required("actor", Text),
    required("subject"),
    required("change", Text),
    Index("audit_log_by_tenant", "tenant_id", "id"),
)
