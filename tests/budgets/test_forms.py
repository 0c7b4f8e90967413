"""The console's forms change only what someone meant to."""

import html
import re

import httpx2
import pytest
from budgeting import budget, call, hard_caps
from harness import form_on, measured


def test_saving_one_field_keeps_what_someone_else_has_changed(server, tenant):
    operator, named = server.operator(), {"tenant": tenant.name}
    budget(tenant, {"hard_usd": 1_000, "window": "month"})
    action, fields = form_on(operator.get("/budgets/edit", params={"covers": "tenant", **named}), "Save")
    budget(operator, {"hard_usd": 5, "locked": True}, **named)
    assert operator.post(action, data=fields | {"rpm": "1,000"}).status_code == 303
    (saved,) = tenant.read("/budgets")["items"]
    assert saved["locked"] is True
    assert {"hard_usd": 5, "rpm": 1_000}.items() <= saved["caps"].items()

    action, fields = form_on(operator.get("/budgets/edit", params={"covers": "tenant", **named}), "Save")
    del fields["locked"]
    operator.post(action, data=fields)
    assert tenant.read("/budgets")["items"][0]["locked"] is False


def test_so_do_the_forms_for_a_price_and_for_terms(server, tenant):
    operator, named = server.operator(), {"tenant": tenant.name}
    tenant.write("/prices", {"model": "openai/acme-1", "input": 2, "output": 10}, "PUT")
    action, fields = form_on(tenant.get("/prices?editing=yes&model=openai/acme-1"), "Set and reprice")
    tenant.write("/prices", {"model": "openai/acme-1", "input": 3, "cache_read": 1}, "PUT")
    tenant.post(action, data=fields | {"output": "12"})
    assert tenant.read("/prices")[0]["rates"] == {"input": "3", "cache_read": "1", "output": "12"}

    action, fields = form_on(operator.get("/admin", params=named), "Set the terms")
    server.cli("tenants", "set", tenant.name, "--markup", "15", "--charge-estimates")
    operator.post(action, data=fields | {"currency": "EUR"})
    _, saved = form_on(operator.get("/admin", params=named), "Set the terms")
    assert {"markup": "15", "currency": "EUR", "charge_estimates": "yes"}.items() <= saved.items()


@pytest.mark.parametrize(
    ("page", "button"),
    [
        ("/budgets/edit?covers=tenant", "Save"),
        ("/budgets/edit", "Save"),
        ("/admin/keys", "Make the key"),
        ("/admin", "Set the time zone"),
        ("/prices", "Set and reprice"),
    ],
)
def test_a_form_for_one_tenant_is_refused_after_signing_in_to_another(server, tenant, page, button):
    other, browser = server.tenant(), httpx2.Client(base_url=server.url, trust_env=False)
    browser.post("/sign-in", data={"key": tenant.key})
    action, fields = form_on(browser.get(page), button)
    browser.post("/sign-in", data={"key": other.key})
    assert browser.post(action, data=fields | {"hard_usd": "0"}).status_code == 403
    assert not other.read("/audit")["items"]


def test_a_form_does_not_bring_back_a_budget_that_was_removed(tenant):
    budget(tenant, {"hard_usd": 50}, user="ada")
    action, fields = form_on(tenant.get("/budgets/edit?covers=user:ada"), "Save")
    tenant.delete("/api/v1/budgets?user=ada")
    assert "Someone has removed this budget" in tenant.post(action, data=fields | {"hard_usd": "60"}).text
    assert list(hard_caps(tenant)) == [("tenant", "rolling")]


def test_a_name_with_each_user_is_an_error(tenant):
    action, fields = form_on(tenant.get("/budgets/edit"), "Save")
    reply = tenant.post(action, data=fields | {"name": "ada", "hard_usd": "5"})
    assert "takes no name" in reply.text
    assert list(hard_caps(tenant)) == [("tenant", "rolling")]


def test_an_allowances_row_gives_its_user_more_and_refusals_are_counted(tenant):
    budget(tenant, {"hard_usd": 5, "window_seconds": 7 * 86_400}, each="user")
    tenant.report(measured(5, user="a&b"))
    assert call(tenant, "a&b").status_code == 402
    assert re.search(r'Refused</span>\s*<span class="amount">1 call<', tenant.get("/budgets").text)
    address = re.search(r'href="([^"]+)">Give more', tenant.get("/budgets/edit?covers=each:user").text)[1]
    action, fields = form_on(tenant.get(html.unescape(address)), "Save")
    saved = tenant.post(action, data=fields | {"hard_usd": "$50", "expires": "2199-01-01"}, follow_redirects=True)
    assert "It replaces the hard cap of the 7-day budget for each user." in saved.text
    assert call(tenant, "a&b").status_code == 200
