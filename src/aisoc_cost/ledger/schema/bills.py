"""What providers billed: to one tenant, or to a provider account that several share."""

from typing import Any

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from aisoc_cost.ledger.schema.columns import Name, key, metadata, required


def _lines(name: str, owner: Column[Any]) -> Table:
    place = (key("day", Integer), key("provider"), key("line", Integer))
    charge = (Column("model", Name), required("description", Text), required("billed_nano", BigInteger))
    return Table(name, metadata, owner, *place, *charge)


bill_lines = _lines("bill_lines", key("tenant_id", Integer))
shared_bill_lines = _lines("shared_bill_lines", key("account"))

# `tenants` is a JSON list of their names. An empty one stands for every tenant, later ones included.
shared_accounts = Table("shared_accounts", metadata, key("name"), required("tenants", Text))
