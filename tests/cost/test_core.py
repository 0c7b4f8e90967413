"""Money, totals and wording."""

from decimal import Decimal
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError

from aisoc_cost.cost import wording
from aisoc_cost.cost.amounts import Dollars
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.money import reported_nano, to_nano
from aisoc_cost.cost.states import OPERATOR, Estimated, Measured, NotMeasured, Price, Reason, Rule
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.cost.usage import Unit, Usage
from aisoc_cost.settings import TokenCap, WindowSeconds

HOSTED = "openai/gpt-4o"
PRICED = Estimated(7, Price("a list", HOSTED, ()))
CALL = Evidence("c", Source.REPLY, Outcome.SUCCESS, 0, "aisoc-triage", resolved_model=HOSTED, usage=Usage(807, 96))


@pytest.mark.parametrize(
    "value", [-0.1, float("nan"), float("inf"), "NaN", "sNaN", "1e999", "free", None, True, [1], 10_001]
)
def test_what_is_no_report(value):
    assert reported_nano(value) is None


def test_float_text_is_rounded_once():
    assert [reported_nano(text) for text in ("0.00035999999999999997", "2.4e-05", "0.0", 10_000)] == [
        360_000,
        24_000,
        0,
        10**13,
    ]


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        *[("0", "$0.00"), ("12.3", "$12.30"), ("0.42", "$0.42"), ("0.0144", "$0.014"), ("0.0000135", "$0.000014")],
        *[("0.05", "$0.050"), ("0.0999", "$0.10"), ("0.00999", "$0.010"), ("0.999", "$1.00"), ("9.999", "$10.00")],
        *[("0.125", "$0.13"), ("1234567.891", "$1,234,567.89"), ("1e-9", "$0.000000001"), ("-0.5", "-$0.50")],
    ],
)
def test_two_decimals_or_two_significant_digits(usd, shown):
    assert wording.dollars(to_nano(Decimal(usd))) == shown


@given(st.integers(1, 10**16))
def test_a_positive_amount_is_shown_close_to_itself_and_never_as_zero(nano):
    assert abs(to_nano(Decimal(wording.dollars(nano)[1:].replace(",", ""))) - nano) <= min(nano * 0.05, 5_000_000)
    assert to_nano(Decimal(wording.exact(nano, 1))) == nano


CENTS = 420_000_000


@pytest.mark.parametrize(
    ("totals", "shown"),
    [
        (Totals(), "— (no calls in this window)"),
        (
            Totals(unpriced_count=1287, gateway_unpriced_count=1287),
            "— (not measured · 1,287 calls the gateway did not price)",
        ),
        (Totals(unpriced_count=3, failed_count=2), "— (not measured · 1 call not priced · 2 calls failed)"),
        (Totals(0, 1, unpriced_count=1, failed_count=1), "$0.00 (measured over 1 call · 1 call failed)"),
        (Totals(0, 1), "$0.00 (measured over 1 call)"),
        (Totals(CENTS, 1200, unpriced_count=87), "$0.42 (measured over 1,200 calls · 87 calls not priced)"),
        (Totals(0, 0, CENTS, 2), "~$0.42 (list-price estimate over 2 calls, not billed)"),
        (Totals(0, 0, CENTS, 2, 0, 2), "~$0.42 (estimate at the operator's price over 2 calls, not billed)"),
        (Totals(0, 0, CENTS, 2, 0, 1), "~$0.42 (estimate at list and operator's prices over 2 calls, not billed)"),
        (
            Totals(CENTS, 1, 2 * CENTS, 3, 1),
            "$0.42 (measured over 1 call · ~$0.84 list-price estimate over 3 calls, not billed · 1 call not priced)",
        ),
    ],
)
def test_the_wording_of_a_sum(totals, shown):
    assert str(wording.display(totals)) == shown


def test_a_figure_with_no_count_behind_it_is_a_dash_and_why():
    nothing = [wording.measured(Totals(5)), wording.estimated(Totals(0, 1, 5)), wording.unpriced(Totals(0, 1))]
    nothing += [wording.per_run(Average(5, 0)), wording.imputed(5, 0), wording.time_to_resolve(None, 0)]
    assert [str(shown) for shown in nothing] == [
        "— (no call was measured)",
        "— (no call was estimated)",
        "— (every call has a price)",
        "— (no run has a measured call)",
        "— (not estimable)",
        "— (no run from this period has been completed)",
    ]
    assert (wording.exact(5, 0), wording.exact(0, 1), wording.stated(None)) == ("", "0", None)


def test_the_wording_of_means_rates_and_changes():
    assert str(wording.per_run(Average(1, 3))) == "$0.000000001 (measured, mean of 3 runs)"
    assert str(wording.imputed(CENTS, 2)) == "~$0.42 (list-price estimate over 2 calls, not billed)"
    assert str(wording.time_to_resolve(90, 1)) == "1.5 min (mean of 1 run)"
    assert [wording.duration(s) for s in (0.25, 1, 3_600, 129_600)] == ["250 ms", "1.0 s", "1.0 h", "1.5 d"]
    assert wording.stated(1_500_000) == "0.0015 USD"
    assert Average().nano is None
    change = "1 call {}, from — (no calls in this window) to $0.00 (measured over 1 call)."
    assert wording.repriced(Totals(), Totals(0, 1), True) == change.format("would change")
    assert wording.repriced(Totals(), Totals(0, 1), False) == change.format("changed")
    assert str(wording.floors(Totals(floor_nano=CENTS, floor_count=1))) == "at least $0.42 (for 1 call not measured)"
    assert wording.rate("cache_read", Decimal("0.0750"), Unit.TOKENS) == "cache read: $0.075 per million tokens"
    assert wording.rate("web_searches", Decimal(10), Unit.USES) == "web searches: $10.00 per 1,000"
    assert [wording.inline(one) for one in (Totals(), Totals(0, 1))] == [
        "no calls in this window",
        "$0.00 measured over 1 call",
    ]
    assert [wording.repriced(Totals(), Totals(), dry) for dry in (True, False)] == [
        "No call would change.",
        "No call changed.",
    ]


def test_a_sum_in_a_sentence_keeps_its_counts_for_a_line_of_their_own():
    mixed = Totals(CENTS, 268, 2 * CENTS, 1, 12)
    assert wording.spent(mixed) == "$0.42 and ~$0.84"
    assert wording.counts(mixed) == "268 calls measured · 1 call estimated · 12 calls not measured"
    assert wording.spent(Totals(unpriced_count=1)) == "an unknown amount"


def test_calls_with_no_figure_are_summed_before_they_are_split():
    shown = wording.not_measured(Totals(unpriced_count=148, gateway_unpriced_count=111, failed_count=24))
    assert str(shown) == "— 148 calls (111 that the gateway did not price, 13 more with no price, 24 failed)"


def test_an_adjustments_sign_stands_apart_from_an_estimates_mark():
    assert wording.columns(Totals(CENTS, 1, -CENTS, 0), signed=True)[:3] == ("+$0.42", "+1", "- ~$0.42")


def test_a_change_has_an_arrow_and_no_sign():
    shown = wording.changes(Totals(-CENTS, -1, CENTS, 0, 2))
    assert [str(part) for part in shown] == ["▼ $0.42 (1 fewer call)", "▲ ~$0.42 ()", " (2 more calls)"]


@pytest.mark.parametrize(("share", "shown"), [(0, "0%"), (0.001, "<1%"), (0.416, "42%"), (0.999, ">99%"), (1, "100%")])
def test_a_share_is_never_rounded_to_none_or_all(share, shown):
    assert wording.percent(share) == shown


@pytest.mark.parametrize(
    ("kind", "meant"),
    [
        (Dollars, {" $1,250.50 ": Decimal("1250.50"), "1 000": 1000, "25": 25}),
        (TokenCap, {"1,000,000": 10**6, "1_000": 1000, "7": 7}),
        (WindowSeconds, {"7 days": 604_800, "1 Week": 604_800, "90min": 5400, "24h": 86_400, "86,400": 86_400}),
    ],
)
def test_amounts_are_read_as_people_type_them_and_never_guessed_at(kind, meant):
    read = TypeAdapter(kind).validate_python
    assert {typed: read(typed) for typed in meant} == meant
    for typed in ("25,00", "0,150", "1.000,50", "1 month", "500 ms", "-1", ""):
        with pytest.raises(ValidationError):
            read(typed)


def test_totals_keep_each_kind_apart():
    three = replace(CALL, call_count=3, latency_ms=30)
    parts = [
        Totals.of(Measured(5, Rule.REPORTED), three),
        Totals.of(PRICED, CALL),
        Totals.of(Estimated(11, Price(OPERATOR, HOSTED, ())), CALL),
        Totals.of(NotMeasured(Reason.NO_USAGE), replace(three, usage=None, latency_ms=None)),
    ]
    total = Totals.sum(parts)
    assert total == reduce(Totals.__add__, parts) == Totals(5, 3, 18, 2, 3, 1, 3 * 807, 3 * 96, 30, 3)
    assert parts[1].own_priced_count == 0
    assert Totals(latency_ms=3, timed_count=2).mean_latency_ms == 1.5
    assert Totals.sum([]) == Totals(*[0] * 10)
    assert total.calls == 8
    assert total.tokens == 3 * 903
    assert total.mean_latency_ms == 10
    assert Totals().mean_latency_ms is None
    with pytest.raises(TypeError):
        Measured(5, Rule.REPORTED) + PRICED


def test_what_is_unpriced_never_sorts_as_cheapest():
    most_expensive_first = [Totals(1, 1, 9, 1), Totals(0, 0, 9, 1), Totals(2, 1), Totals(0, 0, 0, 0, 1), Totals(0, 5)]
    mixed = [most_expensive_first[index] for index in (4, 2, 0, 3, 1)]
    assert sorted(mixed, key=lambda totals: totals.most_expensive_first) == most_expensive_first
