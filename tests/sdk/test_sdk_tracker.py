"""The tracker, and how its calls reach the server."""

import asyncio
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from hashlib import sha256

import httpx2
import pytest
from harness import ROOT, chat, eventually, measured
from standin import Reply, Standin

from aisoc_cost import BudgetExceeded, CostTracker, current_cost_tracker, instrument
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import keys, tenants
from aisoc_cost.prices.published import bundled
from aisoc_cost.sdk import spool
from aisoc_cost.sdk.remote import Remote


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in ("AISOC_URL", "AISOC_API_KEY", "AISOC_SELF_HOSTED_MODELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AISOC_SPOOL_DIR", str(tmp_path / "spool"))
    yield
    # The sending thread outlives the test, and would go on trying a port that is no longer the test's.
    shutil.rmtree(tmp_path / "spool", ignore_errors=True)


def tracker_of(tenant, *arguments, **options):
    return CostTracker(*arguments, url=tenant.server.url, api_key=tenant.key, **options)


def agent(code, url="", key=""):
    """Start a program that has a `tracker`."""
    code = f"import os, aisoc_cost\ntracker = aisoc_cost.CostTracker('run')\n{code}"
    env = os.environ | {"AISOC_URL": url, "AISOC_API_KEY": key}
    return subprocess.Popen([sys.executable, "-c", code], env=env, stderr=subprocess.PIPE, text=True)


def ended(process):
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    assert "Traceback" not in errors
    return errors


def record_one_of_each(tracker):
    tracker.record("aisoc-summary", 1200, 300, 800, resolved_model="openai/gpt-4o-mini", gateway_cost=0.42)
    tracker.record("aisoc-triage", 807, 96, 100, resolved_model="ollama/qwen2:1.5b", gateway_cost=0.0)
    tracker.record("gpt-4o-mini", 1200, 300, 50)
    tracker.record("aisoc-hunt", 10, 5, 50, resolved_model="openai/acme-1", gateway_cost=0.0)


def test_the_sdk_loads_no_server_code_and_no_price_list():
    heavy = "fastapi starlette sqlalchemy pydantic aiohttp genai_prices typer aisoc_cost.ledger aisoc_cost.settings"
    check = f"import sys\nassert not sys.modules.keys() & {heavy.split()}"
    ended(agent(f"tracker.record('gpt-4o-mini', 1200, 300)\n{check}"))


def test_without_a_server_a_tracker_gives_a_runs_totals(tmp_path):
    with CostTracker(run_id="run-1", case_id="case-1") as tracker:
        assert (tracker.measured_cost_usd, tracker.estimated_cost_usd, tracker.calls_made) == (None, None, 0)
        record_one_of_each(tracker)
    note = "measured over 2 calls · ~$0.00036 list-price estimate over 1 call, not billed · 1 call not priced"
    expected = {
        "run_id": "run-1",
        "case_id": "case-1",
        "measured_cost_usd": 0.42,
        "measured_call_count": 2,
        "estimated_cost_usd": 0.00036,
        "estimated_call_count": 1,
        "unpriced_call_count": 1,
        "calls_made": 4,
        "prompt_tokens": 3217,
        "completion_tokens": 701,
        "total_tokens": 3918,
        "total_latency_ms": 1000,
        "resolved_models": ["ollama/qwen2:1.5b", "openai/acme-1", "openai/gpt-4o-mini"],
        "attribution_sources": ["gateway", "request"],
    }
    assert {name: getattr(tracker, name) for name in expected} == expected
    assert json.loads(json.dumps(tracker.summary())) == expected | {"display": {"amount": "$0.42", "note": note}}
    assert tracker.tokens_used == 3918
    assert (tracker.budget().state, tracker.budget().use_llm, tracker.flush()) == ("unknown", True, True)
    assert not list(tmp_path.iterdir())


def test_the_ledger_agrees_with_the_tracker_once_its_block_ends(tenant):
    with tracker_of(tenant, "run-1", case_id="case-1") as tracker, tracker.step("enrich"):
        record_one_of_each(tracker)
    headline = tenant.headline()
    assert headline["display"] == tracker.summary()["display"]
    assert (headline["total_cost_usd"], headline["total_tokens"]) == (0.42, 3918)
    assert {(call["run_id"], call["case_id"], call["step"]) for call in tenant.calls()} == {
        ("run-1", "case-1", "enrich")
    }


def test_a_declared_model_is_free_whatever_the_gateway_says(monkeypatch):
    monkeypatch.setenv("AISOC_SELF_HOSTED_MODELS", "acme/*, openai/gpt-4o")
    tracker = CostTracker()
    tracker.record("aisoc-triage", 1200, 300, resolved_model="openai/gpt-4o", gateway_cost=0.006)
    assert str(tracker.display) == "$0.00 (measured over 1 call)"


def test_concurrent_runs_and_steps_never_mix(tenant):
    async def step(name, tokens):
        async with current_cost_tracker().step(name):
            await asyncio.sleep(0)
            current_cost_tracker().record("gpt-4o-mini", tokens, len(name))

    async def run(number):
        async with tracker_of(tenant, f"run-{number}") as tracker:
            await asyncio.gather(step("a", number), step("bb", number))
        assert current_cost_tracker() is None
        return tracker.prompt_tokens

    async def all_runs():
        return await asyncio.gather(*map(run, range(1, 31)))

    with ThreadPoolExecutor(1) as own_loop:
        assert own_loop.submit(asyncio.run, all_runs()).result() == [2 * number for number in range(1, 31)]
    stored = [(call["run_id"], call["step"], call["input_tokens"], call["output_tokens"]) for call in tenant.calls()]
    assert sorted(stored) == sorted((f"run-{n}", name, n, len(name)) for n in range(1, 31) for name in ("a", "bb"))


def test_a_run_is_carried_into_threads_and_left_behind_there(tenant):
    def work(_):
        current_cost_tracker().record("gpt-4o-mini", 1200, 300)

    with tracker_of(tenant, "outer") as outer, ThreadPoolExecutor(4) as pool:
        with CostTracker("inner") as inner:
            assert current_cost_tracker() is inner
        with outer.step("fan-out"):
            list(pool.map(current_cost_tracker().carry(work), range(40)))
        assert pool.submit(current_cost_tracker).result() is None
    assert outer.calls_made == 40
    assert inner.calls_made == 0
    assert [call["step"] for call in tenant.calls()] == ["fan-out"] * 40


@pytest.mark.parametrize(
    "faulty",
    [
        {"prompt_tokens": -1},
        {"prompt_tokens": "many"},
        {"prompt_tokens": object()},
        {"completion_tokens": 10**30},
        {"cache_read_tokens": 5000},
        {"completion_tokens": -1, "latency_ms": -1},
    ],
)
def test_faulty_counts_leave_a_call_not_measured_and_raise_nothing(tenant, caplog, faulty):
    with tracker_of(tenant) as tracker:
        tracker.record("gpt-4o-mini", **{"prompt_tokens": 1200, "completion_tokens": 300} | faulty)
    assert tracker.unpriced_call_count == 1
    assert [call["reason"] for call in tenant.calls()] == ["no_usage"]
    assert "without its faulty figures" in caplog.text


@pytest.mark.parametrize("cost", [float("nan"), float("inf"), -1, "free"])
def test_a_cost_that_cannot_be_right_is_no_report(cost):
    tracker = CostTracker()
    tracker.record("aisoc-summary", 1200, 300, resolved_model="openai/gpt-4o-mini", gateway_cost=cost)
    assert (tracker.measured_cost_usd, tracker.estimated_cost_usd) == (None, 0.00036)


def test_labels_that_the_ledger_cannot_hold_are_stored_and_kept_apart(tenant):
    names = ["x" * 300 + "a", "x" * 300 + "b", "nul\0", "nul\ud800", "line\nbreak 調査"]
    for name in names:
        with tracker_of(tenant, name) as tracker:
            tracker.record("gpt-4o-mini", 1200, 300)
    stored = {call["run_id"] for call in tenant.calls()}
    assert len(stored) == len(names)
    assert names[-1] in stored


def test_a_run_that_nobody_reads_does_not_grow():
    tracker = CostTracker()
    bundled()
    tracemalloc.start()
    try:
        for _ in range(20_000):
            tracker.record("aisoc-summary", 1200, 300, gateway_cost=0.001)
        # All of them would take 16 MB, and up to a quarter may be waiting for the next fold.
        eventually(lambda: tracemalloc.get_traced_memory()[0] < 6_000_000)
    finally:
        tracemalloc.stop()
    assert tracker.measured_cost_usd == 20


@pytest.mark.parametrize(
    ("url", "key", "named"),
    [
        ("localhost:8400", "sk-aisoc-1", "AISOC_URL is malformed"),
        ("http://localhost:port", "sk-aisoc-1", "AISOC_URL is malformed"),
        ("http://localhost:8400", "", "AISOC_API_KEY is not set"),
        ("http://localhost:8400", "sk-aisoc-1\n2", "AISOC_API_KEY is malformed"),
    ],
)
def test_a_malformed_setting_is_named(url, key, named):
    with pytest.raises(UserError, match=named):
        CostTracker(url=url, api_key=key)


def test_calls_are_sent_in_the_background_and_at_exit(tenant):
    tracker_of(tenant, "idle").record("gpt-4o-mini", 1200, 300)
    eventually(lambda: tenant.calls(run_id="idle"))
    ended(agent("for _ in range(4500): tracker.record('gpt-4o-mini', 1200, 300)", tenant.server.url, tenant.key))
    assert tracker_of(tenant).flush()
    assert tenant.headline()["total_calls"] == 4501


def test_a_stream_that_is_still_open_at_exit_is_counted(tenant, upstream):
    client = f"aisoc_cost.instrument(openai.OpenAI(base_url='{upstream.url}', api_key='sk'))"
    code = f"import openai\nstream = {client}.chat.completions.create(model='gpt-4o', messages=[], stream=True)"
    ended(agent(code, tenant.server.url, tenant.key))
    assert [(call["model"], call["status"]) for call in tenant.calls()] == [("gpt-4o", "cancelled")]


def test_forked_workers_send_their_own_calls(tenant):
    code = """
import multiprocessing
tracker.record('before', 1, 1)
workers = [multiprocessing.get_context('fork').Process(target=tracker.record, args=(name, 1, 1)) for name in 'ab']
for worker in workers: worker.start()
for worker in workers: worker.join()
"""
    ended(agent(code, tenant.server.url, tenant.key))
    assert sorted(call["model"] for call in tenant.calls()) == ["a", "b", "before"]


def test_a_pools_calls_are_stored_when_the_block_ends_though_its_workers_were_terminated(tenant):
    code = """
import multiprocessing
def work(_): aisoc_cost.current_cost_tracker().record('gpt-4o-mini', 1200, 300)
with tracker, multiprocessing.get_context('fork').Pool(4) as pool:
    pool.map(work, range(200))
os._exit(0)
"""
    ended(agent(code, tenant.server.url, tenant.key))
    assert len(tenant.calls(run_id="run")) == 200


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_the_calls_of_a_killed_process_are_sent_by_the_next(tenant, sent):
    code = f"for _ in range(50): tracker.record('gpt-4o-mini', 1200, 300)\nos.kill(os.getpid(), {sent:d})"
    with agent(code, tenant.server.url, tenant.key) as process:
        assert process.wait(60) == -sent
    assert tracker_of(tenant).flush()
    assert len(tenant.calls()) == 50


def test_no_call_is_lost_while_threads_write_and_other_processes_send():
    code = """
import threading
def work(name):
    for number in range(400):
        tracker.record('gpt-4o-mini', 1, 1, call_id=f'{os.getpid()}-{name}-{number}')
        if number % 40 == name: tracker.flush()
for name in range(3): threading.Thread(target=work, args=(name,)).start()
"""
    with Standin() as server:
        server.scripts["/api/v1/calls"] = Reply({"stored": 1})
        for process in [agent(code, server.url, "sk-aisoc-1") for _ in range(3)]:
            ended(process)
        assert CostTracker(url=server.url, api_key="sk-aisoc-1").flush()
    assert len({call["call_id"] for seen in server.seen for call in seen.body["calls"]}) == 3 * 3 * 400


@pytest.mark.parametrize(("while_recording", "while_sending"), [(7200, 7200), (-86_400, -86_400), (7200, 0)])
def test_calls_from_a_wrong_clock_are_kept_at_the_servers_time(tenant, while_recording, while_sending):
    code = f"""
import time
true_ns, error = time.time_ns, {while_recording}
time.time_ns = lambda: true_ns() + error * 10**9
time.time = lambda: time.time_ns() / 1e9
for _ in range(5): tracker.record('gpt-4o-mini', 1200, 300)
error = {while_sending}
assert tracker.flush()
"""
    began = time.time()
    ended(agent(code, tenant.server.url, tenant.key))
    starts = [datetime.fromisoformat(call["started_at"]).timestamp() for call in tenant.calls()]
    assert len(starts) == 5
    assert began <= min(starts) <= max(starts) <= time.time()


def test_a_user_and_tags_reach_the_ledger_by_every_way(tenant, upstream):
    tags = {"team": "red, blue=調査", "attempt": 2, "absent": None}
    with tracker_of(tenant, user="Åda", tags=tags) as tracker:
        tracker.record("gpt-4o-mini", 1200, 300)
        for url, key in ((upstream.url, "sk-made-up"), (tenant.server.url, tenant.key)):
            with instrument(httpx2.Client(headers={"authorization": f"Bearer {key}"}, trust_env=False)) as client:
                client.post(f"{url}/v1/chat/completions", json=chat("aisoc-summary")).raise_for_status()
    labels = [(call["user"], call["tags"]) for call in tenant.calls()]
    assert labels == [("Åda", {"team": "red, blue=調査", "attempt": "2"})] * 3


def test_too_many_tags_are_refused_at_once_or_cost_only_the_last_tags(tenant, caplog):
    tags = {f"tag-{number}": "x" for number in range(16)}
    with pytest.raises(UserError, match="at most 16 tags"):
        CostTracker(tags=tags | {"more": "x"})
    with tenant.server.database.write() as db:
        key = keys.create(db, tenants.named(db, tenant.name).id, ["ingest"], tags={"team": "red"})
    with CostTracker(url=tenant.server.url, api_key=key, tags=tags) as tracker:
        tracker.record("gpt-4o-mini", 1200, 300)
    assert [call["tags"] for call in tenant.calls()] == [{"team": "red"} | dict(list(tags.items())[:15])]
    assert "without its last tag" in caplog.text


def test_calls_left_under_a_revoked_key_are_sent_by_the_next_key_of_the_same_tenant(server, tenant, tmp_path):
    revoked, live, strangers = server.tenant(tenant.name), server.tenant(tenant.name), server.tenant()
    for name, client in {"revoked": revoked, "live": live, "stranger's": strangers}.items():
        left = spool.Spool.of(tmp_path / "spool", Remote(server.url, client.key))
        left.append(json.dumps(measured(call_id=name)).encode())
    for client in (revoked, strangers):
        server.cli("keys", "revoke", client.key)
    assert tracker_of(tenant).flush()
    assert [call["call_id"] for call in tenant.calls()] == ["revoked"]
    assert len(list((tmp_path / "spool").glob("*/*"))) == 2


def test_a_spool_left_by_version_0_1_is_sent_whole(tenant, tmp_path):
    folder = tmp_path / "spool" / sha256(f"{tenant.server.url} {tenant.key}".encode()).hexdigest()[:32]
    shutil.copytree(ROOT / "tests/data/spool", folder)
    assert tracker_of(tenant).flush()
    written = [
        json.loads(line) for file in (ROOT / "tests/data/spool").iterdir() for line in file.read_text().splitlines()
    ]
    stored = [tenant.call(call) for call in written]
    assert [call["state"] for call in stored] == ["measured", "measured", "estimated", "not_measured", "not_measured"]
    for before, after in zip(written, stored, strict=True):
        for field in ("started_at", "model", "run_id", "case_id", "step", "input_tokens", "output_tokens"):
            assert after[field] == before.get(field)
    assert not list(folder.iterdir())


def test_flush_says_so_once_when_the_server_refused_a_call(caplog):
    with Standin() as server:
        server.scripts["/api/v1/calls"] = Reply({"detail": "no"}, status=422)
        tracker = CostTracker(url=server.url, api_key="sk-aisoc-1")
        tracker.record("gpt-4o-mini", 1200, 300)
        assert not tracker.flush()
        assert tracker.flush()
    assert "A call was dropped" in caplog.text


def test_calls_wait_on_disk_for_an_absent_server_and_arrive_once(own_server, tmp_path):
    server = own_server()
    first, second = server.tenant(), server.tenant()
    work = "with tracker:\n for _ in range(300): tracker.record('gpt-4o-mini', 1200, 300)"
    for process in [agent(work, server.url, tenant.key) for tenant in (first, first, second)]:
        assert ended(process).count("could not be reached") == 1
    files = list((tmp_path / "spool").glob("*/*"))
    assert {stat.S_IMODE(path.stat().st_mode) for file in files for path in (file, file.parent)} == {0o600, 0o700}
    assert not any("sk-aisoc" in f"{file}{file.read_text()}" for file in files)
    for file in files:
        file.with_name(f"copy-{file.name}").write_bytes(file.read_bytes() + b'\n{"call_id": "cut sh')
    living = tracker_of(first)
    living.record("gpt-4o-mini", 1200, 300)
    assert (living.flush(), living.budget().state, living.budget().use_llm) == (False, "unknown", True)

    server.start()
    eventually(lambda: first.headline()["total_calls"] == 601)
    assert second.headline()["total_calls"] == 0
    ended(agent("", server.url, second.key))
    assert living.flush()
    assert first.headline()["total_calls"] == 601
    assert second.headline()["total_calls"] == 300
    assert not list((tmp_path / "spool").glob("*/*"))


@pytest.mark.parametrize("is_full", [False, True])
def test_only_a_nearly_full_disk_costs_a_large_spool_its_oldest_calls(monkeypatch, tmp_path, caplog, is_full):
    monkeypatch.setattr(spool, "SMALL_BYTES", 1_000_000)
    monkeypatch.setattr(spool, "SPARE_BYTES", 2**62 if is_full else 0)
    with Standin() as server:
        server.scripts["/api/v1/calls"] = Reply({"detail": "busy"}, status=503)
        tracker = CostTracker(url=server.url, api_key="sk-aisoc-1")
        for number in range(12_000):
            tracker.record("gpt-4o-mini", 1200, 300, call_id=f"call-{number}")
        assert not tracker.flush()
    kept = b"".join(file.read_bytes() for file in (tmp_path / "spool").glob("*/*"))
    assert (len(kept) <= 1_000_000 + spool.FILE_BYTES) == is_full
    assert (b'"call-0"' in kept) != is_full
    assert b'"call-11999"' in kept
    assert ("nearly full" in caplog.text) == is_full


def test_without_a_writable_spool_calls_wait_in_memory(tmp_path, caplog):
    (tmp_path / "file").touch()
    with Standin() as server:
        server.scripts["/api/v1/calls"] = Reply({"detail": "busy"}, status=503)
        with CostTracker(url=server.url, api_key="sk-aisoc-1", spool_dir=tmp_path / "file") as tracker:
            tracker.record("gpt-4o-mini", 1200, 300, call_id="kept")
        assert "AISOC_SPOOL_DIR" in caplog.text
        server.scripts["/api/v1/calls"], server.seen = Reply({"stored": 1}), []
        assert tracker.flush()
    assert [call["call_id"] for seen in server.seen for call in seen.body["calls"]] == ["kept"]


def test_a_server_that_hangs_holds_up_one_run_and_not_the_next(tmp_path):
    with Standin() as server:
        server.scripts["/api/v1/calls"] = Reply({"stored": 1}, delay=(answer := threading.Event()))
        began = time.monotonic()
        for _ in range(30):
            with CostTracker(url=server.url, api_key="sk-aisoc-1") as tracker:
                tracker.record("gpt-4o-mini", 1200, 300)
        assert time.monotonic() - began < 14, "It waited for the request to time out."
        assert sum(file.read_text().count("call_id") for file in (tmp_path / "spool").glob("*/*")) == 30
        answer.set()
        assert tracker.flush()


def test_a_wrong_key_is_reported_and_its_calls_are_kept(tenant, tmp_path, caplog):
    with CostTracker(url=tenant.server.url, api_key="sk-aisoc-wrong") as tracker:
        tracker.record("gpt-4o-mini", 1200, 300)
    assert "answered 401" in caplog.text
    assert "sk-aisoc-wrong" not in caplog.text
    assert len(list((tmp_path / "spool").glob("*/*"))) == 1


def test_the_budget_counts_calls_that_were_only_just_recorded(tenant):
    tenant.write("/budget", {"hard_usd": 1, "soft_usd": 0.5, "run_usd": 0.6}, "PUT")
    first, second = tracker_of(tenant, "first run & 調査"), tracker_of(tenant)
    assert (first.budget().state, bool(first.budget())) == ("ok", True)
    first.record("aisoc-summary", gateway_cost=0.6)
    assert first.budget().use_llm is False
    assert second.budget().state == "soft"
    assert second.budget().use_llm
    second.record("aisoc-summary", gateway_cost=0.4)
    budget = tracker_of(tenant).budget()
    assert budget.state == "deterministic_only"
    assert not budget
    assert budget.lifts_at is not None
    assert "hard cap of $1.00" in budget.message


@pytest.mark.parametrize(
    ("whose", "labels", "covers"),
    [("user=ada", {"user": "ada"}, "user:ada"), ("tag=env=prod", {"tags": {"env": "prod"}}, "tag:env=prod")],
)
def test_a_tracker_comes_under_the_budgets_of_its_user_and_tags(tenant, whose, labels, covers):
    tenant.write(f"/budgets?{whose}", {"hard_usd": 0.5}, "PUT")
    with tracker_of(tenant, **labels) as tracker, instrument(httpx2.Client(trust_env=False)) as client:
        tracker.record("aisoc-summary", gateway_cost=0.6)
        assert tracker.budget().state == "deterministic_only"
        with pytest.raises(BudgetExceeded) as refused:
            client.post(f"{tenant.server.url}/v1/chat/completions", json=chat("aisoc-summary"), headers=tenant.headers)
    assert refused.value.covers == covers
    assert tracker_of(tenant).budget().state == "ok"
