"""Columns take over the questions about runs and cases. Their tables of totals go, and slices get versions."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MINUTE = 60_000_000
HOUR, DAY = 60 * MINUTE, 24 * 60 * MINUTE

# What a row of `calls` adds to each sum.
SUMS = {
    "measured_nano": "CASE WHEN state = 'measured' THEN cost_nano END",
    "measured_count": "CASE WHEN state = 'measured' THEN call_count END",
    "estimated_nano": "CASE WHEN state = 'estimated' THEN cost_nano END",
    "estimated_count": "CASE WHEN state = 'estimated' THEN call_count END",
    "unpriced_count": "CASE WHEN state = 'not_measured' THEN call_count END",
    "own_priced_count": "CASE WHEN basis = 'own_price' THEN call_count END",
    **{name: name for name in ("input_tokens", "output_tokens", "latency_ms")},
    "timed_count": "CASE WHEN latency_ms IS NOT NULL THEN call_count END",
    **{name: name for name in ("cache_read_tokens", "cache_write_tokens")},
    "failed_count": "CASE WHEN basis = 'failed' THEN call_count END",
    "gateway_unpriced_count": (
        "CASE WHEN state = 'not_measured' AND via_gateway AND outcome = 4 AND doubt IS NULL THEN call_count END"
    ),
    "floor_nano": "floor_nano",
    "floor_count": "CASE WHEN floor_nano IS NOT NULL THEN call_count END",
    "floor_tokens": "floor_tokens",
}
COMPARISONS = ("run_measured_nano", "counted_calls", "list_nano", "listed_count", "listed_paid_nano", "listed_tokens")
_LISTED, _SUMMED = ", ".join(SUMS), ", ".join(f"sum({name})" for name in SUMS)


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    # In a table with no rowid, SQLite would prefer the primary key to the new indexes.
    with op.batch_alter_table(
        "pruned_totals", recreate="always" if is_sqlite else "never", table_kwargs={"sqlite_with_rowid": True}
    ) as pruned:
        for name in ("api", "service_tier", "error"):
            pruned.add_column(sa.Column(name, NAME))
    _fold_into_pruned("run_totals", "run_id", ("model", "resolved_model"))
    _fold_into_pruned("case_totals", "case_id", ("run_id",))
    for name in ("run", "case"):
        has_one = sa.text(f"{name}_id IS NOT NULL")
        columns = ["tenant_id", f"{name}_id", "start"]
        op.create_index(f"pruned_by_{name}", "pruned_totals", columns, sqlite_where=has_one, postgresql_where=has_one)
    _sum_whole_runs()
    for table in ("case_totals", "cost_bounds", "run_starts", "run_resumptions"):
        op.drop_table(table)
    op.execute("DELETE FROM label_totals WHERE dimension IN ('no_run', 'no_case')")
    _sum_calls_without_user()
    for name in ("model", "key"):
        op.drop_index(f"calls_by_{name}")
    _create_slices()


def _create(name: str, keys: dict[str, sa.types.TypeEngine], sums: tuple[str, ...]) -> None:  # type: ignore[type-arg]
    keys = {"tenant_id": sa.Integer(), **keys}
    columns = [sa.Column(key, kind, primary_key=True, autoincrement=False) for key, kind in keys.items()]
    counts = [sa.Column(column, sa.BigInteger(), nullable=False) for column in sums]
    op.create_table(name, *columns, *counts, sqlite_with_rowid=False)


def _fold_into_pruned(table: str, label: str, others: tuple[str, ...]) -> None:
    """The pruned sums of schema 0001 have no run and no case, which it kept apart in these tables.

    Each of their rows is added with its label, and subtracted without it. That moves its calls to the label, and
    changes no sum by any other.
    """
    for sign, value in ((1, label), (-1, "CAST(NULL AS text)")):
        op.execute(
            f"""INSERT INTO pruned_totals
                (tenant_id, start, digest, {label}, {", ".join((*others, "origin", "budgeted", *SUMS, *COMPARISONS))})
            SELECT tenant_id, start, '{label} {sign} ' || CAST(row_number() OVER () AS text), {value},
                {", ".join(f"nullif({name}, '')" for name in others)}, origin, budgeted,
                {", ".join([*(f"{sign} * {name}" for name in SUMS), *("0" for _ in COMPARISONS)])}
            FROM {table} JOIN tenants ON id = tenant_id
            WHERE start < CAST(pruned_by_0001 AS bigint) * {DAY}
                AND measured_count + estimated_count + unpriced_count > 0"""
        )


def _sum_whole_runs() -> None:
    op.execute(
        f"""CREATE TABLE whole_runs AS
        SELECT tenant_id, budgeted, run_id, {", ".join(f"sum({name}) AS {name}" for name in SUMS)}
        FROM run_totals GROUP BY tenant_id, run_id, budgeted"""
    )
    op.drop_table("run_totals")
    _create("run_totals", {"budgeted_only": sa.SmallInteger(), "run_id": NAME}, tuple(SUMS))
    op.execute(
        f"INSERT INTO run_totals SELECT tenant_id, 0, run_id, {_SUMMED} FROM whole_runs GROUP BY tenant_id, run_id"
    )
    op.execute(f"INSERT INTO run_totals SELECT tenant_id, 1, run_id, {_LISTED} FROM whole_runs WHERE budgeted = 1")
    op.drop_table("whole_runs")


def _sum_calls_without_user() -> None:
    """Those that a budget counts, by key. Fine buckets are kept only for a while, and never for a pruned day."""
    of_a_call = ", ".join(f"coalesce({value}, 0) AS {name}" for name, value in SUMS.items())
    op.execute(
        f"""CREATE TABLE no_user AS
        SELECT tenant_id, started_at - started_at % {MINUTE} AS minute, key_id, origin,
            {", ".join(f"sum({name}) AS {name}" for name in SUMS)}
        FROM (
            SELECT tenant_id, started_at, key_id, origin, {of_a_call} FROM calls
            WHERE "user" IS NULL AND hosted AND origin > 1
            UNION ALL SELECT tenant_id, start, key_id, origin, {_LISTED} FROM pruned_totals
            WHERE "user" IS NULL AND budgeted = 1
        ) AS counted GROUP BY 1, 2, 3, 4"""
    )
    for width, kept in ((MINUTE, 2 * DAY + HOUR), (15 * MINUTE, 33 * DAY), (HOUR, 0), (DAY, 0), (10 * DAY, 0)):
        whole_days = "true" if width >= DAY else f"minute >= CAST(frozen_before AS bigint) * {DAY}"
        recent = f"minute >= swept_at - {kept} - (swept_at - {kept}) % {width}" if kept else "true"
        op.execute(
            f"""INSERT INTO label_totals
            SELECT tenant_id, {width}, minute - minute % {width}, 'no_user', coalesce(key_id, ''), origin, 1, {_SUMMED}
            FROM no_user JOIN tenants ON id = tenant_id WHERE {whole_days} AND {recent} GROUP BY 1, 3, 5, 6"""
        )
    op.drop_table("no_user")


def _create_slices() -> None:
    _create("slices", {"width": sa.BigInteger(), "start": sa.BigInteger()}, ("version", "writes"))
    op.execute(
        f"""INSERT INTO slices SELECT tenant_id, {DAY}, start, {secrets.randbits(63)}, count(*) FROM (
            SELECT tenant_id, started_at - started_at % {DAY} AS start FROM calls
            UNION ALL SELECT tenant_id, start FROM pruned_totals
        ) AS days GROUP BY tenant_id, start"""
    )
