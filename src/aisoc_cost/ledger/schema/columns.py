"""The kinds of column that the tables are made of."""

from typing import Any

from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text, text

metadata = MetaData()

# Byte order on both databases, so that they sort and page alike.
Name = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def key(name: str, kind: Any = Name) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def required(name: str, kind: Any = Name, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=default and text(default))


def where(condition: str) -> dict[str, Any]:
    """The migrations make such an index on both databases. Naming PostgreSQL here would load its dialect."""
    return {"sqlite_where": text(condition)}


def sums_table(name: str, keys: list[Column[Any]], *sums: str) -> Table:
    columns = [key("tenant_id", Integer), *keys, *(required(column, BigInteger) for column in sums)]
    return Table(name, metadata, *columns, sqlite_with_rowid=False)
