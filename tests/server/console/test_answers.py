"""Each page's first lines say what is true, and each link opens the figure that it shows."""

import html
import re
from datetime import UTC, datetime

import pytest
from harness import ago, estimated, eventually, local, measured, reported, unpriced

from aisoc_cost.server.console.connect import example_model


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup)).split())


def answer(client, path, **parameters):
    return words(re.search(r'<p class="answer.*?</p>', client.get(path, params=parameters or None).text, re.DOTALL)[0])


def amounts_and_links(client, path):
    cells = re.findall(r'<td class="number cost"><a href="([^"]*)".*?class="amount">([^<]*)', client.get(path).text)
    return [(amount, html.unescape(href)) for href, amount in cells]


def test_each_page_leads_with_its_answer(tenant):
    labels = {"run_id": "r", "case_id": "k", "user": "ada"}
    tenant.report(measured(3, call_id="c", **labels), estimated(**labels), unpriced())
    both = "$3.00 and an estimated ~$0.00036."
    leads = {
        "/costs/dashboard": f"You spent {both}",
        "/costs/explore?group_by=user": f"All calls cost {both} The most expensive group is ada.",
        "/calls?state=measured": "These calls cost $3.00.",
        "/calls?state=not_measured": "These calls had no known cost.",
        "/calls/c": "This call cost $3.00.",
        "/investigations": f"1 run cost {both}",
        "/investigations?case_id=k": f"This case cost {both}",
        "/investigations/r": f"This run cost {both}",
    }
    assert {path: answer(tenant, path)[: len(lead)] for path, lead in leads.items()} == leads


@pytest.mark.parametrize("path", ["/calls", "/costs/explore"])
def test_a_filter_that_matches_nothing_suggests_the_name_that_exists(tenant, path):
    tenant.report(measured(user="ada"))
    assert answer(tenant, path, user="adda") == "No call matches. No call so far has the user adda. Did you mean ada?"


def test_today_is_compared_with_yesterday_up_to_the_same_time(tenant):
    hours = range(datetime.now(UTC).hour + 49)
    tenant.report(*(measured(1, started_at=f"{ago(hours=hour)[:13]}:00:00Z") for hour in hours))
    assert "Measured spend is the same as in" in answer(tenant, "/costs/dashboard", window_days=1)


def test_nothing_is_compared_with_days_before_the_ledger_began(tenant):
    tenant.report(*(measured(1, started_at=ago(days=days)) for days in range(100)))
    assert "do not go back far enough" in answer(tenant, "/costs/dashboard", window_days=90)
    assert "no fair comparison" in answer(tenant, "/costs/change", window_days=90)
    assert "Up " not in tenant.get("/costs/dashboard?window_days=90").text
    assert "the same as in" in answer(tenant, "/costs/dashboard", window_days=30)


def test_a_runs_mean_cost_leads_with_the_estimate_where_that_is_most_of_it(tenant):
    large = {"model": "gpt-4o", "input_tokens": 100_000, "output_tokens": 0}
    for run_id in "abc":
        tenant.report(measured(0.01, run_id=run_id), *(estimated(run_id=run_id, **large) for _ in range(10)))
    tenant.report(estimated(**large))
    for path in ("/costs/dashboard", "/investigations"):
        assert "~$2.50 estimated, mean of 3 runs · plus $0.010 measured" in words(tenant.get(path).text)
    assert "~$2.50" in tenant.cli("report")
    assert tenant.read("/metrics/funnel")["cost_per_investigation_display"]["amount"] == "~$2.50"


def test_a_pruned_run_says_so(tenant):
    tenant.report(measured(run_id="r", started_at=ago(days=60)))
    tenant.cli("db", "prune", "--keep-days", 40)
    assert "The sums include 1 pruned call" in tenant.get("/investigations/r").text


def test_a_runs_amount_for_a_model_and_a_cases_for_a_run_open_themselves(tenant):
    tenant.report(
        measured(1, run_id="shared", case_id="k"),
        measured(2, run_id="shared", case_id="other", resolved_model="openai/gpt-4o"),
        measured(4, run_id="shared", resolved_model=None),
        measured(8, run_id="own", case_id="k"),
        measured(16, run_id="own"),
    )
    found = amounts_and_links(tenant, "/investigations/shared") + amounts_and_links(tenant, "/investigations?case_id=k")
    assert sorted(amount for amount, _ in found) == ["$1.00", "$1.00", "$2.00", "$24.00", "$4.00"]
    for amount, href in found:
        assert answer(tenant, href).startswith(f"These calls cost {amount}."), href


def test_a_case_shows_where_its_cost_is(tenant):
    tenant.report(measured(50, case_id="no-runs"), measured(1, case_id="k", run_id="old", started_at=ago(days=9)))
    tenant.report(measured(50, case_id="k", run_id="old"))
    assert "Its calls belong to no run." in tenant.get("/investigations?case_id=no-runs").text
    assert answer(tenant, "/investigations?case_id=k&window_days=7") == "This case cost $50.00."
    assert "/investigations/old" in tenant.get("/investigations?case_id=k&window_days=7").text


def test_a_user_with_no_call_in_the_period_is_not_taken_for_another(tenant):
    tenant.report(measured(1, user="ada"), measured(2, user="Ada", started_at=ago(days=40)))
    assert answer(tenant, "/costs/explore", user="Ada").startswith("No call matches.")


def test_a_tenants_address_shows_the_operator_that_tenant(page, server, tenant):
    tenant.report(measured(7))
    server.tenant().report(measured(100))
    page.get_by_role("link", name="Explore").click()
    page.get_by_role("button", name="Apply").click()
    with server.operator() as operator:
        assert answer(operator, page.url).startswith("All calls cost $7.00.")


def test_the_period_outlasts_opening_a_call_and_its_run(page, tenant):
    tenant.report(measured(run_id="the-run"))
    page.goto("/calls?window_days=7")
    page.locator("td.time a").click()
    for name in ("the-run", "Dashboard"):
        page.get_by_role("link", name=name).click()
    page.wait_for_url(re.compile("dashboard.*window_days=7"))


def test_verdicts_and_the_byok_panel_appear_only_once_they_have_a_use(tenant):
    tenant.report(measured(model="gpt-4o-mini", run_id="r", case_id="k"))
    assert "BYOK" not in tenant.get("/costs/dashboard").text + tenant.cli("report")
    assert "Verdict" not in tenant.get("/investigations").text
    tenant.report(local(model="qwen"))
    tenant.write("/investigations/r/finish", {"verdict": "benign"})
    assert "BYOK" in tenant.get("/costs/dashboard").text
    assert "Verdict" in tenant.get("/investigations").text


@pytest.mark.parametrize(
    ("names", "wildcards", "example"),
    [
        ([], ["gemini-*", "gemini/*"], "gemini-2.5-flash"),
        ([], ["groq/*"], "groq/openai/gpt-oss-20b"),
        (["aisoc-triage"], ["anthropic/*", "claude-*"], "claude-haiku-4-5"),
        (["text-embedding-3-small", "aisoc-hunt"], [], "aisoc-hunt"),
        ([], ["azure/*"], None),
    ],
)
def test_connects_example_is_a_model_that_is_served(names, wildcards, example):
    assert example_model(names, wildcards) == example


def test_connect_goes_on_waiting_after_a_failed_call(tenant):
    tenant.report(reported(status="failed"))
    assert "<iframe" in tenant.get("/connect").text
    waiting = tenant.get("/connect/latest")
    assert "which failed" in waiting.text
    assert "refresh" in waiting.headers
    tenant.report(measured())
    assert "refresh" not in tenant.get("/connect/latest").headers


def test_aisocs_roles_are_listed_until_calls_show_that_they_have_no_use(own_server):
    tenant = own_server().start().tenant()
    eventually(lambda: "aisoc-triage" in tenant.get("/admin/models").text)
    tenant.report(estimated())
    assert "aisoc-triage" not in tenant.get("/admin/models").text + tenant.cli("doctor")
    tenant.report(measured(model="aisoc-hunt"))
    assert "aisoc-triage" in tenant.get("/admin/models").text


def test_a_time_zone_is_taken_in_any_letter_case_and_kept_as_it_is_spelt(tenant):
    saved = tenant.post("/admin", data={"time_zone": "america/new york"}, follow_redirects=True)
    assert "America/New_York" in saved.text
    assert tenant.read("/costs/breakdown")["period"]["time_zone"] == "America/New_York"
