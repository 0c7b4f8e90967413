"""Building a ledger's column files, as a server does in the background."""

from aisoc_cost.ledger.columns.builder import Builder


def build_columns(database):
    """Gives the files. A slice gets one when it has been seen twice with the same version."""
    builder = Builder(database)
    builder.due()
    for one in builder.due():
        builder.build(one)
    assert builder.due() == []
    return sorted(database.column_files.folder.glob("*/*.parquet"))
