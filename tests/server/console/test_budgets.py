"""Budgets in Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from harness import measured
from playwright.sync_api import expect

HOSTILE = '<img src=x onerror="document.title=1">&#?/ `a`' + "x" * 120


@pytest.fixture
def page(browser, server):
    with browser.new_context(base_url=server.url) as context:
        yield context.new_page()


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def sign_in(page, client, path):
    page.goto(f"{client.server.url}{path}")
    page.get_by_label("Key").fill(client.key)
    press(page, "Sign in")


def test_an_admin_adds_changes_and_removes_a_budget(page, tenant):
    tenant.report(measured(3, user=HOSTILE))
    sign_in(page, tenant, "/budgets")
    press(page, "Add a budget", "link")
    page.locator("[name=kind]").select_option("One user")
    page.get_by_label("Which one").fill(HOSTILE)
    page.get_by_label("Hard cap").fill("2,50")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Hard cap, in dollars: '2,50' is not an amount")
    expect(page.get_by_label("Which one")).to_have_value(HOSTILE)
    expect(page.get_by_role("alert")).to_be_focused()
    page.get_by_label("Hard cap").fill("2.50")
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Monthly budget for user {HOSTILE}")
    expect(page.get_by_text("120% used")).to_be_visible()
    assert tenant.read("/budget", user=HOSTILE)["use_llm"] is False

    page.set_viewport_size({"width": 360, "height": 700})
    for step in (("All budgets", "link"), (f"user {HOSTILE}", "link")):
        press(page, *step)
        assert Axe().run(page).violations_count == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    press(page, "Remove")
    assert len(tenant.read("/budgets")["items"]) == 2
    press(page, "Remove")
    expect(page.get_by_text("There is no budget for a user")).to_be_visible()
    assert [one["subject"] for one in tenant.read("/audit")["items"]] == ["budget"] * 2


def test_the_operator_locks_a_budget_and_sets_a_webhook(page, server, tenant):
    tenant.report(measured(3, user="ada"), measured(1))
    sign_in(page, server.operator(), f"/budgets/edit?tenant={tenant.name}")
    page.get_by_label("Hard cap").fill("4")
    page.get_by_label("Lock it").check()
    press(page, "Save")
    expect(page.get_by_role("row", name="ada")).to_contain_text("75%")
    expect(page.get_by_role("row", name="calls with no user")).to_contain_text("25%")
    assert "The operator has locked this budget" in tenant.get("/budgets/edit?covers=each:user").text
    press(page, "All budgets", "link")
    page.get_by_label("Address").fill("hooks")
    press(page, "Set the webhook")
    expect(page.get_by_label("Address")).to_have_value("hooks")
    page.get_by_label("Address").fill(f"{server.url}/hook")
    press(page, "Set the webhook")
    expect(page.get_by_text("go to a webhook at 127.0.0.1")).to_be_visible()
    press(page, "Remove")
    press(page, "Remove")
    expect(page.get_by_text("go to the server's webhook")).to_be_visible()


def test_the_form_for_a_new_budget_does_not_overwrite_one(tenant):
    form = {"kind": "each:key", "hard_usd": "1"}
    assert [tenant.post("/budgets/edit", data=form | {"hard_usd": usd}).status_code for usd in "12"] == [303, 409]
    assert tenant.read("/budgets")["items"][1]["caps"]["hard_usd"] == 1
