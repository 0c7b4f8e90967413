"""The manual covers every setting, command and route, and what it tells one to type works."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from harness import ROOT

from aisoc_cost import cli
from aisoc_cost.cost.states import Reason, Rule
from aisoc_cost.routing.providers import PROVIDERS
from aisoc_cost.server.api.app import Api
from aisoc_cost.settings import Settings

PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}
MANUAL = "\n".join(PAGES.values())


def commands(group, words=()):
    for name, command in group.commands.items():
        yield from commands(command, (*words, name)) if hasattr(command, "commands") else [((*words, name), command)]


COMMANDS = dict(commands(typer.main.get_command(cli.application(cli.COMMANDS))))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_setting_is_documented_and_every_documented_one_is_read():
    source = "\n".join(path.read_text() for path in (*ROOT.glob("src/**/*.py"), ROOT / "compose.yaml"))
    settings = {*map(Settings.variable, Settings.model_fields), *re.findall(r"\bAISOC_\w*[A-Z]\b", source)}
    documented = set(re.findall(r"\b(?:AISOC_\w*[A-Z]\b|LLM_GATEWAY_URL|LITELLM_MASTER_KEY)", MANUAL))
    families = ("AISOC_MODEL_PIN_", "AISOC_PROVIDER_URL_")
    # The server passes this to the bundled gateway, and no user sets it.
    internal = {"AISOC_CALLBACK_AUTHORIZATION"}
    assert {name for name in settings ^ documented if not name.startswith(families)} == internal


def test_every_command_option_route_rule_and_provider_is_documented():
    options = [option.opts[0] for command in COMMANDS.values() for option in command.params if option.opts[0][0] == "-"]
    quoted = [f"`{name}`" for name in (*Reason, *Rule, *PROVIDERS)]
    names = [*map(" ".join, COMMANDS), *options, *Api().openapi()["paths"], *quoted]
    assert [name for name in names if name not in MANUAL] == []


def test_every_command_line_in_the_manual_parses():
    lines = [line for block in blocks(MANUAL, "sh") for line in re.findall(r"aisoc-cost ([a-z][^#>&\n]*)", block)]
    assert len(lines) > 20
    for words in map(shlex.split, lines):
        name = next(name for name in COMMANDS if tuple(words[: len(name)]) == name)
        COMMANDS[name].make_context("aisoc-cost", words[len(name) :])


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page.name, anchor)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", ["benign", "measured over 1 call", "$25.00", "December 2026"]),
        ("docs/api.md", ['"stored":1', '"amount":"~$0.00036"']),
        ("docs/budgets.md", ["calendar month in Europe/Paris", '"hard_usd":25.0']),
        ("docs/spend.md", ["Dec 1 – 31, 2026 (Europe/Berlin)", '"time_zone":"Europe/Berlin"']),
        ("docs/commands.md", ["LLM cost, Dec 1 – 31, 2026", '"window_days": 7']),
        ("docs/administration.md", ["Europe/Berlin", "team=blue", "/sign-in?token=", "Made key"]),
        ("docs/prices.md", ["No call would change.", "cache read: $0.20"]),
    ],
)
def test_the_examples_run(own_server, tmp_path, page, printed):
    server = own_server().start()
    tenant, _ = server.first_secrets()
    text = PAGES[ROOT / page].replace("http://127.0.0.1:8400", server.url)
    env = server.env | {"AISOC_API_KEY": tenant.key, "PATH": f"{Path(sys.executable).parent}:{server.env['PATH']}"}
    runs = [["sh", "-ec", block] for block in blocks(text, "sh") if not block.startswith("make ")]
    runs += [[sys.executable, "-c", block] for block in blocks(text, "python")]
    output = "".join(subprocess.check_output(run, env=env, cwd=tmp_path, text=True) for run in runs)
    assert [words for words in printed if words not in output] == []


def test_the_tutorial_prints_what_it_says(gateway_server, tmp_path):
    text = PAGES[ROOT / "docs/tutorial.md"]
    # The first two blocks start the server and choose its data folder, which the fixture has done.
    script = "".join(blocks(text, "sh")[2:]).replace("http://127.0.0.1:8400", gateway_server.url)
    # That server is shared, and so has several tenants.
    script = f'aisoc-cost() {{ command aisoc-cost "$@" --tenant tutorial; }}\n{script}'
    env = gateway_server.env | {"PATH": f"{Path(sys.executable).parent}:{gateway_server.env['PATH']}"}
    output = " ".join(subprocess.check_output(["bash", "-ec", script], env=env, cwd=tmp_path, text=True).split())
    for row in blocks(text, "text")[0].splitlines()[1:]:
        user, model, *cost = row.split()
        assert re.search(rf"{user} {model} 1 \S+ 0% {re.escape(' '.join(cost))}", output), row
    printed = ["benign", "to ~$0.25", '"covers":"user:ada"', "is under its caps", "blue — — ~$0.85 2"]
    assert [words for words in printed if words not in output] == []
