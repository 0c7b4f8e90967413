"""The generated TypeScript types, against a live server."""

import os
import subprocess

import pytest
from harness import ROOT
from programs import install

CLIENT = ROOT / "clients" / "typescript"


def run(*command, stdin=None, **variables):
    done = subprocess.run(
        command, cwd=CLIENT, env=os.environ | variables, input=stdin, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", autouse=True)
def packages():
    install(CLIENT)


def test_a_typed_client_reads_each_state_from_a_live_server(tenant):
    run("npm", "test", AISOC_URL=tenant.server.url, AISOC_KEY=tenant.key)
    assert {call["state"] for call in tenant.calls()} == {"measured", "estimated", "not_measured"}


def test_the_types_are_what_the_servers_description_generates(tenant):
    generated = run("npm", "run", "--silent", "types", stdin=tenant.get("/openapi.json").text)
    assert generated == (CLIENT / "api.d.ts").read_text(), "Run `npm run generate` in clients/typescript."
