"""Why spend changed: planted causes come first, and the parts add up."""

import json
import random
import re

import pytest
from harness import estimated, measured
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.cost import causes
from aisoc_cost.cost.causes import Cause, Cell, Weights
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals

RATES = {"gpt-4o-mini": (0.15, 0.075, 0.6), "gpt-4.1": (2, 0.5, 8), "gpt-4o": (2.5, 1.25, 10), "o1": (15, 7.5, 60)}
TIERS = st.sampled_from([None, "priority"])
FIELDS = ("total_cost_usd", "estimated_cost_usd", "measured_call_count", "estimated_call_count", "unpriced_call_count")


def call(chance, month, model=None, cached=0.8, size=1, markup=1, **more):
    model = model or chance.choice(["gpt-4o-mini", "gpt-4.1", "gpt-4o"])
    asked, answered = size * chance.randint(20_000, 40_000), size * chance.randint(200, 600)
    read, rates = int(asked * cached), RATES[model]
    usd = markup * ((asked - read) * rates[0] + read * rates[1] + answered * rates[2]) / 1e6
    counts = {"input_tokens": asked, "cache_read_tokens": read, "output_tokens": answered}
    labels = {"user": chance.choice("abc"), "started_at": f"2026-{month}-{chance.randint(1, 28):02}T12:00:00Z"}
    return measured(usd, **{"resolved_model": f"openai/{model}"} | counts | labels | more)


def unless(model, chance, **planted):
    """An ordinary call, but for those to one model."""
    chosen = chance.choice(["gpt-4o-mini", "gpt-4.1", "gpt-4o"])
    return call(chance, 11, **{"model": chosen} | (planted if chosen == model else {}))


PLANTS = {
    "model_mix": lambda chance: [call(chance, 11, "o1" if chance.random() < 0.15 else None) for _ in range(300)],
    "calls": lambda chance: (
        [call(chance, 11) for _ in range(300)]
        + [call(chance, 11, "gpt-4o", user="b", run_id="loop") for _ in range(200)]
    ),
    "caching": lambda chance: [call(chance, 11, cached=0) for _ in range(300)],
    "service_tier": lambda chance: [unless("gpt-4o", chance, markup=1.7, service_tier="priority") for _ in range(300)],
    "price": lambda chance: [unless("gpt-4o", chance, markup=2) for _ in range(300)],
    "tokens_per_call": lambda chance: [unless("gpt-4o", chance, size=2) for _ in range(300)],
    "coverage": lambda chance: [unless("gpt-4o", chance, reported_cost_usd=0, service_tier="new") for _ in range(300)],
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cause", PLANTS)
def test_the_planted_cause_comes_first(tenant, cause, seed):
    chance = random.Random(seed)
    tenant.report(*[call(chance, 10) for _ in range(chance.randint(285, 315))], *PLANTS[cause](chance))
    found = tenant.read("/costs/change", month="2026-11")
    assert found["parts"][0]["cause"] == cause
    for field in FIELDS:
        assert sum(round(part[field] * 1e9) for part in found["parts"]) == round(found["change"][field] * 1e9)


def test_replies_from_the_gateways_cache_are_no_change_in_price(tenant):
    chance = random.Random(1)
    hits = [unless("gpt-4o", chance, cache_hit=True, reported_cost_usd=0, cache_read_tokens=0) for _ in range(300)]
    tenant.report(*[call(chance, 10) for _ in range(300)], *hits)
    parts = {part["cause"]: part["total_cost_usd"] for part in tenant.read("/costs/change", month="2026-11")["parts"]}
    assert next(iter(parts)) == "caching"
    assert parts["caching"] < -4
    assert abs(parts["price"]) < 0.001


def test_a_loop_is_named_by_the_route_the_command_and_the_page(tenant):
    chance = random.Random(1)
    tenant.report(*[call(chance, 10) for _ in range(300)], *PLANTS["calls"](chance))
    found = tenant.read("/costs/change", month="2026-11")
    firsts = {
        name: next(one["by"][name] for one in found["movers"] if name in one["by"]) for name in ("user", "run_id")
    }
    assert firsts == {"user": "b", "run_id": "loop"}
    assert json.loads(tenant.cli("report", "--why", "--month", "2026-11", "--json")) == found
    assert found["summary"] in tenant.cli("report", "--why", "--month", "2026-11")
    page = tenant.get("/costs/change", params={"month": "2026-11"}).text
    assert re.fullmatch(r"Measured spend rose by \S+ The main cause was making more calls\.", found["summary"])
    assert found["summary"] in page.replace("</strong>", "")
    others = tenant.read("/costs/change", month="2026-11", user="a")
    assert "loop" not in json.dumps(others)
    same = tenant.read("/costs/change", month="2026-11", against_month="2026-11")
    assert (same["summary"], same["movers"]) == ("No priced spend changed.", [])


def test_a_move_from_a_measured_model_to_an_estimated_one_is_a_rise_from_the_change_of_model(tenant):
    opus = {"model": "claude-opus-5", "provider": "anthropic", "input_tokens": 144_000, "output_tokens": 10_000}
    tenant.report(
        *[measured(0.01, started_at="2026-10-05T12:00:00Z") for _ in range(100)],
        *[estimated(**opus, started_at="2026-11-05T12:00:00Z") for _ in range(100)],
    )
    found = tenant.read("/costs/change", month="2026-11")
    assert found["summary"] == (
        "Spend rose: estimated spend rose by ~$97.00, and measured spend fell by $1.00."
        " The main cause was moving calls from gpt-4o-mini to claude-opus-5."
    )
    first = found["parts"][0]
    assert first["cause"] == "model_mix"
    assert (first["total_cost_usd"], first["estimated_cost_usd"]) == (-1, 97)


def test_a_move_to_another_tier_names_both_tiers(tenant):
    tenant.report(
        *[estimated(model="gpt-4.1", started_at="2026-11-05T12:00:00Z") for _ in range(100)],
        *[estimated(model="gpt-4.1", service_tier="priority", started_at="2026-12-05T12:00:00Z") for _ in range(100)],
    )
    assert tenant.read("/costs/change", month="2026-12")["summary"] == (
        "Estimated spend rose by ~$0.36."
        " All of that came from moving calls from the standard tier to the priority tier."
    )


def test_calls_that_grew_as_they_became_estimates_are_a_rise(tenant):
    tenant.report(
        *[measured(0.00036, started_at="2026-10-05T12:00:00Z") for _ in range(100)],
        *[estimated(input_tokens=12_000, output_tokens=3_000, started_at="2026-11-05T12:00:00Z") for _ in range(100)],
    )
    summary = tenant.read("/costs/change", month="2026-11")["summary"]
    assert summary.startswith("Spend rose: ")
    assert summary.endswith("The main cause was using more tokens in each call.")


def test_a_move_to_a_model_with_no_price_is_no_saving():
    before = {Cell("a", State.MEASURED): Totals(100, 10)}
    after = {Cell("a", State.MEASURED): Totals(40, 4), Cell("b", State.NOT_MEASURED): Totals(unpriced_count=6)}
    parts = causes.split(before, after, lambda _: Weights())
    assert parts.pop(Cause.COVERAGE) == Totals(-60, -6, unpriced_count=6)
    assert set(parts.values()) == {Totals()}


@st.composite
def cells(draw):
    found = {}
    for cell in draw(
        st.sets(st.builds(Cell, st.sampled_from(["a", "b", None]), st.sampled_from(State), st.booleans(), TIERS))
    ):
        nano, calls, asked = draw(st.integers(0, 10**12)), draw(st.integers(1, 999)), draw(st.integers(0, 10**6))
        money = {State.MEASURED: (nano, calls), State.ESTIMATED: (0, 0, nano, calls)}.get(
            cell.state, (0, 0, 0, 0, calls)
        )
        found[cell] = Totals(*money, input_tokens=asked, cache_read_tokens=draw(st.integers(0, asked)))
    return found


@given(cells(), cells())
def test_the_parts_add_up_exactly(before, after):
    whole = Totals.sum(causes.split(before, after, lambda _: Weights()).values())
    change = Totals.sum(after.values()) - Totals.sum(before.values())
    for field in ("measured_nano", "estimated_nano", "measured_count", "estimated_count", "unpriced_count"):
        assert getattr(whole, field) == getattr(change, field)
