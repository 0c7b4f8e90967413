"""The pages of one call and of one run."""

import re
import time

import pytest
from harness import ago, estimated, measured, reported
from playwright.sync_api import expect


def test_an_estimate_shows_its_sum_line_by_line_and_its_labels(page, tenant):
    tenant.report(estimated(call_id="one", cache_read_tokens=1000, user="ada", tags={"env": "prod"}))
    page.goto("/calls/one")
    assert [row.split("\t") for row in page.locator("#sum tbody tr").all_inner_texts()] == [
        ["input: $0.15 per million tokens", "200", "~$0.00003"],
        ["output: $0.60 per million tokens", "300", "~$0.00018"],
        ["cache read: $0.075 per million tokens", "1,000", "~$0.000075"],
        ["Estimate", "", "~$0.000285"],
    ]
    page.get_by_role("link", name="prod").click()
    expect(page.locator(".chips")).to_have_text("Tag env: prod")


def test_a_merged_call_says_whose_each_claim_is_and_which_way_it_went(page, server, tenant):
    call_id = tenant.chat("aisoc-hunt").headers["x-aisoc-call-id"]
    record = {"litellm_call_id": call_id, "status": "success", "startTime": time.time(), "model": "openai/acme-1"}
    server.tenant(tenant.name, ["gateway"]).write("/ingest/litellm", [record | {"response_cost": 0.5}])
    page.goto(f"/calls/{call_id}")
    expect(page.locator("dl > div", has_text="Input tokens")).to_contain_text("from the proxy")
    expect(page.locator("dl > div", has_text="Reported cost")).to_contain_text("from the gateway's callback")
    expect(page.locator("dl > div", has_text="Route")).to_contain_text(re.compile(r"gateway\s*because \w"))


def test_a_doubted_report_shows_its_ground_its_floor_and_the_rate_that_is_lacking(page, tenant):
    tenant.report(measured(0.00036, call_id="one", other_usage={"teleports": 2}))
    page.goto("/calls/one")
    for words in ("0.00036 USD was reported, and is in doubt", "omits or misprices a tool", "at least $0.00036"):
        expect(page.locator("main")).to_contain_text(words)
    page.goto("/costs/dashboard")
    expect(page.locator("#coverage")).to_contain_text("It lacks a rate for teleports")


def test_the_coverage_panel_names_a_model_that_is_not_measured_at_its_list_price(page, tenant):
    tenant.report(measured(0.00072), measured(0.006, resolved_model="openai/gpt-4o"))
    page.reload()
    expect(page.locator("#coverage dt")).to_have_text(["openai/gpt-4o-mini"])
    expect(page.locator("#coverage dd")).to_contain_text("$0.00072 against ~$0.00036 at list price")


@pytest.mark.parametrize("name", [".", "..", "=.."])
def test_an_id_that_looks_like_a_step_in_a_path_can_be_opened(page, tenant, name):
    tenant.report(measured(call_id=name, run_id=name))
    page.goto("/calls")
    page.locator("td.time a").click()
    expect(page.locator(".head .note bdi")).to_have_text(name)
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    summary = page.get_by_role("link", name="Summary as Markdown").evaluate("link => link.href")
    assert tenant.get(summary).text.startswith(f"# Investigation {name}\n")


def test_a_timeline_shows_its_dates_and_the_summary_has_the_same_order(page, tenant):
    tenant.report(reported(run_id="r", started_at=ago(days=1)))
    events = [
        {"kind": "note", "agent": "a", "summary": text, "ts": ago(days=days)}
        for text, days in (("Late", 0), ("Early", 2))
    ]
    tenant.write("/investigations/r/events", {"events": events})
    page.goto("/investigations/r")
    expect(page.locator(".timeline .day")).to_have_text([f"{ago(days=days)[:10]} (UTC)" for days in (2, 1, 0)])
    expect(page.locator(".tile").last).to_contain_text("no tokens were counted")
    for text in (page.locator(".timeline").inner_text(), tenant.get("/investigations/r/summary.md").text):
        assert text.index("Early") < text.index("Late")
