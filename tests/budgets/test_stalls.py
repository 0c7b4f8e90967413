"""A capped stream whose caller has left, and whose provider is silent, does not keep others waiting."""

import sys
import threading
from contextlib import closing, suppress

import httpx2
import pytest
from budgeting import budget, call
from harness import chat, eventually
from standin import USAGE, Reply, chunk, sse
from standin import chat as chat_reply

IMPATIENT = "import aisoc_cost.server.proxy.stall as s; s.STALL_SECONDS = 1.5; import aisoc_cost.cli as c; c.main()"
HOSTED = {"x-litellm-model-name": "openai/gpt-4o-mini"}


@pytest.fixture(scope="module")
def server(new_server):
    with closing(new_server(AISOC_BUDGET_WAIT_SECONDS=0.1)) as impatient:
        impatient.command = [sys.executable, "-c", IMPATIENT]
        yield impatient.start()


@pytest.mark.parametrize("has_begun", [True, False])
def test_its_hold_ends_and_its_cost_is_booked_if_it_ever_comes(tenant, upstream, has_begun):
    budget(tenant, {"hard_usd": 1})
    go_on = threading.Event()
    end = chat_reply(chat("m", stream=True, stream_options={"include_usage": True}), USAGE | {"cost": 0.25})
    stalling = (
        Reply([sse(chunk("words " * 100)), go_on, end], HOSTED) if has_begun else Reply([end], HOSTED, delay=go_on)
    )
    with suppress(httpx2.ReadTimeout):
        tenant.post("/v1/chat/completions", json=chat(upstream.answers(stalling), stream=True), timeout=0.3)
    assert call(tenant).status_code == 503
    assert tenant.read("/budget")["use_llm"] is False

    answer = eventually(lambda: (found := tenant.read("/budget"))["use_llm"] and found)
    assert answer["floors"]["at_least_call_count"] == has_begun
    assert call(tenant).status_code == 200
    go_on.set()
    eventually(lambda: tenant.read("/budget")["spend"]["total_cost_usd"] == 0.253)
    assert len(tenant.calls()) == 2
