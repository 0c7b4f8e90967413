"""The dashboard's data, and the calls list that its sums lead to."""

import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import pytest
from harness import ago, estimated, local, measured, reported, unpriced

from aisoc_cost.cost.period import Period


def test_no_traffic(tenant):
    board = tenant.read("/costs/dashboard")
    assert board["headline"]["display"] == {"amount": "—", "note": "no calls in this window"}
    assert (board["headline"]["avg_cost_per_run_usd"], board["daily_costs"], board["by_model"]) == (None, [], [])


def test_a_mixed_window(tenant):
    tenant.report(
        measured(0.3, run_id="a", case_id="k", step="enrich", latency_ms=10),
        measured(0.1, run_id="a", case_id="k", step="enrich", latency_ms=21, started_at=ago(days=2)),
        measured(5, resolved_model="openai/gpt-4o"),
        local(run_id="b", case_id="free", step="triage"),
        estimated(run_id="c", case_id="k"),
        unpriced(run_id="d", case_id="unknown"),
        measured(99, run_id="old", case_id="old", started_at=ago(days=30)),
    )
    board = tenant.read("/costs/dashboard")
    assert board["headline"] | {"display": 0} == {
        "total_cost_usd": 5.4,
        "measured_call_count": 4,
        "estimated_cost_usd": 0.00036,
        "estimated_call_count": 1,
        "unpriced_call_count": 1,
        "total_tokens": 8403,
        "total_calls": 6,
        "total_runs": 4,
        "display": 0,
        "avg_cost_per_run_usd": 0.2,
        "measured_run_count": 2,
    }
    assert [(day["call_count"], day["total_cost_usd"]) for day in board["daily_costs"]] == [(1, 0.1), (5, 5.3)]
    assert [row["model"] for row in board["by_model"]] == ["aisoc-summary", "gpt-4o-mini", "aisoc-hunt", "aisoc-triage"]
    summary = board["by_model"][0]
    assert (summary["resolved_model"], summary["runs"], summary["avg_latency_ms"]) == ("openai/gpt-4o-mini", 1, 15.5)
    assert [row["total_cost_usd"] for row in summary["resolved_models"]] == [0.4, 5]
    assert [(case["case_id"], case["runs"]) for case in board["top_cases"]] == [("k", 2), ("unknown", 1), ("free", 1)]
    assert board["action_counts"] == [{"action": "enrich", "count": 2}, {"action": "triage", "count": 1}]
    assert tenant.headline(31)["total_cost_usd"] == 104.4


def test_byok_compares_only_measured_calls_that_have_a_list_price(tenant):
    tenant.report(local(), estimated(), unpriced(), measured(1, resolved_model="openai/acme-1"))
    byok = tenant.read("/costs/dashboard")["byok_savings"]
    assert (byok["imputed_is_estimable"], byok["savings_usd"], byok["display"]["note"]) == (False, 0, "not estimable")
    tenant.report(measured(0.0003))
    byok = tenant.read("/costs/dashboard")["byok_savings"]
    assert (byok["imputed_public_cost_usd"], byok["savings_usd"], byok["imputed_call_count"]) == (0.00036, 0.00006, 1)
    assert (byok["is_byok_active"], byok["unpriced_tokens"]) == (True, 3903)


def test_self_hosted_calls_are_compared_with_the_reference_model(own_server):
    tenant = own_server(AISOC_BYOK_REFERENCE_MODEL="gpt-4o-mini").start().tenant()
    tenant.report(local(), local(input_tokens=None, output_tokens=None))
    byok = tenant.read("/costs/dashboard")["byok_savings"]
    assert (byok["savings_usd"], byok["imputed_call_count"], byok["reference_model"]) == (
        0.00017865,
        1,
        "openai/gpt-4o-mini",
    )
    assert "compared with openai/gpt-4o-mini" in tenant.get("/costs/dashboard").text


def test_coverage_is_largest_first_with_a_fix_that_quotes_names(tenant):
    tenant.report(reported(), *(unpriced(resolved_model="openai/x; rm -rf ~") for _ in range(2)))
    first, second = tenant.read("/costs/dashboard")["coverage"]
    assert [(gap["reason"], gap["call_count"]) for gap in (first, second)] == [
        ("no_published_price", 2),
        ("model_unknown", 1),
    ]
    assert first["fix_lines"][0].endswith("-- 'openai/x; rm -rf ~'")


@pytest.mark.parametrize("long_lived", [False, True])
def test_top_cases_and_run_counts_equal_a_plain_count_in_every_window(tenant, long_lived):
    chance, calls = random.Random(3), []
    for _ in range(9_000):
        case = chance.randrange(600)
        age = chance.randrange(40) if long_lived else case % 40
        labels = {"case_id": f"k{case}", "run_id": f"r{case}-{chance.randrange(3)}", "started_at": ago(days=age)}
        calls.append((age, measured(chance.randint(1, 999), **labels)))
    for start in range(0, len(calls), 3_000):
        tenant.report(*(call for _, call in calls[start : start + 3_000]))
    for days in (1, 12, 30, 365):
        cost, runs = defaultdict(int), defaultdict(set)
        for call in (call for age, call in calls if age < days):
            cost[call["case_id"]] += call["reported_cost_usd"]
            runs[call["case_id"]].add(call["run_id"])
        board = tenant.read("/costs/dashboard", window_days=days)
        top = [(case, cost[case], len(runs[case])) for case in sorted(cost, key=lambda case: (-cost[case], case))[:10]]
        assert [(case["case_id"], case["total_cost_usd"], case["runs"]) for case in board["top_cases"]] == top
        assert board["headline"]["total_runs"] == board["by_model"][0]["runs"] == sum(map(len, runs.values()))


@pytest.mark.parametrize("days", [0, 366, "x"])
def test_a_window_out_of_range_is_a_422(tenant, days):
    reply = tenant.get("/api/v1/costs/dashboard", params={"window_days": days})
    assert reply.status_code == 422
    assert "window_days" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("first", "days", "label"),
    [
        (date(2026, 5, 2), 8, "May 2 – 9, 2026"),
        (date(2026, 4, 9), 31, "Apr 9 – May 9, 2026"),
        (date(2025, 12, 9), 31, "Dec 9, 2025 – Jan 8, 2026"),
    ],
)
def test_a_windows_label(first, days, label):
    assert Period(first, first + timedelta(days - 1)).label == label


def test_calls_are_paged_newest_first_under_every_filter(tenant):
    chance, moments = random.Random(5), [ago(days=1), ago(), ago(seconds=1)]
    kinds = (measured, local, estimated, unpriced, reported)

    def labels():
        return {
            "started_at": chance.choice(moments),
            "run_id": chance.choice("rs"),
            "case_id": chance.choice("kl"),
        }

    tenant.report(*(chance.choice(kinds)(**labels()) for _ in range(80)))
    everything = tenant.calls()
    assert [call["started_at"] for call in everything] == sorted(
        (call["started_at"] for call in everything), reverse=True
    )
    today = datetime.now(UTC).date().isoformat()
    for only in (
        *[{}, {"state": "measured"}, {"state": "not_measured"}, {"reason": "model_unknown"}, {"day": today}],
        *[
            {"model": "aisoc-triage"},
            {"model": "aisoc-triage", "state": "measured"},
            {"run_id": "r", "state": "estimated"},
        ],
        *[{"case_id": "k", "run_id": "s", "model": "aisoc-hunt"}, {"resolved_model": "openai/acme-1", "day": today}],
        {"state": "measured", "reason": "failed"},
    ):
        found, page = [], {"next_cursor": ""}
        while page["next_cursor"] is not None:
            page = tenant.read("/calls", limit=7, cursor=page["next_cursor"], **only)
            found += page["items"]
        assert found == [
            call for call in everything if only.items() <= (call | {"day": call["started_at"][:10]}).items()
        ]
    assert tenant.get("/api/v1/calls?cursor=junk").status_code == 422


def test_a_large_estimate_outranks_small_measured_costs(tenant):
    small = [measured(0.01, case_id=f"small-{n}", model=f"m{n}") for n in range(10)]
    tenant.report(*small, estimated(case_id="large", input_tokens=90_000_000))
    board = tenant.read("/costs/dashboard")
    assert board["top_cases"][0]["case_id"] == "large"
    assert board["by_model"][0]["model"] == "gpt-4o-mini"


def test_models_beyond_the_limit_are_summed(tenant):
    tenant.report(*(measured(n, model=f"m{n}") for n in range(1, 121)), *(reported(f"u{n}") for n in range(3)))
    assert len(tenant.read("/costs/dashboard")["by_model"]) == 100
    board = tenant.read("/costs/dashboard", limit=2)
    assert [row["model"] for row in board["by_model"]] == ["m120", "m119"]
    assert board["other_models"]["total_cost_usd"] == sum(range(119))
    assert (board["model_count"], len(board["coverage"]), board["coverage_count"]) == (123, 2, 3)


def test_failed_calls_are_called_failed_and_only_a_gateway_is_said_not_to_have_priced(tenant):
    tenant.report(unpriced(status="failed"), unpriced(status="failed"), reported("acme-1", provider="openai"))
    assert tenant.headline()["display"]["note"] == "not measured · 1 call not priced · 2 calls failed"
    tenant.report(unpriced())
    assert tenant.headline()["display"]["note"].startswith("not measured · 1 call the gateway did not price · 1 call")


def test_coverage_names_the_rate_that_is_missing(tenant):
    tenant.report(estimated(other_usage={"hologram": 3}))
    (gap,) = tenant.read("/costs/dashboard")["coverage"]
    assert "--rate hologram=USD" in gap["fix_lines"][0]
    assert tenant.calls()[0]["fix_lines"] == gap["fix_lines"]


def test_a_model_whose_measured_cost_is_not_its_list_price_is_named(tenant):
    tenant.report(measured(0.00036), measured(0.009, resolved_model="openai/gpt-4o"))
    (found,) = tenant.read("/costs/dashboard")["price_differences"]
    assert found["resolved_model"] == "openai/gpt-4o"
    assert (found["total_cost_usd"], found["imputed_public_cost_usd"]) == (0.009, 0.006)
