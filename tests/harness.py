"""The product as its users meet it: a real server process, its command line, and HTTP."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from functools import cached_property
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote

import httpx2
import pytest
from pypdf import PdfReader

from aisoc_cost.ledger import keys, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.routing.litellm.process import free_port
from aisoc_cost.settings import Settings

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "aisoc_cost"]
# Nothing in a developer's shell may steer a test, or send its calls anywhere.
_STEERING = re.compile(r"AISOC_(?!CACHE_DIR)|LLM_GATEWAY|LITELLM_|OLLAMA_|.*_(API_KEY|ADMIN_KEY|API_BASE|BASE_URL)$")


def missing(program):
    """Skip on a machine that lacks a program, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def chromium():
    """Its headless shell, where there is one, takes a third of the time."""
    names = ("chromium-headless-shell", "chromium", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) or missing("chromium")


def eventually(check, seconds=20):
    """What `check` returns, once that is true."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still {result!r} after {seconds} s"
        # Asking takes CPU from the work that is being waited for.
        time.sleep(min(0.02 + waited / 10, 0.25))
    return result


def ago(**length):
    return (datetime.now(UTC) - timedelta(**length)).isoformat()


def chat(model, **more):
    return {"model": model, "messages": [{"role": "user", "content": "Is this alert benign?"}], **more}


def reported(model="aisoc-triage", **fields):
    """A call for the reporting route."""
    return {"call_id": uuid.uuid4().hex, "started_at": ago(), "model": model, **fields}


TOKENS = {"input_tokens": 1200, "output_tokens": 300}


def measured(usd=0.42, **fields):
    return reported(
        **{"model": "aisoc-summary", "resolved_model": "openai/gpt-4o-mini", "reported_cost_usd": usd} | TOKENS | fields
    )


def estimated(**fields):
    """It comes to $0.00036."""
    return reported(**{"model": "gpt-4o-mini", "provider": "openai"} | TOKENS | fields)


def unpriced(**fields):
    return reported(**{"model": "aisoc-hunt", "resolved_model": "openai/acme-1"} | TOKENS | fields)


def local(**fields):
    return reported(**{"resolved_model": "ollama/qwen2:1.5b", "input_tokens": 807, "output_tokens": 96} | fields)


def pdf_text(tenant, run_id):
    reply = tenant.get(f"/api/v1/investigations/{quote(run_id, safe='')}/summary.pdf")
    return " ".join(" ".join(page.extract_text() for page in PdfReader(io.BytesIO(reply.content)).pages).split())


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.by_button, self._fields = {}, {}
        self._action = self._tag = self._name = None

    def handle_starttag(self, tag, attributes):
        given, self._tag = dict(attributes), tag
        if tag == "form":
            self._action, self._fields = given.get("action"), {}
        elif tag in ("select", "textarea"):
            self._name = given["name"]
        elif tag == "option" and self._name and ("selected" in given or self._name not in self._fields):
            self._fields[self._name] = given["value"]
        elif tag == "input" and "name" in given and (given.get("type") != "checkbox" or "checked" in given):
            self._fields[given["name"]] = given.get("value", "")

    def handle_data(self, text):
        if self._tag == "textarea":
            self._fields[self._name] = text.replace("\n", "\r\n")
        elif self._tag == "button":
            self.by_button.setdefault(text, (self._action, self._fields))

    def handle_endtag(self, tag):
        self._tag, self._name = None, self._name if tag == "option" else None


def form_on(page, button):
    """The address and the fields of the first form with this button, as a browser would send them."""
    (forms := _Forms()).feed(page.text)
    return forms.by_button[button]


def gateway_processes(server):
    table = subprocess.run(["ps", "-ww", "-eo", "pid=,args="], capture_output=True, text=True, check=True).stdout
    return [int(line.split()[0]) for line in table.splitlines() if f"--config {server.data_dir}" in line]


class Tenant(httpx2.Client):
    """An HTTP client with one tenant's key."""

    def __init__(self, server, name, key):
        headers = {"authorization": f"Bearer {key}"}
        super().__init__(base_url=server.url, headers=headers, timeout=60, trust_env=False, verify=False)
        self.server, self.name, self.key = server, name, key

    def read(self, path, **parameters):
        response = self.get(f"/api/v1{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def write(self, path, body, method="POST"):
        response = self.request(method, f"/api/v1{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def report(self, *calls):
        self.write("/calls", {"calls": calls})

    def chat(self, model, headers=None, **more):
        return self.post("/v1/chat/completions", json=chat(model, **more), headers=headers)

    def call(self, of):
        """The ledger's record of a call, by its id, its reply, or what was reported."""
        call_id = (
            of if isinstance(of, str) else of["call_id"] if isinstance(of, dict) else of.headers["x-aisoc-call-id"]
        )
        return self.read(f"/calls/{quote(call_id, safe='')}")

    def calls(self, **filters):
        page = self.read("/calls", limit=1000, **filters)
        return page["items"] + (self.calls(**filters | {"cursor": page["next_cursor"]}) if page["next_cursor"] else [])

    def headline(self, days=30):
        return self.read("/costs/dashboard", window_days=days)["headline"]

    def cli(self, *arguments, **options):
        return self.server.cli(*arguments, "--tenant", self.name, **options)


class Server:
    def __init__(self, folder, *arguments, **variables):
        self.folder, self.arguments, self.port = folder, arguments, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data_dir = folder / "data"
        self.log = folder / f"server-{self.port}.log"
        inherited = {name: value for name, value in os.environ.items() if not _STEERING.match(name)}
        # The server's own port stands in for Ollama's, so that no test reaches a real one.
        own = {"AISOC_DATA_DIR": str(self.data_dir), "OLLAMA_HOST": self.url, "AISOC_PRICE_UPDATES": "off"}
        self.env = inherited | own | {name: str(value) for name, value in variables.items() if value is not None}
        self.command, self.process = COMMAND, None

    def spawn(self, arguments, env, stdout, stderr):
        """Start `aisoc-cost`, with its output appended to two files."""
        with stdout.open("ab") as output, stderr.open("ab") as errors:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            return subprocess.Popen([*self.command, *arguments], env=env, **pipes)

    def launch(self):
        self.process = self.spawn(["up", "--port", str(self.port), *self.arguments], self.env, self.log, self.log)
        return self

    def start(self):
        starts = self.output.count("Ready on")
        self.launch()
        eventually(lambda: self.output.count("Ready on") > starts or self.process.poll() is not None, seconds=600)
        assert self.process.poll() is None, self.output
        return self

    def stop(self, sent=signal.SIGINT):
        if self.process and self.process.poll() is None:
            self.process.send_signal(sent)
        return self.process and self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        self.stop()
        if "database" in vars(self):
            self.database.close()

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def first_secrets(self):
        """A client with the key of the first start, and its sign-in link, from the file that it names."""
        text = Path(re.search(r"Key and sign-in link +(.+)", self.output)[1]).read_text()
        return Tenant(self, "default", re.search(r"sk-aisoc-\S+", text)[0]), re.search(r"http\S+", text)[0]

    @cached_property
    def database(self):
        return Database.open(Settings(data_dir=self.data_dir, database_url=self.env.get("AISOC_DATABASE_URL")))

    def tenant(self, name=None, scopes=("call", "ingest", "read", "admin"), **labels):
        """A client with a new key, for a new tenant unless one is named."""
        name = name or f"tenant-{uuid.uuid4().hex[:8]}"
        with self.database.write() as db:
            return Tenant(self, name, keys.create(db, tenants.ensure(db, name).id, scopes, **labels))

    def operator(self):
        """A client with a new operator key."""
        with self.database.write() as db:
            return Tenant(self, None, keys.create(db, tenants.NO_TENANT, keys.OPERATOR_SCOPES))

    def cli(self, *arguments, ok=True, env=None):
        """Run a command on this server's ledger. Returns its output, or with `ok=False` its one line of error."""
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "stdout"), Path(folder, "stderr")
            process = self.spawn([*map(str, arguments)], self.env | (env or {}), *files)
            try:
                status = process.wait(300)
            finally:
                process.send_signal(signal.SIGKILL)
            output, errors = (file.read_text() for file in files)
        assert (status == 0) == ok, output + errors
        assert "Traceback" not in errors, errors
        return output if ok else errors
