"""`import litellm`, from saved replies and from a mock of /spend/logs/v2."""

import json
import random
import threading
import uuid
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import ROOT, free_port, measured
from standin import Reply

from aisoc_cost.cost import clock
from aisoc_cost.ledger.schema.access import tenants

SAMPLE = ROOT / "tests/data/history/spend-log.json"
# Written by LiteLLM 1.108.22 in front of the stand-in, less its price tables, tracebacks and empty metadata.
RECORDED = ROOT / "tests/data/history/spend-log-recorded.json"
START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=3)


def row(call_id=None, at=START, **fields):
    return {
        "request_id": f"chatcmpl-{uuid.uuid4().hex}",
        "litellm_call_id": call_id or str(uuid.uuid4()),
        "startTime": at.isoformat(timespec="milliseconds"),
        "endTime": at.isoformat(timespec="milliseconds"),
        "model": "gpt-4o-mini",
        "model_group": "aisoc-summary",
        "custom_llm_provider": "openai",
        "spend": 0.25,
        "prompt_tokens": 1200,
        "completion_tokens": 300,
        "total_tokens": 1500,
        "status": "success",
    } | fields


class SpendLog(BaseHTTPRequestHandler):
    """As LiteLLM's route: whole seconds, both ends included, a capped total, and no fixed order among equals."""

    def do_GET(self):
        url, log = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        if log.refusals:
            return self.send(*log.refusals.pop(0))
        if url.path != "/spend/logs/v2" or self.headers["authorization"] != "Bearer sk-master":
            return self.send(401, {"error": {"message": f"Received {self.headers['authorization']}"}})
        first, last = (
            datetime.strptime(f"{query[edge]}Z", "%Y-%m-%d %H:%M:%S%z").isoformat(timespec="milliseconds")
            for edge in ("start_date", "end_date")
        )
        rows = [one for one in log.rows if first <= one["startTime"] <= last]
        log.random.shuffle(rows)
        rows.sort(key=lambda one: one[query["sort_by"]], reverse=query["sort_order"] == "desc")
        size, page, total = min(int(query["page_size"]), 1000), int(query["page"]), min(len(rows), 10_000)
        data = rows[(page - 1) * size : page * size]
        return self.send(200, {"data": data, "total": total, "total_pages": -(-total // size)})

    def send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), SpendLog) as log:
        log.rows, log.refusals, log.random = [], [], random.Random(1)
        log.url = f"http://127.0.0.1:{log.server_port}"
        threading.Thread(target=log.serve_forever, args=(0.02,), daemon=True).start()
        yield log
        log.shutdown()


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / f"{uuid.uuid4().hex}.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return path

    return save


def test_the_sample_gives_its_totals_however_often_it_is_imported(tenant, saved):
    assert "Imported: 6 calls\nFrom 2026-09-14 to 2026-09-15" in tenant.cli("import", "litellm", SAMPLE)
    calls = tenant.calls()
    days = Counter()
    for call in calls:
        days[call["started_at"][:10]] += Decimal(str(call["total_cost_usd"]))
    assert days == {"2026-09-14": Decimal("0.0092635"), "2026-09-15": Decimal("0.00704")}
    assert Counter(call["run_id"] for call in calls) == {"run-a": 3, "run-b": 3}
    again = [saved(SAMPLE.read_text(), encoding) for encoding in ("utf-8-sig", "utf-16")]
    assert "Imported" not in tenant.cli("import", "litellm", *again)
    assert tenant.calls() == calls


def test_a_real_gateways_rows_get_their_true_states(tenant):
    tenant.cli("import", "litellm", RECORDED)
    calls = {call["call_id"]: call for call in tenant.calls()}
    assert {key: (call["reason"] or call["rule"], call["display"]["amount"]) for key, call in calls.items()} == {
        **dict.fromkeys(("hosted", "hosted-stream", "responses", "cache-miss", "fallback"), ("reported", "$0.00036")),
        "messages": ("reported", "$0.0081"),
        "embedding": ("reported", "$0.000024"),
        "local": ("self_hosted", "$0.00"),
        "cache-hit": ("cache_hit", "$0.00"),
        "no-price": ("no_published_price", "—"),
        "no-usage": ("no_usage", "—"),
        "no-such-model": ("failed", "—"),
        "rate-limited": ("failed", "—"),
        "broken-stream": ("no_usage", "—"),
        "hung-up": ("no_usage", "—"),
    }
    assert [calls["hosted"][label] for label in ("run_id", "case_id", "step")] == ["run-1", "case-1", "triage"]
    assert (calls["fallback"]["model"], calls["fallback"]["resolved_model"]) == ("aisoc-recon", "openai/gpt-4o-mini")


def test_older_rows_and_odd_ids_are_read_once(tenant, saved):
    rows = [
        row(litellm_call_id=None, status=None, metadata=json.dumps({"litellm_call_id": "in-metadata"})),
        row(litellm_call_id=None, request_id="resp_" + "x" * 440, startTime=f"{START:%Y-%m-%dT%H:%M:%S}"),
        row(f"aisoc_{uuid.uuid4().hex}"),
        row("fell-back", status="failure", spend=0),
        row("fell-back"),
    ]
    tenant.write("/budget", {"hard_usd": 0.01}, "PUT")
    output = tenant.cli("import", "litellm", saved(rows), saved({"data": rows, "total": 70}))
    assert "at least 70 rows" in output
    ids = [call["call_id"] for call in tenant.calls()]
    assert {"in-metadata", "fell-back"} < set(ids)
    assert all(len(one) <= 200 and not one.startswith("aisoc_") for one in ids)
    assert (tenant.headline()["display"], tenant.read("/budget")["state"]) == (
        {"amount": "$1.00", "note": "measured over 4 calls"},
        "ok",
    )


def test_calls_already_held_are_neither_doubled_nor_moved(server, tenant, upstream, saved):
    with server.tenant() as other:
        ours, theirs = measured(0.25), measured(0.25)
        tenant.report(ours)
        other.report(theirs)
        proxied = other.chat(upstream.answers(Reply({"choices": []}))).headers["x-aisoc-call-id"]
        assert other.call(proxied)["state"] == "not_measured"
        rows = [row(one) for one in (ours["call_id"], theirs["call_id"], proxied, f"{proxied}-attempt-1", None)]
        output = tenant.cli("import", "litellm", saved(rows))
        assert "Already held: 1 call\nAlready held by another tenant: 2 calls\nImported: 1 call\n" in output
        for each in (tenant, other):
            assert each.headline()["display"] == {"amount": "$0.50", "note": "measured over 2 calls"}


def test_a_row_with_no_id_is_left_out_where_the_ledger_may_have_its_call(tenant, saved):
    tenant.report(measured(0.25, started_at=START.isoformat()))
    log = saved([row(litellm_call_id=None, at=START + timedelta(seconds=seconds)) for seconds in (-61, 1)])
    assert "Imported: 1 call\nLeft out" in tenant.cli("import", "litellm", log)
    assert "Already held: 1 call\nImported: 1 call" in tenant.cli("import", "litellm", log, "--overlap")


def test_a_gateway_is_read_past_its_cap_with_ties_at_every_page_edge(tenant, gateway):
    gateway.rows = [row(at=START + timedelta(seconds=index // 70 / 2)) for index in range(9_100)]
    gateway.rows += [row(at=START + timedelta(seconds=30.25), total_tokens=index) for index in range(1_100)]
    gateway.refusals = [(503, {})]
    output = tenant.cli("import", "litellm", env={"LLM_GATEWAY_URL": f"{gateway.url}/v1"})
    assert output.startswith("Imported: 10,200 calls\nFrom")
    assert (tenant.headline()["total_cost_usd"], tenant.headline()["total_calls"]) == (2_550, 10_200)


def test_since_is_included_and_until_is_not(tenant, gateway):
    moments = {"early": -0.001, "first": 0, "last": 59.999, "late": 60}
    gateway.rows = [row(name, START + timedelta(seconds=seconds)) for name, seconds in moments.items()]
    gateway.rows.append(row(spend="lots"))
    output = tenant.cli("import", "litellm", gateway.url, "--since", START, "--until", START + timedelta(minutes=1))
    assert [call["call_id"] for call in tenant.calls()] == ["last", "first"]
    assert "cannot be read: 1 row" in output


def test_a_gateway_that_refuses_gets_one_line_without_the_key(tenant, gateway):
    gateway.refusals = [(401, {"error": {"message": "Prisma Client is not initialized"}})]
    closed = f"http://127.0.0.1:{free_port()}"
    for url, cure in ((gateway.url, "no database"), (gateway.url, "LITELLM_MASTER_KEY"), (closed, "cannot be reached")):
        error = tenant.cli("import", "litellm", url, env={"LITELLM_MASTER_KEY": "sk-wrong"}, ok=False)
        assert cure in error, error
        assert "sk-wrong" not in error, error
        assert error.count("\n") == 1, error


def test_one_bad_file_stores_nothing(tenant, saved, tmp_path):
    good = saved([row() for _ in range(300)])
    for bad, causes in (
        (saved([row(), row(spend="0,25")]), ("row 2", "spend")),
        (saved(SAMPLE.read_text()[:900]), ("not LiteLLM's spend log",)),
        (tmp_path / "absent.json", ("No such file",)),
    ):
        error = tenant.cli("import", "litellm", good, bad, ok=False)
        assert all(text in error for text in (bad.name, *causes, "Nothing was stored")), error
    assert tenant.calls() == []


def test_pruned_days_take_no_calls(server, tenant):
    with server.database.write() as db:
        first_open = clock.to_day(date(2026, 9, 15))
        db.execute(tenants.update().where(tenants.c.name == tenant.name).values(frozen_before=first_open))
    assert "have been pruned: 3 calls" in tenant.cli("import", "litellm", SAMPLE)
    assert {call["run_id"] for call in tenant.calls()} == {"run-b"}
