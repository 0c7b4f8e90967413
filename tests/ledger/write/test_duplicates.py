"""Which traced calls are repeats, for each order and grouping in which accounts can arrive."""

from itertools import permutations

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import CLOCK_SKEW
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.traced import TracedCall, combine, conversation_span
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.write import duplicates
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.settings import Settings

NOW = clock.now()


def seen(call_id, span, parent=None, at=NOW, **more):
    return TracedCall(call_id, Source.TRACE, Outcome.SUCCESS, at, "m", span=span, parent=parent, **more)


def event(call_id, span, at=NOW, run_id="chat"):
    return seen(call_id, span, conversation_span(run_id), at, is_event=True, run_id=run_id)


def account(call_id, source=Source.REPLY, at=NOW, **more):
    return Evidence(call_id, source, Outcome.SUCCESS, at, "m", **more)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    opened = Database.open(Settings(data_dir=tmp_path_factory.mktemp("duplicates"), database_url=None))
    yield opened
    opened.close()


def kept(database, *batches, prune_before=None):
    """The ids that the ledger has once each batch is filed. An id that starts with `their` is another tenant's."""
    with database.engine.connect() as db:
        db.exec_driver_sql("BEGIN")
        ours, theirs, filer = tenants.ensure(db, "ours").id, tenants.ensure(db, "theirs").id, Filer(SelfHosted())
        for batch in batches:
            filer.file(db, [(theirs if call.call_id.startswith("their") else ours, call) for call in batch])
            if prune_before:
                duplicates.prune(db, ours, prune_before)
        found = set(db.scalars(select(calls.c.call_id)))
        db.exec_driver_sql("ROLLBACK")
    return found


@pytest.mark.parametrize(
    ("accounts", "expected"),
    [
        ([seen("outer", 1), seen("inner", 2, 1)], {"inner"}),
        ([seen("outer", 1, response_id="r"), seen("inner", 2, 1)], {"outer"}),
        ([seen("outer", 1, response_id="r"), seen("inner", 2, 1, response_id="s")], {"outer", "inner"}),
        ([seen("one", 2, 1), seen("other", 3, 1)], {"one", "other"}),
        ([seen("outer", 1), seen("inner", 2, 1, skipped=True)], set()),
        ([seen("their outer", 1), seen("inner", 2, 1)], {"their outer", "inner"}),
        ([seen("span", 1, response_id="r"), account("sdk", Source.BATCH, response_id="r")], {"sdk"}),
        ([seen("span", 1, response_id="r"), account("sdk", Source.BATCH, response_id="s")], {"span", "sdk"}),
        ([seen("span", 1, response_id="r"), account("theirs", response_id="r")], {"span", "theirs"}),
        ([event("event", 1), account("proxied", run_id="chat")], {"proxied"}),
        ([event("event", 1, NOW - CLOCK_SKEW), account("proxied", run_id="chat")], {"proxied"}),
        ([event("event", 1), account("proxied", run_id="other")], {"event", "proxied"}),
        ([event("event", 1), account("sdk", Source.BATCH, run_id="chat")], {"event", "sdk"}),
        ([event("event", 1), account("theirs", run_id="chat")], {"event", "theirs"}),
        ([seen("span", 1, run_id="chat"), account("proxied", run_id="chat")], {"span", "proxied"}),
    ],
)
def test_each_call_is_kept_once_in_any_order(database, accounts, expected):
    for order in permutations(accounts):
        assert kept(database, *([one] for one in order)) == expected


def test_a_span_and_its_account_that_arrive_together_are_one_call(database):
    assert kept(database, [seen("span", 1, response_id="r"), account("sdk", Source.BATCH, response_id="r")]) == {"sdk"}


def test_an_account_replaces_its_span_when_it_arrives_among_other_spans(database):
    later = [account("sdk", Source.BATCH, response_id="r"), seen("other", 2)]
    assert kept(database, [seen("span", 1, response_id="r")], later) == {"sdk", "other"}


def test_events_from_before_a_conversation_went_through_the_proxy_stay(database):
    events = [event("before", 1, NOW - CLOCK_SKEW - 1), event("during", 2, NOW)]
    proxied = [account("first", run_id="chat"), account("later", run_id="chat", at=NOW + 2 * CLOCK_SKEW)]
    assert kept(database, events, proxied) == {"before", "first", "later"}


@pytest.mark.parametrize(("before", "expected"), [(NOW, {"inner"}), (NOW + 1, {"outer", "inner"})], ids=["at", "after"])
def test_pruning_forgets_only_older_spans(database, before, expected):
    assert kept(database, [seen("outer", 1)], [seen("inner", 2, 1)], prune_before=before) == expected
    assert kept(database, [seen("their outer", 1)], [seen("their inner", 2, 1)], prune_before=before) == {"their inner"}


PLAIN = account("c", Source.TRACE, resolved_model="openai/m", usage=Usage(100, 10))


@pytest.mark.parametrize(
    "better",
    [
        {"started_at": NOW - 1},
        {"resolved_model": "groq/m"},
        {"resolved_model": "localhost:8000/m"},
        {"resolved_model": "llm.example/m"},
        {"resolved_model": "openai/a", "named_by_reply": True},
        {"usage": Usage(100, 10, cache_read=5)},
        {"usage": Usage(100, 10, cache_write=5)},
        {"usage": Usage(100, 9)},
        {"run_id": "r", "step": "s", "user": "u", "key_id": "k", "latency_ms": 0, "tags": {"env": "prod"}},
    ],
)
def test_duplicates_combine_to_the_better_of_each_part(better):
    other = replace(PLAIN, **better)
    assert combine(PLAIN, other) == combine(other, PLAIN) == other


@pytest.mark.parametrize(
    "worse",
    [
        {"usage": None},
        {"usage": Usage(1, None)},
        {"cache_uncounted": True},
        {"resolved_model": None},
        {"outcome": Outcome.FAILED, "usage": Usage(1, 1)},
    ],
)
def test_a_poorer_duplicate_changes_nothing(worse):
    other = replace(PLAIN, **worse)
    assert combine(PLAIN, other) == combine(other, PLAIN) == PLAIN


@pytest.mark.parametrize("host", ["api.example", "box:8000"])
def test_a_host_says_more_than_a_providers_name(host):
    other = replace(PLAIN, resolved_model=f"{host}/m")
    assert combine(replace(PLAIN, resolved_model="groq/m"), other) == other


def test_the_duplicate_that_counted_more_cached_input_is_believed():
    other = replace(PLAIN, usage=Usage(100, 10, cache_read=10))
    assert combine(replace(PLAIN, usage=Usage(100, 10, cache_read=9)), other) == other
