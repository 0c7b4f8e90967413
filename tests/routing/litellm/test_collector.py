"""Python 3.11 can crash if a finalizer sets a context variable: https://github.com/python/cpython/issues/148891"""

import sys

import gateways
import pytest
from harness import eventually

# The gateway collects its garbage only for the model `collect`, in an empty context, and notes what that context gains.
CALLBACK = """import contextvars, gc, pathlib
from litellm.integrations.custom_logger import CustomLogger

class Collector(CustomLogger):
    async def async_pre_call_deployment_hook(self, kwargs, call_type):
        gc.disable()
        if kwargs["model"] == "openai/collect":
            (context := contextvars.Context()).run(gc.collect)
            pathlib.Path("set.txt").write_text(" ".join(variable.name for variable in context))

hook = Collector()"""


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the collector no longer interrupts a change to a context")
def test_collecting_the_gateways_streams_sets_no_context_variable(own_server, upstream):
    config = {
        "model_list": [gateways.deployment(upstream, "*", "openai/*", **gateways.THROUGH_GATEWAY)],
        "litellm_settings": {"callbacks": ["collector.hook"]},
    }
    server = gateways.bundled(own_server, upstream, config)
    (server.data_dir / "collector.py").write_text(CALLBACK)
    agent = server.start().tenant()
    for _ in range(5):
        assert agent.chat("gpt-4o-mini", stream=True).status_code == 200
    eventually(lambda: [call["evidence"]["source"] for call in agent.calls()] == ["callback"] * 5)
    assert agent.chat("collect").status_code == 200
    assert (server.data_dir / "set.txt").read_text() == ""
