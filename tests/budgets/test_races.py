"""Caps hold on two replicas, at the edges of windows, and while a replica is paused."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime

import pytest
from budgeting import budget, call, events
from harness import eventually
from load import start_together
from standin import USAGE, Reply

from aisoc_cost.budgets.breaker import Breaker
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.changes import set_budget
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import SECOND
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.ledger import audit, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.ledger.write.open_calls import Hold, OpenCall
from aisoc_cost.settings import Settings


@pytest.fixture(scope="module")
def replicas(new_server, postgres):
    with ExitStack() as stack:
        url = postgres.create_database()
        yield start_together([stack.enter_context(closing(new_server(AISOC_DATABASE_URL=url))) for _ in "ab"])


@pytest.fixture
def clients(replicas):
    first = replicas[0].tenant()
    return first, replicas[1].tenant(first.name)


def test_several_windows_overrides_and_rate_limits_each_hold(clients):
    budget(clients[0], {"hard_usd": 0.02, "window": "day"}, each="user")
    budget(clients[0], {"hard_usd": 0.04, "window": "month"}, each="user")
    budget(clients[1], {"hard_usd": 1, "window": "day"}, user="more")
    budget(clients[1], {"rpm": 5, "window": "day"}, user="slow")
    budget(clients[1], {"tpm": 4_000, "window": "day"}, user="wordy")
    budget(clients[1], {"hard_usd": 0.025, "window": "week"}, tag="team=red")
    users = ["plain", "more", "slow", "wordy", "red-1", "red-2", None]

    def one(serial):
        user = users[serial % len(users)]
        return user, call(clients[serial % 2], user, "team=red" if "red" in str(user) else None).status_code

    with ThreadPoolExecutor(28) as pool:
        counts = Counter(pool.map(one, range(20 * len(users))))
    passed = {user: counts[user, 200] for user in users}
    assert passed.pop("red-1") + passed.pop("red-2") == 9
    assert passed == {"plain": 7, None: 7, "more": 14, "slow": 5, "wordy": 3}
    assert {user for user, status in counts if status == 429} == {"slow", "wordy"}
    assert {status for _, status in counts} == {200, 402, 429}
    assert sum("tag team=red" in message for _, message in events(clients[0])) == 1


def test_a_paused_replicas_calls_keep_their_holds(replicas, clients, upstream, monkeypatch):
    answer = threading.Event()
    headers = {"x-litellm-model-name": "openai/house-1", "x-litellm-response-cost": "0.003"}
    budget(clients[0], {"hard_usd": 0.03})
    with ThreadPoolExecutor(16) as pool:
        with monkeypatch.context() as patch:
            patch.setitem(upstream.scripts, "aisoc-report", Reply({"usage": USAGE}, headers, delay=answer))
            seen = len(upstream.seen)
            paused = [pool.submit(call, clients[0]) for _ in range(3)]
            eventually(lambda: len(upstream.seen) == seen + 3)
        replicas[0].process.send_signal(signal.SIGSTOP)
        try:
            with replicas[1].database.write() as db:
                db.exec_driver_sql(f"UPDATE open_calls SET expires_at = {clock.now() - 7 * SECOND}")
            eventually(lambda: len(clients[1].calls(reason="outcome_unknown")) == 3)
            others = [pool.submit(call, clients[1]) for _ in range(12)]
            eventually(lambda: "held by calls in flight" in clients[1].read("/budget")["message"])
        finally:
            answer.set()
            replicas[0].process.send_signal(signal.SIGCONT)
        assert Counter(reply.result().status_code for reply in paused + others) == {200: 10, 402: 5}
    assert clients[1].read("/budget")["spend"]["total_cost_usd"] == 0.03


@pytest.mark.parametrize(
    "caps", [Caps(window="day"), Caps(window="week"), Caps(window="month"), Caps(window_seconds=1)], ids=str
)
def test_calls_that_wait_across_a_windows_edge_are_booked_in_the_window_that_admits_them(tmp_path, monkeypatch, caps):
    # A Monday, and the first of a month.
    edge = clock.to_micros(datetime.fromisoformat("2026-06-01T00:00Z"))
    arrived, breaker, filer = edge - 700_000, Breaker(30), Filer(SelfHosted())
    monkeypatch.setattr(clock, "now", lambda: arrived)
    hold, booked = Hold(6_000_000, 1, hosted=True), []
    waiting = [OpenCall(1, Evidence(f"c{n}", Source.REPLY, Outcome.PENDING, arrived, "m"), hold) for n in range(60)]
    with closing(Database.open(Settings(data_dir=tmp_path))) as database, database.write() as db:
        set_budget(db, audit.SERVER, tenants.ensure(db, "only").id, "tenant", caps.overlaid(Caps(hard_usd="0.02")))
        while waiting:
            judged = list(zip(waiting, breaker.judge(db, waiting), strict=True))
            open_calls.add(db, admitted := [one for _, one in judged if isinstance(one, OpenCall)])
            waiting = [asked for asked, decision in judged if decision == "wait"]
            monkeypatch.setattr(clock, "now", lambda: edge + 2 * SECOND)
            for opened in admitted:
                booked.append(at := opened.evidence.started_at)
                done = Evidence(
                    opened.evidence.call_id, Source.REPLY, Outcome.SUCCESS, at, "m", report=Report(hold.nano)
                )
                filer.file(db, [(1, done)])
                open_calls.remove(db, [done.call_id])
    assert Counter(at >= edge for at in booked) == {False: 4, True: 4}
