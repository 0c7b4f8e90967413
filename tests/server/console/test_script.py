"""What the console's script adds, and that pages work without it."""

from harness import ago, measured
from playwright.sync_api import expect


def two_days(tenant):
    tenant.report(measured(3), measured(5, started_at=ago(days=1)))


def test_the_arrow_keys_give_a_charts_values(page, tenant):
    two_days(tenant)
    page.reload()
    page.locator(".chart").focus()
    expect(page.locator(".readout")).to_contain_text("$3.00")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text("$5.00")


def test_a_tap_gives_a_bars_values_before_it_opens_anything(browser, page, server, tenant):
    two_days(tenant)
    with browser.new_context(base_url=server.url, storage_state=page.context.storage_state(), has_touch=True) as touch:
        phone = touch.new_page()
        phone.goto("/costs/dashboard")
        phone.locator(".bar.measured").first.tap()
        phone.locator(".readout").get_by_role("link", name="$5.00").tap()
        phone.wait_for_url("**/costs/change?**")


def test_a_long_tables_headings_stay_in_view(page, tenant):
    tenant.report(*(measured() for _ in range(40)))
    page.goto("/calls")
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    expect(page.get_by_role("columnheader", name="Cost")).to_be_in_viewport()


def test_on_a_phone_with_no_script_the_menu_opens_and_the_answer_is_on_the_first_screen(browser, page, server, tenant):
    two_days(tenant)
    options = {"viewport": {"width": 360, "height": 640}, "java_script_enabled": False}
    with browser.new_context(base_url=server.url, storage_state=page.context.storage_state(), **options) as plain:
        phone = plain.new_page()
        phone.goto("/costs/dashboard")
        phone.get_by_role("button", name="Menu").click()
        phone.get_by_role("link", name="Calls", exact=True).click()
        expect(phone.locator(".answer")).to_contain_text("All calls cost $8.00.")
        expect(phone.locator(".answer")).to_be_in_viewport(ratio=1)
