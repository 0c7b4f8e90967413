"""The rule that prices a call, the grounds for doubting a report, and how accounts of a call merge."""

from datetime import datetime
from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from aisoc_cost.cost import clock, merging
from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Doubt, Estimated, Measured, NotMeasured, Reason, Rule
from aisoc_cost.cost.usage import Usage
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.published import PriceList, bundled

HOSTED, LOCAL, DECLARED = "openai/gpt-4o", "ollama/qwen2:1.5b", "openai/Own-1"
HAIKU = "anthropic/claude-haiku-4-5"
NOW = clock.to_micros(datetime.fromisoformat("2027-01-02T12:00Z"))
USAGE = Usage(10_000, 1_000)
CALL = Evidence(
    "c", Source.REPLY, Outcome.SUCCESS, NOW, "aisoc-triage", resolved_model=HOSTED, via_gateway=True, usage=USAGE
)
MILLI = 1_000_000
FREE = Report(0, by_provider=True)
RELAYED = {"source": Source.CALLBACK, "unvouched": True}
price = partial(classify, prices=PriceBook(bundled()), self_hosted=SelfHosted(["OpenAI/own-*", "bare-name"]))


def cost_of(**differences):
    """Without the rates behind an estimate, or those that an unpriced call lacks."""
    cost = price(replace(CALL, **differences))
    if isinstance(cost, Measured):
        return cost
    return replace(cost, price=None) if isinstance(cost, Estimated) else replace(cost, missing=())


@pytest.mark.parametrize(
    ("differences", "cost"),
    [
        ({"cache_hit": True, "report": Report(5)}, Measured(0, Rule.CACHE_HIT)),
        ({"resolved_model": DECLARED, "report": Report(5)}, Measured(0, Rule.DECLARED_SELF_HOSTED)),
        ({"resolved_model": "azure/bare-name"}, Measured(0, Rule.DECLARED_SELF_HOSTED)),
        ({"resolved_model": DECLARED, "outcome": Outcome.FAILED}, NotMeasured(Reason.FAILED)),
        ({"report": Report(5)}, Measured(5, Rule.REPORTED)),
        ({"report": Report(5), "outcome": Outcome.FAILED}, Measured(5, Rule.REPORTED)),
        ({"report": Report(5), "resolved_model": LOCAL}, Measured(5, Rule.REPORTED)),
        ({"report": Report(5), "via_gateway": False}, Measured(5, Rule.REPORTED)),
        ({"outcome": Outcome.FAILED, "resolved_model": LOCAL}, NotMeasured(Reason.FAILED)),
        ({"outcome": Outcome.PENDING, "usage": None}, NotMeasured(Reason.IN_FLIGHT)),
        ({"outcome": Outcome.UNKNOWN, "usage": None}, NotMeasured(Reason.OUTCOME_UNKNOWN)),
        ({"outcome": Outcome.FAILED}, NotMeasured(Reason.FAILED, 35 * MILLI)),
        ({"resolved_model": LOCAL, "usage": None}, Measured(0, Rule.SELF_HOSTED)),
        ({"resolved_model": "Ollama_Chat/llama3"}, Measured(0, Rule.SELF_HOSTED)),
        ({"resolved_model": "ollama/gpt-oss:120b-cloud"}, NotMeasured(Reason.NO_PUBLISHED_PRICE)),
        ({"resolved_model": LOCAL, "via_gateway": False}, NotMeasured(Reason.BYPASSED_GATEWAY)),
        ({"resolved_model": DECLARED, "via_gateway": False}, NotMeasured(Reason.BYPASSED_GATEWAY)),
        ({}, Estimated(35 * MILLI, None)),
        ({"resolved_model": None}, NotMeasured(Reason.MODEL_UNKNOWN)),
        ({"usage": Usage(10_000, None)}, NotMeasured(Reason.NO_USAGE, 25 * MILLI)),
        ({"usage": None}, NotMeasured(Reason.NO_USAGE)),
        ({"usage": None, "at_least": Usage(0, 100)}, NotMeasured(Reason.NO_USAGE, MILLI)),
        ({"usage": replace(USAGE, service_tier="regional")}, NotMeasured(Reason.NO_PUBLISHED_PRICE, 35 * MILLI)),
        ({"usage": replace(USAGE, service_tier="flex")}, NotMeasured(Reason.NO_PUBLISHED_PRICE)),
        ({"usage": replace(USAGE, other={"new_tool_calls": 1})}, NotMeasured(Reason.NO_PUBLISHED_PRICE, 35 * MILLI)),
        ({"report": Report(5), "resolved_model": LOCAL, "uncounted": ("lookups",)}, Measured(5, Rule.REPORTED)),
        ({"report": FREE}, Measured(0, Rule.NOT_BILLED)),
        ({"report": FREE, "outcome": Outcome.FAILED, "usage": None}, NotMeasured(Reason.FAILED)),
        ({"uncounted": ("lookups",)}, NotMeasured(Reason.NO_USAGE, 35 * MILLI)),
        ({"uncounted": ("flex_tier",)}, NotMeasured(Reason.NO_USAGE)),
        ({"uncounted": ("lookups",), "report": Report(5, by_provider=True)}, Measured(5, Rule.REPORTED)),
        (
            {"usage": None, "miscounted": True, "report": Report(322 * 10**9)},
            NotMeasured(Reason.NO_USAGE, None, Doubt.IMPOSSIBLE_COUNTS),
        ),
        ({"historical_nano": 0, "resolved_model": LOCAL}, NotMeasured(Reason.RECORDED_BEFORE_PROVENANCE)),
    ],
)
def test_the_first_rule_that_matches_decides(differences, cost):
    assert cost_of(**differences) == cost


SEARCHES = replace(USAGE, other={"web_searches": 3})
LONG_CACHE = Usage(10_000, 1_000, cache_write=10_000, other={"cache_write_1h": 10_000})
ADVISED = Usage(11_000, 1_100, steps=(Usage(1_000, 100), replace(USAGE, model="claude-opus-4-8")))
COMPACTED = Usage(11_000, 1_100, steps=(USAGE, Usage(1_000, 100)))
TWICE_COMPACTED = Usage(21_000, 2_100, steps=(USAGE, USAGE, Usage(1_000, 100)))


@pytest.mark.parametrize(
    ("model", "usage", "report"),
    [
        (HAIKU, SEARCHES, Report(45 * MILLI)),
        (HAIKU, SEARCHES, Report(45 * MILLI + 2)),
        (HAIKU, SEARCHES, Report(40 * MILLI, original_nano=45 * MILLI)),
        (HAIKU, SEARCHES, Report(37 * MILLI, tools_nano=30 * MILLI)),
        (HAIKU, SEARCHES, Report(9 * MILLI, tools_nano=3 * MILLI, own_rates=True)),
        (HAIKU, SEARCHES, Report(15 * MILLI, by_provider=True)),
        (HAIKU, replace(SEARCHES, service_tier="us"), Report(46_500_000, tools_nano=30 * MILLI)),
        ("openai/acme-1", SEARCHES, Report(37 * MILLI, tools_nano=30 * MILLI)),
        (HAIKU, LONG_CACHE, Report(25 * MILLI)),
        (HAIKU, LONG_CACHE, Report(17_500_000, own_rates=True)),
        (HAIKU, COMPACTED, Report(16_500_000)),
        (HAIKU, ADVISED, Report(76_500_000)),
        ("openai/gpt-5.6", USAGE, Report(60 * MILLI, own_rates=True)),
        ("openai/gpt-5.6", USAGE, Report(61 * MILLI)),
    ],
)
def test_a_report_that_nothing_shows_to_be_wrong_stays_measured(model, usage, report):
    assert cost_of(resolved_model=model, usage=usage, report=report) == Measured(report.nano, Rule.REPORTED)


@pytest.mark.parametrize(
    ("model", "usage", "report", "nano", "ground"),
    [
        (HAIKU, SEARCHES, Report(15 * MILLI), 45 * MILLI, Doubt.EXTRA_CHARGES),
        (HAIKU, SEARCHES, Report(45 * MILLI + 3), 45 * MILLI, Doubt.EXTRA_CHARGES),
        (HAIKU, SEARCHES, Report(25 * MILLI, tools_nano=10 * MILLI), 45 * MILLI, Doubt.EXTRA_CHARGES),
        (HAIKU, SEARCHES, Report(5 * MILLI, tools_nano=0, own_rates=True), 45 * MILLI, Doubt.EXTRA_CHARGES),
        (HAIKU, LONG_CACHE, Report(17_500_000), 25 * MILLI, Doubt.EXTRA_CHARGES),
        (HAIKU, replace(USAGE, cache_read=5_000), Report(15 * MILLI), 10_500_000, Doubt.EXTRA_CHARGES),
        (HAIKU, TWICE_COMPACTED, Report(1_500_000), 31_500_000, Doubt.EXTRA_CHARGES),
        (HAIKU, COMPACTED, Report(1_500_000), 16_500_000, Doubt.EXTRA_CHARGES),
        (HAIKU, ADVISED, Report(16_500_000), 76_500_000, Doubt.EXTRA_CHARGES),
        (HAIKU, USAGE, Report(25 * MILLI, tools_nano=10 * MILLI), 15 * MILLI, Doubt.EXTRA_CHARGES),
        ("openai/gpt-5", replace(USAGE, service_tier="flex"), Report(22_500_000), 11_250_000, Doubt.EXTRA_CHARGES),
        (
            "openai/gpt-audio",
            replace(USAGE, other={"output_audio": 1_000}),
            Report(35 * MILLI),
            89 * MILLI,
            Doubt.EXTRA_CHARGES,
        ),
        ("openai/gpt-5.6", USAGE, Report(60 * MILLI), 80 * MILLI, Doubt.OLD_PRICE),
        ("openai/gpt-5.6", USAGE, Report(60_500_000), 80 * MILLI, Doubt.OLD_PRICE),
        ("openai/gpt-5.6", SEARCHES, Report(90 * MILLI, tools_nano=30 * MILLI), 110 * MILLI, Doubt.OLD_PRICE),
        ("openai/gpt-5.6", USAGE, Report(54 * MILLI, original_nano=60 * MILLI), 80 * MILLI, Doubt.OLD_PRICE),
    ],
)
def test_a_doubted_report_gives_way_to_an_estimate(model, usage, report, nano, ground):
    assert cost_of(resolved_model=model, usage=usage, report=report) == Estimated(nano, None, ground)


def test_a_doubted_report_with_no_estimate_leaves_a_floor_unless_it_was_a_guess():
    unrated = cost_of(usage=replace(USAGE, other={"code_sessions": 1}), report=Report(65, tools_nano=30))
    assert unrated == NotMeasured(Reason.NO_PUBLISHED_PRICE, 35, Doubt.EXTRA_CHARGES)
    guessed = cost_of(usage=None, report=Report(5), guessed=True)
    assert guessed == NotMeasured(Reason.NO_USAGE, None, Doubt.GUESSED_COUNTS)
    for differences in ({"outcome": Outcome.FAILED}, {"resolved_model": None}):
        assert cost_of(usage=None, report=Report(5), guessed=True, **differences).doubt == Doubt.GUESSED_COUNTS


def test_a_floor_includes_the_fees_that_can_be_counted():
    usage = replace(USAGE, other={"web_searches": 3, "code_sessions": 1})
    for report in (None, Report(15 * MILLI)):
        assert cost_of(resolved_model=HAIKU, usage=usage, report=report).floor == 45 * MILLI


def test_a_unit_that_no_gateway_prices_is_a_ground_for_doubt():
    usage = Usage(10_000, 1_000, cache_write=10_000, other={"cache_write_12h": 10_000})
    assert cost_of(resolved_model=HAIKU, usage=usage, report=Report(5)).doubt == Doubt.EXTRA_CHARGES


@pytest.mark.parametrize(
    ("model", "fees", "report", "ground"),
    [
        ("openai/acme-1", {"web_searches": 1, "storage_searches": 1}, Report(9, tools_nano=5), Doubt.EXTRA_CHARGES),
        ("openai/acme-search-preview", {}, Report(9), Doubt.EXTRA_CHARGES),
        ("openai/acme-search-preview", {}, Report(9, tools_nano=5), None),
        (None, {}, Report(9), None),
    ],
)
def test_a_report_must_show_a_fee_that_the_list_has_no_rate_for(model, fees, report, ground):
    call = replace(CALL, resolved_model=model, usage=replace(USAGE, other=fees), report=report)
    assert PriceBook(bundled()).doubt(call) == ground


def test_a_report_with_no_counts_beside_it_is_believed():
    assert cost_of(usage=None, report=Report(5)) == Measured(5, Rule.REPORTED)


@pytest.mark.parametrize(("started_at", "ground"), [(NOW - 1, None), (NOW, Doubt.OLD_PRICE)])
def test_a_report_is_an_old_price_from_the_instant_that_the_price_changed(started_at, ground):
    cards = [Card("v", HOSTED, {"input": Decimal(usd)}, since) for usd, since in ((2, NOW), (1, 0))]
    book = PriceBook(PriceList("v", {HOSTED: cards}, {HOSTED: HOSTED}))
    assert book.doubt(replace(CALL, started_at=started_at, usage=Usage(1_000, 0), report=Report(MILLI))) == ground


def test_an_unpriced_call_names_the_rate_that_it_lacks():
    assert "new_tool_calls" in repr(price(replace(CALL, usage=replace(USAGE, other={"new_tool_calls": 1}))).missing)


def maybe(*values):
    return st.sampled_from([None, *values])


accounts = st.builds(
    Evidence,
    st.just("c"),
    st.sampled_from(Source),
    st.sampled_from(Outcome),
    st.integers(NOW, NOW + 1),
    st.sampled_from("ab"),
    run_id=maybe("r", "s"),
    user=maybe("ada"),
    latency_ms=maybe(0, 9),
    resolved_model=maybe(HAIKU, LOCAL, DECLARED),
    via_gateway=st.booleans(),
    cache_hit=maybe(True),
    usage=maybe(USAGE, SEARCHES, Usage(1, 1), replace(USAGE, other={"code_sessions": 1})),
    report=maybe(Report(1), Report(15 * MILLI)),
    guessed=st.booleans(),
)


def merged(*pieces):
    kept = []
    for piece in pieces:
        kept = merging.add(kept, piece) or kept
    return merging.resolve(kept, price)


def amount(cost):
    return cost.reported if isinstance(cost, Measured) else cost.priced if isinstance(cost, Estimated) else -1


@given(
    st.lists(
        accounts,
        min_size=1,
        max_size=6,
        unique_by=lambda one: (one.source, one.outcome == Outcome.SUCCESS or one.latency_ms),
    ),
    st.randoms(),
)
def test_accounts_of_a_call_merge_alike_in_any_order_and_any_number_of_times(pieces, chance):
    again = pieces + chance.choices(pieces, k=3)
    chance.shuffle(again)
    assert merged(*again) == merged(*pieces)


@given(accounts, st.sampled_from([Source.IMPORT, Source.REPLY, Source.CALLBACK]), accounts)
def test_an_ingest_key_can_neither_lower_a_cost_nor_move_a_call(trusted, source, reported):
    trusted = replace(trusted, source=source)
    evidence, cost = merged(trusted, replace(reported, source=Source.BATCH))
    assert amount(cost) >= amount(price(trusted))
    assert evidence.started_at == trusted.started_at


def test_an_ingest_key_cannot_lower_its_own_report_by_the_other_route():
    for first, second in (({"source": Source.BATCH}, RELAYED), (RELAYED, {"source": Source.BATCH})):
        _, cost = merged(replace(CALL, report=Report(50), **first), replace(CALL, cache_hit=True, usage=None, **second))
        assert cost == Measured(50, Rule.REPORTED)


def test_the_first_of_two_different_successes_from_one_sender_stands():
    assert merging.add([CALL], replace(CALL, report=Report(90))) is None
    assert merging.add([CALL], replace(CALL, key_id="rotated")) == [CALL]
    assert merging.add([replace(CALL, outcome=Outcome.FAILED)], CALL) == [CALL]


def test_a_callback_adds_its_report_and_erases_nothing_that_the_reply_showed():
    reply = replace(CALL, resolved_model=HAIKU, usage=SEARCHES, run_id="r")
    callback = replace(reply, source=Source.CALLBACK, started_at=1, model="fallback", usage=USAGE, user="other")
    evidence, cost = merged(reply, replace(callback, report=Report(15 * MILLI)))
    assert (cost.priced, cost.doubt) == (45 * MILLI, Doubt.EXTRA_CHARGES)
    assert evidence.sources == {
        "labels": Source.REPLY,
        "usage": Source.REPLY,
        "model": Source.CALLBACK,
        "report": Source.CALLBACK,
    }
    assert replace(evidence, source=Source.REPLY, sources=None, report=None) == reply


def test_a_failed_attempt_fills_no_gap_in_a_success():
    failure = replace(CALL, source=Source.CALLBACK, outcome=Outcome.FAILED, resolved_model=LOCAL, latency_ms=4)
    evidence, _ = merged(failure, CALL)
    assert (evidence.outcome, evidence.resolved_model, evidence.latency_ms) == (Outcome.SUCCESS, HOSTED, None)


def test_either_account_can_say_that_the_counts_were_guessed():
    callback = replace(CALL, source=Source.CALLBACK, report=Report(5))
    cut = replace(CALL, outcome=Outcome.UNKNOWN, usage=None, guessed=True, at_least=Usage(10_000, 0))
    assert merged(cut, callback)[1] == NotMeasured(Reason.NO_USAGE, 25 * MILLI, Doubt.GUESSED_COUNTS)
    assert merged(CALL, replace(callback, guessed=True, usage=None))[1].state == "not_measured"
    left_after_the_counts = replace(callback, outcome=Outcome.CANCELLED, guessed=True, usage=None)
    assert merged(CALL, left_after_the_counts)[1].priced == 35 * MILLI


def test_a_report_fills_the_labels_that_a_gateways_record_lacks():
    callback = replace(CALL, source=Source.CALLBACK, key_id="gateway", run_id="r", report=Report(5))
    evidence, cost = merged(
        callback, replace(CALL, source=Source.BATCH, key_id="k", run_id="s", user="ada", cache_hit=True)
    )
    assert (evidence.key_id, evidence.run_id, evidence.user) == ("k", "r", "ada")
    assert cost == Measured(5, Rule.REPORTED)


def test_each_part_of_the_result_comes_from_the_account_that_has_it():
    bare = replace(CALL, resolved_model=None, via_gateway=False)
    parts = {"resolved_model": HAIKU, "via_gateway": True, "named_by_reply": True, "response_id": "r", "latency_ms": 0}
    evidence, _ = merged(bare, replace(bare, source=Source.CALLBACK, **parts))
    assert evidence == replace(bare, source=Source.CALLBACK, sources=evidence.sources, **parts)


def test_the_providers_own_cost_wins_over_the_gateways():
    callback = replace(CALL, source=Source.CALLBACK, report=Report(9))
    assert merged(replace(CALL, report=Report(5, by_provider=True)), callback)[1].reported == 5


@pytest.mark.parametrize(
    ("source", "usage", "believed"),
    [
        (Source.BATCH, SEARCHES, True),
        (Source.BATCH, replace(SEARCHES, input=20_000), False),
        (Source.CALLBACK, replace(SEARCHES, input=20_000), True),
        (Source.CALLBACK, replace(USAGE, input=20_000), False),
    ],
)
def test_more_detail_wins_unless_a_less_trusted_account_changes_the_counts(source, usage, believed):
    reply = replace(CALL, resolved_model=HAIKU)
    evidence, _ = merged(reply, replace(reply, source=source, usage=usage))
    assert evidence.usage == (usage if believed else USAGE)
