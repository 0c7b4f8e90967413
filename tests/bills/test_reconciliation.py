"""The bill beside the ledger, through the API, the command and the page."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from harness import ROOT, estimated, local, measured, reported, unpriced

PATH = "/costs/reconciliation"


def day(ago):
    return str(datetime.now(UTC).date() - timedelta(ago))


def on(ago):
    return {"started_at": f"{day(ago)}T00:00:00Z"}


def bill(tenant, folder, openai, anthropic=()):
    """Import rows of days ago, a name and dollars."""
    files = {
        "start_time_iso,line_item,amount_value": openai,
        "usage_date_utc,model,cost_usd": anthropic,
    }
    paths = []
    for header, rows in files.items():
        if rows:
            paths.append(folder / f"{len(paths)}.csv")
            paths[-1].write_text("\n".join([header, *(f'{day(ago)},"{name}",{usd}' for ago, name, usd in rows)]))
    tenant.cli("bills", "import", *paths)


@pytest.fixture(scope="module")
def planted(server, tmp_path_factory):
    """A tenant with a day for each verdict. Six days ago it was billed ten times what it measured."""
    mini, claude = "gpt-4o-mini-2024-07-18, input", "anthropic/claude-"
    with server.tenant() as tenant:
        tenant.report(
            measured(5, **on(0)),
            measured(1, **on(1)),
            measured(9000, **on(2)),
            measured(4, **on(3)),
            estimated(input_tokens=0, output_tokens=100_000_000, **on(4)),
            estimated(input_tokens=0, output_tokens=100_000_000, **on(4)),
            measured(0.00036, **on(5)),
            measured(7.7, **on(6)),
            estimated(**on(6)),
            unpriced(**on(6)),
            reported(**on(6)),
            local(**on(6)),
            measured(50, resolved_model="openai/own-1", **on(6)),
            local(status="failure", **on(7)),
            measured(0.104, resolved_model=f"{claude}haiku-4-5-20251001", **on(3)),
            measured(0.204, resolved_model=f"{claude}3-7-sonnet-latest", **on(3)),
            measured(0.304, resolved_model=f"{claude}sonnet-4-0", **on(3)),
        )
        openai = [(0, mini, 2), (2, mini, 9080), (3, "", 3), (4, mini, 120), (5, mini, 0.0036), (40, mini, 500)]
        openai += [(6, mini, 46), (6, "<b>o3</b>, output", 30), (6, "web search tool calls", 1)]
        anthropic = [(3, "Claude Haiku 4.5", 0.1), (3, "Claude Sonnet 3.7", 0.2), (3, "Claude Sonnet 4", 0.3)]
        bill(tenant, tmp_path_factory.mktemp("bills"), openai, anthropic)
        yield tenant


def row(tenant, ago, provider="openai"):
    return next(row for row in tenant.read(PATH)["days"] if (row["day"], row["provider"]) == (day(ago), provider))


def test_each_provider_and_day_gets_a_verdict_and_self_hosted_calls_get_no_row(planted):
    assert [(row["day"], row["provider"], row["verdict"]) for row in planted.read(PATH)["days"]] == [
        (day(0), "openai", "still_growing"),
        (day(1), "openai", "no_bill"),
        (day(2), "openai", "matches"),
        (day(3), "anthropic", "matches"),
        (day(3), "openai", "bill_lower"),
        (day(4), "openai", "matches_with_estimates"),
        (day(5), "openai", "bill_higher"),
        (day(6), "openai", "bill_higher"),
        (day(40), "openai", "before_ledger"),
    ]


def test_the_gap_that_nothing_covers_comes_first(planted):
    gaps = planted.read(PATH)["gaps"]
    assert [gap["day"] for gap in gaps] == [day(6), day(3), day(5), day(40)]
    assert gaps[0]["summary"] == (
        f"openai billed $77.00 for {day(6)}, 10.0 times the $7.70 measured. $69.30 is unexplained."
    )


def test_a_gap_says_what_could_account_for_it_and_keeps_estimates_apart(planted):
    gap = row(planted, 6)
    assert (gap["billed_usd"], gap["total_cost_usd"], gap["unexplained_usd"]) == (77, 7.7, 69.3)
    assert (gap["measured_call_count"], gap["estimated_cost_usd"], gap["unknown_provider_call_count"]) == (
        1,
        0.00036,
        1,
    )
    parts = ["~$0.00036", "1 call to openai", "provider is unknown", "$30.00", "$1.00", "never came through"]
    assert all(part in cause for part, cause in zip(parts, gap["causes"], strict=True))


def test_a_day_with_no_bill_is_not_a_zero(planted):
    unbilled = row(planted, 1)
    assert (unbilled["billed_usd"], unbilled["unexplained_usd"], unbilled["total_cost_usd"]) == (None, None, 1)


def test_models_meet_whatever_their_spelling(planted):
    def models(*which):
        return {part["model"]: (part["billed_usd"], part["total_cost_usd"]) for part in row(planted, *which)["models"]}

    assert models(6) == {"gpt-4o-mini": (46, 7.7), "<b>o3</b>": (30, 0), None: (1, 0), "acme-1": (None, 0)}
    assert models(3, "anthropic") == {
        "claude-haiku-4-5": (0.1, 0.104),
        "claude-3-7-sonnet": (0.2, 0.204),
        "claude-sonnet-4": (0.3, 0.304),
    }
    assert models(3) == {}


def test_a_bill_enters_no_total_and_no_other_tenant(planted, tenant):
    assert planted.headline(365)["total_cost_usd"] == 9018.31236
    assert tenant.read(PATH)["days"] == []
    assert tenant.get(f"/api/v1{PATH}", headers={"authorization": ""}).status_code == 401


def test_the_default_window_reaches_back_to_old_bills(tenant):
    assert tenant.read(PATH)["period"]["window_days"] == 30
    tenant.cli("bills", "import", ROOT / "tests/data/bills/openai-costs.csv")
    assert [row["day"] for row in tenant.read(PATH)["days"]] == ["2026-09-15", "2026-09-14"]
    assert tenant.read(PATH, window_days=30)["summary"].startswith("No bill covers this window.")
    assert tenant.get(f"/api/v1{PATH}?window_days=0").status_code == 422


def test_the_command_leads_with_the_gap_and_gives_the_api_s_json(planted):
    lines = planted.cli("reconcile").splitlines()
    assert lines[0].endswith("4 gaps in 8 daily bills.")
    assert lines[2].startswith("openai billed $77.00")
    assert [day(1), "openai", "no", "bill", "$1.00", "—", "0", "—", "no", "bill"] in map(str.split, lines)
    assert json.loads(planted.cli("reconcile", "--json", "--days", 3)) == planted.read(PATH, window_days=3)


def test_a_planted_gap_is_the_first_thing_on_the_page(planted, browser):
    phone = {"width": 375, "height": 667}
    with browser.new_page(viewport=phone, extra_http_headers={"x-api-key": planted.key}) as page:
        page.goto(planted.server.url + PATH)
        first = page.locator("main > .heading + *")
        assert first.inner_text().startswith(f"openai billed $77.00 for {day(6)}, 10.0 times the $7.70 measured.")
        assert first.bounding_box()["y"] + first.bounding_box()["height"] < phone["height"]
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]
        assert "<b>o3</b>" in page.get_by_role("region", name="That day by model").inner_text()
        assert "no bill" in page.get_by_role("row", name=day(1)).inner_text()
        page.get_by_role("link", name=day(4)).click()
        assert "matches with estimates" in first.inner_text()


def test_with_no_bill_the_page_says_how_to_get_one_and_shows_no_amount(tenant):
    tenant.report(unpriced())
    page = tenant.get(PATH).text
    assert f"aisoc-cost bills import --tenant {tenant.name}" in page
    assert "$" not in page
    assert tenant.get(PATH, params={"provider": "openai", "day": day(0)}).status_code == 404
