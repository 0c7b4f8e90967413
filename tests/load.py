"""Load whose true cost is known, and an audit of the ledger against it.

FAULT_CALLS sets how many calls are answered between one step of a fault and the next. `pytest -s` shows the figures.
"""

import itertools
import os
import random
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
from harness import Tenant, chat, eventually, measured
from standin import USAGE, Reply, Standin, chunk, sse
from standin import chat as chat_reply

CALLS = int(os.environ.get("FAULT_CALLS", 40))
ALIAS, MODEL = "aisoc-summary", "openai/gpt-4o-mini"
BATCH_SIZE, BATCH_CALL_NANO = 10, 7_000


def true_nano(body):
    """Neighbouring calls differ in cost, so one booked at another's shows."""
    return (1_000 + int(body["user"]) % 997) * 1_000


def nano(usd):
    return round(usd * 1e9)


class Gateway(Standin):
    """A gateway that knows what it served, and can die with its connections open."""

    def __init__(self, port=0):
        self.connections, self.cut_every, self.held = [], None, {}
        super().__init__(port)
        self.scripts[ALIAS] = self.answer

    def answer(self, body):
        usd, headers = true_nano(body) / 1e9, {"x-litellm-model-name": MODEL}
        if not body.get("stream"):
            delay = self.held.get(body["user"], 0.03)
            return Reply(chat_reply(body), headers | {"x-litellm-response-cost": str(usd)}, delay=delay)
        if self.cut_every and int(body["user"]) % self.cut_every == 0:
            return Reply([sse(chunk("benign")), 0.01, 'data: {"usage": {"cost": 9'], headers, cut=True)
        return Reply([sse(chunk("benign")), 0.03, chat_reply(body, USAGE | {"cost": usd})], headers)

    def get_request(self):
        connection, address = super().get_request()
        self.connections.append(connection)
        return connection, address

    def kill(self):
        self.__exit__()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def revived(self):
        again = Gateway(self.server_port)
        again.seen = self.seen
        return again

    def served(self, start):
        """The true cost of each call that reached it, but for the first `start`."""
        calls = [(seen.headers["x-litellm-call-id"], seen.body) for seen in self.seen[start:]]
        assert len(dict(calls)) == len(calls), "a call was sent upstream twice"
        return {call_id: true_nano(body) for call_id, body in calls if body["model"] == ALIAS}


def record(call_id, cost_nano, status="success"):
    """What LiteLLM posts to its callback about a call."""
    names = {"model_group": ALIAS, "model": "gpt-4o-mini", "custom_llm_provider": "openai"}
    head = {"litellm_call_id": call_id, "status": status, "startTime": time.time(), **names}
    return head | USAGE | {"response_cost": cost_nano / 1e9} if status == "success" else head


def status_of(server, path):
    with suppress(httpx2.TransportError):
        return httpx2.get(server.url + path, trust_env=False, verify=False, timeout=20).status_code


def start_together(servers):
    with ThreadPoolExecutor(len(servers)) as pool:
        return list(pool.map(lambda server: server.start(), servers))


class Load:
    """One tenant's plain calls, streams and batches, spread over the servers, until the block ends."""

    def __init__(self, gateway, *servers, callers=8, batches=True):
        self.gateway, self.servers, self.tenant = gateway, servers, servers[0].tenant()
        # With a cap, each call takes a hold.
        self.tenant.write("/budget", {"hard_usd": 100_000}, "PUT")
        self.tenant.write("/budgets?each=user", {"hard_usd": 100_000, "window": "week", "rpm": 100_000}, "PUT")
        self.statuses, self.answered, self.refused, self.batches = Counter(), [], set(), []
        self.hang_up_every = None
        self._steps = [self._call] * callers + [self._report] * batches
        self._serials, self._stop, self._earlier = itertools.count(), threading.Event(), len(gateway.seen)

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._steps))
        self._workers = [self._pool.submit(self._work, step) for step in self._steps]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for worker in self._workers:
            worker.result()

    def flows(self, *servers):
        """Wait until more calls have been answered, some by each of these servers, or else by every one."""
        start, urls = len(self.answered), {server.url for server in servers or self.servers}
        eventually(lambda: len(self.answered) >= start + CALLS and urls <= set(self.answered[start:]), 30 + CALLS / 10)

    def meets(self, status):
        """Wait until more calls have got this status. None stands for a broken connection."""
        start = self.statuses[status]
        eventually(lambda: self.statuses[status] >= start + CALLS // 2, 30 + CALLS / 10)

    @contextmanager
    def call_in_flight(self, server):
        """One of this server's calls has reached the gateway, which does not answer it until the block ends."""
        serial, start = str(next(self._serials)), len(self.gateway.seen)
        answer = self.gateway.held[serial] = threading.Event()
        with Tenant(server, self.tenant.name, self.tenant.key) as client, ThreadPoolExecutor(1) as pool:
            try:
                reply = pool.submit(client.chat, ALIAS, user=serial)
                eventually(lambda: any(seen.body.get("user") == serial for seen in self.gateway.seen[start:]), 60)
                yield reply
            finally:
                answer.set()

    def _work(self, step):
        headers = self.tenant.headers
        with httpx2.Client(headers=headers, timeout=60, trust_env=False, verify=False) as client:
            while not self._stop.is_set():
                try:
                    status = step(client, random.choice(self.servers).url)
                except httpx2.TransportError:
                    status = None
                self.statuses[status] += 1
                if status != 200 or step == self._report:
                    time.sleep(0.03)

    def _call(self, client, url):
        serial = next(self._serials)
        body = chat(ALIAS, user=str(serial), stream=serial % 2 == 0)
        labels = {"x-aisoc-run-id": f"run-{serial // 7}", "x-aisoc-case-id": f"case-{serial % 5}", "x-aisoc-step": "a"}
        with client.stream("POST", f"{url}/v1/chat/completions", json=body, headers=labels) as reply:
            if not (self.hang_up_every and serial % self.hang_up_every == 0):
                reply.read()
        if reply.status_code == 200:
            self.answered.append(url)
        elif reply.status_code in (402, 429, 503):
            self.refused.add(str(serial))
        return reply.status_code

    def _report(self, client, url):
        """An unanswered batch is sometimes sent again, as a client would, and sometimes left."""
        if not self.batches or self.batches[-1]["acknowledged"] or random.random() < 0.5:
            calls = [measured(BATCH_CALL_NANO / 1e9, run_id="reported") for _ in range(BATCH_SIZE)]
            self.batches.append({"calls": calls, "acknowledged": False})
        reply = client.post(f"{url}/api/v1/calls", json={"calls": self.batches[-1]["calls"]})
        self.batches[-1]["acknowledged"] = reply.status_code == 200
        return reply.status_code

    @property
    def served(self):
        return self.gateway.served(self._earlier)

    def post_callbacks(self, records):
        """Shuffled, in small lists, to all of the servers at once."""
        random.shuffle(records)
        with self.servers[0].tenant("gateway", ["gateway"]) as reporter, ThreadPoolExecutor(4) as pool:

            def post(start):
                url = f"{random.choice(self.servers).url}/api/v1/ingest/litellm"
                return reporter.post(url, json=records[start : start + 25]).json()["stored"]

            assert sum(pool.map(post, range(0, len(records), 25))) == len(records)

    def audit(self):
        """Check all that must hold after any fault. Returns the served calls that only a callback could price."""
        assert set(self.statuses) <= {200, 402, 502, 503, None}, self.statuses
        assert not self.refused & {seen.body.get("user") for seen in self.gateway.seen[self._earlier :]}
        eventually(lambda: self.tenant.read("/budget")["open_hold_count"] == 0, 30)
        served, ledger = self.served, self._ledger()
        unpriced = {call_id: ledger[call_id] for call_id in served if ledger[call_id]["state"] != "measured"}
        assert {call["state"] for call in unpriced.values()} <= {"not_measured"}
        if unpriced:
            self.post_callbacks([record(call_id, cost) for call_id, cost in served.items()])
            ledger = self._ledger()
        assert all(ledger[call_id]["state"] == "measured" for call_id in served)
        assert "Every total matches" in self.tenant.cli("db", "verify")
        for server in self.servers:
            assert status_of(server, "/readyz") == 200
            assert "Traceback" not in server.output, server.output
        acknowledged = sum(batch["acknowledged"] for batch in self.batches)
        print(
            f"\n{len(served)} served, {len(unpriced)} unpriced until the callback, {len(ledger)} rows,"
            f" {acknowledged} of {len(self.batches)} batches acknowledged, replies {dict(self.statuses)}"
        )
        return unpriced

    def _ledger(self):
        """The calls, by id, once none is found missing, doubled or false."""
        rows = self.tenant.calls()
        ledger, truth = {call["call_id"]: call for call in rows}, self.served
        assert len(ledger) == len(rows)
        assert not truth.keys() - ledger.keys()
        for batch in self.batches:
            ids = {call["call_id"] for call in batch["calls"]}
            if batch["acknowledged"] or ids & ledger.keys():
                assert ids <= ledger.keys()
                truth |= dict.fromkeys(ids, BATCH_CALL_NANO)
        booked = {
            call_id: nano(call["total_cost_usd"]) for call_id, call in ledger.items() if call["state"] == "measured"
        }
        assert booked.items() <= truth.items()
        assert not [call for call in rows if call["status"] == "pending" or call["state"] == "estimated"]
        from_columns = self.tenant.read("/costs/breakdown", group_by=["api", "step"])["total"]
        for shown in (self.tenant.headline(), from_columns, self.tenant.read("/budget")["spend"]):
            assert nano(shown["total_cost_usd"]) == sum(booked.values())
            assert shown["measured_call_count"] == len(booked)
        return ledger


def end_leases(server):
    """Spare the wait for a dead server's leases and holds to run out, which takes 20 minutes."""
    with server.database.write() as db:
        db.exec_driver_sql("UPDATE open_calls SET expires_at = 0")
