"""The column files as a server keeps them, and the export for a warehouse. `read/test_query.py` has their exactness."""

import re
import shutil
from contextlib import closing

import duckdb
import pytest
from harness import ROOT, ago, estimated, eventually, local, measured, unpriced

from aisoc_cost.errors import Unavailable
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.query import Query


def files_of(tenant):
    with tenant.server.database.read() as db:
        tenant_id = tenants.named(db, tenant.name).id
    return tenant_id, list((tenant.server.data_dir / "columns" / str(tenant_id)).glob("*.parquet"))


def a_busy_day(tenant):
    tenant.report(*(measured(1, started_at=ago(days=3), tags={"team": f"t{n % 2}"}) for n in range(300)))
    eventually(lambda: files_of(tenant)[1])
    return files_of(tenant)


def test_the_server_builds_a_days_file_and_replaces_it_after_a_late_call(tenant):
    def spent():
        return tenant.read("/costs/breakdown", tag="team=t0", group_by="model")["total"]["total_cost_usd"]

    _, [first] = a_busy_day(tenant)
    assert spent() == 150
    tenant.report(measured(5, started_at=ago(days=3), tags={"team": "t0"}))
    assert spent() == 155
    eventually(lambda: not first.exists() and files_of(tenant)[1])
    assert "$155.00" in tenant.cli("report", "--tag", "team=t0", "--by", "model")


def test_a_question_outlives_the_deletion_of_its_files(server, tenant):
    tenant_id, [file] = a_busy_day(tenant)
    with server.database.read() as db, Scan(db, Query(tenant_id)) as calls:
        assert calls.select("SELECT sum(call_count) FROM calls") == [(300,)]
        shutil.rmtree(file.parent)
        assert calls.select("SELECT sum(call_count) FROM calls") == [(300,)]


@pytest.mark.parametrize("sql", ["FROM read_text('{outside}')", "COPY (SELECT 1) TO '{outside}'", "SET threads = 9"])
def test_duckdb_keeps_to_its_folder_and_its_settings(server, sql):
    (outside := server.data_dir / "outside.txt").write_text("private")
    with (
        server.database.read() as db,
        Scan(db, Query(0)) as calls,
        pytest.raises((duckdb.Error, Unavailable), match=r"disabled by configuration|has been locked"),
    ):
        calls.select(sql.format(outside=outside))
    assert outside.read_text() == "private"


def test_the_api_tier_error_and_hour_are_groups_and_filters_everywhere(tenant):
    day = ago(days=2)[:10]
    failed = {"status": "failed", "error": "429 rate_limit", "input_tokens": None, "output_tokens": None}
    tenant.report(
        measured(2, api="chat", service_tier="priority", started_at=f"{day}T03:59:59Z"),
        measured(1, api="messages", started_at=f"{day}T04:00:00Z"),
        unpriced(api="chat", started_at=f"{day}T23:30:00Z", **failed),
    )
    expected = {
        "api": {"chat": 2, "messages": 1},
        "service_tier": {"priority": 1, None: 2},
        "error": {"429 rate_limit": 1, None: 2},
        "hour": {"09": 2, "05": 1},
    }
    for name, counts in expected.items():
        zone, value = {"time_zone": "Asia/Kolkata"}, next(iter(counts))
        groups = tenant.read("/costs/breakdown", group_by=name, **zone)["groups"]
        assert {group["by"][name]: group["call_count"] for group in groups} == counts
        assert len(tenant.calls(**{name: value}, **zone, window_days=9)) == counts[value]
        page = tenant.get("/costs/explore", params={"group_by": name, name: value, **zone}).raise_for_status()
        assert f"{name}=" in page.text
    assert "$2.00" in tenant.cli("report", "--service-tier", "priority", "--by", "hour")


def exported(folder):
    """What the manual's own query gives."""
    (sql,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/exports.md").read_text(), re.DOTALL)
    with closing(duckdb.connect()) as duck:
        return {
            row[1]: tuple(map(_plain, row[2:]))
            for row in duck.execute(sql.replace("'export/", f"'{folder}/")).fetchall()
        }


def _plain(number):
    return None if number is None else float(number)


def test_an_export_keeps_the_states_apart_and_writes_only_the_days_that_changed(tenant, tmp_path):
    old, recent = {"started_at": ago(days=9), "user": "ada"}, {"started_at": ago(days=1), "user": "bo"}
    tenant.report(measured(2, **old), estimated(**old), unpriced(**old), local(**recent))
    tenant.report(unpriced(started_at=ago(days=1), user="cy", input_tokens=None, output_tokens=None))
    assert "Wrote 2 files" in tenant.cli("export", "parquet", tmp_path)
    assert exported(tmp_path) == {"ada": (2, 1, 0.00036, 1, 1), "bo": (0, 1, None, 0, 0), "cy": (None, 0, None, 0, 1)}
    assert duckdb.sql(f"SELECT input_tokens FROM '{tmp_path}/*/*.parquet' WHERE \"user\" = 'cy'").fetchall() == [
        (None,)
    ]

    for count in (2, 0):
        assert f"Wrote {count} files" in tenant.cli("export", "parquet", tmp_path / "it's [odd]*")
    tenant.report(measured(3, **recent))
    assert "Wrote 1 file " in tenant.cli("export", "parquet", tmp_path)
    assert exported(tmp_path)["bo"] == (3, 2, None, 0, 0)


def test_an_export_never_puts_a_pruned_days_sums_in_place_of_its_calls(tenant, tmp_path):
    kept, changed = ({"started_at": ago(days=days), "user": f"{days} days"} for days in (8, 9))
    tenant.report(measured(1, **kept), measured(1, **kept), measured(1, **changed))
    tenant.cli("export", "parquet", tmp_path)
    tenant.report(measured(4, **changed))
    tenant.cli("db", "prune", "--keep-days", "3")
    stale = tmp_path / f"tenant={tenant.name}" / f"{changed['started_at'][:10]}.parquet"
    assert f"{stale}: this file does not match" in tenant.cli("export", "parquet", tmp_path, ok=False)

    stale.unlink()
    assert "Wrote 1 file " in tenant.cli("export", "parquet", tmp_path)
    assert exported(tmp_path) == {"8 days": (2, 2, None, 0, 0), "9 days": (5, 2, None, 0, 0)}
    assert duckdb.sql(f"SELECT count(call_id) FROM '{tmp_path}/*/*.parquet'").fetchall() == [(2,)]
