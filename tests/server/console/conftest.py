import pytest
from playwright.sync_api import expect


@pytest.fixture
def page(browser, server, tenant):
    """Chromium, signed in by keyboard alone."""
    context = browser.new_context(base_url=server.url)
    page, errors = context.new_page(), []
    page.goto("/costs/dashboard?window_days=30")
    page.on("console", lambda message: errors.append(message.text) if "Security Policy" in message.text else None)
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type(tenant.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert page.url.endswith("/costs/dashboard?window_days=30")
    yield page
    context.close()
    assert errors == []
