"""What pages tell people to type works, and on this server."""

import html
import re
import subprocess
import sys
from pathlib import Path

from harness import unpriced
from playwright.sync_api import expect


def shell(server, text, tmp_path, **variables):
    """Run it as someone would whose shell knows nothing of the server, but for the address of a shared database."""
    env = {name: value for name, value in server.env.items() if name != "AISOC_DATA_DIR"}
    env |= {"XDG_DATA_HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"} | variables
    return subprocess.check_output(["sh", "-ec", text], env=env, text=True)


def test_a_first_visit_gives_lines_that_work_and_then_shows_the_first_call(page, server, tenant, tmp_path):
    def example(name):
        return page.locator("details", has=page.get_by_text(name, exact=True)).locator("pre").text_content()

    status = page.frame_locator("iframe").locator("body")
    expect(status).to_contain_text("Waiting for the first call")
    shell(server, example("curl"), tmp_path, AISOC_API_KEY=tenant.key)
    expect(status).to_contain_text("A call has arrived")
    shell(server, example("The reporting route"), tmp_path, AISOC_API_KEY=tenant.key)
    program = "\n".join(map(example, ("OpenAI's client", "Anthropic's client", "The Python SDK")))
    elsewhere = {"OPENAI_API_KEY": "sk-openai", "OPENAI_BASE_URL": server.env["AISOC_PROVIDER_URL_OPENAI"]}
    variables = {"AISOC_API_KEY": tenant.key, "AISOC_SPOOL_DIR": str(tmp_path), "PROGRAM": program}
    shell(server, 'python -c "$PROGRAM"', tmp_path, **variables, **elsewhere)
    assert [call["status"] for call in tenant.calls()] == ["success"] * 5
    status.get_by_role("link", name="See why").click()
    expect(page.locator("h1")).to_have_text("Why this figure?")


def test_a_printed_command_acts_on_this_servers_ledger(server, tenant, tmp_path):
    tenant.report(unpriced(resolved_model="openai/it's;$(false)"))
    text = tenant.get("/costs/dashboard").text
    command = html.unescape(re.search(r"<pre>([^<]*prices set[^<]*)</pre>", text)[1])
    shell(server, command.replace("USD", "2"), tmp_path)
    assert tenant.headline()["estimated_call_count"] == 1
    assert list(tmp_path.iterdir()) == []


def test_a_server_with_only_pins_shows_a_name_that_it_serves(own_server):
    pinned = own_server("--no-gateway", LLM_GATEWAY_URL=None, AISOC_MODEL_PIN_HUNT="ollama/llama3.1:8b").start()
    assert set(re.findall(r"aisoc-[\w-]*hunt", pinned.tenant().get("/connect").text)) == {"aisoc-hunt"}
