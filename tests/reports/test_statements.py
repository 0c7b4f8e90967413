"""Statements, through the API, the command, the files and the page."""

import csv
import io
import json
import random
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import otlp
import pytest
from harness import estimated, measured, unpriced
from pypdf import PdfReader

FIGURES = ("total_cost_usd", "measured_call_count", "estimated_cost_usd", "estimated_call_count", "unpriced_call_count")


def at(day, time="12:00:00"):
    return {"started_at": f"2026-{day}T{time}Z"}


def figures(found):
    return tuple(found[name] for name in FIGURES)


def statement(tenant, month, **parameters):
    return tenant.read(f"/statements/2026-{month}", **parameters)


def close(tenant, month):
    return tenant.write(f"/statements/2026-{month}/close", None)


def set_price(tenant, usd):
    tenant.write("/prices", {"model": "openai/acme-1", "input": usd, "output": usd}, "PUT")


@pytest.fixture(scope="module")
def adjusted(server):
    """October was closed, and then a call came late and its unpriced calls got a price."""
    with server.tenant() as tenant:
        tenant.report(
            measured(5, user="ada", **at("10-05")),
            *(unpriced(user="=bo", **at("10-06")) for _ in range(2)),
            measured(7, user="ada", tags={"team": "red"}, **at("11-05")),
            estimated(user="<b>cy</b>", **at("11-06")),
            unpriced(resolved_model="openai/acme-2", **at("11-07")),
        )
        tenant.closed = close(tenant, "10")
        tenant.report(measured(0.42, user="ada", tags={"team": "blue"}, **at("10-31")))
        set_price(tenant, 100)
        yield tenant


def test_a_closed_month_keeps_its_figures(adjusted):
    assert statement(adjusted, "10") == adjusted.closed
    assert figures(adjusted.closed["total"]) == (5, 1, 0, 0, 2)
    for dimension, values in {"user": ["ada", "=bo"], "tag:team": [None], "day": ["2026-10-05", "2026-10-06"]}.items():
        assert [line["by"][dimension] for line in statement(adjusted, "10", group_by=dimension)["lines"]] == values


def test_a_late_call_and_a_new_price_are_adjustments_on_the_next_open_month(adjusted):
    found = statement(adjusted, "11", group_by="user")
    assert [(one["month"], one["by"]["user"], *figures(one)) for one in found["adjustments"]] == [
        ("2026-10", "ada", 0.42, 1, 0, 0, 0),
        ("2026-10", "=bo", 0, 0, 0.3, 2, -2),
    ]
    assert figures(found["subtotal"]) == (7, 1, 0.00036, 1, 1)
    assert figures(found["total"]) == (7.42, 2, 0.30036, 3, -1)
    assert statement(adjusted, "12")["adjustments"] == []


@pytest.mark.parametrize("label", ["run_id", "case_id"])
def test_a_call_that_gains_a_label_after_closing_moves_between_lines(server, tenant, label):
    tenant.report(call := measured(5, **at("10-05")))
    close(tenant, "10")
    server.tenant(tenant.name, ["gateway"]).report(call | {label: "late"})
    found = statement(tenant, "11", group_by=label)
    assert {one["by"][label]: one["total_cost_usd"] for one in found["adjustments"]} == {None: -5, "late": 5}


def test_no_total_that_people_read_has_a_negative_count(adjusted):
    assert statement(adjusted, "11")["total"]["display"]["note"].endswith("· 1 call not priced")
    for path in ("/costs/statements", "/costs/statements/close"):
        page = adjusted.get(path, params={"month": "2026-11"}).text
        assert "-1 call" not in page
        assert "$7.42" in page


def test_renaming_a_key_changes_no_closed_statement(tenant):
    key = f"/keys/{tenant.key.split('-')[-2]}"
    tenant.write(key, {"name": "before"}, "PATCH")
    tenant.report(measured(5, **at("10-05")), measured(5, **at("11-05")))
    close(tenant, "10")
    tenant.write(key, {"name": "after"}, "PATCH")
    names = [statement(tenant, month, group_by="key")["lines"][0]["key_name"] for month in ("10", "11")]
    assert names == ["before", "after"]


def test_a_month_keeps_each_of_very_many_tag_names(tenant):
    tenant.report(*(measured(1, tags={f"name-{number}": "x"}, **at("10-05")) for number in range(2_000)))
    close(tenant, "10")
    tenant.report(measured(2, tags={"name-1999": "y"}, **at("10-06")))
    close(tenant, "11")
    october, november = (statement(tenant, month, group_by="tag:name-1999") for month in ("10", "11"))
    assert {line["by"]["tag:name-1999"]: line["total_cost_usd"] for line in october["lines"]} == {None: 1999, "x": 1}
    assert [line["by"] for line in november["adjustments"]] == [{"tag:name-1999": "y"}]


def test_lines_beyond_the_limit_are_summed(adjusted):
    found = statement(adjusted, "11", group_by="user", limit=1)
    assert figures(found["rest"]) == (0, 0, 0.00036, 1, 1)
    assert figures(found["adjustments_rest"]) == (0, 0, 0.3, 2, -2)
    assert figures(statement(adjusted, "10", group_by="user", limit=1)["rest"]) == (0, 0, 0, 0, 2)


def test_the_csv_adds_up_and_is_safe_in_a_spreadsheet(adjusted):
    text = adjusted.get("/api/v1/statements/2026-11/statement.csv?group_by=user").text
    columns = ("kind", "value", "measured_cost_usd", *FIGURES[1:])
    rows = [tuple(row[name] for name in columns) for row in csv.DictReader(io.StringIO(text))]
    assert rows == [
        ("line", "ada", "7", "1", "", "0", "0"),
        ("line", "<b>cy</b>", "", "0", "0.00036", "1", "0"),
        ("line", "", "", "0", "", "0", "1"),
        ("adjustment", "ada", "0.42", "1", "", "0", "0"),
        ("adjustment", "'=bo", "", "0", "0.3", "2", "-2"),
    ]
    printed = adjusted.cli("statement", "show", "--month", "2026-11", "--by", "user", "--csv")
    assert printed.splitlines() == text.splitlines()


def test_the_pdf_and_the_command_show_the_states_apart(adjusted):
    pdf = adjusted.get("/api/v1/statements/2026-11/statement.pdf?group_by=user").content
    show = ("statement", "show", "--month", "2026-11", "--by", "user")
    for text in (PdfReader(io.BytesIO(pdf)).pages[0].extract_text(), adjusted.cli(*show)):
        words = " ".join(text.split())
        assert "Nov 1 – 30, 2026 (UTC). Open" in words
        assert "Total $7.42 2 ~$0.30 3 1" in words
        assert "2026-10: ada ▲ $0.42 +1 — — —" in words
        assert "<b>cy</b> — — ~$0.00036 1 —" in words
    assert json.loads(adjusted.cli(*show, "--json")) == statement(adjusted, "11", group_by="user")


def test_only_an_admin_closes_a_month_once_and_after_its_end(server, tenant):
    with server.tenant(tenant.name, ["read"]) as reader:
        assert reader.post("/api/v1/statements/2026-10/close").status_code == 403
    assert "Closed 2026-10" in tenant.cli("statement", "close", "--month", "2026-10")
    for month, cause in {"2026-10": "was closed on", f"{datetime.now(UTC).year + 1}-12": "has not ended"}.items():
        reply = tenant.post(f"/api/v1/statements/{month}/close")
        assert reply.status_code == 409
        assert cause in reply.text
    for path in ("2026-13", "2026-10?group_by=tenant", "2026-10?group_by=user,model"):
        assert tenant.get(f"/api/v1/statements/{path}").status_code == 422


def test_no_call_is_missed_or_doubled_when_the_time_zone_changes(server, tenant):
    tenant.report(measured(1, **at("10-31", "23:30:00")), measured(2, **at("09-30", "23:30:00")))
    close(tenant, "10")
    server.cli("tenants", "set", tenant.name, "--time-zone", "Europe/Berlin")
    assert [statement(tenant, month)["total"]["total_cost_usd"] for month in ("09", "10", "11")] == [2, 1, 0]


@pytest.mark.parametrize("seed", range(2))
def test_statements_always_add_up_to_the_ledger(tenant, seed):
    chance, closed = random.Random(seed), {}
    months, dimensions = ["07", "08", "09", "10", "11"], ["user", "tag:team", "tag:env", "run_id", "state"]

    def call():
        tags = {name: chance.choice("ab") for name in chance.sample(["team", "env"], chance.choice([0, 0, 0, 1, 2]))}
        labels = {"user": chance.choice(["ada", "bo", None]), "run_id": chance.choice("xyz"), "tags": tags}
        return chance.choice([measured, estimated, unpriced])(**labels, **at(f"{chance.choice(months[:-1])}-15"))

    def sums(rows, dimension):
        found = Counter()
        for row in rows:
            found.update({(row["by"][dimension], name): Decimal(str(row[name])) for name in FIGURES})
        return {place: value for place, value in found.items() if value}

    for month in chance.sample(months[:-1], 4):
        tenant.report(*(call() for _ in range(4)))
        close(tenant, month)
        closed[month] = [statement(tenant, month, group_by=dimension) for dimension in dimensions]
        tenant.report(*(call() for _ in range(2)))
        set_price(tenant, chance.randint(1, 99))
        for number, dimension in enumerate(dimensions):
            every = {month: statement(tenant, month, group_by=dimension) for month in months}
            assert all(every[month] == kept[number] for month, kept in closed.items())
            rows = [row for one in every.values() for row in (*one["lines"], *one["adjustments"])]
            ledger = tenant.read("/costs/breakdown", group_by=dimension, **{"from": "2026-07-01"})
            assert sums(rows, dimension) == sums(ledger["groups"], dimension)


def test_a_month_is_read_downloaded_and_closed_in_the_browser(tenant, browser):
    tenant.report(measured(5, user="ada", tags={"team": "<b>red</b>"}, **at("10-05")))
    phone = {"width": 375, "height": 667}
    with browser.new_page(viewport=phone, extra_http_headers={"x-api-key": tenant.key}) as page:
        page.goto(f"{tenant.server.url}/costs/statements?month=2026-10")
        page.get_by_label("Lines by").select_option("tag:team")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert "tag:team,<b>red</b>,,5,1" in download.value.path().read_text()
        page.get_by_role("button", name="Show").click()
        assert "$5.00" in page.get_by_role("row", name="<b>red</b>").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]
        page.get_by_role("link", name="Close this month").click()
        assert statement(tenant, "10")["closed_at"] is None
        page.get_by_role("button", name="Close the month").click()
        page.get_by_text("October 2026 is closed").wait_for()
        tenant.report(measured(0.42, **at("10-06")))
        page.get_by_role("main").get_by_role("link", name=tenant.name).click()
        page.get_by_role("link", name="Nov 2026").click()
        assert "▲ $0.42" in page.get_by_role("row", name="2026-10: aisoc-summary").inner_text()


def test_pruning_closed_months_makes_no_adjustment(server, tenant):
    server.cli("tenants", "set", tenant.name, "--time-zone", "Europe/Berlin")
    tenant.report(measured(1, user="ada", **at("08-31", "23:30:00")), measured(2, user="bo", **at("08-15", "23:30:00")))
    closed = [close(tenant, month) for month in ("08", "09")]
    tenant.report(measured(4, user="cy", **at("08-10")))
    tenant.cli("db", "prune", "--before", "2026-09-20")
    assert [statement(tenant, month) for month in ("08", "09")] == closed
    for dimension, value in {"user": "cy", "day": None}.items():
        [only] = statement(tenant, "10", group_by=dimension)["adjustments"]
        assert (only["by"][dimension], only["total_cost_usd"]) == (value, 4)


def test_traced_calls_are_apart_in_statements_bill_checks_and_focus(tenant):
    def trace():
        seconds_ago = int((datetime.now(UTC) - datetime(2026, 10, 5, 12, tzinfo=UTC)).total_seconds())
        body = otlp.export(otlp.span(seconds_ago=seconds_ago))
        tenant.post("/v1/traces", content=body, headers=otlp.PROTOBUF).raise_for_status()

    trace()
    tenant.report(measured(5, **at("10-05")))
    found = close(tenant, "10")
    assert (found["total"]["call_count"], len(found["lines"]), found["traced"]["estimated_call_count"]) == (1, 1, 1)
    [day] = tenant.read("/costs/reconciliation", month="2026-10")["days"]
    assert (day["estimated_call_count"], day["traced"]["estimated_call_count"]) == (0, 1)
    trace()
    found = statement(tenant, "11")
    assert (found["adjustments"], found["traced"]["estimated_call_count"]) == ([], 1)
    assert "Traced calls" in tenant.get("/costs/statements?month=2026-11").text
    assert [row["BilledCost"] for row in csv.DictReader(io.StringIO(tenant.cli("export", "focus")))] == ["5.0"]
