"""Fixed statistics for SQLite's planner, so that it plans for a large ledger from the first call.

With none, it guesses that a tenant has ten rows, and scans them all in place of seeking to one run.
"""

from sqlalchemy import Connection

_ROWS = 10_000_000
# How many ways each column splits the rows that share the columns before it. Any other all but picks one row.
_SPLITS = {"tenant_id": 1, "width": 3, "scope": 3, "status": 3, "verdict": 5, "basis": 10, "model": 20, "day": 365}
_PICKS_ONE = 100_000


def assume_a_large_ledger(db: Connection) -> None:
    db.exec_driver_sql("ANALYZE sqlite_schema")
    db.exec_driver_sql("DELETE FROM sqlite_stat1")
    indexes = db.exec_driver_sql(
        "SELECT t.name, i.name, i.origin = 'pk' AND t.sql LIKE '%WITHOUT ROWID%'"
        " FROM sqlite_schema t, pragma_index_list(t.name) i WHERE t.type = 'table'"
    )
    for table, index, is_the_table in indexes.all():
        rows = [_ROWS]
        for (column,) in db.exec_driver_sql("SELECT name FROM pragma_index_info(?) ORDER BY seqno", (index,)).all():
            rows.append(max(1, rows[-1] // _SPLITS.get(column, _PICKS_ONE)))
        row = (table, table if is_the_table else index, " ".join(map(str, rows)))
        db.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", row)
    db.exec_driver_sql("ANALYZE sqlite_schema")
