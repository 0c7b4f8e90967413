"""`import aisoc`, from a real PostgreSQL with AiSOC's tables."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from harness import free_port, measured

BEFORE_063 = """
    CREATE TABLE tenants (id uuid PRIMARY KEY, slug text);
    CREATE TABLE investigation_runs (
        id uuid PRIMARY KEY, tenant_id uuid NOT NULL, case_id text NOT NULL, status text NOT NULL DEFAULT 'running',
        alert_summary text, error text, iterations int NOT NULL DEFAULT 0, total_cost_usd numeric(10, 4) DEFAULT 0,
        started_at timestamptz NOT NULL, completed_at timestamptz);
    CREATE TABLE aisoc_run_costs (
        run_id text, tenant_id text, model text, total_prompt_tokens int DEFAULT 0,
        total_completion_tokens int DEFAULT 0, call_count int DEFAULT 0, total_cost_usd float8 DEFAULT 0,
        total_latency_ms float8 DEFAULT 0, recorded_at timestamptz, PRIMARY KEY (run_id, tenant_id, model))
"""
MIGRATION_063 = """
    ALTER TABLE aisoc_run_costs ADD measured_cost_usd float8 DEFAULT 0, ADD measured_call_count int DEFAULT 0,
        ADD estimated_cost_usd float8 DEFAULT 0, ADD estimated_call_count int DEFAULT 0,
        ADD unpriced_call_count int DEFAULT 0, ADD resolved_model text
"""
ACME, GLOBEX = str(uuid.uuid4()), str(uuid.uuid4())
START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=3)
MINI, LOCAL = "openai/gpt-4o-mini", "ollama/qwen2:1.5b"


class Aisoc:
    def __init__(self, url):
        self.url, self.db = url, psycopg.connect(url, autocommit=True)
        self.db.execute(BEFORE_063)

    def migrate(self):
        self.db.execute(MIGRATION_063)

    def insert(self, table, row, then=""):
        marks = ", ".join(["%s"] * len(row))
        self.db.execute(f"INSERT INTO {table} AS old ({', '.join(row)}) VALUES ({marks}) {then}", list(row.values()))

    def run(self, **columns):
        row = {"id": str(uuid.uuid4()), "tenant_id": ACME, "case_id": "case-1", "started_at": START} | columns
        self.insert("investigation_runs", row)
        return row["id"]

    def flush(self, run, kind, usd=0, model="aisoc-triage", resolved=None, calls=1, tenant="default", at=START):
        """Add calls of 1,200 tokens in, 300 out and 100 ms to a cost row, as AiSOC's tracker does."""
        sums = {"call_count": calls, "total_prompt_tokens": 1200 * calls, "total_completion_tokens": 300 * calls}
        sums |= {"total_latency_ms": 100 * calls, "total_cost_usd": usd if kind in ("old", "measured") else 0}
        sums |= {} if kind == "old" else {f"{kind}_call_count": calls}
        sums |= {f"{kind}_cost_usd": usd} if kind in ("measured", "estimated") else {}
        latest = {"recorded_at": at} | ({"resolved_model": resolved} if resolved else {})
        changes = [f"{name} = old.{name} + excluded.{name}" for name in sums]
        changes += [f"{name} = excluded.{name}" for name in latest]
        row = {"run_id": run, "tenant_id": tenant, "model": model} | sums | latest
        self.insert(
            "aisoc_run_costs", row, f"ON CONFLICT (run_id, tenant_id, model) DO UPDATE SET {', '.join(changes)}"
        )


@pytest.fixture
def aisoc(postgres):
    source = Aisoc(postgres.create_database())
    yield source
    source.db.close()


def costs(tenant, run):
    """Each piece of a run: why it has its state, its calls, and its amount."""
    pieces = tenant.calls(run_id=run)
    return sorted((one["reason"] or one["rule"], one["call_count"], one["display"]["amount"]) for one in pieces)


def test_guesses_from_before_the_migration_are_kept_and_never_summed(tenant, aisoc):
    done = {"status": "completed", "completed_at": START + timedelta(seconds=90), "iterations": 4}
    run = aisoc.run(case_id="дело-7", alert_summary="Odd login", **done)
    aisoc.flush(run, "old", 0.000999)
    aisoc.flush(run, "old", 0.25, model="gpt-4o-mini", calls=2)
    output = tenant.cli("import", "aisoc", aisoc.url.replace("postgresql:", "postgresql+asyncpg:"))
    assert "Imported: 3 calls\nImported: 1 run\n" in output
    assert "$" not in output
    assert costs(tenant, run) == [("recorded_before_provenance", 1, "—"), ("recorded_before_provenance", 2, "—")]
    assert sorted(call["evidence"]["historical_cost_usd"] for call in tenant.calls()) == [0.000999, 0.25]
    headline = tenant.headline()
    assert (headline["total_cost_usd"], headline["estimated_cost_usd"], headline["unpriced_call_count"]) == (0, 0, 3)
    found = tenant.read(f"/investigations/{run}")
    assert [found[key] for key in ("case_id", "status", "iterations", "alert_summary", "total_tokens")] == (
        ["дело-7", "completed", 4, "Odd login", 4500]
    )
    assert tenant.read("/metrics/funnel")["mttr_seconds"] == 90


def test_each_row_passes_through_our_rule(tenant, aisoc):
    aisoc.migrate()
    rows = [
        (("measured", 0.42, "aisoc-summary", MINI), ("reported", 2, "$0.42")),
        (("measured", 0, "aisoc-triage", LOCAL), ("self_hosted", 2, "$0.00")),
        (("measured", 0, "aisoc-summary", MINI), ("list_price", 2, "~$0.00072")),
        (("measured", 0, "aisoc-hunt", "openai/acme-1"), ("no_published_price", 2, "—")),
        (("measured", 0, "aisoc-hunt", None), ("model_unknown", 2, "—")),
        (("measured", float("nan"), "aisoc-hunt", None), ("model_unknown", 2, "—")),
        (("estimated", 9.99, "gpt-4o-mini", None), ("list_price", 2, "~$0.00072")),
        (("unpriced", 0, "aisoc-triage", "ollama_chat/qwen2:1.5b"), ("self_hosted", 2, "$0.00")),
        (("unpriced", 0, LOCAL, None), ("bypassed_gateway", 2, "—")),
        (("unpriced", 0, "m" * 300, None), ("no_published_price", 2, "—")),
    ]
    runs = [aisoc.run() for _ in rows]
    for run, (row, _) in zip(runs, rows, strict=True):
        aisoc.flush(run, *row, calls=2)
    tenant.write("/budget", {"hard_usd": 0.01}, "PUT")
    tenant.cli("import", "aisoc", aisoc.url)
    assert [costs(tenant, run) for run in runs] == [[expected] for _, expected in rows]
    assert all(call["evidence"]["cache_uncounted"] for call in tenant.calls(state="estimated"))
    assert tenant.read("/budget")["state"] == "ok"


def test_a_mixed_row_counts_its_tokens_once_and_prices_nothing_from_them(tenant, aisoc):
    spanning, mixed = aisoc.run(), aisoc.run()
    aisoc.flush(spanning, "old", 0.003, calls=3)
    aisoc.migrate()
    aisoc.flush(spanning, "measured", 0.5, resolved=MINI, calls=2)
    aisoc.flush(spanning, "estimated", 0.1)
    aisoc.flush(spanning, "unpriced")
    aisoc.flush(mixed, "measured", 0, resolved=MINI)
    aisoc.flush(mixed, "estimated", 0.1, calls=2)
    tenant.cli("import", "aisoc", aisoc.url)
    assert costs(tenant, spanning) == [
        ("model_unknown", 1, "—"),
        ("model_unknown", 1, "—"),
        ("recorded_before_provenance", 3, "—"),
        ("reported", 2, "$0.50"),
    ]
    assert costs(tenant, mixed) == [("model_unknown", 2, "—"), ("no_usage", 1, "—")]
    assert tenant.calls(reason="recorded_before_provenance")[0]["evidence"]["historical_cost_usd"] == 0.003
    board = tenant.read("/costs/dashboard")
    assert (board["headline"]["total_calls"], board["headline"]["total_tokens"]) == (10, 15_000)
    assert (board["by_model"][0]["avg_latency_ms"], board["byok_savings"]["imputed_is_estimable"]) == (100, False)


def test_a_second_import_leaves_what_a_first_would(server, tenant, aisoc):
    def everything(of):
        board = of.read("/costs/dashboard")
        return [
            sorted(of.calls(), key=lambda call: call["call_id"]),
            of.read("/investigations", limit=200),
            of.read("/metrics/funnel")["completed"],
            {key: value for key, value in board.items() if key not in ("tenant_id", "coverage")},
        ]

    aisoc.migrate()
    runs = [aisoc.run() for _ in range(120)]
    for run in runs:
        aisoc.flush(run, "measured", 0, resolved=MINI)
    tenant.cli("import", "aisoc", aisoc.url)
    assert tenant.headline()["estimated_call_count"] == 120
    aisoc.flush(runs[0], "measured", 0.25)
    aisoc.flush(runs[1], "unpriced")
    aisoc.flush(runs[2], "measured", 0.5, tenant=ACME)
    aisoc.db.execute("UPDATE investigation_runs SET status = 'completed', completed_at = now() WHERE id = %s", runs[:1])
    with server.tenant() as fresh:
        for each in (tenant, fresh):
            each.cli("import", "aisoc", aisoc.url)
        assert everything(tenant) == everything(fresh)
    assert (tenant.headline()["total_cost_usd"], tenant.headline()["total_calls"]) == (0.75, 123)


def test_a_run_closed_here_stays_closed(tenant, aisoc):
    run = aisoc.run()
    tenant.write("/investigations", {"run_id": run})
    tenant.write(f"/investigations/{run}/close", {"verdict": "benign"})
    tenant.cli("import", "aisoc", aisoc.url)
    found = tenant.read(f"/investigations/{run}")
    assert (found["status"], found["verdict"], found["case_id"]) == ("closed", "benign", "case-1")


def test_runs_from_a_time_that_the_ledger_has_calls_for_are_left_out(tenant, aisoc):
    cut_over = START + timedelta(hours=1)
    before, across, after = aisoc.run(), aisoc.run(), aisoc.run(started_at=cut_over)
    for run, at in ((before, START), (across, cut_over), (after, cut_over)):
        aisoc.flush(run, "old", 1, at=at)
    tenant.report(measured(started_at=cut_over.isoformat()))
    assert "(--overlap takes them): 2 runs" in tenant.cli("import", "aisoc", aisoc.url)
    assert {call["run_id"] for call in tenant.calls(source="import")} == {before}
    tenant.cli("import", "aisoc", aisoc.url, "--until", cut_over, "--overlap")
    assert {call["run_id"] for call in tenant.calls(source="import")} == {before, across}


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_in_both_histories_is_counted_once(tenant, aisoc, tmp_path, order):
    aisoc.migrate()
    during, end, later = (START + timedelta(minutes=minutes) for minutes in (1, 2, 3))
    aisoc.flush(aisoc.run(completed_at=end), "measured", 0.25, resolved=MINI, at=end)
    logged = {"model": MINI, "spend": 0.25, "request_id": "r"}
    rows = [logged | {"litellm_call_id": str(uuid.uuid4()), "startTime": at.isoformat()} for at in (during, later)]
    (log := tmp_path / "log.json").write_text(json.dumps(rows))
    for source in [("aisoc", aisoc.url), ("litellm", log)][::order] * 2:
        tenant.cli("import", *source)
    assert tenant.headline()["display"] == {"amount": "$0.50", "note": "measured over 2 calls"}


def test_tenants_are_never_mixed(tenant, aisoc):
    aisoc.insert("tenants", {"id": ACME, "slug": "acme"})
    ours, theirs = aisoc.run(), aisoc.run(tenant_id=GLOBEX)
    for run in (ours, theirs, "no-such-run"):
        aisoc.flush(run, "old", 1)
    refusal = tenant.cli("import", "aisoc", aisoc.url, ok=False)
    assert all(text in refusal for text in ("2 tenants", "--from-tenant", "'acme' (1 run)", GLOBEX))
    assert "no runs of tenant 'x'" in tenant.cli("import", "aisoc", aisoc.url, "--from-tenant", "x", ok=False)
    assert tenant.calls() == []
    assert "whose they are: 1 cost row" in tenant.cli("import", "aisoc", aisoc.url, "--from-tenant", "acme")
    assert [call["run_id"] for call in tenant.calls()] == [ours]


def test_a_role_that_can_only_read_two_tables_is_enough(tenant, aisoc):
    role = f"reader_{uuid.uuid4().hex}"
    aisoc.db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON investigation_runs, aisoc_run_costs TO {role}")
    run = aisoc.run()
    aisoc.flush(run, "old", 1)
    aisoc.flush(run, "old", 1, model="broken", calls=-1)
    output = tenant.cli("import", "aisoc", aisoc.url.replace("postgres@", f"{role}@"), "--from-tenant", ACME)
    assert "cannot be read: 1 cost row" in output
    assert len(tenant.calls()) == 1


def test_a_wrong_source_gets_one_line_without_its_password(tenant, postgres):
    for arguments, cause in (
        ([postgres.url()], "not AiSOC's database"),
        ([f"postgresql://a:hunter2@127.0.0.1:{free_port()}/aisoc"], "cannot be read"),
        (["postgresql://a:hunter2%zz@127.0.0.1/aisoc"], "malformed"),
        ([postgres.url(), "--until", "01/02/2026"], "--until is malformed"),
    ):
        error = tenant.cli("import", "aisoc", *arguments, ok=False)
        assert cause in error, error
        assert "hunter2" not in error, error
        assert error.count("\n") == 1, error
