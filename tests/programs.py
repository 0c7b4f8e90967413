"""The real programs in `tests/clients`, and running the manual's examples with them."""

import fcntl
import os
import re
import shutil
import subprocess

from harness import ROOT, missing

CLIENTS = ROOT / "tests/clients"


def install(folder=CLIENTS):
    """A folder's npm packages, unless they are there. Another test process may be installing them too."""
    shutil.which("npm") or missing("node")
    installed, locked = folder / "node_modules/.package-lock.json", folder / "package-lock.json"
    with locked.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.stat().st_mtime < locked.stat().st_mtime:
            subprocess.run(["npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=folder, check=True)
            # These two only put their program in place. Gemini CLI's optional modules would download and compile.
            subprocess.run(["npm", "rebuild", "@anthropic-ai/claude-code", "opencode-ai"], cwd=folder, check=True)


def examples(page):
    """By heading, for each section that opens with one."""
    return dict(re.findall(r"(?ms)^## ([^\n]+)\n+```\w+\n(.*?)^```", (ROOT / "docs" / page).read_text()))


def run(tenant, folder, *command, example):
    """The manual's example, in a home of its own and with no variable but the key."""
    path = f"{CLIENTS / 'node_modules/.bin'}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(folder), "AISOC_API_KEY": tenant.key, "AWS_EC2_METADATA_DISABLED": "true"}
    script = example.replace("http://127.0.0.1:8400", tenant.server.url)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    cwd = CLIENTS if command[0] == "node" else folder
    return subprocess.run([*command, script], cwd=cwd, env=variables, text=True, timeout=240, **pipes)
