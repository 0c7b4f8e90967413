"""The writer's parts, each driven by itself, and how often a proxied call is written."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.errors import Conflict, Unavailable, UserError
from aisoc_cost.ledger import database as databases
from aisoc_cost.ledger import runs, tenants
from aisoc_cost.ledger.database import Database, time_limit
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.query import Query, by_value
from aisoc_cost.ledger.write import backlog, open_calls
from aisoc_cost.ledger.write.backlog import Backlog
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.ledger.write.group_commit import GROUP_CALLS, GroupCommit
from aisoc_cost.ledger.write.leases import Leases
from aisoc_cost.ledger.write.open_calls import Hold, OpenCall
from aisoc_cost.ledger.write.write_thread import WriteThread
from aisoc_cost.ledger.write.writer import Writer
from aisoc_cost.settings import Settings


@pytest.fixture
def thread():
    yield (made := WriteThread())
    made.close()


@pytest.fixture
def database(tmp_path):
    with (opened := Database.open(Settings(data_dir=tmp_path, database_url=None))).write() as db:
        tenants.ensure(db, "only")
    yield opened
    opened.close()


def call(call_id, outcome=Outcome.PENDING, source=Source.REPLY, at=None, **more):
    return Evidence(call_id, source, outcome, at or clock.now(), "m", **more)


def test_what_arrives_during_a_commit_shares_the_next_and_a_bad_item_fails_alone(thread):
    groups, began, go_on = [], threading.Event(), threading.Event()

    def commit(items):
        began.set()
        go_on.wait()
        groups.append(items)
        if "bad" in items:
            raise Conflict("bad")
        return [item.upper() for item in items]

    async def drive():
        queue = GroupCommit(thread, commit)
        first = queue.submit("a")
        await asyncio.to_thread(began.wait)
        later = [queue.submit(item) for item in ("b", "bad", "c")]
        go_on.set()
        return await asyncio.gather(first, *later, return_exceptions=True)

    assert [str(result) for result in asyncio.run(drive())] == ["A", "B", "bad", "C"]
    assert groups[:2] == [["a"], ["b", "bad", "c"]]


def test_the_backlog_keeps_calls_through_an_outage_and_drops_only_a_bad_one(thread, monkeypatch):
    monkeypatch.setattr(backlog, "RETRY_SECONDS", 0.01)
    filed, closed, outages = [], [], [None, Unavailable("down"), None, None, Unavailable("down")]

    def file(entries, released):
        if outages and (outage := outages.pop()):
            raise outage
        if any(evidence.call_id == "bad" for _, evidence in entries):
            raise Conflict("bad")
        filed.extend(evidence.call_id for _, evidence in entries)
        closed.extend(released)

    async def drive():
        waiting = Backlog(thread, file)
        for call_id in ("a", "bad", "b"):
            waiting.add((1, call(call_id)))
            waiting.release(call_id)
        waiting.release("never sent")
        await waiting.finish()

    asyncio.run(drive())
    assert set(filed) == {"a", "b"}
    assert sorted(closed) == ["a", "b", "never sent"]


def test_a_silent_servers_calls_are_filed_at_once_and_held_for_twenty_minutes(database, thread, monkeypatch):
    holds = {"ours": Hold(), "theirs": Hold(), "priced later": Hold(), "batch": Hold(lasting=True)}
    with database.write() as db:
        open_calls.add(db, [OpenCall(1, call(call_id), hold) for call_id, hold in holds.items()])
    began = clock.now()

    def file(entries, released):
        with database.write() as db:
            Filer(SelfHosted()).file(db, entries)
            open_calls.remove(db, released)

    def open_after(minutes):
        monkeypatch.setattr(clock, "now", lambda: began + minutes * clock.MINUTE)
        asyncio.run(leases.keep())
        with database.read() as db:
            return set(db.exec_driver_sql("SELECT call_id FROM open_calls").scalars())

    leases = Leases(database, thread, file)
    leases.held.add("ours")
    assert open_after(1) == set(holds)
    with database.read() as db:
        assert dict(db.exec_driver_sql("SELECT call_id, basis FROM calls").all()) == dict.fromkeys(
            ("theirs", "priced later"), "outcome_unknown"
        )
    file([(1, call("priced later", Outcome.SUCCESS, Source.CALLBACK, began, report=Report(7)))], ())
    assert open_after(20) == {"ours", "theirs", "batch"}
    assert open_after(21) == {"ours", "batch"}
    leases.held.clear()
    leases.end_all()
    assert open_after(22) == {"batch"}


def test_a_call_is_filed_once_is_seen_meanwhile_and_its_callback_moves_no_total(database, tmp_path):
    statements, at = [], clock.now()
    event.listen(database._writing, "before_cursor_execute", lambda *given: statements.append(given[2]))
    labels = {"at": at, "run_id": "r", "user": "ada"}
    answer = {"resolved_model": "openai/gpt-4o-mini", "via_gateway": True, "report": Report(7), **labels}

    gate = SimpleNamespace(judge=lambda _, asking: asking, note_filed=lambda *_: None)

    def written():
        tables = [text.split()[2] for text in statements if text.startswith("INSERT")]
        statements.clear()
        return tables

    async def drive():
        writer = Writer(database, Filer(SelfHosted()), gate)
        await writer.start(tmp_path, alone=True)
        await writer.open(OpenCall(1, call("c", **labels), Hold()))
        await writer.caught_up()
        with database.read() as db:
            assert calls.get(db, 1, "c").basis == "in_flight"
            assert by_value(db, Query(1), "user")["ada"].unpriced_count == 1
            assert runs.get(db, 1, "r").totals.unpriced_count == 1
        assert written() == ["open_calls"]
        writer.settle(1, call("c", Outcome.SUCCESS, **answer))
        writer.release("c")
        await writer.caught_up()
        assert written().count("calls") == 1
        await writer.file([(1, call("c", Outcome.SUCCESS, Source.CALLBACK, **answer))])
        assert written() == ["calls", "slices"]
        await writer.stop(asyncio.Event())

    asyncio.run(drive())


def test_a_scan_that_takes_too_long_is_stopped_with_advice(server, monkeypatch):
    monkeypatch.setattr(databases, "SCAN_SECONDS", 0.05)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    with pytest.raises(UserError, match="Choose a shorter period"), server.database.read() as db, time_limit(db):
        db.exec_driver_sql(endless)


def test_a_large_batch_lets_proxied_calls_past_and_is_still_refused_whole(database, tmp_path):
    gate = SimpleNamespace(judge=lambda _, asking: asking, note_filed=lambda *_: None)
    batch = [(1, call(f"c{n}", Outcome.SUCCESS, Source.BATCH)) for n in range(4 * GROUP_CALLS)]
    with database.write() as db:
        db.exec_driver_sql("UPDATE tenants SET frozen_before = 1")

    def filed():
        with database.read() as db:
            return db.exec_driver_sql("SELECT count(*) FROM calls").scalar()

    async def drive():
        writer, when_opened = Writer(database, Filer(SelfHosted()), gate), []
        await writer.start(tmp_path, alone=True)
        with pytest.raises(Conflict, match="pruned"):
            await writer.file([*batch, (1, call("too old", Outcome.SUCCESS, Source.BATCH, at=1))])
        assert filed() == 0
        filing = asyncio.create_task(writer.file(batch))
        while not filing.done():
            await writer.open(OpenCall(1, call(f"proxied {len(when_opened)}"), Hold()))
            when_opened.append(filed())
        assert any(0 < count < len(batch) for count in when_opened)
        assert filed() == len(batch)
        await writer.stop(asyncio.Event())

    asyncio.run(drive())
