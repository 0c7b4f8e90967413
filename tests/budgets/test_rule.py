"""The rule for admission, and the meter that spares it most queries."""

import random

import pytest
from harness import ago, estimated, measured
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.budgets import standing
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.meter import Meter
from aisoc_cost.budgets.policy import Allowance, Budget, Policy, for_run
from aisoc_cost.budgets.rule import Amount, Coverage, Minute, judge
from aisoc_cost.cost import clock
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.write.open_calls import Hold

NAMES = [("tenant", "day"), ("tenant", "month"), ("each:user", "day"), ("user:ada", "day"), ("user:bo", "month")]
NAMES += [("tag:env=prod", "day"), ("each:key", "day")]
labels = st.tuples(
    st.sampled_from("jk"), st.sampled_from(["ada", "bo", None]), st.sampled_from([None, {"env": "prod"}])
)
calls = st.lists(st.tuples(st.integers(1, 40), labels), max_size=30)


@given(st.lists(st.integers(0, 100), min_size=len(NAMES), max_size=len(NAMES)), calls, st.randoms())
def test_only_spend_refuses_and_no_cap_is_overshot_by_a_whole_call(caps, wanted, chance):
    pairs = zip(NAMES, caps, strict=True)
    policy = Policy(Budget.of(1, covers, Caps(hard_tokens=cap, window=window)) for (covers, window), cap in pairs)
    waiting = [(Hold(0, tokens, hosted=True), Coverage.of(policy.covering(*labels))) for tokens, labels in wanted]
    spent = {one: Amount() for _, coverage in waiting for one in coverage.capped}
    assert not any(one.value == "ada" and one.budget.is_for_each for one in spent)
    in_flight, largest = [], dict.fromkeys(spent, 0)
    while waiting or in_flight:
        held = {one: Amount(0, sum(hold.tokens for hold, drawn in in_flight if one in drawn.capped)) for one in spent}
        judged, waiting = zip(waiting, list(judge(waiting, spent, held, {})), strict=True), []
        for call, found in judged:
            for refused in (firm := [one for one in found if not one.must_wait]):
                assert refused.allowance in call[1].capped
                assert spent[refused.allowance].tokens >= refused.allowance.caps.hard_tokens
            if not firm:
                (waiting if found else in_flight).append(call)
        assert in_flight or not waiting, "a call waits for nothing"
        if in_flight:
            hold, drawn = in_flight.pop(chance.randrange(len(in_flight)))
            cost = chance.randint(1, hold.tokens)
            spent |= {one: spent[one].plus(Amount(0, cost)) for one in drawn.capped}
            largest |= {one: max(largest[one], cost) for one in drawn.capped}
    for one, amount in spent.items():
        assert not amount.tokens or amount.tokens - largest[one] < one.caps.hard_tokens


def test_the_meter_is_exact_unless_an_allowance_surely_has_room(server, tenant):
    chance, meter, users, bounded = random.Random(1), Meter(), ("ada", "bo", None), 0
    with server.database.read() as db:
        each = Budget.of(tenants.named(db, tenant.name).id, "each:user", Caps(hard_usd=6, hard_tokens=40_000))
    hold, asked = Hold(10**8, 100), [Allowance(each, user) for user in users]
    for _ in range(40):
        labels = {"user": chance.choice(users), "started_at": ago(hours=chance.choice([0, 5, 30]))}
        if chance.random() < 0.2:
            tenant.write("/prices", {"model": "openai/gpt-4o-mini", "input": chance.choice([0, 300, 900])}, "PUT")
        else:
            tenant.report(measured(chance.random(), **labels), estimated(**labels))
        with server.database.read() as db:
            spent, _ = meter.read(
                db, tenants.named(db, tenant.name), [(hold, [one]) for one in asked], now := clock.now()
            )
            for true in standing.read(db, asked, now):
                if true.allowance in spent:
                    assert spent[true.allowance] == true.used
                else:
                    assert not true.used.plus(hold).reaches(each.caps)
                    bounded += 1
    assert 10 < bounded < 110, "both the bound and the exact reading were tried"


def verdicts(caps, *holds, spent=None, held=None, run_id=None, minute=None):
    allowances = Policy([Budget.of(1, "tenant", Caps(**caps))]).covering("k", None, None)
    coverage = Coverage.of(allowances := allowances + for_run(allowances, run_id))
    amounts = [dict.fromkeys(allowances, amount or Amount()) for amount in (spent, held)]
    minutes = {limit.account: minute or Minute() for limit in coverage.rate_limits}
    found = [next(iter(each), None) for each in judge([(hold, coverage) for hold in holds], *amounts, minutes)]
    return ["admit" if one is None else "wait" if one.must_wait else (one.cause, one.allowance.value) for one in found]


def test_a_rate_limit_covers_self_hosted_calls_and_waits_only_for_held_tokens():
    own = Hold(tokens=6)
    assert verdicts({"rpm": 3, "hard_usd": 0}, own, own, minute=Minute(2)) == ["admit", ("call_rate", None)]
    assert verdicts({"tpm": 10}, own, own, own) == ["admit", "admit", "wait"]
    assert verdicts({"tpm": 10}, own, minute=Minute(used=9, held=1)) == ["wait"]
    assert verdicts({"tpm": 10}, own, minute=Minute(used=10)) == [("token_rate", None)]


def test_a_batch_may_take_a_cap_to_nine_tenths_and_no_further():
    batches = (Hold(0, tokens, hosted=True, lasting=True) for tokens in (61, 60, 1))
    too_large = ("large_batch", None)
    found = verdicts({"hard_tokens": 100}, *batches, spent=Amount(0, 20), held=Amount(0, 10))
    assert found == [too_large, "admit", too_large]


def test_holds_make_a_call_wait_and_spend_refuses_it():
    cap, half = {"hard_usd": "0.00000001"}, Hold(5, hosted=True)
    assert verdicts(cap, half, half, half) == ["admit", "admit", "wait"]
    assert verdicts(cap, half, spent=Amount(9)) == ["admit"]
    assert verdicts(cap, half, spent=Amount(9), held=Amount(1)) == ["wait"]
    assert verdicts(cap, half, spent=Amount(10)) == [("hard_cap", None)]
    assert verdicts({"hard_tokens": 3}, half, spent=Amount(0, 3)) == [("token_cap", None)]
    assert verdicts({"run_usd": "0.00000001"}, half, spent=Amount(10), run_id="r") == [("run_cap", "r")]
    assert Amount(1, 2).plus(Amount(4, 8)) == Amount(5, 10)
    assert Amount.of(Totals(1, 1, 2, 1, 1, input_tokens=8, output_tokens=16, floor_nano=4, floor_tokens=32)) == Amount(
        7, 56
    )


@pytest.mark.parametrize(
    ("caps", "priced", "wildcard", "refused"),
    [
        ({"hard_usd": 1}, False, True, True),
        ({"hard_usd": 1}, False, False, False),
        ({"hard_usd": 1, "unpriced": "allow"}, False, True, False),
        ({"hard_tokens": 1}, False, True, False),
        ({"unpriced": "refuse"}, False, False, True),
        ({"unpriced": "refuse"}, True, False, False),
    ],
)
def test_when_a_model_with_no_price_is_refused(caps, priced, wildcard, refused):
    hold = Hold(hosted=True, priced=priced, unpriced_wildcard=wildcard)
    assert verdicts(caps, hold) == [("unpriced_model", None) if refused else "admit"]
