"""What nobody has met yet leaves no figure: an unknown count in a reply, or an unknown tool in a request."""

import copy
import json
from decimal import Decimal

import billing
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Report
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.money import to_nano
from aisoc_cost.cost.states import Estimated, Measured, NotMeasured
from aisoc_cost.dialects import routes
from aisoc_cost.dialects.request import Request
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.published import bundled

BOOK = PriceBook(bundled())


def cost_of(case, stream, pinned):
    """Unless it is pinned, the gateway has priced the call as it was before anything was added to it."""
    path, body = billing.sent(case, "m", "any", stream)
    path, _, query = path.partition("?")
    route = routes.find("POST", path)
    request = Request(route, json.dumps(body).encode(), {}, route.api.keys, query)
    played = billing.reply(path, case["reply"], body).body
    pieces = [json.dumps(played)] if isinstance(played, dict) else [played] if isinstance(played, str) else played
    reader = request.reader(200, {"content-type": "text/event-stream" if stream else "application/json"})
    reader.feed("".join(piece for piece in pieces if isinstance(piece, str)).encode())
    reader.finish()
    call = reader.evidence(sample_call(case["model"]), 1, provider=case["model"].partition("/")[0])
    if not pinned and call.report is None:
        call = replace(call, via_gateway=True, report=Report(true_cost(case)))
    return classify(call, BOOK, SelfHosted()), call


def true_cost(case):
    return to_nano(Decimal(str(case["expect"]["cost_usd"])))


def good_calls():
    """Those with a figure that rests on their counts. A charge that the provider states always holds."""
    for case in billing.CASES:
        if case["expect"]["cost_usd"] and not case["name"].endswith("as-chat"):
            for stream, pinned in ((stream, pinned) for stream in case["streamed"] for pinned in (False, True)):
                cost, call = cost_of(case, stream, pinned)
                if isinstance(cost, Measured | Estimated) and not (call.report and call.report.by_provider):
                    yield case, stream, pinned


GOOD = list(good_calls())
names = st.builds(
    "{}_{}".format,
    st.sampled_from(["lookup", "input_hologram", "output", "cache", "agent", "realtime"]),
    st.sampled_from(["units", "tokens_v2", "calls", "bytes", "seconds", "Count"]),
)


def objects_in(block):
    """The block, and each object in it that holds counts."""
    yield block
    for key, value in block.items():
        if isinstance(value, dict) and "cost" not in key:
            yield from objects_in(value)
        elif key == "iterations":
            yield from value


def test_most_cases_are_good_ones():
    assert len({case["name"] for case, _, _ in GOOD}) >= 30


@settings(max_examples=400)
@given(st.sampled_from(GOOD), names, st.integers(1, 10**6) | st.floats(0.01, 100), st.booleans(), st.data())
def test_a_count_that_we_do_not_know_leaves_no_figure(good, name, count, nested, data):
    case, stream, pinned = copy.deepcopy(good)
    data.draw(st.sampled_from(list(objects_in(case["reply"]["usage"]))))[name] = {"used": count} if nested else count
    assert isinstance(cost_of(case, stream, pinned)[0], NotMeasured)


@settings(max_examples=300)
@given(st.sampled_from(GOOD), names, st.booleans())
def test_a_providers_tool_that_we_do_not_know_leaves_no_figure(good, name, first):
    case, stream, pinned = copy.deepcopy(good)
    tool, offered = {name: {}} if "{model}" in case["route"] else {"type": name}, case["request"].get("tools", [])
    case["request"]["tools"] = [tool, *offered] if first else [*offered, tool]
    assert isinstance(cost_of(case, stream, pinned)[0], NotMeasured)


def test_the_callers_own_tools_change_nothing():
    for case, stream, pinned in copy.deepcopy(GOOD):
        before = cost_of(case, stream, pinned)[0]
        own = {"functionDeclarations": []} if "{model}" in case["route"] else {"type": "function", "name": "lookup"}
        case["request"]["tools"] = [*case["request"].get("tools", []), own]
        assert cost_of(case, stream, pinned)[0] == before, case["name"]
