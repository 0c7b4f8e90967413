"""Periods, filters and groups, as someone looking for an answer uses them."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

import pytest
from harness import Tenant, ago, estimated, measured, reported, unpriced
from playwright.sync_api import expect


def tiles(page):
    return page.locator(".tile .amount").all_inner_texts()


def rows(page):
    return page.locator("tbody td:first-child").all_inner_texts()


def set_zone(server, tenant, zone):
    server.operator().write(f"/tenants/{tenant.name}", {"time_zone": zone}, "PATCH")


def test_a_range_is_whole_days_in_the_tenants_zone_and_stays_chosen_from_page_to_page(page, server, tenant):
    set_zone(server, tenant, "Asia/Tokyo")
    edges = ("2026-02-28T14:59:59Z", "2026-02-28T15:00:00Z", "2026-03-02T14:59:59Z", "2026-03-02T15:00:00Z")
    tenant.report(*(measured(10**power, started_at=at, run_id=at) for power, at in enumerate(edges)))
    page.reload()
    page.get_by_text("Range").click()
    page.get_by_label("First day").fill("2026-03-01")
    page.get_by_label("Last day").fill("2026-03-02")
    page.get_by_role("button", name="Show these days").click()
    for name in ("Explore", "Calls", "Dashboard", "Investigations"):
        page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
        expect(page.locator(".head")).to_contain_text("Mar 1 – 2, 2026 (Asia/Tokyo)")
        expect(page.locator(".tile").first).to_contain_text("$110.00")
    assert page.locator("td.time").all_inner_texts() == ["2026-03-02 23:59", "2026-03-01 00:00"]


def test_last_month_keeps_the_filters_and_groups(page, tenant):
    last_month = (datetime.now(UTC).replace(day=1) - timedelta(days=2)).isoformat()
    tenant.report(measured(1, user="ada"), *(measured(2, user=user, started_at=last_month) for user in ("ada", "bo")))
    page.goto("/costs/explore?user=ada&group_by=provider")
    for name, amount in (("Last month", "$2.00"), ("This month", "$1.00")):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("link", name=name)).to_have_attribute("aria-current", "true")
        assert tiles(page)[0] == amount
        assert rows(page) == ["openai"]


def test_tiles_show_the_change_and_say_when_coverage_changed_too(tenant):
    def changes():
        return re.findall(
            r'class="note change">((?:Up|Down|No) [^<]*)', tenant.get("/costs/dashboard?window_days=7").text
        )

    tenant.report(measured(3, run_id="a"))
    assert changes() == []
    tenant.report(measured(2, run_id="b", started_at=ago(days=8)), measured(started_at=ago(days=20)))
    assert changes() == ["Up 50% from $2.00", "Up 50% from $2.00", "No change"]
    tenant.report(unpriced(started_at=ago(days=8)))
    assert changes() == [
        "Up 50% from $2.00. It has 100% of the calls, and had 50%",
        "Up 50% from $2.00",
        "Down 50% from 2",
    ]


def test_a_period_with_days_to_come_is_set_against_as_many_days(tenant):
    tenant.report(measured(3), measured(2, started_at=ago(days=11)), measured(50, started_at=ago(days=5)))
    tenant.report(measured(started_at=ago(days=30)))
    days = {"from": ago(days=1)[:10], "to": ago(days=-8)[:10]}
    assert "Up 50% from $2.00" in tenant.get("/costs/explore", params=days).text


def test_filters_suggest_values_forgive_spaces_and_case_and_live_in_the_url(page, server, tenant):
    made = tenant.write("/keys", {"name": "Nightly CI"})
    with Tenant(server, tenant.name, made["key"]) as named:
        named.report(measured(1, user="Ada", tags={"Env": "Prod"}), measured(2, user="Ada"), measured(4, user="bo"))
    tenant.report(measured(8, user="Ada", tags={"Env": "Prod"}))
    page.goto("/costs/explore")
    suggested = page.locator("#known-user option, #known-tag option").evaluate_all("all => all.map(one => one.value)")
    assert suggested == ["Ada", "bo", "Env=Prod"]
    for label, typed, amount in (
        ("User", " ada ", "$11.00"),
        ("Key", "nightly ci", "$3.00"),
        ("Tag", "env = PROD", "$1.00"),
    ):
        page.get_by_role("combobox", name=label, exact=True).fill(typed)
        page.get_by_role("button", name="Apply").click()
        expect(page.locator(".tile .amount").first).to_have_text(amount)
    assert page.locator(".chips a").all_inner_texts() == ["Key: Nightly CI", "User: Ada", "Tag Env: Prod"]
    assert "$1.00" in tenant.get(page.url).text
    page.get_by_role("link", name="Key: Nightly CI").click()
    expect(page.locator(".tile .amount").first).to_have_text("$9.00")


@pytest.mark.parametrize(("typed", "amount"), [("ada", "$1.00"), ("Ada", "$2.00"), ("ada ", "$4.00"), ("ADA", "$7.00")])
def test_a_value_that_calls_have_is_never_taken_for_another(tenant, typed, amount):
    tenant.report(measured(1, user="ada"), measured(2, user="Ada"), measured(4, user="ada "))
    assert re.search(r'class="amount">([^<]*)', tenant.get("/calls", params={"user": typed}).text)[1] == amount


def test_the_table_sorts_the_chart_stacks_and_the_csv_has_every_group(page, tenant):
    tenant.report(*(measured(index + 1, user=f"user-{index}") for index in range(8)))
    tenant.report(unpriced(user="=cmd()"), unpriced(user="=cmd()"), estimated())
    page.goto("/costs/explore")
    page.get_by_label("Group by").select_option("user")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".legend li")).to_have_text([*(f"user-{index}" for index in range(7, 1, -1)), "All others"])
    assert rows(page)[0] == "user-7"
    assert rows(page)[-2:] == ["(none)", "=cmd()"]
    heights = page.locator(".bar.measured").evaluate_all(
        "all => all.map(one => one.height.baseVal.valueInSpecifiedUnits)"
    )
    assert heights == pytest.approx([100 * usd / 40 for usd in (8, 7, 6, 5, 4, 3, 2 + 1)])
    page.get_by_role("columnheader").get_by_role("link", name="Calls").click()
    expect(page.locator("[aria-sort]")).to_have_text("Calls")
    assert rows(page)[0] == "=cmd()"
    text = tenant.get(page.get_by_role("link", name="Download CSV").get_attribute("href")).text
    money = {
        row["user"]: (row["measured_cost_usd"], row["estimated_cost_usd"]) for row in csv.DictReader(io.StringIO(text))
    }
    assert (len(money), money["user-7"], money[""], money["'=cmd()"]) == (10, ("8", ""), ("", "0.00036"), ("", ""))
    page.goto("/costs/explore?group_by=user&limit=2")
    expect(page.locator("tbody tr").last).to_contain_text(re.compile(r"8 other groups.*\$21\.00", re.DOTALL))


def test_the_operator_explores_all_tenants_and_a_figure_opens_in_its_own(server, tenant):
    set_zone(server, tenant, "Pacific/Auckland")
    tenant.report(measured(7, user=tenant.name, started_at="2026-03-01T23:00:00Z"))
    with server.operator() as operator:
        text = operator.get(
            "/costs/explore", params={"user": tenant.name, "from": "2026-03-01", "to": "2026-03-01"}
        ).text
        (href,) = set(re.findall(r'<td class="number cost"><a href="([^"]*)"', text))
        assert "$7.00" in operator.get(href.replace("&amp;", "&")).text


@pytest.mark.parametrize("path", ["/calls", "/investigations"])
def test_lists_sort_by_cost_and_page_both_ways(page, tenant, path):
    tenant.report(*(measured(usd, run_id=f"run-{usd}", started_at=ago(minutes=usd)) for usd in range(1, 121)))
    page.goto(path)
    page.get_by_role("link", name="Most expensive").click()
    for step, first in ((None, 120), ("Next", 70), ("Next", 20), ("Previous", 70), ("Previous", 120)):
        if step:
            page.get_by_role("link", name=f"{step} page").click()
        expected = [f"${usd}.00" for usd in range(first, max(first - 50, 0), -1)]
        expect(page.locator("tbody .amount")).to_have_text(expected)
    expect(page.get_by_role("link", name="Previous page")).to_have_count(0)


def test_a_coverage_group_lists_only_its_own_calls(page, tenant):
    failed = {"model": "m", "status": "failed"}
    tenant.report(reported(**failed), *(reported(**failed, resolved_model="openai/gpt-4o") for _ in range(2)))
    page.reload()
    page.locator("#coverage summary").last.click()
    page.get_by_role("link", name="See the call").click()
    expect(page.locator("tbody tr")).to_have_count(1)


def test_cost_per_run_opens_the_same_figure_though_a_run_began_before_the_period(page, tenant):
    tenant.report(
        measured(1, run_id="old", started_at=ago(days=9)), measured(2, run_id="old"), measured(8, run_id="new")
    )
    page.goto("/costs/dashboard?window_days=7")
    page.locator(".tile", has_text="Cost per run").click()
    expect(page.locator(".tile", has_text="Cost per run")).to_contain_text("$5.00")
    expect(page.locator(".tile", has_text="Cost per investigation")).to_contain_text("$8.00")


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("from=1900-01-01&to=2199-12-31", 200),
        ("month=2199-12&group_by=month,day", 200),
        ("window_days=365&time_zone=Pacific/Chatham&group_by=tenant,basis,reason,tag:none", 200),
        ("user=%20&key=%20&tag=%20=%20&case_id=%20&without=user&without=tag:x&sort=cost", 200),
        ("from=2026-03-02&to=2026-03-01", 422),
        ("month=2026-13", 422),
        ("time_zone=Mars", 422),
        ("sort=colour", 422),
    ],
)
def test_odd_views_are_shown_or_refused_in_words(tenant, query, status):
    tenant.report(measured(user="ada", run_id="r"), unpriced())
    for path in ("/costs/explore", "/calls", "/investigations", "/costs/dashboard")[: 3 if "colour" in query else 4]:
        reply = tenant.get(f"{path}?{query}")
        assert reply.status_code == status, path
        assert "<h1>" in reply.text, path
