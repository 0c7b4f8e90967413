"""The columns that the ledger writes, against those of a database that the migrations have really built."""

import ast
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import inspect

from provenance.source import Item, Place, Source, expect, last_name, text_of, words

# A table's name and a column's.
Column = tuple[str, str]

_PROVENANCE_WORDS = {"nano", "usd", "cost", "measured", "estimated", "unpriced", "basis"}


def written_is_migrated(source: Source) -> Iterator[Item]:
    migrated = _migrated()
    for place, column in _written(source):
        yield expect(column in migrated, place, f"no migration makes {'.'.join(column)}")


def migrated_is_written(source: Source) -> Iterator[Item]:
    """In a table that holds money, every column says something about that money."""
    migrated, written = _migrated(), {column for _, column in _written(source)}
    with_money = {table for table, name in migrated if name.endswith("_nano")}
    for table, name in migrated:
        if name != "id" and (table in with_money or words(name) & _PROVENANCE_WORDS):
            place = _made_at(source, "ledger/migrations/versions/", table, name)
            yield expect((table, name) in written, place, f"nothing writes {table}.{name}")


def _migrated() -> set[Column]:
    from aisoc_cost.ledger.database import Database
    from aisoc_cost.ledger.migrations import migrate

    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder, "ledger.db"))
        migrate(database.read, database.write)
        tables = inspect(database.engine).get_multi_columns()
        database.close()
    return {(table, column["name"]) for (_, table), columns in tables.items() for column in columns}


def _written(source: Source) -> Iterator[tuple[Place, Column]]:
    """Rows are written whole, with every column that the schema declares, or by naming columns in `values`."""
    from aisoc_cost.ledger.schema import metadata

    for table in metadata.tables.values():
        place = _made_at(source, "ledger/schema/", table.name, table.name)
        yield from ((place, (table.name, column.name)) for column in table.c)
    for module, call in source.nodes("ledger/"):
        if isinstance(call, ast.Call) and last_name(call) == "values":
            for target in metadata.tables.keys() & set(_targets(call)):
                yield from ((module.at(one), (target, one.arg)) for one in call.keywords if one.arg)


def _targets(statement: ast.Call) -> Iterator[str]:
    for node in ast.walk(statement.func):
        if isinstance(node, ast.Call) and last_name(node) in ("insert", "update", "upsert") and node.args:
            yield last_name(node.args[-1])


def _made_at(source: Source, folder: str, table: str, column: str) -> Place:
    for module, call in source.nodes(folder):
        if isinstance(call, ast.Call) and call.args and text_of(call.args[0]) == table:
            for node in ast.walk(call):
                if text_of(node) == column:
                    return module.at(node)
    return source.place("ledger/schema/__init__.py", table)
