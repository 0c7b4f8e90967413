"""A budget is named by its window too, and can limit a rate. No budget comes to allow more than it did."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_CAPS = ("hard_usd", "soft_usd", "run_usd", "hard_tokens", "unpriced")
_ITS_WINDOW = (
    "COALESCE((SELECT window_kind FROM budgets b WHERE b.tenant_id = o.tenant_id AND b.covers = o.covers), 'rolling')"
)


def _key(name: str, kind: sa.types.TypeEngine = NAME) -> sa.Column:  # type: ignore[type-arg]
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def upgrade() -> None:
    old_budgets = op.get_bind().execute(sa.text("SELECT tenant_id, covers, caps, locked FROM budgets")).all()
    op.drop_table("budgets")
    budgets = op.create_table(
        "budgets",
        *(_key("tenant_id", sa.Integer()), _key("covers"), _key("window_kind")),
        sa.Column("caps", sa.Text(), nullable=False),
        sa.Column("locked", sa.Boolean(), nullable=False),
        sa.Column("stacked", sa.Text(), nullable=False),
        sa.Column("takes_defaults", sa.Boolean(), nullable=False),
    )
    op.bulk_insert(budgets, [_with_window(*row) for row in old_budgets])

    for name in ("budget_states", "refusals"):
        op.execute(f"CREATE TABLE old_{name} AS SELECT * FROM {name}")
        op.drop_table(name)
    op.create_table(
        "budget_states",
        *(_key("tenant_id", sa.Integer()), _key("covers"), _key("window_kind"), _key("value")),
        sa.Column("state", NAME, nullable=False),
    )
    op.create_table(
        "refusals",
        *(_key("tenant_id", sa.Integer()), _key("minute", sa.BigInteger()), _key("covers"), _key("window_kind")),
        _key("cause"),
        sa.Column("call_count", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(
        f"INSERT INTO budget_states SELECT tenant_id, covers, {_ITS_WINDOW}, value, state FROM old_budget_states o"
    )
    op.execute(
        f"INSERT INTO refusals SELECT tenant_id, minute, covers, {_ITS_WINDOW}, cause, call_count FROM old_refusals o"
    )
    for name in ("budget_states", "refusals"):
        op.drop_table(f"old_{name}")

    op.create_table(
        "rate_log",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("tenant_id", sa.Integer(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("uses", sa.Text(), nullable=False),
    )
    op.create_index("rate_log_by_tenant", "rate_log", ["tenant_id", "id"])
    op.add_column("budget_events", sa.Column("problem", sa.Text()))


def _with_window(tenant_id: int, covers: str, caps: str, locked: bool) -> dict[str, object]:
    given = json.loads(caps)
    window = given.get("window", "rolling")
    stacked = [name for name in _CAPS if given.get(name) is not None and covers.startswith(("user:", "key:"))]
    row = {"tenant_id": tenant_id, "covers": covers, "window_kind": window, "caps": caps, "locked": bool(locked)}
    return row | {"stacked": " ".join(stacked), "takes_defaults": covers == "tenant" and window != "rolling"}
