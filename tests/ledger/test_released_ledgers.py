"""A ledger written by each released schema still opens, whole. Run as a script, this writes the current schema's."""

import gzip
import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import httpx2
import otlp
import pytest
from batch_provider import ANTHROPICS, OPENAIS, BatchProvider, booked, make
from harness import ROOT, Server, Tenant, estimated, eventually, local, measured, unpriced
from identity_provider import IdentityProvider
from msgspec.structs import replace
from postgres import Postgres, program
from sqlalchemy import MetaData, func, select
from standin import Standin

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import keys, ownership, prices, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.migrations import REVISIONS
from aisoc_cost.ledger.read.query import Query, breakdown, by_value, totals
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.published import PriceList
from aisoc_cost.settings import Settings

FOLDER = ROOT / "tests/data/ledgers"
READS = ("/calls", "/investigations", "/investigations/r/events", "/prices", "/grants")
# Their rows are meant to age out, or to be settled at the next start.
PASSING = ("open_calls", "sessions", "rate_log")
# Totals that later schemas keep in another form. What a user reads from them is compared instead.
REPLACED = (
    "day_totals",
    "week_totals",
    "day_sums",
    "step_totals",
    "run_counts",
    "run_totals",
    "case_totals",
    "case_bounds",
    "cost_bounds",
    "run_starts",
    "run_resumptions",
    "label_totals",
    "funnel_totals",
)
WORDING = ("display", "explanation", "fix", "fix_lines", "causes")
ACME = Card("one model", "openai/acme-2", {"input": Decimal(1), "output": Decimal(2)})


def contents(tenant):
    """What a user can read back, whatever today's date."""
    report = json.loads(tenant.cli("report", "--month", "2026-09", "--json"))
    bills = [day for day in tenant.read("/costs/reconciliation")["days"] if day["billed_usd"]]
    read = {path: tenant.read(path) for path in READS}
    # The older ledgers have no terms, and so no charge.
    read["charge"] = tenant.get("/api/v1/statements/2026-08/charge").json()
    return read | {"report": report, "bills": bills, "caps": tenant.read("/budget")["caps"]}


def row_counts(server):
    with server.database.read() as db:
        (stored := MetaData()).reflect(db)
        return {name: db.scalar(select(func.count()).select_from(table)) for name, table in stored.tables.items()}


def differences(now, then, place=""):
    """A later version may add keys and change its wording, and nothing else."""
    if isinstance(then, dict):
        for key in then.keys() - WORDING:
            yield from differences(now.get(key, "absent"), then[key], f"{place}.{key}")
    elif isinstance(then, list) and len(now) == len(then):
        for index, pair in enumerate(zip(now, then, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif now != then:
        yield place, now, then


@pytest.mark.filterwarnings("ignore:.*expression-based index")
@pytest.mark.parametrize("revision", sorted(path.stem for path in FOLDER.glob("*.json")))
@pytest.mark.parametrize("kind", ["sqlite", "sql"])
def test_it_opens_whole(own_server, request, revision, kind):
    stored, then = FOLDER / f"{revision}.{kind}.gz", json.loads((FOLDER / f"{revision}.json").read_text())
    url = request.getfixturevalue("postgres").create_database() if kind == "sql" else None
    server = own_server(AISOC_DATABASE_URL=url)
    if url:
        restore = [program("psql"), "-q", "-v", "ON_ERROR_STOP=1", url]
        subprocess.run(restore, input=gzip.decompress(stored.read_bytes()), check=True)
    else:
        server.data_dir.mkdir()
        (server.data_dir / "ledger.db").write_bytes(gzip.decompress(stored.read_bytes()))
    counts = row_counts(server)
    kept = {name: count for name, count in then["rows"].items() if name not in REPLACED}
    assert {name: counts[name] for name in kept} == kept
    tenant = Tenant(server.start(), "acme", then["key"])
    eventually(lambda: tenant.calls(reason="outcome_unknown"))
    now = contents(tenant)
    assert list(differences(now, then["contents"])) == []
    tenant.report(measured(run_id="r"))
    server.cli("db", "verify")
    assert "sk-aisoc-" not in server.output
    assert "acme" in httpx2.get(server.cli("sign-in").strip(), follow_redirects=True).text


def test_what_a_tenant_owned_in_schema_0007_stays_its_own(tmp_path):
    (path := tmp_path / "ledger.db").write_bytes(gzip.decompress((FOLDER / "0007.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as old, old:
        # As that version wrote it for the container cntr_1.
        old.execute("INSERT INTO spans VALUES (-5015657384603951183, 2, NULL, 1 << 62, NULL)")
    with closing(Database.open(Settings(data_dir=tmp_path, database_url=None))) as database, database.read() as db:
        assert ownership.tenants(db, ["cntr_1", "cntr_2"]) == {("cntr_1", 2)}


def test_own_rates_from_schema_0007_come_to_what_they_did(tmp_path):
    (path := tmp_path / "ledger.db").write_bytes(gzip.decompress((FOLDER / "0007.sqlite.gz").read_bytes()))
    # By the thousand, or by the million for what was taken for tokens.
    rates = {"lookups": "5", "draft_tokens": "5", "audio_seconds": "0.1", "output_images": "40", "web_searches": "10"}
    with closing(sqlite3.connect(path)) as old, old:
        old.execute(
            "INSERT INTO own_prices VALUES (9, 'openai/acme', '', 0, ?)", [json.dumps(rates, separators=(",", ":"))]
        )
    with closing(Database.open(Settings(data_dir=tmp_path, database_url=None))) as database, database.read() as db:
        (card,) = prices.own(db, 9)
    each = {"lookups": 5_000_000, "draft_tokens": 5_000, "audio_seconds": 100_000, "output_images": 40_000}
    assert {kind: card.charge({kind: 1}) for kind in rates} == each | {"web_searches": 10_000_000}


def test_only_a_key_with_a_user_and_the_old_default_scopes_gets_own(tmp_path):
    (path := tmp_path / "ledger.db").write_bytes(gzip.decompress((FOLDER / "0007.sqlite.gz").read_bytes()))
    old = {"usual": ("call ingest read", "ada"), "shared": ("call ingest read", None), "chosen": ("call read", "ada")}
    with closing(sqlite3.connect(path)) as db, db:
        adding = "INSERT INTO keys (id, digest, tenant_id, created_at, scopes, user) VALUES (?, ?, 1, 0, ?, ?)"
        db.executemany(adding, [(name, name, *row) for name, row in old.items()])
    with closing(Database.open(Settings(data_dir=tmp_path, database_url=None))) as database, database.read() as db:
        now = {name: " ".join(sorted(keys.get(db, name).scopes)) for name in old}
    assert now == {"usual": "call ingest own", "shared": "call ingest read", "chosen": "call read"}


def test_days_that_schema_0001_pruned_count_in_budgets_and_are_never_split_by_a_guess(tmp_path, caplog):
    """`0001-pruned` is the same ledger with 18 more calls, on September 2, 3 and 7, which that version then pruned."""
    (tmp_path / "ledger.db").write_bytes(gzip.decompress((FOLDER / "0001-pruned.sqlite.gz").read_bytes()))
    database = Database.open(Settings(data_dir=tmp_path, database_url=None))
    assert "summing the calls, step 2 of" in caplog.text
    with database.read() as db:
        september = Query.over(tenants.named(db, "acme").id, Period.month("2026-09", "Europe/Berlin"))
        assert totals(db, replace(september, budgeted=True)).measured_nano == 13_620_000_000
        (everyone,) = breakdown(db, september, ["user", "tag:env"]).groups
        assert everyone.totals.measured_nano == 13_620_000_000
        assert by_value(db, september, "user") == {None: totals(db, september)}
        assert list(by_value(db, september, "day"))[:3] == ["2026-09-07", "2026-09-03", "2026-09-02"]
        assert Totals.sum(by_value(db, september, "case_id").values()) == totals(db, september.where("api", [None]))
        assert breakdown(db, september, ["case_id"], 99) == breakdown(db, september, ["case_id"], None)
        for group_by in (["step"], ["case_id", "model"]):
            with pytest.raises(UserError, match="before 2026-09-10 were pruned by a version that kept too little"):
                breakdown(db, september, group_by)
    database.close()


def test_a_month_that_schema_0001_pruned_is_stated_whole_and_can_be_closed(own_server):
    server = own_server(AISOC_DATABASE_URL=None)
    server.data_dir.mkdir()
    (server.data_dir / "ledger.db").write_bytes(gzip.decompress((FOLDER / "0001-pruned.sqlite.gz").read_bytes()))
    tenant = server.start().tenant("acme")
    whole = tenant.read("/costs/breakdown", month="2026-09")["total"]
    for found in (tenant.read("/statements/2026-09"), tenant.write("/statements/2026-09/close", None)):
        assert (found["total"]["total_cost_usd"], found["total"]["call_count"]) == (13.62, whole["call_count"])
    tenant.report(measured(2, started_at="2026-09-20T08:00:00Z", step="late", run_id="late"))
    assert "cannot be summed" in tenant.get("/calls?step=late").raise_for_status().text
    for dimension in ("step", "run_id"):
        assert "kept too little" in tenant.get(f"/api/v1/statements/2026-09?group_by={dimension}").text
        [late] = tenant.read("/statements/2026-10", group_by=dimension)["adjustments"]
        assert (late["by"], late["total_cost_usd"]) == ({dimension: "late"}, 2)


def fill(server, identity, provider):
    tenant, at = server.start().tenant("acme"), {"started_at": "2026-09-14T08:00:00Z"}
    labels = at | {"run_id": "r", "case_id": "案件", "step": "enrich", "latency_ms": 7}
    tenant.report(
        *(kind(**labels) for kind in (measured, local, estimated, unpriced)), unpriced(cache_read_tokens=1, **at)
    )
    tenant.report(measured(started_at="2026-08-03T08:00:00Z", user="ada", step="triage"))
    server.cli("tenants", "set", "acme", "--markup", "15")
    tenant.cli("statement", "close", "--month", "2026-08")
    tenant.cli("db", "prune", "--before", "2026-09-01")
    tenant.report(measured(started_at="2026-09-15T08:00:00Z", user="ada", tags={"env": "prod"}))
    tenant.report(*(measured(started_at=f"2026-{day}T08:00:00Z", run_id="resumed") for day in ("09-16", "11-20")))
    traced = otlp.export(otlp.span())
    tenant.post("/v1/traces", content=traced, headers={"content-type": "application/x-protobuf"}).raise_for_status()
    tenant.write("/investigations/r/events", {"events": [{"kind": "note", "payload": {"n": 1}}]})
    tenant.write("/investigations/r/close", {"verdict": "benign", "analyst_note": "Agreed."})
    tenant.cli("prices", "set", "openai/acme-1", "--input", "2", "--output", "10")
    server.cli("prices", "set", "anthropic/*", "--percent-off", "10", "--all")
    tenant.write("/grants", {"kind": "domain", "value": "example.com", "role": "member"}, "PUT")
    identity.sign_in(server, {"sub": "1", "email": "ada@example.com", "email_verified": True}).landed.raise_for_status()
    tenant.write("/budget", {"hard_usd": 100, "window": "month", "time_zone": "Europe/Paris"}, "PUT")
    provider.end(make(tenant, OPENAIS, lines=2).json()["id"])
    booked(tenant)
    # This batch is left open, in a tenant whose figures are not compared.
    make(server.tenant("nightly"), ANTHROPICS).raise_for_status()
    tenant.chat("aisoc-summary").raise_for_status()
    tenant.write("/budget", {"hard_usd": 0.001}, "PUT")
    tenant.write("/budgets?user=ada", {"hard_usd": 5, "rpm": 60}, "PUT")
    assert tenant.chat("aisoc-summary").status_code == 402
    tenant.cli("bills", "import", ROOT / "tests/data/bills/openai-costs.csv")
    server.cli("bills", "share", "main", "--tenant", "acme")
    server.cli("bills", "import", ROOT / "tests/data/bills/openai-costs.csv", "--account", "main")
    # This tenant has no budget and no call, so nothing is ever posted.
    server.tenant("idle").cli("budget", "webhook", "http://127.0.0.1:9/hook")
    eventually(lambda: "tag tripped" in tenant.get("/budgets").text)
    server.stop()
    with server.database.write() as db:
        prices.publish(db, PriceList("one model", {ACME.model: [ACME]}, {ACME.model: ACME.model}, clock.now()))
        crashed = Evidence("aisoc_crashed", Source.REPLY, Outcome.PENDING, clock.now(), "aisoc-triage")
        owner = keys.live(db, keys.digest(tenant.key)).tenant_id
        open_calls.add(db, [open_calls.OpenCall(owner, crashed, open_calls.Hold())])
    return tenant


def write_files():
    with (
        tempfile.TemporaryDirectory() as folder,
        Standin() as upstream,
        IdentityProvider() as identity,
        BatchProvider() as provider,
        Postgres() as postgres,
        closing(
            Server(Path(folder), LLM_GATEWAY_URL=upstream.url, **identity.variables, **provider.variables)
        ) as server,
    ):
        tenant, url = fill(server, identity, provider), postgres.create_database()
        server.cli("db", "backup", backup := Path(folder, "backup.db"))
        server.cli("db", "copy", env={"AISOC_DATABASE_URL": url})
        dump = subprocess.check_output([program("pg_dump"), "--no-owner", "--no-privileges", url])
        dump = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)  # Older versions of psql do not know these.
        for kind, data in (("sqlite", backup.read_bytes()), ("sql", dump)):
            (FOLDER / f"{REVISIONS[-1]}.{kind}.gz").write_bytes(gzip.compress(data, mtime=0))
        rows = {name: count for name, count in row_counts(server).items() if name not in PASSING}
        del rows["old_step_counts"]  # Only a ledger that schema 0001 pruned has any.
        assert all(rows.values()), f"every table needs a row: {rows}"
        server.start()
        then = {"key": tenant.key, "rows": rows, "contents": contents(tenant)}
        (FOLDER / f"{REVISIONS[-1]}.json").write_text(json.dumps(then, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    write_files()
