"""Columns: a cache of the calls in Parquet files, which DuckDB reads for any question that the totals cannot answer."""
