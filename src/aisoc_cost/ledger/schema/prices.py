"""Own prices, the published list, and the rates that estimates have used."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import key, metadata, required

prices_used = Table("prices_used", metadata, key("id", BigInteger), required("price", Text))

# A tenant of 0 stands for all tenants.
own_prices = Table(
    "own_prices",
    metadata,
    key("tenant_id", Integer),
    key("model"),
    key("service_tier"),
    key("since_day", Integer),
    required("rates", Text),
    required("units", Text, "'{}'"),
    Column("percent_off", Text),
)

price_lists = Table(
    "price_lists", metadata, key("fetched_at", BigInteger), required("library"), required("content", Text)
)
