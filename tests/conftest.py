"""With `--postgres`, every test's ledger is on PostgreSQL instead of SQLite."""

import os
from contextlib import ExitStack

import gateways
import pytest
from forks import ForkedServer
from harness import Server, chromium
from hypothesis import settings
from postgres import Postgres
from standin import Standin

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


# These take longest. They go first, so that the workers end together.
SLOWEST = ["test_query", "test_real_clients", "test_supervision", "test_demo", "test_faults", "test_clouds"]
SLOWEST += ["test_provider_replies", "test_docs", "test_limits", "test_console", "test_traces", "test_roles"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*SLOWEST, item.path.stem).index(item.path.stem))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a timeout or a poll."""
    return os.cpu_count() + 1


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep each ledger on PostgreSQL")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def upstream():
    with Standin() as running:
        yield running


@pytest.fixture(scope="session")
def new_server(request, tmp_path_factory, upstream):
    """Makes a server, not yet started, with an empty ledger and the stand-in as its gateway.

    It is a fork, unless `cold` asks for a new interpreter.
    """

    def make(*arguments, cold=False, **variables):
        if request.config.getoption("--postgres") and "AISOC_DATABASE_URL" not in variables:
            variables["AISOC_DATABASE_URL"] = request.getfixturevalue("postgres").create_database()
        gateway = {"LLM_GATEWAY_URL": upstream.url, "LITELLM_MASTER_KEY": "sk-master"}
        kind = Server if cold else ForkedServer
        return kind(tmp_path_factory.mktemp("server"), *arguments, **gateway | variables)

    if request.config.getoption("--postgres"):
        request.getfixturevalue("postgres")
    return make


@pytest.fixture
def own_server(new_server):
    """Like `new_server`, and stops it after the test. For tests that need their own settings, or kill it."""
    with ExitStack() as stack:

        def make(*arguments, **variables):
            server = new_server(*arguments, **variables)
            stack.callback(server.close)
            return server

        yield make


@pytest.fixture(scope="session")
def server(new_server, upstream):
    """One server for most tests, which keep apart by tenant."""
    shared = new_server(
        AISOC_MODEL_PIN_COPILOT="gpt-4o-mini",
        AISOC_MODEL_PIN_DETECTION="anthropic/claude-haiku-4-5",
        AISOC_MODEL_PIN_NL="ollama/llama3.1:8b",
        AISOC_PROVIDER_URL_OPENAI=f"{upstream.url}/v1",
        AISOC_PROVIDER_URL_ANTHROPIC=upstream.url,
        AISOC_PROVIDER_URL_OLLAMA=upstream.url,
        OPENAI_API_KEY="sk-openai",
        ANTHROPIC_API_KEY="sk-anthropic",
        AISOC_SELF_HOSTED_MODELS="openai/own-*, openai/gpt-4-turbo",
        AISOC_EXTRA_BODY_KEYS="house_option",
    )
    yield shared.start()
    shared.close()
    assert "Traceback" not in shared.output, shared.output


@pytest.fixture
def tenant(server):
    with server.tenant() as client:
        yield client


@pytest.fixture(scope="session")
def gateway_server(new_server, upstream):
    """One server with the real bundled LiteLLM before the stand-in. `gateways.py` has its models. Never stop it."""
    shared = gateways.bundled(new_server, upstream)
    yield shared.start()
    shared.close()
    assert "Traceback" not in shared.output, shared.output


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium())
