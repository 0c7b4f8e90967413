"""The bill beside the ledger, through the API, the command and the page."""

import json
import re
import socket
from datetime import UTC, datetime, timedelta

import pytest
from harness import ROOT, estimated, local, measured, reported, unpriced
from hypothesis import given, settings
from hypothesis import strategies as st

from aisoc_cost.bills.causes import causes, summary
from aisoc_cost.bills.verdicts import Calls, judge
from aisoc_cost.cost import wording
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.bills import Bill

PATH = "/costs/reconciliation"


def day(ago):
    return str(datetime.now(UTC).date() - timedelta(ago))


def shown(ago):
    return wording.day(datetime.now(UTC).date() - timedelta(ago))


def on(ago):
    return {"started_at": f"{day(ago)}T00:00:00Z"}


def bill_files(folder, openai, anthropic=()):
    """From rows of days ago, a name and dollars."""
    files = {
        "start_time_iso,line_item,amount_value": openai,
        "usage_date_utc,model,cost_usd": anthropic,
    }
    paths = []
    for header, rows in files.items():
        if rows:
            paths.append(folder / f"{len(paths)}.csv")
            paths[-1].write_text("\n".join([header, *(f'{day(ago)},"{name}",{usd}' for ago, name, usd in rows)]))
    return paths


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
        tenant.cli("bills", "import", *bill_files(tmp_path_factory.mktemp("bills"), openai, anthropic))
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
        f"OpenAI billed $77.00 for {shown(6)}, against $7.70 measured. $69.30 is unexplained."
    )


def test_a_gap_says_what_could_account_for_it_and_keeps_estimates_apart(planted):
    gap = row(planted, 6)
    assert (gap["billed_usd"], gap["total_cost_usd"], gap["unexplained_usd"]) == (77, 7.7, 69.3)
    assert (gap["measured_call_count"], gap["estimated_cost_usd"], gap["unknown_provider_call_count"]) == (
        1,
        0.00036,
        1,
    )
    parts = ["to gpt-4o-mini that never came", "$30.00 billed for <b>o3</b>", "to <b>o3</b> that never came"]
    parts += ["provider is unknown", "$1.00", "~$0.00036"]
    assert all(part in cause for part, cause in zip(parts, gap["causes"], strict=True))


def test_the_period_s_total_is_of_the_days_that_have_a_bill(planted):
    total = planted.read(PATH, **{"from": day(2), "to": day(1)})["total"]
    assert total["billed_usd"] == 9080
    assert total["total_cost_usd"] == 9000
    assert total["unexplained_usd"] == 80


def test_a_gateway_s_margin_is_the_first_cause_if_it_fits_the_gap_and_none_if_it_cannot(tenant, tmp_path):
    at_list = {"input_tokens": 0, "output_tokens": 100_000_000}
    tenant.report(measured(72, **at_list, **on(2)), measured(60, **at_list, **on(3)))
    lines = [(2, "gpt-4o-mini, output", 60), (3, "gpt-4o-mini, output", 50)]
    tenant.cli("bills", "import", *bill_files(tmp_path, lines))
    assert re.fullmatch(r"A margin that the gateway adds.* ~\$12.00 above list.", row(tenant, 2)["causes"][0])
    assert "margin" not in " ".join(row(tenant, 3)["causes"])


def test_a_bill_can_be_removed_by_command_or_on_the_page(tenant, tmp_path):
    files = bill_files(tmp_path, [(2, "o3", 1), (3, "o3", 2)], [(2, "Claude Sonnet 4", 4)])
    tenant.cli("bills", "import", *files)
    assert "Say which days" in tenant.cli("bills", "remove", ok=False)
    removed = tenant.cli("bills", "remove", "--provider", "openai", "--from", day(2), "--to", day(2))
    assert "Removed 1 daily bill from OpenAI" in removed
    form = {"first": day(3), "last": day(3)}
    tenant.post(f"{PATH}/remove", data=form)
    assert tenant.read(PATH)["total"]["billed_usd"] == 6
    tenant.post(f"{PATH}/remove", data=form | {"confirmed": "yes"})
    assert tenant.read(PATH)["total"]["billed_usd"] == 4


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


def gpt(name, usd, ago, **fields):
    return measured(usd, resolved_model=f"openai/gpt-{name}", **on(ago), **fields)


@pytest.fixture(scope="module")
def by_model(server, tmp_path_factory):
    """On each day, the whole and the models tell different stories."""
    sixty_dollars = {"input_tokens": 0, "output_tokens": 100_000_000}
    with server.tenant() as tenant:
        tenant.report(
            *(gpt("4.1", 2000, 1), gpt("4.1", 100, 2), gpt("4o", 10, 2)),
            *(gpt("4.1", 10, 3), estimated(**sixty_dollars, **on(3))),
            *(gpt("4.1", 10, 4), estimated(**sixty_dollars, **on(4))),
            *(gpt("4.1", 11, 5), gpt("4o", 5, 5)),
            *(gpt("4.1", 10, 6), unpriced(**on(6)), gpt("4o", 3, 6)),
        )
        lines = {
            1: {"gpt-4.1": 2000, "o3": 18},
            2: {"gpt-4.1": 10, "gpt-4o": 100},
            3: {"gpt-4.1": 10, "gpt-4o-mini": 13.22},
            4: {"gpt-4.1": 10},
            5: {"gpt-4.1": 10, "gpt-4o": 5, "web search tool calls": 1},
            6: {"gpt-4.1": 100},
        }
        rows = [(ago, f"{name}, input", usd) for ago, billed in lines.items() for name, usd in billed.items()]
        tenant.cli("bills", "import", *bill_files(tmp_path_factory.mktemp("bills"), rows))
        yield tenant


@pytest.mark.parametrize(
    ("ago", "verdict", "unexplained", "models"),
    [
        (1, "bill_higher", 18, {"gpt-4.1": "matches", "o3": "bill_higher"}),
        (2, "models_differ", 0, {"gpt-4.1": "bill_lower", "gpt-4o": "bill_higher"}),
        (3, "estimates_too_high", 13.22, {"gpt-4.1": "matches", "gpt-4o-mini": "estimates_too_high"}),
        (4, "matches", 0, {"gpt-4.1": "matches", "gpt-4o-mini": "no_bill"}),
        (5, "matches", 0, {"gpt-4.1": "matches_with_tools", "gpt-4o": "matches", None: "matches_with_tools"}),
        (6, "bill_higher", 87, {"gpt-4.1": "bill_higher", "gpt-4o": "bill_lower", "acme-1": "no_bill"}),
    ],
)
def test_each_model_is_judged(by_model, ago, verdict, unexplained, models):
    found = row(by_model, ago)
    assert (found["verdict"], found["unexplained_usd"]) == (verdict, unexplained)
    assert {part["model"]: part["verdict"] for part in found["models"]} == models


def test_causes_are_about_the_models_with_a_gap(by_model):
    assert row(by_model, 1)["causes"][0] == "$18.00 billed for o3, which the ledger has no call to."
    assert "Calls to gpt-4o that the ledger has under gpt-4.1" in " ".join(row(by_model, 2)["causes"])
    first, *others = row(by_model, 6)["causes"]
    assert "Traffic to gpt-4.1 that never came" in first
    assert others == ["The bill has no line for gpt-4o: it may be on another account, or under another name."]


def test_floors_and_traces_are_causes_and_decide_nothing():
    bill = Bill("openai", 20_000, {("o3", ""): 5 * 10**9, ("gpt-4o", ""): 2 * 10**9})
    floored = Totals(unpriced_count=3, floor_count=3, floor_nano=5 * 10**9)
    traced = Totals(estimated_nano=2 * 10**9, estimated_count=1)
    judged = judge(bill, Calls({"o3": floored}, {"gpt-4o": traced}, {}), in_ledger=True)
    assert [part.verdict for part in judged.models] == ["bill_higher", "bill_higher"]
    assert causes(judged)[:2] == [
        "3 calls to o3 that the ledger could not price, which cost at least $5.00.",
        "Traced calls to gpt-4o, which are counted apart: ~$2.00 list-price estimate over 1 call, not billed.",
    ]


NANO = st.sampled_from([0, 1, 10**7, 99 * 10**7, 10**9, 2 * 10**9, 18 * 10**9, 2000 * 10**9])
MODELS = st.sampled_from(["o3", "gpt-4o", "gpt-4.1"])


@settings(max_examples=400)
@given(
    billed=st.dictionaries(MODELS | st.none(), NANO | st.just(-(10**9)), min_size=1),
    called=st.dictionaries(MODELS, st.tuples(NANO, NANO)),
)
def test_a_verdict_agrees_with_its_amount(billed, called):
    bill = Bill("openai", 20_000, {(model, ""): nano for model, nano in billed.items()})
    metered = {model: Totals(one, 1, other, int(other > 0)) for model, (one, other) in called.items()}
    judged = judge(bill, Calls(metered, {}, {}), in_ledger=True)
    for part in (judged, *judged.models):
        assert part.verdict not in ("bill_higher", "estimates_too_high") or part.unexplained > 0
        assert part.verdict != "bill_lower" or part.unexplained < 0
        assert part.verdict != "matches_with_estimates" or part.totals.estimated_count
    if judged.models:
        assert judged.verdict.is_gap == bool(judged.model_gaps)
        assert judged.unexplained == sum(part.unexplained or 0 for part in judged.models)
    assert "$0.00 is unexplained" not in summary(judged)
    assert not judged.verdict.is_gap or causes(judged)


def test_a_bill_enters_no_total_and_no_other_tenant(planted, tenant):
    assert planted.headline(365)["total_cost_usd"] == 9018.31236
    assert tenant.read(PATH)["days"] == []
    assert tenant.get(f"/api/v1{PATH}", headers={"authorization": ""}).status_code == 401


def test_the_default_window_reaches_back_to_old_bills(tenant):
    assert tenant.read(PATH)["period"]["window_days"] == 30
    tenant.cli("bills", "import", ROOT / "tests/data/bills/openai-costs.csv")
    assert [row["day"] for row in tenant.read(PATH)["days"]] == ["2026-09-15", "2026-09-14"]
    assert [row["day"] for row in tenant.read(PATH, **{"from": "2026-09-01", "to": "2026-09-14"})["days"]] == [
        "2026-09-14"
    ]
    assert len(tenant.read(PATH, month="2026-09")["days"]) == 2
    assert "bill by UTC day" in tenant.get(f"/api/v1{PATH}?time_zone=Europe/Berlin").text
    assert tenant.read(PATH, window_days=30)["summary"].startswith("No bill covers this period.")
    assert tenant.get(f"/api/v1{PATH}?window_days=0").status_code == 422


def test_the_command_leads_with_the_gap_and_gives_the_api_s_json(planted):
    lines = planted.cli("reconcile").splitlines()
    assert lines[0].endswith("4 gaps in 8 daily bills.")
    assert lines[2].startswith("OpenAI billed $77.00")
    assert [day(1), "openai", "no", "bill", "$1.00", "—", "0", "—", "no", "bill"] in map(str.split, lines)
    assert json.loads(planted.cli("reconcile", "--json", "--days", 3)) == planted.read(PATH, window_days=3)


def test_a_planted_gap_is_the_first_thing_on_the_page(planted, browser):
    phone = {"width": 375, "height": 667}
    with browser.new_page(viewport=phone, extra_http_headers={"x-api-key": planted.key}) as page:
        page.goto(planted.server.url + PATH)
        assert (
            page.locator(".answer").inner_text().startswith("The bills come to $9,782.60, against $9,017.31 measured.")
        )
        first = page.locator("main > .head + *")
        assert first.inner_text().startswith(f"OpenAI billed $77.00 for {shown(6)}, against $7.70 measured.")
        assert first.bounding_box()["y"] + first.bounding_box()["height"] < phone["height"]
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]
        assert "<b>o3</b>" in page.get_by_role("region", name="That day by model").inner_text()
        page.get_by_text("Every day").click()
        assert page.get_by_role("row", name=f"{shown(2)} ·").get_by_text("matches").is_visible()
        assert page.get_by_role("row", name="o3").get_by_text("bill higher").is_visible()
        assert "no bill" in page.get_by_role("row", name=f"{shown(1)} ·").inner_text()
        page.get_by_role("link", name=shown(4), exact=True).click()
        assert "matches with estimates" in first.inner_text()


def test_with_no_bill_the_page_says_how_to_get_one_and_shows_no_amount(tenant):
    tenant.report(unpriced())
    page = tenant.get(PATH).text
    assert re.search(rf"aisoc-cost bills import .*--tenant {tenant.name}", page)
    assert not re.search(r"\$\d", page)
    assert tenant.get(PATH, params={"provider": "openai", "day": day(0)}).status_code == 404


def test_a_shared_account_is_checked_against_all_its_tenants_and_only_the_operator_sees_it(server, tenant, tmp_path):
    with server.tenant() as other, server.tenant() as outsider, server.operator() as operator:
        for client, usd in ((tenant, 3), (other, 4), (outsider, 50)):
            client.report(gpt("4.1", usd, 2))
        account = f"shared-{tenant.name[::-1]}"
        server.cli("bills", "share", account, "--tenant", tenant.name, "--tenant", other.name)
        server.cli("bills", "import", *bill_files(tmp_path, [(2, "gpt-4.1, input", 7)]), "--account", account)
        [found] = operator.read(PATH, account=account)["days"]
        assert (found["billed_usd"], found["total_cost_usd"], found["verdict"]) == (7, 7, "matches")

        assert row(tenant, 2)["verdict"] == "no_bill"
        assert account not in tenant.get(PATH).text
        for path in (PATH, f"/api/v1{PATH}"):
            assert [tenant.get(path, params={"account": name}).status_code for name in (account, "none")] == [403, 403]

        server.cli("bills", "share", account)
        assert json.loads(server.cli("reconcile", "--account", account, "--json"))["gaps"][0]["day"] == day(2)
        server.cli("bills", "share", account, "--remove")
        assert operator.get(f"/api/v1{PATH}", params={"account": account}).status_code == 404


def test_an_upload_takes_the_admin_scope_and_changes_a_held_day_only_if_allowed(server, tenant):
    def upload(client, usd, padding=0, **fields):
        text = f"usage_date_utc,cost_usd\n{day(2)},{usd}\n" + (" " * 50_000 + "\n") * padding
        return client.post(f"{PATH}/upload", files={"files": ("<bill>.csv", text)}, data=fields, follow_redirects=True)

    with server.tenant(tenant.name, ["read"]) as reader, server.tenant(tenant.name, ["admin"]) as admin:
        assert upload(reader, 1).status_code == 403
        assert "Stored 1 daily bill." in upload(admin, 2, padding=100).text
        assert "$2.00" not in upload(admin, 2).text
    assert "&lt;bill&gt;.csv&#39;: line 2" in upload(tenant, "two").text
    assert upload(tenant, 3).status_code == 409
    assert row(tenant, 2, "anthropic")["billed_usd"] == 2
    assert "Anthropic billed $3.00" in upload(tenant, 3, overwrite="yes").text
    assert tenant.post(f"{PATH}/upload", content=iter([b"no size"])).status_code == 413
    # The server's log must show no traceback for an upload that is given up.
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"x-api-key: {tenant.key}\r\ncontent-type: multipart/form-data; boundary=b\r\ncontent-length: 999"
        connection.sendall(f"POST {PATH}/upload HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n--b".encode())
    assert upload(tenant, 3).status_code == 200


def test_the_operator_makes_an_account_and_uploads_its_bill_in_the_browser(server, tenant, browser, tmp_path):
    tenant.report(gpt("4.1", 3, 2))
    with server.operator() as operator, browser.new_page(extra_http_headers={"x-api-key": operator.key}) as page:
        page.goto(server.url + PATH)
        page.get_by_label("Account", exact=True).fill("in the browser")
        page.get_by_label(tenant.name).check()
        page.get_by_role("button", name="Save the account").click()
        page.get_by_label("Files").set_input_files(bill_files(tmp_path, [(2, "gpt-4.1, input", 30)]))
        page.get_by_role("button", name="Upload").click()
        page.get_by_text("The bills come to $30.00, against $3.00 measured").wait_for()
        page.get_by_role("row", name="in the browser").get_by_role("button", name="Remove").click()
        page.get_by_text("Its bills are deleted with it.").wait_for()
        page.get_by_role("button", name="Remove", exact=True).click()
        page.get_by_role("heading", name="Shared provider accounts").wait_for()
        assert "in the browser" not in page.content()
