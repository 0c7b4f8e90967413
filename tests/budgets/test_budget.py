import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import anthropic
import openai
import pytest
from harness import ago, chat, estimated, eventually, local, measured, unpriced
from standin import USAGE, Reply, chunk, sse

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.cost import clock, wording

HOSTED = {"x-litellm-model-name": "openai/gpt-4o-mini"}


def cap(tenant, **caps):
    return tenant.write("/budget", caps, "PUT")


def race(tenant, calls, model="aisoc-report", headers=None, **more):
    """Statuses from 64 callers at once. A call to this model costs $0.003."""
    with ThreadPoolExecutor(64) as pool:
        return Counter(pool.map(lambda _: tenant.chat(model, headers, **more).status_code, range(calls)))


@pytest.mark.parametrize("limit", [{"max_tokens": 300}, {}, {"stream": True, "max_tokens": 300}])
def test_racing_calls_pass_exactly_as_they_would_one_at_a_time(tenant, limit):
    cap(tenant, hard_usd=0.1)
    assert race(tenant, 200, **limit) == {200: 34, 402: 166}
    budget = tenant.read("/budget")
    assert (budget["spend"]["total_cost_usd"], budget["refused_call_count"], budget["open_hold_count"]) == (
        0.102,
        166,
        0,
    )
    assert tenant.headline()["total_calls"] == 34


def test_holds_alone_refuse_nothing(tenant):
    cap(tenant, hard_usd=0.1)
    assert race(tenant, 30) == {200: 30}


def test_a_restart_changes_neither_result(own_server):
    server = own_server(AISOC_BUDGET_HARD_USD="0.10").start()
    full, roomy = server.tenant(), server.tenant()
    before = race(full, 20, max_tokens=300), race(roomy, 15)
    server.stop()
    server.start()
    assert before[0] + race(full, 180, max_tokens=300) == {200: 34, 402: 166}
    assert before[1] + race(roomy, 15) == {200: 30}
    assert [one.read("/budget")["open_hold_count"] for one in (full, roomy)] == [0, 0]


def test_a_model_that_the_gateway_does_not_list_is_held_until_its_cost_is_known(tenant, upstream):
    cap(tenant, hard_usd=0.1)
    model = upstream.answers(Reply({"usage": USAGE}, HOSTED | {"x-litellm-response-cost": "0.003"}, delay=0.02))
    assert race(tenant, 100, model) == {200: 34, 402: 66}


def test_a_call_that_waits_too_long_gets_a_retryable_503(own_server, upstream):
    tenant = own_server(AISOC_BUDGET_HARD_USD=1, AISOC_BUDGET_WAIT_SECONDS=0.2).start().tenant()
    answer = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(tenant.chat, upstream.answers(Reply({}, delay=answer)))
        eventually(lambda: tenant.read("/budget")["open_hold_count"])
        waited, free = tenant.chat("aisoc-report"), tenant.chat("aisoc-triage")
        asked = tenant.read("/budget")
        answer.set()
    assert asked["use_llm"] is False
    assert "is held by calls in flight" in asked["message"]
    assert waited.status_code == 503
    assert "retry-after" in waited.headers
    assert free.status_code == 200
    assert (tenant.read("/budget")["state"], tenant.read("/budget")["refused_call_count"]) == ("ok", 0)


def test_only_real_money_counts(tenant):
    cap(tenant, hard_usd=0.01, soft_usd=0.0005)
    tenant.report(
        *(local() for _ in range(2_000)), local(reported_cost_usd=5), unpriced(), measured(5, started_at=ago(hours=25))
    )
    budget = tenant.read("/budget")
    assert (budget["state"], budget["spend"]["unpriced_call_count"], budget["hosted_tokens"]) == ("ok", 1, 1500)
    assert "is under its caps" in budget["message"]
    assert budget["lifts_at"] is None
    tenant.chat("aisoc-copilot")
    tenant.report(estimated())
    budget = tenant.read("/budget")
    assert (budget["state"], budget["use_llm"], budget["spend"]["estimated_cost_usd"]) == ("soft", True, 0.00072)
    assert tenant.chat("aisoc-report").status_code == 200


def test_at_the_cap_only_what_cannot_cost_money_still_answers(tenant):
    cap(tenant, hard_usd=0.42)
    tenant.report(measured(0.42))
    models = ("aisoc-triage", "aisoc-nl", "aisoc-recon", "aisoc-copilot", "aisoc-hunt", "never-heard-of")
    assert [tenant.chat(model).status_code for model in models] == [200, 200, 402, 402, 402, 402]
    cap(tenant, hard_usd=None)
    assert tenant.chat("aisoc-report").status_code == 200


def test_the_real_clients_raise_once_with_the_budget_spend_cap_and_lifting_time(server, tenant):
    cap(tenant, hard_usd=1)
    spent = datetime.now(UTC).replace(second=30, microsecond=0) - timedelta(hours=3)
    tenant.report(measured(0.1, started_at=ago(hours=20)), measured(0.9, started_at=spent.isoformat()), measured(0.5))
    lifts = f"{spent + timedelta(days=1, seconds=30):%Y-%m-%dT%H:%M:%SZ}"
    when = wording.moment(clock.to_micros(datetime.fromisoformat(lifts)), "UTC")
    words = "The 24-hour budget for the tenant has reached its hard cap of $1.00. Spent: $1.50. 3 calls measured."
    words += f" It lifts {when}. Self-hosted models still answer. For more, ask an admin."
    with pytest.raises(openai.APIStatusError) as refused:
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=tenant.key).chat.completions.create(**chat("aisoc-report"))
    assert (refused.value.status_code, refused.value.code, refused.value.body["lifts_at"]) == (
        402,
        "deterministic_only",
        lifts,
    )
    assert (refused.value.body["budget"], refused.value.body["message"].startswith(words)) == ("hard_cap", True)
    with pytest.raises(anthropic.APIStatusError, match="deterministic_only") as refused:
        anthropic.Anthropic(base_url=server.url, api_key=tenant.key).messages.create(
            **chat("aisoc-report", max_tokens=9)
        )
    assert (refused.value.body["type"], refused.value.response.headers["x-should-retry"]) == ("error", "false")
    assert tenant.read("/budget")["refused_call_count"] == 2
    cap(tenant, hard_usd=0)
    assert "cap of $0.00" in (refusal := tenant.chat("aisoc-report").json()["error"])["message"]
    assert "It lifts when the cap is raised." in refusal["message"]
    assert refusal["lifts_at"] is None


def test_a_rolling_window_lifts_by_itself(tenant):
    cap(tenant, hard_usd=0.001, window_seconds=2)
    assert [tenant.chat("aisoc-report").status_code for _ in range(2)] == [200, 402]
    eventually(lambda: tenant.read("/budget")["state"] == "ok")
    assert tenant.chat("aisoc-report").status_code == 200


@pytest.mark.parametrize("seconds", [50, 3_600, 3_601, 86_400, 32 * 86_400, 40 * 86_400])
def test_a_window_counts_what_is_inside_it_once(tenant, seconds):
    slack = 5 if seconds <= 3_600 else 65 if seconds <= 32 * 86_400 else 3_605
    inside = [seconds * n / 10 for n in range(10)] + [seconds - 5]
    tenant.report(*(measured(1, started_at=ago(seconds=age)) for age in (*inside, seconds + slack)))
    assert cap(tenant, window_seconds=seconds)["spend"]["total_cost_usd"] == 11


def test_a_calendar_day_follows_its_time_zone(tenant):
    midnight = datetime.now(ZoneInfo("Asia/Kathmandu")).replace(hour=0, minute=0, second=0, microsecond=0)
    tenant.report(
        measured(1, started_at=midnight.isoformat()),
        measured(8, started_at=(midnight - timedelta(seconds=1)).isoformat()),
    )
    budget = cap(tenant, hard_usd=1, window="day", time_zone="Asia/Kathmandu")
    assert budget["spend"]["total_cost_usd"] == 1
    assert datetime.fromisoformat(budget["lifts_at"]) == midnight + timedelta(days=1)


@pytest.mark.parametrize(
    ("window", "start", "end"),
    [
        ("day", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
        ("week", "2026-03-22T23:00Z", "2026-03-29T22:00Z"),
        ("month", "2026-02-28T23:00Z", "2026-03-31T22:00Z"),
    ],
)
def test_a_calendar_window_across_a_change_of_the_clocks(window, start, end):
    start, now, end = (clock.to_micros(datetime.fromisoformat(text)) for text in (start, "2026-03-29T12:34:56.7Z", end))
    assert Caps(window=window, time_zone="Europe/Paris").span(now) == (start, end)


def test_a_cap_for_one_run_stops_a_loop_and_no_other_run(tenant):
    cap(tenant, run_usd=0.012)
    assert race(tenant, 40, headers={"x-aisoc-run-id": "loop"}, max_tokens=300) == {200: 4, 402: 36}
    refusal = tenant.chat("aisoc-report", {"x-aisoc-run-id": "loop"}).json()["error"]
    assert refusal["budget"] == "run_cap"
    assert "cap of $0.012. Spent: $0.012" in refusal["message"]
    assert [tenant.chat("aisoc-report", labels).status_code for labels in ({"x-aisoc-run-id": "next"}, None)] == [
        200,
        200,
    ]
    assert [tenant.read("/budget", run_id=run)["use_llm"] for run in ("loop", "next")] == [False, True]
    assert tenant.read("/metrics/funnel")["deterministic_only"]["runs"] == 1


def test_a_token_cap_sees_unpriced_calls(tenant):
    cap(tenant, hard_tokens=6_000, hard_usd=100)
    assert race(tenant, 30, "aisoc-hunt", max_tokens=300) == {200: 4, 402: 26}
    refusal = tenant.chat("aisoc-hunt").json()["error"]
    assert refusal["budget"] == "token_cap"
    assert "tokens of 6,000" in refusal["message"]
    assert refusal["lifts_at"]


def test_unpriced_models_can_be_refused_until_they_have_a_price(tenant):
    cap(tenant, unpriced="refuse")
    assert [tenant.chat(model).status_code for model in ("aisoc-triage", "aisoc-report", "aisoc-copilot")] == [200] * 3
    assert tenant.chat("aisoc-hunt").json()["error"]["budget"] == "unpriced_model"
    tenant.write("/prices", {"model": "openai/acme-1", "input": 2, "output": 10}, "PUT")
    eventually(lambda: tenant.chat("aisoc-hunt").status_code == 200)


def test_a_stream_that_breaks_off_counts_as_at_least_its_floor(tenant, upstream):
    cap(tenant, hard_usd=0.0001)
    tenant.chat(upstream.answers(Reply([sse(chunk("words " * 1_000))], HOSTED, cut=True)), stream=True)
    budget = tenant.read("/budget")
    floors = budget["floors"]
    assert floors["at_least_call_count"] == 1
    assert 0.0001 < floors["at_least_usd"] < 1_000 * 6e-7 * 1.1
    assert floors["display"]["amount"].startswith("at least $0.000")
    assert (budget["spend"]["estimated_cost_usd"], budget["spend"]["display"]["amount"]) == (0, "—")
    refusal = tenant.chat("aisoc-report").json()["error"]["message"]
    assert floors["display"]["amount"] in refusal
    assert "~$" not in refusal + tenant.get("/budgets").text
    tenant.write("/prices", {"model": "openai/gpt-4o-mini", "output": 0.01}, "PUT")
    assert tenant.read("/budget")["state"] == "ok"


def test_the_command_line_sets_shows_and_resets(tenant):
    assert "$25.00" in tenant.cli(
        "budget", "set", "--hard-usd", "25", "--window", "month", "--time-zone", "Europe/Paris"
    )
    tenant.cli("budget", "set", "--soft-usd", "20")
    assert '"soft_usd": 20.0' in tenant.cli("budget", "show", "--json")
    assert {"hard_usd": 25, "soft_usd": 20, "window": "month"}.items() <= tenant.read("/budget")["caps"].items()
    assert "above the hard cap" in tenant.put("/api/v1/budget", json={"soft_usd": 30}).text
    assert "not a time zone" in tenant.put("/api/v1/budget", json={"time_zone": "../etc"}).text
    assert cap(tenant, hard_usd=0)["state"] == "deterministic_only"
    tenant.cli("budget", "reset")
    assert tenant.read("/budget")["caps"]["hard_usd"] is None


def test_the_webhook_fires_once_for_each_crossing_and_is_retried(own_server, upstream):
    statuses, taken = iter([500]), []

    def hook(body):
        status = next(statuses, 200)
        taken.extend([body] if status == 200 else [])
        return Reply(status=status)

    upstream.scripts["/hook-s3cret"] = hook
    server = own_server(
        AISOC_WEBHOOK_URL=f"{upstream.url}/hook-s3cret", AISOC_BUDGET_SOFT_USD=1, AISOC_BUDGET_HARD_USD=2
    ).start()
    tenant = server.tenant("<!channel>")
    for count, call in enumerate([measured(1), measured(1), unpriced()], 1):
        tenant.report(call, measured(0.001))
        eventually(lambda count=count: len(taken) == count)
    tenant.report(unpriced(), measured())
    server.stop()
    server.start()
    cap(tenant, hard_usd=10, soft_usd=None)
    eventually(lambda: 'class="tag lifted"' in tenant.get("/budgets").text)
    cap(tenant, soft_usd=9)
    tenant.report(measured(20))
    eventually(lambda: len(taken) >= 5)
    assert [body["event"] for body in taken] == ["soft", "tripped", "unpriced", "soft", "tripped"]
    assert taken[0]["text"].startswith(
        "aisoc-cost, tenant &lt;!channel&gt;: The 24-hour budget for the tenant has reached its soft cap"
    )
    assert "s3cret" not in server.output


def test_a_small_file_that_is_many_tokens_is_held_in_full(tenant, upstream, monkeypatch):
    cap(tenant, hard_usd=0.1)
    reply = Reply({"usage": {"input_tokens": 80_000, "output_tokens": 1}}, delay=0.05)
    monkeypatch.setitem(upstream.scripts, "claude-haiku-4-5", reply)
    document = [
        {"role": "user", "content": [{"type": "document", "source": {"type": "base64", "data": "JVBERi0=" * 750}}]}
    ]
    body = chat("aisoc-detection", messages=document, max_tokens=9)
    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(lambda _: tenant.post("/v1/messages", json=body).status_code, range(8))) == {
            200: 2,
            402: 6,
        }


def test_one_dear_call_does_not_make_small_ones_wait_for_each_other(tenant, upstream, monkeypatch):
    cap(tenant, hard_usd=1)
    together, headers = threading.Barrier(8), {"x-litellm-model-name": "openai/house-1"}
    monkeypatch.setitem(upstream.scripts, "aisoc-report", Reply({}, headers | {"x-litellm-response-cost": "0.5"}))
    tenant.chat("aisoc-report", max_tokens=100_000)
    monkeypatch.setitem(upstream.scripts, "aisoc-report", lambda _: (together.wait(10), Reply({}, headers))[1])
    assert race(tenant, 8, max_tokens=300) == {200: 8}


def test_a_run_cap_of_zero_refuses_a_run_that_does_not_exist_yet(tenant):
    cap(tenant, run_usd=0)
    assert tenant.chat("aisoc-report", {"x-aisoc-run-id": "new"}).status_code == 402
