"""Administration in Chromium."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from harness import Tenant, measured, unpriced
from playwright.sync_api import expect

HOSTILE = '<img src=x onerror="document.title=1">&#?/' + "x" * 120


@pytest.fixture
def context(browser, server):
    with browser.new_context(base_url=server.url) as opened:
        yield opened


def sign_in(context, client):
    page = context.new_page()
    page.goto(f"{client.server.url}/costs/dashboard")
    page.get_by_label("Key").fill(client.key)
    press(page, "Sign in")
    return page


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_the_operator_adds_a_tenant_and_two_tabs_stay_in_their_own_tenants(context, server, tenant):
    tenant.report(measured(12.34))
    tenant.write("/budget", {"hard_usd": 5}, "PUT")
    page, name = context.new_page(), f"{tenant.name} & co"
    page.goto(server.cli("sign-in").strip())
    expect(page.get_by_role("row", name=tenant.name)).to_contain_text(re.compile(r"refused.*\$12.34", re.DOTALL))
    page.get_by_label("Name").fill(name)
    page.get_by_label("Time zone").fill("Berlin")
    press(page, "Add the tenant")
    expect(page.get_by_role("alert")).to_contain_text("such as Europe/Berlin")
    expect(page.get_by_label("Name")).to_have_value(name)
    page.get_by_label("Time zone").fill("Europe/Berlin")
    press(page, "Add the tenant")

    second = context.new_page()
    second.goto("/calls?window_days=7")
    second.get_by_role("link", name=tenant.name, exact=True).click()
    expect(second).to_have_url(f"/calls?window_days=7&tenant={tenant.name}")
    second.get_by_role("link", name="Dashboard").click()
    expect(second.locator("main")).to_contain_text("$12.34")

    press(page, "Make the key")
    made = Tenant(server, name, page.locator(".secret").inner_text())
    assert made.read("/tenants") == [{"name": name, "time_zone": "Europe/Berlin"}]


def test_a_form_that_names_no_tenant_is_never_guessed_at(server, tenant):
    operator, form = server.operator(), {"time_zone": "Asia/Tokyo"}
    assert operator.post("/admin", data=form).status_code == 422
    operator.post("/admin", data=form, headers={"referer": f"/admin?tenant={tenant.name}"}, follow_redirects=True)
    assert tenant.read("/tenants")[0]["time_zone"] == "Asia/Tokyo"


def test_a_key_with_only_admin_makes_edits_and_revokes_keys(context, server, tenant):
    page = sign_in(context, server.tenant(tenant.name, ["admin"]))
    expect(page.get_by_role("heading", level=1)).to_have_text(tenant.name)
    for href in page.locator("header a[href^='/'], .tabs a").evaluate_all("all => all.map(one => one.href)"):
        assert context.request.get(href).status == 200, href
    page.get_by_role("link", name="Keys").click()
    expect(page.get_by_label("gateway")).to_have_count(0)
    page.get_by_label("Name").fill("agent")
    page.get_by_label("Tags").fill("team=red, blue\nprod")
    page.get_by_label("ingest").uncheck()
    press(page, "Make the key")
    expect(page.get_by_role("alert")).to_contain_text("write 'prod' as name=value")
    expect(page.get_by_label("Tags")).to_have_value("team=red, blue\nprod")
    page.get_by_label("Tags").fill("team=red, blue, env=prod")
    press(page, "Make the key")
    secret = page.locator("pre.secret").inner_text()
    page.reload()
    expect(page.locator("pre.secret")).to_have_text(secret, use_inner_text=True)
    assert [key["name"] for key in tenant.read("/keys")].count("agent") == 1
    row = page.get_by_role("row", name="agent")
    row.get_by_role("link", name="Edit").click()
    page.get_by_label("Models").fill("gpt-*\nclaude-*")
    press(page, "Save")
    with page.expect_navigation():
        row.get_by_role("button", name="Revoke").click()
    kept = tenant.read("/keys")[-1]
    assert (kept["scopes"], kept["tags"]) == (["call", "read"], {"team": "red, blue", "env": "prod"})
    assert (kept["models"], kept["revoked_at"]) == (["gpt-*", "claude-*"], None)
    press(page, "Revoke the key")
    page.get_by_role("link", name="Audit log").click()
    expect(page.locator("tbody tr").first).to_contain_text(f"Revoked key {kept['id']} (agent).")


def test_a_missing_fee_is_listed_set_edited_and_removed(context, tenant):
    tenant.report(unpriced(other_usage={"web_searches": 2, "video_seconds": 5}))
    tenant.write("/prices", {"model": "openai/acme-2", "input": 1, "since": "2130-01-01"}, "PUT")
    page = sign_in(context, tenant)
    page.goto("/prices")
    expect(page.locator("#in_force")).to_have_count(0)
    expect(page.locator("#upcoming")).to_contain_text("No call so far has resolved to openai/acme-2")
    page.get_by_role("link", name="Set a price").click()
    for label, usd in {"Input": "2", "Output": "10,5", "Web searches": "10", "Video seconds": "100"}.items():
        page.get_by_label(label, exact=True).fill(usd)
    press(page, "Set and reprice")
    expect(page.get_by_role("alert")).to_have_text("Output: write dollars as a plain number, such as 2.50.")
    expect(page.get_by_label("Output", exact=True)).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Output", exact=True).fill("10")
    page.get_by_label("Video seconds: its unit").select_option("uses")
    press(page, "Set and reprice")
    assert tenant.headline()["estimated_cost_usd"] == 0.5254
    expect(page.locator("main")).to_contain_text("No model lacks a price")

    page.locator("#in_force").get_by_role("link", name="Edit").click()
    page.get_by_label("Web searches", exact=True).fill("")
    press(page, "Set and reprice")
    assert tenant.read("/prices")[0]["rates"] == {"input": "2", "output": "10", "video_seconds": "100"}
    expect(page.locator("main")).to_contain_text("lacks web searches")
    page.locator("#in_force").get_by_role("button", name="Remove").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Remove this price of openai/acme-1 for {tenant.name}?")
    assert len(tenant.read("/prices")) == 2
    press(page, "Remove the price")
    assert [one["model"] for one in tenant.read("/prices")] == ["openai/acme-2"]


def test_the_models_page_gives_each_names_route_state_and_price(context, tenant):
    page = sign_in(context, tenant)
    page.goto("/admin/models")
    expected = {
        "aisoc-copilot": r"Estimated.*AISOC_MODEL_PIN_COPILOT.*List price.*input: \$0.15",
        "aisoc-triage": "Measured.*Self-hosted",
        "aisoc-hunt": "Not measured.*Set a price",
    }
    for name, words in expected.items():
        expect(page.get_by_role("row", name=name)).to_contain_text(re.compile(words, re.DOTALL))


def test_two_servers_on_one_host_keep_their_own_sessions(context, tenant, own_server):
    first = sign_in(context, tenant)
    sign_in(context, own_server().start().tenant())
    assert first.reload().status == 200


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_each_page_is_accessible_fits_and_shows_hostile_text_as_text(context, server, scheme, width):
    tenant = server.tenant(HOSTILE + scheme)
    made = tenant.write("/keys", {"name": HOSTILE, "user": HOSTILE, "tags": {"a": HOSTILE}, "models": [HOSTILE]})
    tenant.report(unpriced(resolved_model=f"openai/{HOSTILE}"))
    page = sign_in(context, server.operator())
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in ("/tenants", "/admin", "/admin/keys", f"/admin/keys/{made['id']}", "/admin/models", "/admin/audit"):
        assert page.goto(str(tenant.build_request("GET", path, params={"tenant": tenant.name}).url)).status == 200
        assert page.locator("main img, body script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        result = Axe().run(page)
        assert result.violations_count == 0, (path, result.generate_report())


def test_a_grants_form_reads_several_tags_on_a_line_as_a_keys_form_does(tenant):
    grant = {"kind": "group", "value": "red", "role": "member", "tags": "team=red, env=prod"}
    assert tenant.post("/admin/people/grants", data=grant).status_code == 303
    assert tenant.read("/grants")[0]["tags"] == {"team": "red", "env": "prod"}
