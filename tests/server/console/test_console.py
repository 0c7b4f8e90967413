"""The console, in Chromium."""

import re

import httpx2
import pytest
from axe_playwright_python.sync_playwright import Axe
from harness import ago, estimated, local, measured, reported, unpriced
from playwright.sync_api import expect

from aisoc_cost.server.console.links import link

CURRENCY = re.compile(r"\$\s*[\d.]")
HOSTILE = ['<img src=x onerror="document.title=1">', "调查/一?#%", "تحقيق‮-1", "x" * 200, '"><script>{{7*7}}']


def tiles(page):
    return page.locator(".tile .amount").all_inner_texts()[:4]


def bars(page):
    return [page.locator(f".chart .bar.{state}").count() for state in ("measured", "estimated", "not_measured")]


def test_no_traffic(page, tenant):
    expect(page.locator("main")).to_contain_text("no calls yet")
    tenant.report(measured(started_at=ago(days=40)))
    page.reload()
    expect(page.locator("main")).to_contain_text("no calls in this window")
    assert not CURRENCY.search(page.content())


def test_nothing_priced_shows_no_currency_amount_anywhere(page, tenant):
    tenant.write("/budget", {"hard_usd": 5}, "PUT")
    tenant.report(
        unpriced(run_id="r", case_id="k"),
        reported(started_at=ago(days=3)),
        local(provider="ollama", resolved_model=None, model="x"),
    )
    page.reload()
    assert not CURRENCY.search(page.content())
    assert tiles(page) == ["—", "—", "— 3 calls", "—"]
    assert bars(page) == [0, 0, 2]
    for words in (
        "not measured · 1 call the gateway did not price · 2 calls not priced",
        "This is flat because",
        "not estimable",
    ):
        expect(page.locator("main")).to_contain_text(words)


@pytest.mark.parametrize(
    ("calls", "shown", "drawn"),
    [
        ([local(run_id="r")], ["$0.00", "—", "—", "$0.00"], [1, 0, 0]),
        ([estimated(run_id="r")], ["—", "~$0.00036", "—", "~$0.00036"], [0, 1, 0]),
        (
            [measured(run_id="r"), measured(1, started_at=ago(days=9)), estimated(started_at=ago(days=2)), unpriced()],
            ["$1.42", "~$0.00036", "— 1 call", "$0.42"],
            [2, 1, 1],
        ),
    ],
    ids=["local only", "estimates only", "mixed"],
)
def test_the_tiles_and_chart(page, tenant, calls, shown, drawn):
    tenant.report(*calls)
    page.reload()
    assert tiles(page) == shown
    assert bars(page) == drawn
    if not drawn[0]:
        assert not re.search(r"(?<!~)\$\d", page.content())


def test_every_sum_leads_to_its_calls_and_each_call_to_its_reason(page, tenant):
    tenant.report(measured(case_id="k"), measured(started_at=ago(days=9)), estimated(case_id="k"), unpriced(), local())
    page.reload()
    cells = page.locator("td.cost a")
    links = [(cell.get_attribute("href"), cell.locator(".note").text_content()) for cell in cells.all()]
    assert len(links) == 13
    for href, count in links:
        assert tenant.get(href).text.count('<td class="time">') == int(count.split()[0])
    page.get_by_role("link", name="7 days").click()
    page.locator(".tile:has(.estimated)").click()
    page.locator("td.time a").click()
    for words in ("published rates", "list_price", "input: $0.15 per million tokens", "genai-prices", "1,200"):
        expect(page.locator("main")).to_contain_text(words)


def test_the_coverage_panel_fixes_an_unknown_model(page, tenant):
    for model in ("aisoc-hunt", "aisoc-summary"):
        tenant.chat(model)
    page.reload()
    assert tiles(page)[:2] == ["$0.00036", "—"]
    page.locator("#coverage summary").click()
    page.get_by_role("link", name="Set a price").click()
    page.get_by_label("Input", exact=True).fill("0.000002")
    page.get_by_label("Output", exact=True).fill("10")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("dollars per million tokens")
    page.get_by_label("Input", exact=True).fill("2")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("status")).to_contain_text("1 call would change")
    page.get_by_role("button", name="Set and reprice").click()
    page.get_by_role("link", name="Dashboard").click()
    expect(page.locator(".tile .amount").nth(1)).to_have_text("~$0.0054")
    page.goto("/prices")
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Remove the price").click()
    expect(page.get_by_role("status")).to_contain_text("1 call changed")
    page.goto("/")
    assert tiles(page)[:2] == ["$0.00036", "—"]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_with_hostile_ids_is_accessible_fits_and_runs_nothing(page, tenant, scheme, width):
    for text in HOSTILE:
        labels = dict.fromkeys(("run_id", "case_id", "step", "model", "user"), text) | {"tags": {"team": text}}
        tenant.report(measured(call_id=text, **labels), unpriced(resolved_model=text, **labels), estimated(run_id=text))
        path = link("/investigations", text)
        tenant.write(f"{path}/events", {"events": [dict.fromkeys(("kind", "agent", "summary"), text)]})
        tenant.write(f"{path}/finish", {"verdict": text, "note": text})
    tenant.write("/prices", {"model": HOSTILE[0], "input": 1, "output": 1}, "PUT")
    tenant.write("/budget", {"hard_usd": 1, "soft_usd": 0.5, "hard_tokens": 10**6}, "PUT")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    paths = [
        "/costs/dashboard",
        "/costs/explore?group_by=user&group_by=model",
        "/connect",
        "/costs/change",
        "/investigations",
        "/calls",
        "/budgets",
        "/prices",
        "/costs/reconciliation",
        "/sign-in",
        "/nowhere",
    ]
    for path in (*paths, *(link(place, text) for place in ("/investigations", "/calls") for text in HOSTILE[::3])):
        assert page.goto(path).status == (404 if path == "/nowhere" else 200), path
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.locator("main img, body script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        result = Axe().run(page)
        assert result.violations_count == 0, (path, result.generate_report())
    for text in HOSTILE:
        page.goto("/investigations")
        page.get_by_role("link", name=text, exact=True).last.press("Enter")
        expect(page.locator("h1")).to_have_text(text)


def test_tab_reaches_every_control_with_a_visible_outline(page, tenant):
    tenant.report(measured(run_id="r", case_id="k"), unpriced(run_id="r"))
    outlined = "getComputedStyle(target).outlineStyle != 'none'"
    controls = "[...document.querySelectorAll('a:not([tabindex]), button, select, summary, input:not([type=hidden])')]"
    for path in (
        "/costs/dashboard",
        "/costs/explore",
        "/investigations",
        "/investigations/r",
        "/calls",
        "/budgets",
        "/prices",
    ):
        page.goto(path)
        page.evaluate(f"window.left = new Set({controls}.filter(one => one.checkVisibility()))")
        page.evaluate(f"addEventListener('focusin', ({{target}}) => {outlined} && left.delete(target))")
        for _ in range(page.evaluate("left.size") + 12):
            page.keyboard.press("Tab")
        assert page.evaluate("[...left].map(one => one.outerHTML)") == [], path


def signed_in(server, key, **fields):
    client = httpx2.Client(base_url=server.url)
    return client, client.post("/sign-in", data={"key": key, **fields})


def test_the_cookie_is_guarded_holds_no_key_and_ends_with_signing_out(server, tenant):
    client, reply = signed_in(server, tenant.key, after="//elsewhere.example")
    cookie = reply.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert tenant.key not in cookie
    assert reply.headers["location"] == "/costs/dashboard"
    assert "default-src 'none'" in client.get("/costs/dashboard").headers["content-security-policy"]
    assert client.get("/api/v1/calls").status_code == 401
    stolen = dict(client.cookies)
    client.post("/sign-out")
    assert httpx2.get(f"{server.url}/calls", cookies=stolen).status_code == 401
    behind_tls = client.post("/sign-in", data={"key": tenant.key}, headers={"x-forwarded-proto": "https"})
    assert "Secure" in behind_tls.headers["set-cookie"]


def test_a_form_from_another_site_or_without_admin_changes_nothing(server, tenant):
    client, _ = signed_in(server, tenant.key)
    price = {"model": "openai/acme-1", "input": 2, "output": 10}
    for forged in ({"origin": "https://elsewhere.example"}, {"sec-fetch-site": "same-site"}, {"origin": "null"}):
        assert client.post("/prices", data=price, headers=forged).status_code == 403
    reader, _ = signed_in(server, server.tenant(tenant.name, ["read"]).key)
    assert reader.post("/prices", data=price).status_code == 403
    assert tenant.read("/prices") == []


def test_failed_sign_ins_are_throttled_by_address(server, tenant):
    def attempt(key, address):
        return httpx2.post(f"{server.url}/sign-in", data={"key": key}, headers={"x-forwarded-for": address}).status_code

    statuses = [attempt("wrong", "192.0.2.1") for _ in range(21)]
    assert statuses[0] == 401
    assert 429 in statuses
    assert attempt(tenant.key, "192.0.2.2") == 303


def test_the_dashboard_says_so_while_hosted_calls_are_refused(tenant):
    tenant.report(measured(2))
    assert "See the budgets" not in tenant.get("/costs/dashboard").text
    tenant.write("/budget", {"hard_usd": 1}, "PUT")
    assert tenant.chat("aisoc-summary").status_code == 402
    assert "See the budgets" in tenant.get("/costs/dashboard").text


def test_a_first_visit_says_so_too_if_a_cap_refuses_every_call(tenant):
    tenant.write("/budget", {"hard_usd": 0}, "PUT")
    assert "See the budgets" in tenant.get("/costs/dashboard").text


def test_large_text_on_a_phone_scrolls_no_page_sideways(page, tenant):
    tenant.report(measured(1234, call_id="c", run_id="r", case_id="k", user="ada"), estimated(call_id="e"), unpriced())
    page.set_viewport_size({"width": 360, "height": 800})
    page.context.new_cdp_session(page).send("Page.setFontSizes", {"fontSizes": {"standard": 32}})
    lists = ("/costs/dashboard", "/costs/explore?user=ada", "/calls", "/investigations", "/budgets", "/prices")
    for path in (
        *lists,
        "/calls/e",
        "/investigations/r",
        "/connect",
        "/costs/change",
        "/costs/reconciliation",
        "/costs/statements",
    ):
        page.goto(path)
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        # Wider than any font that a reader has, so that the result does not depend on those of this machine.
        page.evaluate("Object.assign(document.body.style, {fontFamily: 'monospace', letterSpacing: '0.12em'})")
        assert page.evaluate("getComputedStyle(document.body).fontSize") == "28px"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
