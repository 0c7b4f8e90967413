"""Each way to install, in an empty home folder and outside the checkout, doing the main job.

They install what is committed, and take minutes: `make test-install` runs them, and `make test` does not.
"""

import os
import signal
import subprocess
import sys

import pytest
from harness import ROOT, Server, eventually


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    subprocess.run(["git", "clone", "-q", ROOT, folder / "clone"], check=True)
    return folder


def fresh_server(home, upstream, name):
    (home / name).mkdir(exist_ok=True)
    provider = {"OPENAI_API_KEY": "sk-provider", "OPENAI_API_BASE": f"{upstream.url}/v1"}
    server = Server(home / name, HOME=home, **provider)
    unset = ("XDG_", "PYTHON", "VIRTUAL_ENV", "MAKE", "ARGS", "AISOC_CACHE_DIR")
    server.env = {key: value for key, value in server.env.items() if not key.startswith(unset)}
    return server


def do_the_main_job(server):
    agent, _ = server.first_secrets()
    assert agent.call(agent.chat("aisoc-triage", {"x-aisoc-run-id": "r"}))["display"]["amount"] == "$0.00036"
    assert "$0.00036" in agent.get("/costs/dashboard").text
    assert agent.get("/static/console.css").status_code == 200
    assert agent.get("/api/v1/investigations/r/summary.pdf").content.startswith(b"%PDF")


def test_make_run_in_a_clone(home, upstream):
    server = fresh_server(home, upstream, "make")
    command = ["make", "run", f"ARGS=--port {server.port}", f"PYTHON={os.path.realpath(sys.executable)}"]
    with server.log.open("w") as log:
        make = subprocess.Popen(command, cwd=home / "clone", env=server.env, stdout=log, stderr=log, process_group=0)
    try:
        eventually(lambda: "Ready on" in server.output or make.poll() is not None, seconds=1_200)
        assert "Installing the LiteLLM gateway" in server.output, server.output
        do_the_main_job(server)
    finally:
        os.killpg(make.pid, signal.SIGINT)
        make.wait(60)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(home, upstream, source, monkeypatch):
    server, venv = fresh_server(home, upstream, source), home / source / "venv"
    monkeypatch.chdir(home / source)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip, package = venv / "bin/pip", f"git+{(home / 'clone').as_uri()}"
    if source == "wheel":
        subprocess.run([pip, "wheel", "-q", "--no-deps", home / "clone"], env=server.env, check=True)
        (package,) = (home / source).glob("*.whl")
    subprocess.run([pip, "install", "-q", "-c", ROOT / "constraints.txt", package], env=server.env, check=True)
    server.command = [venv / "bin/aisoc-cost"]
    try:
        do_the_main_job(server.start())
    finally:
        server.close()
