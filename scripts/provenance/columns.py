"""The columns that the ledger writes, against those of a database that the migrations have really built."""

import ast
import importlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Table, inspect

from provenance.source import Item, Place, Source, expect, last_name, text_of, words

# A table's name and a column's.
Column = tuple[str, str]

_PROVENANCE_WORDS = {"nano", "usd", "cost", "measured", "estimated", "unpriced", "basis"}


def written_is_migrated(source: Source) -> Iterator[Item]:
    from aisoc_cost.ledger.schema import metadata

    # A statement whose columns are chosen as it runs can name any that the schema declares.
    declared = [
        (source.place("ledger/schema.py", table.name), (table.name, column.name))
        for table in metadata.tables.values()
        for column in table.c
    ]
    migrated = _migrated()
    for place, column in (*declared, *_written(source)):
        yield expect(column in migrated, place, f"no migration makes {'.'.join(column)}")


def migrated_is_written(source: Source) -> Iterator[Item]:
    """In a table that holds money, every column says something about that money."""
    migrated, written = _migrated(), {column for _, column in _written(source)}
    with_money = {table for table, name in migrated if name.endswith("_nano")}
    for table, name in migrated:
        if name != "id" and (table in with_money or words(name) & _PROVENANCE_WORDS):
            yield expect((table, name) in written, _made_at(source, table, name), f"nothing writes {table}.{name}")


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
    from aisoc_cost.ledger import schema
    from aisoc_cost.ledger.sql import BulkInsert
    from aisoc_cost.ledger.write import rollups

    for file, module in source.modules.items():
        if Path(file).parent.name != "ledger":
            continue
        names = vars(importlib.import_module(f"aisoc_cost.ledger.{Path(file).stem}"))
        for name, value in names.items():
            if isinstance(value, BulkInsert) and (node := module.find(name)):
                yield from ((module.at(node), (value._table.name, column)) for column in value._columns)
        for call in module.nodes:
            if isinstance(call, ast.Call) and last_name(call) == "values":
                for target in _targets(call):
                    if isinstance(table := names.get(target, getattr(schema, target, None)), Table):
                        yield from ((module.at(one), (table.name, one.arg)) for one in call.keywords if one.arg)
    for rollup in (*rollups.OF_CALLS, *rollups.OF_RUNS):
        place = source.place("ledger/schema.py", rollup.table.name)
        yield from ((place, (rollup.table.name, column.name)) for column in rollup.table.c)


def _targets(statement: ast.Call) -> Iterator[str]:
    for node in ast.walk(statement.func):
        if isinstance(node, ast.Call) and last_name(node) in ("insert", "update", "upsert") and node.args:
            yield last_name(node.args[-1])


def _made_at(source: Source, table: str, column: str) -> Place:
    for module, call in source.nodes("ledger/migrations/versions/"):
        if isinstance(call, ast.Call) and call.args and text_of(call.args[0]) == table:
            for node in ast.walk(call):
                if text_of(node) == column:
                    return module.at(node)
    return source.place("ledger/schema.py", table)
