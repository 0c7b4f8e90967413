"""Reading bills from files. Spellings and damage go straight to the reader, since a command takes a second."""

import csv
import io
import itertools
import json
import random
import re
import tracemalloc
import zipfile
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pytest
from harness import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from aisoc_cost.bills.files import read_file
from aisoc_cost.cost import clock
from aisoc_cost.cost.money import to_decimal
from aisoc_cost.errors import UserError

SAMPLES = ROOT / "tests/data/bills"
EXPECTED = {
    name: {day: Decimal(usd) for day, usd in days.items()}
    for name, days in json.loads((SAMPLES / "expected.json").read_text()).items()
}
OPENAI, ANTHROPIC = "openai-costs.csv", "anthropic-costs.csv"
REPORT, PAGE_1, PAGE_2 = "anthropic-cost-report.json", "openai-costs-page1.json", "openai-costs-page2.json"
HEADER = "usage_date_utc,model,cost_usd\n"


def sample(name):
    return (SAMPLES / name).read_text(encoding="utf-8")


def billed(tenant):
    days = tenant.read("/costs/reconciliation", window_days=36_500)["days"]
    return {row["day"]: Decimal(str(row["billed_usd"])) for row in days}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bills") / "bill"

    def totals(content, order=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {str(clock.to_date(bill.day)): to_decimal(bill.nano) for bill in read_file(path, order) if bill.lines}

    return totals


def saved(name, separator=",", amount=str, day=None, seconds=str, header=str, above=(), below=(), **dialect):
    """A sample as a spreadsheet would write it again."""
    names, *rows = csv.reader(io.StringIO(sample(name)))
    changes = {"amount_value": amount, "cost_usd": amount, "start_time": seconds}
    if day:
        changes |= dict.fromkeys(("usage_date_utc", "start_time_iso"), lambda text: day(date.fromisoformat(text[:10])))
    rows = [[cell and changes.get(name, str)(cell) for name, cell in zip(names, row, strict=True)] for row in rows]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **dialect).writerows([*above, map(header, names), *rows, *below])
    return out.getvalue()


def general(text):
    return f"{Decimal(text).normalize():f}"


def decimal_comma(text):
    return general(text).replace(".", ",")


@pytest.mark.parametrize("name", EXPECTED)
def test_each_sample_gives_its_totals(tenant, name):
    tenant.cli("bills", "import", SAMPLES / name)
    assert billed(tenant) == EXPECTED[name]


def test_importing_a_day_again_replaces_it_and_no_other(tenant, tmp_path):
    tenant.cli("bills", "import", SAMPLES / ANTHROPIC)
    (tmp_path / "later.csv").write_text(HEADER + "2026-09-15,Claude Haiku 4.5,20.00\n")
    assert "pass --replace" in tenant.cli("bills", "import", tmp_path / "later.csv", ok=False)
    output = tenant.cli("bills", "import", tmp_path / "later.csv", "--replace")
    assert re.search(r"2026-09-15 +\$20\.00 +\$13\.22", output)
    assert billed(tenant) == {"2026-09-14": Decimal("4.81"), "2026-09-15": 20}


def test_the_same_bill_in_two_formats_is_counted_once(tenant):
    output = tenant.cli("bills", "import", SAMPLES / PAGE_1, SAMPLES / PAGE_2, SAMPLES / OPENAI)
    assert output.count("It is counted once.") == 2
    assert billed(tenant) == EXPECTED[OPENAI]


def test_files_that_disagree_about_a_day_store_nothing(tenant):
    error = tenant.cli("bills", "import", SAMPLES / OPENAI, SAMPLES / REPORT, SAMPLES / ANTHROPIC, ok=False)
    assert all(part in error for part in (REPORT, ANTHROPIC, "2026-09-14", "4.812695 and 4.81 "))
    assert billed(tenant) == {}


def test_an_ambiguous_file_stores_nothing_until_the_order_is_given(tenant, tmp_path):
    (tmp_path / "short.csv").write_text(HEADER + "03/04/2026,Claude\0Haiku,1.50\n")
    files = (SAMPLES / OPENAI, tmp_path / "short.csv")
    error = tenant.cli("bills", "import", *files, ok=False)
    assert re.fullmatch(r".*short.csv': line 2: '03/04/2026' is ambiguous.*--date-order dmy.*\n", error)
    assert billed(tenant) == {}
    tenant.cli("bills", "import", *files, "--date-order", "dmy")
    assert billed(tenant) == EXPECTED[OPENAI] | {"2026-04-03": Decimal("1.5")}


SAVED = {
    "excel": {"amount": general, "day": lambda day: f"{day.month}/{day.day}/{day.year} 0:00"},
    "excel on a mac": {"day": lambda day: f"{day.month}/{day.day}/{day:%y}", "lineterminator": "\r"},
    "german excel": {"separator": ";", "amount": decimal_comma, "day": lambda day: f"{day:%d.%m.%Y}"},
    "quoted decimal commas": {"amount": decimal_comma},
    "exponents": {"amount": lambda text: f"{Decimal(text):.6E}"},
    "dollar signs": {"amount": lambda text: f"${general(text)} "},
    "seconds as an exponent": {"seconds": lambda text: f"{int(text):.2E}"},
    "seconds rounded": {"seconds": lambda _: "1790000000", "day": lambda day: f"{day:%d/%m/%Y} 12:00:00 AM"},
    "milliseconds": {"seconds": lambda text: f"{text}000"},
    "serial dates": {"day": lambda day: str((day - date(1899, 12, 30)).days)},
    "month names": {"day": lambda day: f"{day:%d-%b-%y}"},
    "long dates": {"day": lambda day: f"{day:%A, %B %d, %Y}"},
    "tabs": {"separator": "\t", "quoting": csv.QUOTE_ALL},
    "a title": {"above": [["Costs, September"], [], ["", ""]], "header": lambda name: name.replace("_", " ").title()},
    "blank rows and a total": {"below": [[], [""] * 14, ["Total", "", "", "", "3.44", "", "", "18.03"]]},
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
def test_a_csv_gives_the_same_totals_however_it_was_saved(read, name, way):
    text = saved(name, **SAVED[way])
    assert read(text.encode("utf-8-sig")) == read(text.encode("cp1252", "replace")) == EXPECTED[name]


@pytest.mark.parametrize(
    ("separator", "amounts", "total"),
    [
        (",", ["1.234"], "1.234"),
        (",", ['"1,234"', "0.50"], "1234.5"),
        (";", ["1.234", "0,50"], "1234.5"),
        (";", ["1,234", "0,50"], "1.734"),
        (";", ["1\N{NO-BREAK SPACE}234,56", "-4,56"], "1230"),
        (",", ["0.00"], "0"),
    ],
)
def test_a_column_settles_its_own_decimal_mark(read, separator, amounts, total):
    rows = [("usage_date_utc", "cost_usd"), *(("2026-09-14", amount) for amount in amounts)]
    assert read("\n".join(map(separator.join, rows))) == {"2026-09-14": Decimal(total)}


def test_pages_may_be_saved_as_one_list(read):
    assert read(f"[{sample(PAGE_1)}, {sample(PAGE_2)}]") == EXPECTED[OPENAI]


def test_a_bucket_s_start_may_follow_its_results(read):
    assert read(json.dumps(json.loads(sample(REPORT)), sort_keys=True).encode("utf-8-sig")) == EXPECTED[REPORT]


def test_a_null_amount_states_nothing(read):
    def bucket(start, *values):
        results = [{"amount": {"value": value, "currency": "usd"}} for value in values]
        return {"start_time": start, "results": [*results, {"amount": None}]}

    assert read(json.dumps({"data": [bucket(1789344000, None, 2), bucket(1789430400, None)]})) == {"2026-09-14": 2}


EMPTY = [
    HEADER,
    sample(OPENAI).partition("\n")[0],
    "start_time,end_time,start_time_iso,end_time_iso\n1789344000,1789430400,2026-09-14T00:00:00,2026-09-15T00:00:00\n",
    '{"object": "page", "data": [], "has_more": false}',
]


def test_an_export_with_no_spend_is_an_empty_bill_that_clears_nothing(tenant, tmp_path):
    tenant.cli("bills", "import", SAMPLES / OPENAI)
    paths = [tmp_path / str(number) for number in range(len(EMPTY))]
    for path, content in zip(paths, EMPTY, strict=True):
        path.write_text(content)
    assert "no spend" in tenant.cli("bills", "import", *paths)
    assert billed(tenant) == EXPECTED[OPENAI]


def workbook(*sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def typed(cell):
    """A cell as a spreadsheet takes it from CSV."""
    for kind in (int, float, lambda text: datetime.fromisoformat(text).replace(tzinfo=None)):
        with suppress(ValueError):
            return kind(cell)
    return cell or None


@pytest.mark.parametrize("cell", [str, typed])
@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
def test_a_workbook_gives_the_totals_of_the_csv_that_it_was_saved_from(read, name, cell):
    rows = [list(map(cell, row)) for row in csv.reader(io.StringIO(sample(name)))]
    assert read(workbook([["Notes"]], [["September"], [], *rows, [], ["Total"]])) == EXPECTED[name]


def test_a_number_in_a_workbook_is_never_read_by_the_marks_of_its_text(read):
    header = ["usage_date_utc", "cost_usd"]
    assert read(workbook([header, [date(2026, 4, 3), 1.234]])) == {"2026-04-03": Decimal("1.234")}
    with pytest.raises(UserError, match="line 3: '0,50' is spelt unlike"):
        read(workbook([header, [date(2026, 4, 3), 1.234], [date(2026, 4, 3), "0,50"]]))


def test_a_workbook_that_unpacks_to_too_much_is_refused(read):
    packed = io.BytesIO(workbook([["usage_date_utc", "cost_usd"]]))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", bytes(11_000_000))
    with pytest.raises(UserError, match="unpacks to over"):
        read(packed.getvalue())


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_memory_does_not_grow_with_the_file(tmp_path, kind):
    def peak(rows):
        amounts = [f"0.{n:07d}" for n in range(rows)]
        results = [{"amount": {"value": usd}, "line_item": "gpt-4.1, input"} for usd in amounts]
        (tmp_path / "bill").write_text(
            HEADER + "".join(f"2026-09-14,m,{usd}\n" for usd in amounts)
            if kind == "csv"
            else json.dumps({"data": [{"start_time": 1789344000, "results": results}]})
        )
        tracemalloc.start()
        try:
            [bill] = read_file(tmp_path / "bill")
            assert to_decimal(bill.nano) == sum(map(Decimal, amounts))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2_000) + 50_000 > peak(8_000)


REFUSED = [
    ("start_time,end_time,num_model_requests,input_tokens\n1789344000,1789430400,3,900\n", "usage export"),
    ("usage_date_utc,model_version,usage_input_tokens_no_cache\n2026-09-14,claude-haiku-4-5,9\n", "usage export"),
    ('{"data": [{"start_time": 1789344000, "results": [{"input_tokens": 9}]}]}', "usage export"),
    ('{"data": [{"request_id": "chatcmpl-1", "spend": 0.1}]}', "import litellm"),
    ('{"error": {"message": "Incorrect API key"}}', "not a cost report"),
    ('{"data": [{"start_time": 1789344000, "results": [{"amount": "41"}]}]}', "not as openai writes it"),
    (sample(OPENAI).replace("usd", "eur"), "line 2: the currency is 'eur'"),
    (sample(PAGE_1).replace('"usd"', '"eur"'), "the currency is 'eur'"),
    (sample(REPORT).replace("USD", "GBP"), "the currency is 'GBP'"),
    (sample(REPORT).replace('"41.2345"', '"NaN"'), "NaN cannot be"),
    (sample(REPORT).replace('"41.2345"', "1e999999999"), "cannot be"),
    (sample(REPORT)[:-40], "not a cost report"),
    (sample(ANTHROPIC).replace("cost_usd", "cost_eur"), "cost_eur"),
    (sample(ANTHROPIC).replace("list_price_usd", "cost_usd"), "2 columns for the amount"),
    (sample(ANTHROPIC).replace(",2.51,2.51", ",2,51,2.51"), "line 4: more cells than the header"),
    (sample(ANTHROPIC).replace(",2.51,2.51", ",,2.51"), "line 4: the amount is missing"),
    (sample(ANTHROPIC).partition("2.04")[0], "line 11: the file ends in the middle of a row"),
    (sample(ANTHROPIC) * 2, "line 13: a second header"),
    (sample(ANTHROPIC).encode("utf-16"), "UTF-8"),
    (saved(OPENAI, ";", lambda text: text.replace(".", "")), "cannot be a day's charge"),
    (HEADER + "2026-09-14,m,€1.50\n", "'€1.50' is not an amount in US dollars"),
    (HEADER + '2026-09-14,m,"1,234"\n', "'1,234' is ambiguous"),
    ("usage_date_utc;cost_usd\n2026-09-14;1.234\n", "'1.234' is ambiguous"),
    ("usage_date_utc;cost_usd\n2026-09-14;1.5\n2026-09-14;1,5\n", "line 3: '1,5' is spelt unlike"),
    (HEADER + "14/09/2026,m,1\n09/15/2026,m,1\n", "line 3: '09/15/2026' is spelt unlike"),
    (HEADER + ",m,1\n", "line 2: '' is not a date"),
    (HEADER + "2026-09-14T00:00:00+02:00,m,1\n", "not midnight UTC"),
    (HEADER + f"{datetime.now(UTC).year + 2}-01-01,m,1\n", "and today"),
    ("", "it is empty"),
    (HEADER + "2026-09-14,m," + "1" * 200_000, "a row of over 100,000 characters"),
    (HEADER + '"\n",' * 50_000, "a row of over 100,000 characters"),
    ('{"data": [], "x": ' + "[" * 100_000, "nested too deeply"),
    ('{"data": [], "x": ' + "1" * 100_000, "a value is over 20,000 bytes"),
    ('{"data": [7]}', "`data.item` is not an object"),
    (b"PK\x03\x04" + bytes(100), "no whole Excel workbook"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_file_that_is_no_clear_bill_in_dollars_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.csv' cannot be read: No such file"):
        read_file(tmp_path / "gone.csv")


@settings(max_examples=300)
@given(
    rows=st.lists(
        st.tuples(
            st.dates(date(2024, 1, 1), date(2026, 12, 31)),
            st.integers(0, 4).flatmap(lambda places: st.decimals(-99, 99_999, places=places)),
        ),
        min_size=1,
        max_size=4,
    ),
    spelling=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y/%m/%d", "%b %d, %Y"]),
    marks=st.sampled_from([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " ")]),
    separator=st.sampled_from(",;\t"),
)
def test_any_spelling_gives_the_true_totals_or_is_called_ambiguous(read, rows, spelling, marks, separator):
    if separator == "," and marks == (",", "."):
        separator = ";"  # With commas between cells, 1.234 is read as the providers mean it.
    out, truth = io.StringIO(), Counter()
    writer = csv.writer(out, delimiter=separator)
    writer.writerow(["usage_date_utc", "cost_usd"])
    for day, usd in rows:
        writer.writerow([day.strftime(spelling), f"{usd:,f}".translate({ord("."): marks[0], ord(","): marks[1]})])
        truth[str(day)] += usd
    try:
        outcome = read(out.getvalue())
    except UserError as error:
        outcome = str(error)
    assert outcome == truth or "is ambiguous" in outcome


def test_an_odd_amount_is_refused_or_read_as_the_number_that_it_is(read):
    for letters in itertools.product("5.e-$", repeat=4):
        cell = "".join(letters).rstrip("$")
        with suppress(UserError):
            assert read(f"{HEADER}2026-09-14,m,{cell}\n") == {"2026-09-14": round(Decimal(cell.replace("$", "")), 9)}


ROUNDS = 400
JUNK = [*(bytes([byte]) for byte in b'\0\xff\n\r",;.-e0{['), b"null", b"NaN", b"9" * 5000, b"e999999999", b"[" * 5000]


def damaged(content, chance):
    start = chance.randrange(len(content))
    end = start + chance.choice([0, 0, 1, 1, 5, 80, len(content)])
    return content[:start] + chance.choice([b"", chance.randbytes(2), *JUNK]) + content[end:], start, end


@pytest.mark.parametrize("name", EXPECTED)
def test_a_damaged_file_is_refused_in_one_line_or_read_with_its_undamaged_days_right(read, name):
    chance, whole, outcomes = random.Random(name), (SAMPLES / name).read_bytes(), Counter()
    # What lies before the first mention of the 15th as a start is the 14th's, and what follows is not.
    border = re.search(rb'(\n|"start\w+": "?)(1789430400|2026-09-15)|\Z', whole).start()
    for _ in range(ROUNDS):
        content, start, end = damaged(whole, chance)
        try:
            totals = read(content)
        except UserError as error:
            outcomes["refused" if str(error).isprintable() and len(str(error)) < 500 else str(error)] += 1
            continue
        outcomes["read"] += 1
        for day, untouched in (("2026-09-14", start > border + 40), ("2026-09-15", end < border - 40)):
            assert not untouched or totals.get(day) == EXPECTED[name].get(day), content
    assert outcomes.keys() == {"read", "refused"}
