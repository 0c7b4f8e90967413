"""Tenants' terms, closed months, and the figures that their statements keep."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import key, metadata, required

tenant_terms = Table("tenant_terms", metadata, key("tenant_id", Integer), required("terms", Text))

closed_months = Table(
    "closed_months",
    metadata,
    key("tenant_id", Integer),
    key("month"),
    required("time_zone"),
    required("since", BigInteger),
    required("until", BigInteger),
    required("closed_at", BigInteger),
    # As they were when the month was closed. The terms and the keys' names are JSON.
    *(Column(name, Text) for name in ("terms", "tenant_name", "operator_name", "key_names")),
)

# What the statement of `month` holds for the calls of `of_month`: its own lines, or adjustments to an earlier month.
statement_lines = Table(
    "statement_lines",
    metadata,
    key("tenant_id", Integer),
    key("dimension"),
    key("of_month"),
    key("month"),
    required("lines", Text),
)
