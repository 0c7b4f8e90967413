"""Most of a command's time goes on imports, so an everyday command must load nothing that it does not use."""

import re
import subprocess
import sys

import pytest

from aisoc_cost.cli import COMMANDS

HEAVY = {"aiohttp", "alembic", "fastapi", "genai_prices", "httpx2", "psycopg", "sqlalchemy.dialects.postgresql.base"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    environment = {"AISOC_DATA_DIR": str(tmp_path_factory.mktemp("data"))}

    def modules_loaded_by(line):
        command = [sys.executable, "-X", "importtime", "-m", "aisoc_cost", *line.split()]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))

    # Making the ledger does need Alembic, which shows that the list of modules is being read.
    assert "alembic" in modules_loaded_by("keys create --tenant acme")
    return modules_loaded_by


@pytest.mark.parametrize("line", ["report --tenant acme", "keys list", "budget show --tenant acme"])
def test_an_everyday_command_loads_no_heavy_library(run, line):
    assert run(line) & HEAVY == set()


@pytest.mark.parametrize("command", {place.partition(".")[0]: name for name, (place, _) in COMMANDS.items()}.values())
def test_each_module_of_commands_loads_by_itself(run, command):
    """Other tests run commands in forks that have loaded everything, which would hide a cycle of imports."""
    assert "aisoc_cost.cli.common" in run(f"{command} --help")


def test_the_list_of_commands_loads_none_of_them(run):
    assert "sqlalchemy" not in run("--help")
