"""Exchanges recorded from two real LiteLLM versions, replayed through the proxy and the callback.

The expectations are model-labelled: the stand-in provider's tokens at list price.
"""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from recorded import CASES, assert_right, each_case
from standin import Reply


@pytest.fixture(scope="module")
def agent(server):
    return server.tenant()


@pytest.fixture(scope="module")
def gateway(server):
    return server.tenant(scopes=("gateway", "read"))


def replay(agent, upstream, case, delay=0):
    recorded = case["response"]
    model = upstream.answers(Reply(recorded["body"], recorded["headers"], recorded["status"], delay))
    return agent.post(case["request"]["path"], json=case["request"]["body"] | {"model": model})


def call_back(gateway, case, call_id, order=1):
    for record in case["callback"][::order]:
        assert gateway.write("/ingest/litellm", [record | {"litellm_call_id": call_id}]) == {
            "stored": 1,
            "rejected": 0,
            "conflicts": [],
        }


@each_case
def test_the_reply_alone_and_then_its_callback_twice(agent, gateway, upstream, case):
    reply = replay(agent, upstream, case)
    assert reply.status_code == case["response"]["status"]
    assert_right(agent.call(reply), case, "from_response")
    call_back(gateway, case, reply.headers["x-aisoc-call-id"])
    once = agent.call(reply)
    assert_right(once, case, "with_callback")
    call_back(gateway, case, reply.headers["x-aisoc-call-id"], order=-1)
    assert agent.call(reply) == once


@each_case
def test_the_callback_before_the_reply(agent, gateway, upstream, case):
    answer, earlier = threading.Event(), len(upstream.seen)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(replay, agent, upstream, case, answer)
        (seen,) = eventually(lambda: upstream.seen[earlier:])
        call_back(gateway, case, seen.headers["x-litellm-call-id"], order=-1)
        answer.set()
    assert_right(agent.call(reply.result()), case, "with_callback")


@each_case
def test_the_callback_alone(gateway, case):
    call_back(gateway, case, call_id := str(uuid.uuid4()))
    assert_right(gateway.call(call_id), case, "with_callback")


@pytest.mark.parametrize(("tool", "state"), [("function", "measured"), ("code_interpreter", "not_measured")])
def test_a_record_alone_has_no_figure_if_it_offered_a_tool_that_it_cannot_count(gateway, tool, state):
    case = next(case for case in CASES if case["expect"]["with_callback"] == ["measured"] and "hosted" in case["name"])
    record = case["callback"][0] | {"model_parameters": {"tools": [{"type": tool}]}}
    call_back(gateway, {"callback": [record]}, call_id := str(uuid.uuid4()))
    assert gateway.call(call_id)["state"] == state
