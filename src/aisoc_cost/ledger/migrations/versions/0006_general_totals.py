"""Totals by any label and any stretch of time take the place of those shaped like the dashboard.

The figures of pruned days are carried over here. The rest are summed from the calls once the schema is current.
"""

import time

import sqlalchemy as sa
from alembic import op

from aisoc_cost.cost.models import split

revision = "0006"
down_revision = "0005"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
DAY = 86_400_000_000
HOUR = DAY // 24

OLD_SUMS = (
    *("measured_nano", "measured_count", "estimated_nano", "estimated_count", "unpriced_count", "own_priced_count"),
    *("input_tokens", "output_tokens", "latency_ms", "timed_count"),
)
NEW_SUMS = (
    *("cache_read_tokens", "cache_write_tokens", "failed_count", "gateway_unpriced_count"),
    *("floor_nano", "floor_count", "floor_tokens"),
)
SUMS = (*OLD_SUMS, *NEW_SUMS)
COMPARISONS = ("run_measured_nano", "counted_calls", "list_nano", "listed_count", "listed_paid_nano", "listed_tokens")
MODEL_LABELS = ("model", "resolved_model", "provider", "state", "basis", "missing_rates")
CALL_LABELS = ("key_id", "user", "tags", "run_id", "case_id", "step")
KIND = ("origin", "budgeted")
RUN_COUNTS = ("runs", "measured_runs")
_TYPES = {
    "tenant_id": sa.Integer(),
    **dict.fromkeys(("width", "start", "gap", "previous"), sa.BigInteger()),
    **dict.fromkeys((*KIND, "deterministic_only"), sa.SmallInteger()),
}
_PRUNED = "day < (SELECT frozen_before FROM tenants WHERE id = tenant_id)"
_START = f"CAST(day AS bigint) * {DAY}"


def upgrade() -> None:
    db = op.get_bind()
    op.add_column("tenants", sa.Column("swept_at", sa.BigInteger(), nullable=False, server_default=sa.text("0")))
    op.add_column("tenants", sa.Column("pruned_by_0001", sa.Integer(), nullable=False, server_default=sa.text("0")))
    op.execute(f"UPDATE tenants SET pruned_by_0001 = frozen_before, swept_at = {time.time_ns() // 1000}")
    # An interrupted prune left these. Their figures are in the old totals, with those of the calls that it deleted.
    for tenant, day in db.execute(sa.text("SELECT id, frozen_before FROM tenants WHERE frozen_before > 0")).all():
        op.execute(f"DELETE FROM calls WHERE tenant_id = {tenant} AND started_at < {day * DAY}")
    for name in ("run_totals", "case_totals"):
        op.execute(f"CREATE TABLE old_{name} AS SELECT * FROM {name} WHERE {_PRUNED}")
    _drop("run_totals", "case_totals", "case_bounds", "funnel_totals", "run_counts", "week_totals", "day_sums")
    _create_totals()
    _keep_pruned_models()
    _keep_pruned_days()
    _keep_pruned_runs_and_cases()
    _drop("old_run_totals", "old_case_totals", "day_totals", "step_totals", "spend")
    _label_open_calls()
    if db.dialect.name == "sqlite":
        op.execute("DROP TABLE IF EXISTS sqlite_stat1")


def _drop(*tables: str) -> None:
    for table in tables:
        op.drop_table(table)


def _create(name: str, keys: tuple[str, ...], sums: tuple[str, ...], *more: sa.Column[object]) -> None:
    columns = [
        sa.Column(key, _TYPES.get(key, NAME), primary_key=True, autoincrement=False) for key in ("tenant_id", *keys)
    ]
    counts = [sa.Column(column, sa.BigInteger(), nullable=False) for column in sums]
    op.create_table(name, *columns, *more, *counts, sqlite_with_rowid=False)


def _create_totals() -> None:
    bucket = ("width", "start")
    _create("label_totals", (*bucket, "dimension", "value", *KIND), SUMS)
    _create("model_totals", (*bucket, *MODEL_LABELS, *KIND), (*SUMS, *COMPARISONS))
    _create("run_totals", ("run_id", "start", "model", "resolved_model", *KIND), SUMS)
    _create("case_totals", ("case_id", "start", "run_id", *KIND), SUMS)
    counts = ("measured_count", "estimated_count", "unpriced_count")
    op.create_index("case_totals_by_time", "case_totals", ["tenant_id", "start", "case_id", *counts])
    op.create_index("case_totals_by_run", "case_totals", ["tenant_id", "run_id", "case_id"])
    _create("cost_bounds", ("dimension", "value"), ("rank_nano", "unpriced_count"))
    by_cost = ["tenant_id", "dimension", sa.text("rank_nano DESC"), sa.text("unpriced_count DESC"), "value"]
    op.create_index("cost_bounds_by_cost", "cost_bounds", by_cost)  # type: ignore[arg-type]
    _create("run_starts", (*bucket, "model"), RUN_COUNTS)
    _create("run_resumptions", ("gap", "start", "previous", "model"), RUN_COUNTS)
    funnel = (*SUMS, *RUN_COUNTS, "resolved_runs", "resolve_ms")
    _create("funnel_totals", (*bucket, "status", "verdict", "deterministic_only"), funnel)
    labels = [sa.Column[object](name, NAME) for name in (*MODEL_LABELS, *CALL_LABELS)]
    kind = [sa.Column[object](name, sa.SmallInteger(), nullable=False) for name in KIND]
    _create("pruned_totals", ("start", "digest"), (*SUMS, *COMPARISONS), *labels, *kind)
    _create("old_step_counts", ("start", "step"), ("call_count",))


def _keep_pruned_models() -> None:
    """The way that these calls came in was not kept, so their origin is -1."""
    db = op.get_bind()
    providers = op.create_table("providers", sa.Column("named", NAME, primary_key=True), sa.Column("provider", NAME))
    models = db.scalars(sa.text(f"SELECT DISTINCT resolved_model FROM day_totals WHERE {_PRUNED}")).all()
    op.bulk_insert(providers, [{"named": model, "provider": split(model)[0]} for model in models])
    state = (
        "CASE WHEN measured_count > 0 THEN 'measured' WHEN estimated_count > 0 THEN 'estimated' ELSE 'not_measured' END"
    )
    hosted = (
        "CASE WHEN basis IN ('self_hosted', 'declared_self_hosted', 'bypassed_gateway', 'cache_hit') THEN 0 ELSE 1 END"
    )
    op.execute(
        f"""INSERT INTO model_totals SELECT tenant_id, {DAY}, {_START}, model, resolved_model, provider, {state}, basis,
            '', -1, {hosted}, {", ".join(OLD_SUMS)}, 0, 0, CASE WHEN basis = 'failed' THEN unpriced_count ELSE 0 END,
            0, 0, 0, 0, {", ".join(COMPARISONS)}
        FROM day_totals JOIN providers ON named = resolved_model
        WHERE {_PRUNED} AND measured_count + estimated_count + unpriced_count > 0"""
    )
    op.drop_table("providers")
    kept = ", ".join(("model", "state", "basis", *KIND, *SUMS, *COMPARISONS))
    op.execute(
        f"""INSERT INTO pruned_totals (tenant_id, start, digest, resolved_model, provider, {kept})
        SELECT tenant_id, start, CAST(row_number() OVER () AS text), nullif(resolved_model, ''), nullif(provider, ''),
            {kept} FROM model_totals"""
    )


def _keep_pruned_days() -> None:
    """What a budget counted is in `spend`, and the rest of each day is what it did not."""
    spent = dict.fromkeys(SUMS, "0") | {name: name for name in OLD_SUMS[:6]}
    spent |= {"input_tokens": "hosted_tokens", "floor_nano": "cut_off_nano", "floor_count": "cut_off_count"}
    hours = f"FROM spend WHERE width = {HOUR} AND {_PRUNED.replace('day', f'start / {DAY}')}"
    day = f"start - start % {DAY}"
    counted = ", ".join(f"{value} AS {name}" for name, value in spent.items())
    taken = ", ".join("0" if name.startswith("floor") else f"-{value}" for name, value in spent.items())
    op.execute(
        f"""INSERT INTO label_totals
        SELECT tenant_id, {DAY}, start, '', '', -1, budgeted, {", ".join(f"sum({name})" for name in SUMS)} FROM (
            SELECT tenant_id, {day} AS start, 1 AS budgeted, {counted} {hours}
            UNION ALL SELECT tenant_id, {day}, 0, {taken} {hours}
            UNION ALL SELECT tenant_id, start, 0, {", ".join(SUMS)} FROM model_totals
        ) AS parts GROUP BY tenant_id, start, budgeted"""
    )
    op.execute(
        f"INSERT INTO old_step_counts SELECT tenant_id, {_START}, step, call_count FROM step_totals WHERE {_PRUNED}"
    )


def _keep_pruned_runs_and_cases() -> None:
    plain, negated = ", ".join(OLD_SUMS), ", ".join(f"-{name}" for name in OLD_SUMS)
    sums = ", ".join([*(f"sum({name})" for name in OLD_SUMS), *("0" for _ in NEW_SUMS)])
    op.execute(
        f"""INSERT INTO run_totals SELECT tenant_id, run_id, {_START}, model, resolved_model, -1,
            CASE WHEN sum(spent_nano) > 0 THEN 1 ELSE 0 END, {sums}
        FROM old_run_totals GROUP BY tenant_id, run_id, day, model, resolved_model"""
    )
    # A case's calls that had no run are its total, less those of its runs.
    op.execute(
        f"""INSERT INTO case_totals SELECT tenant_id, case_id, {_START}, run_id, -1, 0, {sums} FROM (
            SELECT tenant_id, case_id, day, run_id, {plain} FROM old_run_totals WHERE case_id <> ''
            UNION ALL SELECT tenant_id, case_id, day, '', {negated} FROM old_run_totals WHERE case_id <> ''
            UNION ALL SELECT tenant_id, case_id, day, '', {plain} FROM old_case_totals
        ) AS parts GROUP BY tenant_id, case_id, day, run_id
        HAVING sum(measured_count + estimated_count + unpriced_count) > 0"""
    )


def _label_open_calls() -> None:
    """Open rows that are already here belong to a server that has stopped. They are filed at the next start."""
    op.add_column("open_calls", sa.Column("started_at", sa.BigInteger()))
    for name in ("model", "resolved_model", "provider", "key_id", "user", "tags", "case_id", "step"):
        op.add_column("open_calls", sa.Column(name, NAME))
