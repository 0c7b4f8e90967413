"""`aisoc-cost db`."""

import shutil
import stat
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from harness import Tenant, ago, estimated, local, measured, unpriced
from load import Gateway, Load
from sqlalchemy import insert, select, update

from aisoc_cost.cost import clock
from aisoc_cost.ledger import schema, tenants

TOTALS = [
    table for name, table in schema.metadata.tables.items() if name.endswith("_totals") and name != "pruned_totals"
]


@pytest.fixture(scope="module")
def gateway():
    with Gateway() as running:
        yield running


@pytest.fixture(scope="module")
def server(new_server, gateway):
    with closing(new_server(LLM_GATEWAY_URL=gateway.url)) as shared:
        yield shared.start()


@pytest.fixture(scope="module")
def on_sqlite(new_server, gateway):
    with closing(new_server(LLM_GATEWAY_URL=gateway.url, AISOC_DATABASE_URL=None)) as shared:
        yield shared.start()


def fill(tenant):
    """Sixteen calls, on four days. A run and a case span all of those."""
    calls = [
        kind(started_at=ago(days=days), run_id=run, case_id="case/é", step="triage")
        for days in (0, 3, 10, 40)
        for kind, run in ((measured, "long"), (estimated, f"run-{days}"), (unpriced, "long"), (local, None))
    ]
    tenant.report(*calls)
    tenant.write("/budget", {"hard_usd": 1.5, "window_seconds": 60 * 86_400}, "PUT")
    return calls


def totals(tenant):
    dashboard, budget = tenant.read("/costs/dashboard", window_days=90), tenant.read("/budget")
    panels = {name: panel for name, panel in dashboard.items() if name not in ("period", "generated_at")}
    return panels, budget["spend"], budget["state"], tenant.read("/investigations")


def id_of(tenant):
    with tenant.server.database.read() as db:
        return tenants.named(db, tenant.name).id


def damage(tenant, *tables):
    """Make one sum wrong in each row."""
    tenant_id = id_of(tenant)
    with tenant.server.database.write() as db:
        tenants.lock(db, [tenant_id])
        for table in tables:
            column = next(column for column in table.c if not column.primary_key)
            db.execute(update(table).where(table.c.tenant_id == tenant_id).values({column: column + 5}))


def rows(server):
    with server.database.read() as db:
        return {name: set(map(tuple, db.execute(select(table)))) for name, table in schema.metadata.tables.items()}


def test_verify_finds_damage_and_rebuild_repairs_every_table(server, tenant):
    fill(tenant)
    right = totals(tenant)
    damage(tenant, *TOTALS)
    with server.database.write() as db:
        mine = f"tenant_id = {id_of(tenant)}"
        db.exec_driver_sql(f"DELETE FROM funnel_totals WHERE {mine}")
        db.exec_driver_sql(f"UPDATE run_totals SET run_id = 'stray' WHERE {mine} AND run_id = 'run-3'")
    assert totals(tenant) != right
    assert "db rebuild" in tenant.cli("db", "verify", ok=False)
    repaired = tenant.cli("db", "rebuild")
    assert [table.name for table in TOTALS if table.name not in repaired] == []
    assert totals(tenant) == right
    assert "Every total matches" in tenant.cli("db", "verify")


def test_rebuild_and_prune_run_beside_a_busy_server(server, gateway):
    with Load(gateway, server) as load:
        load.tenant.report(*(measured(started_at=ago(days=45)) for _ in range(2_100)))
        load.flows()
        damage(load.tenant, *TOTALS)
        assert "model_totals" in load.tenant.cli("db", "rebuild")
        assert "Deleted 2,100 call rows" in load.tenant.cli("db", "prune", "--keep-days", 40)
    assert set(load.statuses) == {200}
    assert not load.audit()


def test_pruning_keeps_every_total_and_the_budget(server, tenant):
    calls, other = fill(tenant), server.tenant()
    fill(other)
    right, lifts_at = totals(tenant), tenant.read("/budget")["lifts_at"]
    assert right[2] == "deterministic_only"
    first_kept = (datetime.now(UTC) - timedelta(days=3)).date()
    assert "Would delete 8 call rows" in tenant.cli("db", "prune", "--before", first_kept, "--dry-run")
    assert len(tenant.calls()) == 16
    assert f"Deleted 8 call rows from before {first_kept}" in tenant.cli("db", "prune", "--keep-days", 4)
    assert len(tenant.calls()) == 8
    assert len(other.calls()) == 16
    # A pruned day counts at its noon, so it leaves a rolling window up to half a day sooner or later.
    moved = datetime.fromisoformat(tenant.read("/budget")["lifts_at"]) - datetime.fromisoformat(lifts_at)
    assert abs(moved) <= timedelta(hours=12, minutes=15)
    assert totals(tenant) == right

    # Neither a shorter prune, a rebuild, nor a call sent again may undo or double a pruned day.
    assert "Deleted 0" in tenant.cli("db", "prune", "--keep-days", 300)
    assert tenant.post("/api/v1/calls", json={"calls": calls}).status_code == 409
    damage(tenant, schema.totals.funnel_totals)
    repaired = tenant.cli("db", "rebuild")
    assert [table.name for table in TOTALS if table.name in repaired] == ["funnel_totals"]
    assert totals(tenant) == right
    assert tenant.chat("aisoc-summary").status_code == 402


def test_pruning_waits_for_wrong_totals_and_open_calls_to_be_put_right(server, tenant):
    fill(tenant)
    call = f'{{"call_id": "a", "source": 3, "outcome": 0, "started_at": {clock.now() - 9 * clock.DAY}, "model": "m"}}'
    with server.database.write() as db:
        db.execute(
            insert(schema.calls.open_calls).values(
                call_id="a", tenant_id=id_of(tenant), hold_nano=0, hold_tokens=0, expires_at=2**61, evidence=call
            )
        )
    assert "that a crash left open" in tenant.cli("db", "prune", "--keep-days", 5, ok=False)
    damage(tenant, schema.totals.model_totals)
    assert "db rebuild` first" in tenant.cli("db", "prune", "--keep-days", 5, ok=False)
    with server.database.upkeep():
        assert "is at work" in tenant.cli("db", "rebuild", ok=False)
    assert len(tenant.calls()) == 16


def test_pruning_must_be_told_to_keep_at_least_two_days(tenant):
    assert "Say what to keep" in tenant.cli("db", "prune", ok=False)
    assert "Keep at least 2 days" in tenant.cli("db", "prune", "--keep-days", 1, ok=False)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["prune", "--keep-days", 5], "There is no ledger in"),
        (["verify"], "There is no ledger in"),
        (["copy", "postgresql://me:se@cret@127.0.0.1/x"], "percent-encoded"),
    ],
)
def test_a_mistake_gets_one_line_and_makes_nothing(own_server, arguments, problem):
    unused = own_server()
    (line,) = unused.cli("db", *arguments, ok=False).splitlines()
    assert problem in line
    assert not unused.data_dir.exists()


def test_a_backup_of_a_busy_ledger_restores(on_sqlite, own_server, gateway, tmp_path):
    file = tmp_path / "it's a backup?.db"
    with Load(gateway, on_sqlite) as load:
        load.flows()
        before = {call["call_id"] for call in load.tenant.calls()}
        on_sqlite.cli("db", "backup", file)
    saved = file.read_bytes()
    assert "exists already" in on_sqlite.cli("db", "backup", file, ok=False)
    assert "Cannot back up" in on_sqlite.cli("db", "backup", tmp_path / "absent" / "x", ok=False)
    assert file.read_bytes() == saved
    assert list(tmp_path.iterdir()) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    restored = own_server(AISOC_DATABASE_URL=None)
    restored.data_dir.mkdir()
    shutil.copy(file, restored.data_dir / "ledger.db")
    assert before <= {call["call_id"] for call in Tenant(restored.start(), "", load.tenant.key).calls()}
    assert "Every total matches" in restored.cli("db", "verify")


def test_a_copy_carries_every_table_and_goes_on_from_there(on_sqlite, own_server, postgres):
    tenant = on_sqlite.tenant()
    fill(tenant)
    right, url = totals(tenant), postgres.create_database()
    assert "Stop it first" in on_sqlite.cli("db", "copy", url, ok=False)
    on_sqlite.stop()
    with on_sqlite.database.write() as db:
        for table in schema.metadata.sorted_tables:
            if table is not schema.calls.open_calls and not db.execute(select(table)).first():
                db.execute(insert(table).values({c.name: c.type.python_type(99) for c in table.c}))
    moved = own_server(AISOC_DATABASE_URL=url)
    assert "of them calls." in on_sqlite.cli("db", "copy", url)
    assert rows(moved) == rows(on_sqlite)
    assert "not empty" in on_sqlite.cli("db", "copy", env={"AISOC_DATABASE_URL": url}, ok=False)
    assert "pg_dump" in moved.cli("db", "backup", "x", ok=False)

    with moved.database.write() as db:
        db.exec_driver_sql("DELETE FROM price_lists")
    client = Tenant(moved.start(), tenant.name, tenant.key)
    assert totals(client) == right
    client.report(measured())
    assert len(client.calls()) == 17
    moved.tenant().report(measured())
    assert "Every total matches" in client.cli("db", "verify")


def test_an_older_program_refuses_a_newer_ledger(own_server):
    newer = own_server()
    with newer.database.write() as db:
        db.exec_driver_sql("UPDATE aisoc_cost_version SET version_num = '9999'")
    for command in (("up", "--port", newer.port), ("db", "rebuild")):
        (line,) = newer.cli(*command, ok=False).splitlines()
        assert "schema 9999, which is newer" in line


def test_a_user_who_may_not_make_tables_is_told_so(own_server, postgres):
    postgres.execute("CREATE USER guest")
    guest = own_server(AISOC_DATABASE_URL=postgres.create_database().replace("//postgres@", "//guest@"))
    (line,) = guest.cli("keys", "list", ok=False).splitlines()
    assert "permission denied" in line
