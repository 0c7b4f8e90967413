"""Terms, charges, and closing every tenant's month."""

import csv
import io
import json
import re
import zipfile
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction

import pytest
from harness import estimated, measured, unpriced
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

from aisoc_cost.cost.terms import apportion, rounded

SIXTY_DOLLARS = {"input_tokens": 0, "output_tokens": 100_000_000}


def at(day):
    return {"started_at": f"2026-{day}T12:00:00Z"}


def words_of(pdf):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(pdf)).pages).split())


@pytest.fixture(scope="module")
def operator(server):
    with server.operator() as client:
        yield client


def set_terms(operator, tenant, markup, currency="USD", **more):
    operator.write(f"/tenants/{tenant.name}/terms", {"markup_percent": markup, "currency": currency, **more}, "PUT")


def close(operator, tenant, month, *rates):
    reply = operator.post(f"/api/v1/statements/2026-{month}/close", params={"tenant": tenant.name, "rate": rates})
    assert reply.status_code == 200, reply.text


def charge(client, month, **parameters):
    return client.read(f"/statements/2026-{month}/charge", **parameters)


@pytest.mark.parametrize(
    ("currency", "rate", "unit"), [("USD", "1", "0.01"), ("JPY", "151.37", "1"), ("KWD", "0.3071", "0.001")]
)
def test_the_lines_add_up_to_one_amount_due_in_the_currency_s_decimals(operator, tenant, currency, rate, unit):
    tenant.report(*(measured(0.334, user=f"u{n}", tags={"team": "ab"[n % 2]}, **at(f"10-1{n}")) for n in range(7)))
    set_terms(operator, tenant, 12.5, currency)
    close(operator, tenant, "10", f"{currency}={rate}")
    due = (7 * Decimal("0.334") * Decimal("1.125") * Decimal(rate)).quantize(Decimal(unit), ROUND_HALF_UP)
    for parameters in ({"group_by": "user"}, {"group_by": "tag:team"}, {"group_by": "day", "limit": 2}):
        found = charge(tenant, "10", **parameters)
        assert found["amount_due"] == str(due)
        assert str(sum(Decimal(line["amount"]) for line in found["lines"])) == str(due)
        assert sum(line["call_count"] for line in found["lines"]) == 7


@given(st.lists(st.lists(st.fractions(-1000, 1000, max_denominator=1000), min_size=1, max_size=6), max_size=4))
def test_sharing_out_twice_loses_nothing_and_moves_no_line_by_more_than_a_unit(parts):
    sums = [sum(lines) for lines in parts]
    total = rounded(sum(sums, Fraction()))
    shares = apportion(total, sums)
    assert sum(shares) == total
    for share, lines in zip(shares, parts, strict=True):
        assert sum(amounts := apportion(share, lines)) == share
        assert all(abs(amount - exact) <= 1 for amount, exact in zip(amounts, lines, strict=True))


def test_estimates_are_charged_only_if_the_terms_say_so_and_are_listed_apart(operator, tenant):
    tenant.report(measured(10, **at("10-05")), estimated(**SIXTY_DOLLARS, **at("10-06")), unpriced(**at("10-07")))
    set_terms(operator, tenant, 10)
    draft = charge(operator, "10", tenant=tenant.name)
    assert draft["amount_due"] == "11.00"
    assert {one["reason"]: one["call_count"] for one in draft["left_out"]} == {"estimated": 1, "not_measured": 1}
    set_terms(operator, tenant, 10, charge_estimates=True)
    draft = charge(operator, "10", tenant=tenant.name)
    assert draft["amount_due"] == "77.00"
    assert {line["state"]: line["amount"] for line in draft["lines"]} == {"measured": "11.00", "estimated": "66.00"}


def test_an_adjustment_has_the_terms_and_rate_of_its_own_month(operator, tenant):
    close(operator, tenant, "07")
    set_terms(operator, tenant, 20, "GBP")
    close(operator, tenant, "08", "GBP=0.5")
    set_terms(operator, tenant, 10, "EUR")
    close(operator, tenant, "09", "EUR=0.9")
    september = charge(tenant, "09")
    set_terms(operator, tenant, 50, "EUR")
    tenant.report(*(measured(100, **at(f"{month}-15")) for month in ("07", "08", "09", "10")))
    close(operator, tenant, "10", "EUR=2")
    found = charge(tenant, "10")
    assert {line["month"]: line["amount"] for line in found["lines"]} == {"2026-10": "300.00", "2026-09": "99.00"}
    assert found["amount_due"] == "399.00"
    apart = {one["month"]: (one["amount"], one["currency"]) for one in found["apart"]}
    assert apart == {"2026-07": (None, None), "2026-08": ("60.00", "GBP")}
    assert charge(tenant, "09", rate="EUR=5") == september
    assert tenant.get("/api/v1/statements/2026-07/charge").status_code == 404
    rows = list(csv.DictReader(io.StringIO(tenant.get("/api/v1/statements/2026-10/charge.csv").text)))
    assert sum(Decimal(row["amount"] or 0) for row in rows) == 399
    assert "August 2026 +1 60.00 GBP" in words_of(tenant.get("/api/v1/statements/2026-10/charge.pdf").content)


def test_a_tenant_never_sees_its_terms_and_cannot_close_its_month(operator, tenant):
    tenant.report(measured(8.88, **at("10-05")))
    set_terms(operator, tenant, "37.25", "EUR")
    assert tenant.get("/api/v1/statements/2026-10/charge?rate=EUR=1").status_code == 404
    assert tenant.post("/api/v1/statements/2026-10/close?rate=EUR=0.001").status_code == 403
    assert tenant.post("/costs/statements/close", data={"month": "2026-10", "confirmed": "yes"}).status_code == 403
    pages = ("/admin", "/admin/audit", "/api/v1/tenants", "/costs/statements", "/costs/statements/close")
    seen = [tenant.get(path, params={"month": "2026-10"} if "stat" in path else {}).text for path in pages]
    close(operator, tenant, "10", "EUR=0.9173")
    seen += [tenant.get(f"{path}?month=2026-10").text for path in pages]
    charges = [tenant.get(f"/api/v1/statements/2026-10/charge{kind}") for kind in ("", ".csv", ".pdf")]
    charges = [charges[0].text, charges[1].text, words_of(charges[2].content)]
    seen, charges = ([re.sub(r"\d\d:\d\d:\d\d\.\d+", "time", text) for text in texts] for texts in (seen, charges))
    assert [text for text in (*seen, *charges) if "37.25" in text or "0.9173" in text or "Margin" in text] == []
    assert all("11.18" in text and "8.88" not in text for text in charges)


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        ("0.92", "such as EUR=0.92"),
        ("EUR=0,92", "with a point"),
        ("EUR=0", "not a rate"),
        ("EUR=NaN", "not a rate"),
        ("EURO=1", "not a currency"),
        ("GBP=0.8", "is charged in EUR"),
        ("USD=2", "needs no exchange rate"),
    ],
)
def test_a_month_is_not_closed_at_a_bad_or_missing_rate(operator, tenant, rate, cause):
    set_terms(operator, tenant, "15%", "eur")
    reply = operator.post("/api/v1/statements/2026-10/close", params={"tenant": tenant.name, "rate": rate})
    assert cause in reply.json()["detail"]
    assert tenant.read("/statements/2026-10")["closed_at"] is None


@pytest.fixture(scope="module")
def provider(new_server, tmp_path_factory):
    """A provider of managed services, with the same calls in October and November."""
    server = new_server(AISOC_OPERATOR_NAME="Northwind Security").start()
    with server.tenant("../acme") as acme, server.tenant("globex") as globex, server.tenant("default") as own:
        for month in ("09", "10", "11"):
            day = at(f"{month}-05")
            acme.report(measured(100, **day), estimated(**SIXTY_DOLLARS, **day), unpriced(**day))
            globex.report(measured(1000, **day))
            own.report(measured(1, **day))
    server.cli("tenants", "set", "../acme", "--markup", "15", "--currency", "EUR")
    with server.operator() as operator:
        operator.write("/tenants/globex/terms", {"markup_percent": 20}, "PUT")
    bill = tmp_path_factory.mktemp("bills") / "bill.csv"
    bill.write_text("start_time_iso,amount_value\n2026-10-05,1300")
    server.cli("bills", "import", bill, "--tenant", "globex")
    yield server
    server.close()


def test_one_command_shows_what_to_check_closes_every_month_and_writes_the_charges(provider, tmp_path):
    command = ("statement", "close", "--all", "--month", "2026-10")
    assert "--rate EUR=RATE" in provider.cli(*command, ok=False)
    shown = " ".join(provider.cli(*command, "--rate", "EUR=0.92", "--dry-run").split())
    assert "October 2026 is open for 3 tenants, with 105.80 EUR and 1,200.00 USD due in all." in shown
    assert "../acme open $100.00 1 ~$60.00 1 1 105.80 EUR $15.00, less ~$60.00 on estimates" in shown
    assert "../acme: No cost is known for 1 call." in shown
    assert "The bills come to $1,300.00, against $1,000.00 measured." in shown
    assert "globex: Still open: September 2026." in shown

    assert "Closed 2026-10 for 3 tenants" in provider.cli(*command, "--rate", "EUR=0.92", "--out", tmp_path / "out")
    names = ("charge-..%2Facme", "charge-globex", "statement-default")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        f"{name}-2026-10.{kind}" for name in names for kind in ("pdf", "csv")
    }
    text = words_of((tmp_path / "out/charge-..%2Facme-2026-10.pdf").read_bytes())
    assert "Northwind Security" in text
    assert "Amount due: 105.80 EUR" in text
    assert "Not charged: 1 call whose cost is only estimated; 1 call with no known cost." in text
    assert "$" not in text
    assert "October 2026 is closed for 3 tenants" in provider.cli(*command)
    again = ("statement", "charge", "--tenant", "globex", "--month", "2026-10", "--json")
    assert json.loads(provider.cli(*again, env={"AISOC_OPERATOR_NAME": "Other"}))["operator"] == "Northwind Security"


def test_one_page_closes_every_month_and_only_at_the_rate_that_it_showed(provider, browser):
    with provider.operator() as operator, browser.new_page(extra_http_headers={"x-api-key": operator.key}) as page:
        page.goto(f"{provider.url}/costs/statements/all?month=2026-11")
        assert page.get_by_role("button", name="Close the month").count() == 0
        page.get_by_label("EUR for one dollar").fill("0.9")
        page.get_by_role("button", name="Work out the charges").click()
        page.get_by_role("row", name="acme").get_by_text("103.50 EUR").wait_for()
        page.get_by_label("EUR for one dollar").fill("0.8")
        page.get_by_role("button", name="Close the month for 3 tenants").click()
        page.get_by_text("nothing was closed").wait_for()
        page.get_by_role("button", name="Close the month for 3 tenants").click()
        page.get_by_text("November 2026 is closed for 3 tenants, with 92.00 EUR").wait_for()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download all").click()
        assert "92.00" in zipfile.ZipFile(download.value.path()).read("charge-..%2Facme-2026-11.csv").decode()
