"""What providers billed."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required

bill_lines = Table(
    "bill_lines",
    metadata,
    key("tenant_id", Integer),
    key("day", Integer),
    key("provider"),
    key("line", Integer),
    Column("model", Name),
    required("description", Text),
    required("billed_nano", BigInteger),
)
