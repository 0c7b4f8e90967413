"""Whose each thing is that a provider stores: a response, an item, a file, a container or a batch."""

from sqlalchemy import BigInteger, Column, Integer, Table

from aisoc_cost.ledger.schema.columns import Name, key, metadata

# A row is never pruned, since the provider may keep the thing for longer than we keep calls. A response has none
# until its call is pruned.
owners = Table(
    "owners",
    metadata,
    key("digest", BigInteger),
    key("tenant_id", Integer),
    Column("user", Name),
    sqlite_with_rowid=False,
)
