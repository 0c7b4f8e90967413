"""Calls get labels, a response id and room for detailed usage. No call's state or amount changes."""

import sqlalchemy as sa
from alembic import op

from aisoc_cost.cost.models import split

revision = "0002"
down_revision = "0001"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_KEPT = """id, tenant_id, call_id, source, outcome, started_at, model, run_id, case_id, step, latency_ms,
    resolved_model, via_gateway, call_count, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, state,
    basis, cost_nano, price_id, list_nano, hosted"""
# The first digit of `ranks` was the source of the request, where that was not the source of everything.
_ORIGIN = "coalesce(CAST(substr(ranks, 1, 1) AS integer), source)"
_DETAIL = """{object}(
    'named_by_reply', CASE WHEN named_by_reply THEN {true} END,
    'cache_hit', CASE WHEN cache_hit THEN {true} END,
    'other', {other_usage},
    'service_tier', service_tier,
    'report', CASE WHEN reported_nano IS NOT NULL THEN {object}('nano', reported_nano) END,
    'guessed', CASE WHEN basis = 'cancelled_stream' THEN {true} END,
    'at_least', CASE WHEN guessed_input_tokens IS NOT NULL
        THEN {object}('input', guessed_input_tokens, 'output', guessed_output_tokens) END,
    'historical_nano', historical_nano,
    'sources', CASE WHEN ranks IS NOT NULL THEN {object}('labels', {origin}) END
)"""


def upgrade() -> None:
    op.add_column("tenants", sa.Column("time_zone", NAME, nullable=False, server_default="UTC"))
    for name, kind in (("name", NAME), ("user", NAME), ("tags", sa.Text()), ("models", sa.Text())):
        op.add_column("keys", sa.Column(name, kind))
    # Copying once is quicker than dropping columns, which rewrites SQLite's table each time.
    _create_calls()
    _copy_calls()
    op.drop_table("calls")
    op.rename_table("new_calls", "calls")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER INDEX new_calls_pkey RENAME TO calls_pkey")
        op.execute("ALTER SEQUENCE new_calls_id_seq RENAME TO calls_id_seq")
        op.execute("SELECT setval('calls_id_seq', max(id)) FROM calls")
    op.create_index("calls_by_id", "calls", ["call_id", "tenant_id"], unique=True)
    op.create_index("calls_by_time", "calls", ["tenant_id", "started_at", "id"])
    op.create_index("calls_by_model", "calls", ["tenant_id", "model", "started_at", "id", "state"])
    op.create_index("calls_by_basis", "calls", ["tenant_id", "basis", "started_at", "id"])
    for label, column in (("key", "key_id"), ("user", "user"), ("run", "run_id"), ("case", "case_id")):
        _index_where_set(f"calls_by_{label}", column, ["tenant_id", column, "started_at", "id"])
    _index_where_set("calls_by_response", "response_id", ["response_id", "tenant_id", "origin"])


def _index_where_set(name: str, column: str, columns: list[str]) -> None:
    is_set = sa.column(column).is_not(None)
    op.create_index(name, "calls", columns, sqlite_where=is_set, postgresql_where=is_set)


def _create_calls() -> None:
    op.create_table(
        "new_calls",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("call_id", NAME, nullable=False),
        *(sa.Column(name, sa.SmallInteger(), nullable=False) for name in ("source", "origin", "outcome")),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("model", NAME, nullable=False),
        *(sa.Column(name, NAME) for name in ("run_id", "case_id", "step", "key_id", "user", "tags", "response_id")),
        sa.Column("latency_ms", sa.BigInteger()),
        sa.Column("resolved_model", NAME),
        sa.Column("provider", NAME),
        sa.Column("via_gateway", sa.Boolean(), nullable=False),
        sa.Column("route", NAME),
        sa.Column("call_count", sa.Integer(), nullable=False),
        *(sa.Column(f"{kind}_tokens", sa.BigInteger()) for kind in ("input", "output", "cache_read", "cache_write")),
        sa.Column("detail", sa.Text()),
        sa.Column("accounts", sa.Text()),
        sa.Column("state", NAME, nullable=False),
        sa.Column("basis", NAME, nullable=False),
        *(sa.Column(name, sa.BigInteger()) for name in ("cost_nano", "price_id", "list_nano")),
        *(sa.Column(name, sa.BigInteger()) for name in ("floor_nano", "floor_tokens")),
        sa.Column("doubt", NAME),
        sa.Column("missing_rates", sa.Text()),
        sa.Column("hosted", sa.Boolean(), nullable=False),
    )


def _copy_calls() -> None:
    db = op.get_bind()
    providers = op.create_table("providers", sa.Column("named", NAME, primary_key=True), sa.Column("provider", NAME))
    models = db.scalars(sa.text("SELECT DISTINCT resolved_model FROM day_totals")).all()
    op.bulk_insert(providers, [{"named": model, "provider": split(model)[0] or None} for model in models])
    if db.dialect.name == "sqlite":
        fields = _DETAIL.format(
            object="json_object", true="json('true')", other_usage="json(other_usage)", origin=_ORIGIN
        )
        detail = f"json_patch('{{}}', {fields})"
    else:
        fields = _DETAIL.format(
            object="json_build_object", true="true", other_usage="other_usage::json", origin=_ORIGIN
        )
        detail = f"json_strip_nulls({fields})::text"
    db.exec_driver_sql(
        f"""INSERT INTO new_calls ({_KEPT}, origin, provider, detail, floor_nano, floor_tokens)
        SELECT {_KEPT}, {_ORIGIN}, provider, nullif({detail}, '{{}}'), cut_off_nano,
            CASE WHEN input_tokens IS NULL THEN guessed_input_tokens + guessed_output_tokens END
        FROM calls LEFT JOIN providers ON named = resolved_model"""
    )
    op.drop_table("providers")
