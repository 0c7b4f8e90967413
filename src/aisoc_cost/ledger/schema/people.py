"""People who sign in through the company's identity provider, the grants that let them in, and their sessions."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required

people = Table(
    "people",
    metadata,
    # The user of their calls. It never changes, and is never given to anyone else.
    key("name"),
    required("issuer"),
    required("subject"),
    # What the provider said at their last sign-in. The address and the domain are verified, and the groups are JSON.
    Column("full_name", Text),
    Column("email", Name),
    Column("domain", Name),
    required("groups", Text),
    required("signed_in_at", BigInteger),
    Index("people_by_identity", "subject", "issuer", unique=True),
)

# In the other tables, a tenant of 0 stands for every tenant.
grants = Table(
    "grants",
    metadata,
    key("tenant_id", Integer),
    key("kind"),
    key("value"),
    required("role"),
    # As JSON: the tags and the models of the keys that they make.
    required("tags", Text),
    required("models", Text),
    required("may_ingest", Boolean),
)

# The tenants that each person has entered. A tenant's admins see only these, whoever else their grants would cover.
memberships = Table(
    "memberships",
    metadata,
    key("person"),
    key("tenant_id", Integer),
    required("entered_at", BigInteger),
    Column("disabled_at", BigInteger),
)

person_sessions = Table(
    "person_sessions",
    metadata,
    key("digest"),
    # Of the sign-in that started it. The row outlasts a sign-out, so that the same sign-in cannot start another.
    Column("nonce", Name, nullable=False, unique=True),
    required("person"),
    required("tenant_id", Integer),
    required("expires_at", BigInteger),
    required("has_ended", Boolean),
)
