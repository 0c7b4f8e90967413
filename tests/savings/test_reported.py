"""Savings in calls that were reported, through the route, the command and the pages."""

import json

import pytest
from axe_playwright_python.sync_playwright import Axe
from harness import ROOT, ago, estimated, measured, unpriced

from aisoc_cost.server.console.dashboard import SAVINGS_AT_ONCE

AGENT_CALLS = ROOT.parent / "shared/cases/agent-calls.jsonl"
OPUS = {"model": "claude-opus-5", "provider": "anthropic"}
VIA_GATEWAY = {"resolved_model": "anthropic/claude-opus-5"}


def unread(**fields):
    """Its write adds $0.125 to the $0.5075 that it would have cost."""
    return estimated(**OPUS | {"input_tokens": 100_000, "cache_write_tokens": 100_000, "step": "triage"} | fields)


def plain(**fields):
    """It comes to $0.5075."""
    return estimated(**OPUS | {"input_tokens": 100_000} | fields)


def findings(tenant, **filters):
    found = tenant.read("/costs/savings", **filters)["findings"]
    return [(one["cause"], one["saving"]["estimated_cost_usd"]) for one in found]


def test_the_route_the_command_the_page_and_the_dashboard_agree(tenant):
    tenant.report(
        *[unread() for _ in range(20)], unpriced(), *[plain(service_tier="fast", user="<b>") for _ in range(3)]
    )
    found = tenant.read("/costs/savings")
    assert found["summary"] == "2 changes would have saved ~$4.02."
    assert found["saving"]["unpriced_call_count"] == 1
    first, second = found["findings"]
    assert first["by"] == {"step": "triage", "resolved_model": "anthropic/claude-opus-5"}
    assert [(line["tokens"], line["rate"]) for line in first["arithmetic"]] == [(2_000_000, "~$1.25 per million")]
    assert second["whose"] == "user <b> on claude-opus-5"
    assert json.loads(tenant.cli("savings", "--json")) == found
    page, printed = tenant.get("/costs/savings").text, tenant.cli("savings")
    for words in (found["summary"], first["title"], second["title"], "2,000,000"):
        assert words in page
        assert words in printed
    assert "<b>" not in page
    for path in ("/costs/dashboard", "/costs/savings/largest"):
        assert first["title"] in tenant.get(path).text


def test_the_pages_fit_a_phone_and_a_large_dashboard_frames_its_finding(tenant, browser):
    tenant.report(*[unread() for _ in range(SAVINGS_AT_ONCE)])
    tenant.report(unpriced(input_tokens=None, output_tokens=None))
    headers, phone = {"authorization": f"Bearer {tenant.key}"}, {"width": 375, "height": 800}
    with browser.new_context(base_url=tenant.server.url, extra_http_headers=headers, viewport=phone) as context:
        page = context.new_page()
        page.goto("/costs/dashboard")
        page.frame_locator("iframe").get_by_role("link", name="See how").click()
        page.wait_for_url("**/costs/savings?*")
        for path in ("/costs/savings", "/costs/what-if?as_model=gpt-4.1"):
            page.goto(path)
            assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]
            assert Axe().run(page).generate_snapshot() == ""


@pytest.mark.parametrize(("wasteful", "others", "count"), [(7, 0, 0), (8, 0, 1), (10, 200, 1), (10, 250, 0)])
def test_waste_under_a_dollar_or_a_hundredth_of_spend_is_left_out(tenant, wasteful, others, count):
    tenant.report(*[unread() for _ in range(wasteful)], *[plain(step="report") for _ in range(others)])
    assert len(findings(tenant)) == count


def test_a_call_with_two_wastes_counts_only_in_the_larger(tenant):
    tenant.report(*[unread(service_tier="fast") for _ in range(10)], *[unread() for _ in range(10)])
    assert findings(tenant) == [("fast", 6.325), ("never_repaid", 1.25)]


def test_a_finding_stays_net_of_the_reads_of_calls_that_another_has_taken(tenant):
    reader = plain(step="triage", cache_read_tokens=2_500, service_tier="fast")
    tenant.report(*[unread() for _ in range(20)], *[reader | {"call_id": f"call-{n}"} for n in range(10)])
    assert findings(tenant) == [("fast", 4.9625), ("never_repaid", 2.5 - 0.225)]


def test_waste_that_is_small_for_each_user_is_found_for_all_of_them(tenant):
    tenant.report(*[unread(step=None, user=f"user-{number % 10}") for number in range(40)])
    (found,) = tenant.read("/costs/savings")["findings"]
    assert found["by"] == {"resolved_model": "anthropic/claude-opus-5"}
    assert found["saving"]["estimated_cost_usd"] == 5


def test_a_discount_on_the_bill_is_taken_off_the_saving(tenant):
    tenant.report(*[unread(reported_cost_usd=0.6325 / 2, **VIA_GATEWAY) for _ in range(20)])
    assert findings(tenant) == [("never_repaid", 1.25)]


def test_a_tier_that_only_the_gateway_prices_is_set_against_the_standard_rates(tenant):
    tenant.report(*[plain(service_tier="us", reported_cost_usd=0.55825, **VIA_GATEWAY) for _ in range(40)])
    assert findings(tenant) == [("us", 2.03)]


def test_one_region_of_bedrock_is_set_against_global_routing(tenant):
    model = "bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
    tenant.report(*[plain(model=model, provider="bedrock", output_tokens=0) for _ in range(40)])
    assert findings(tenant) == [("regional", 1.2)]


def test_a_run_has_run_away_only_against_many_others(tenant):
    tenant.report(*[plain(run_id="loop") for _ in range(30)], *[plain(run_id=f"run-{n}") for n in range(10)])
    assert findings(tenant) == []
    tenant.report(*[plain(run_id=f"run-{n}") for n in range(10, 20)])
    (found,) = tenant.read("/costs/savings")["findings"]
    assert (found["cause"], found["run_id"]) == ("runaway_run", "loop")
    assert found["saving"]["estimated_cost_usd"] == 15.225


def test_a_run_that_its_cap_stopped_is_waste(tenant):
    tenant.cli("budget", "set", "--run-usd", "2")
    tenant.report(*[plain(run_id="a:b") for _ in range(4)], plain(run_id="other"))
    assert tenant.chat("aisoc-summary", {"x-aisoc-run-id": "a:b"}).status_code == 402
    assert findings(tenant) == [("stopped_run", 2.03)]


def test_a_member_gets_only_their_own_findings(server, tenant):
    tenant.report(*[unread(user="ada") for _ in range(10)], *[unread(user="bo") for _ in range(2_000)])
    with server.tenant(tenant.name, ["own"], user="ada") as ada:
        assert findings(ada) == [("never_repaid", 1.25)]
        assert findings(ada, user="bo") == []
        assert ada.read("/costs/what-if", as_tier="fast")["would_cost"]["estimated_call_count"] == 10


def test_the_list_price_divides_and_caching_is_net_of_its_writes(tenant):
    cached = {"cache_read_tokens": 60_000, "cache_write_tokens": 30_000}
    tenant.report(plain(**cached, other_usage={"cache_write_1h": 10_000, "web_searches": 2}), unpriced())
    found = tenant.read("/costs/savings")
    parts = {name: part["estimated_cost_usd"] for name, part in found["list_price"].items()}
    assert parts == {"input": 0.05, "cache_write": 0.225, "cache_read": 0.03, "output": 0.0075, "tools": 0.02}
    assert found["saved_by_caching"]["estimated_cost_usd"] == 0.195
    assert found["saved_by_caching"]["unpriced_call_count"] == 1


def test_pruned_days_are_counted_as_unseen(tenant):
    tenant.report(*[unread(started_at=ago(days=days)) for days in (60, 1) for _ in range(10)])
    tenant.cli("db", "prune", "--keep-days", 40)
    (found,) = tenant.read("/costs/savings", window_days=90)["findings"]
    assert (found["saving"]["estimated_call_count"], found["saving"]["unpriced_call_count"]) == (10, 10)
    (left_out,) = tenant.read("/costs/what-if", window_days=90, as_tier="fast")["left_out"]
    assert (left_out["reason"], left_out["estimated_call_count"]) == ("no_counts", 10)


def test_a_tenant_is_told_why_there_is_nothing(tenant):
    assert tenant.read("/costs/savings")["summary"] == "There were no calls in this period."
    tenant.report(unpriced())
    assert "None of these calls has a price to judge it by." in tenant.get("/costs/savings").text
    tenant.report(measured())
    assert "Nothing to save was found." in tenant.cli("savings")


def test_a_what_if_is_what_the_same_calls_cost_when_they_are_made_there(server, tenant):
    sizes = [{"input_tokens": size, "cache_read_tokens": size // 3} for size in (900, 150_000, 200_000, 200_001)]
    dates = ("2026-11-30T23:59:59Z", "2026-12-01T00:00:00Z")
    calls, days = [size | {"started_at": at} for size in sizes for at in dates], {"from": "2026-11-01"}
    tenant.report(*[plain(**call) for call in calls])
    with server.tenant() as moved:
        moved.report(*[estimated(model="gemini-2.5-pro", provider="gemini", **call) for call in calls])
        truth = moved.read("/costs/breakdown", **days)["total"]["estimated_cost_usd"]
    found = tenant.read("/costs/what-if", as_model="gemini-2.5-pro", **days)
    assert found["would_cost"]["estimated_cost_usd"] == pytest.approx(truth)
    assert found["actual"]["estimated_call_count"] == 8
    assert any("tokenizer" in warning for warning in found["warnings"])


def test_a_what_if_counts_apart_what_the_other_model_could_not_take(tenant):
    tenant.report(
        measured(1, input_tokens=100_000, output_tokens=0, resolved_model="openai/gpt-4.1"),
        measured(2, input_tokens=500_000, resolved_model="openai/gpt-4.1"),
        estimated(other_usage={"input_audio": 100}),
        estimated(model="text-embedding-3-small", output_tokens=0),
        unpriced(input_tokens=None, output_tokens=None),
    )
    found = tenant.read("/costs/what-if", as_model="gpt-4o-mini")
    assert found["summary"] == "The same tokens would have cost ~$0.015 on gpt-4o-mini, against $1.00."
    assert sorted(part["reason"] for part in found["left_out"]) == ["no_counts", "no_rate", "other_kind", "too_long"]
    assert found["would_cost"]["unpriced_call_count"] == 4
    assert "quality" in found["warnings"][0]
    assert not any("tokenizer" in warning for warning in found["warnings"])
    assert found["summary"] in tenant.cli("savings", "--as-model", "gpt-4o-mini")
    assert found["summary"] in tenant.get("/costs/what-if", params={"as_model": "gpt-4o-mini"}).text


def test_a_what_if_takes_another_tier(tenant):
    tenant.report(plain(), plain(service_tier="fast"))
    for tier, usd in {"batch": 0.5075, "Standard": 1.015, "fast": 2.03}.items():
        assert tenant.read("/costs/what-if", as_tier=tier)["would_cost"]["estimated_cost_usd"] == usd


@pytest.mark.parametrize(
    ("asked", "problem"),
    [({}, "Name the model"), ({"as_model": "aisoc-triage"}, "No price is known"), ({"as_tier": "gold"}, "not a tier")],
)
def test_a_what_if_names_what_is_wrong_with_it(tenant, asked, problem):
    reply = tenant.get("/api/v1/costs/what-if", params=asked)
    assert reply.status_code == 422
    assert problem in reply.json()["detail"]


@pytest.mark.skipif(not AGENT_CALLS.exists(), reason="the recorded agents' calls are not here")
def test_real_agents_waste_under_a_dollar_and_their_copies_more(tenant):
    """The expected figures are model-labelled. Twenty copies of each run lift its waste over a dollar."""
    calls = [json.loads(line) for line in AGENT_CALLS.read_text().splitlines()]
    tenant.report(*calls)
    assert findings(tenant, **{"from": "2025-09-01", "to": "2026-05-01"}) == []
    copies = [call | {name: f"{call[name]}-{n}" for name in ("call_id", "run_id")} for call in calls for n in range(19)]
    tenant.report(*copies)
    # After pauses of 55 and 59 minutes, 49,409 tokens were written again. 32,603 others would be written for an hour.
    assert findings(tenant, month="2025-11") == [("expired", pytest.approx(20 * (49_409 * 3.45 - 32_603 * 2.25) / 1e6))]
    # Four calls, among those of several subagents, wrote their conversation again. The first wrote for an hour.
    broken = 27_860 * 9.5 + (18_071 + 7_572 + 9_990) * 5.75
    assert findings(tenant, month="2026-04") == [("unknown", pytest.approx(20 * broken / 1e6))]
