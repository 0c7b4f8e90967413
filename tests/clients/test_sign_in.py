"""One person's first day, with a real identity provider, browser and client, in a namespace that has only loopback."""

import re
import subprocess
from contextlib import ExitStack, closing

from harness import Server, chromium, free_port, measured
from identity_provider import CLIENT_ID, CLIENT_SECRET
from isolation import only_loopback
from playwright.sync_api import expect, sync_playwright
from programs import CLIENTS, install, run
from standin import Standin


def test_a_person_signs_in_makes_a_key_meets_their_allowance_and_sees_only_their_own_spend(tmp_path):
    install()
    with only_loopback(), Standin() as upstream, sync_playwright() as playwright, ExitStack() as stack:
        port, gateway = free_port(), {"LLM_GATEWAY_URL": upstream.url, "LITELLM_MASTER_KEY": "sk-master"}
        company = {"AISOC_OIDC_CLIENT_ID": CLIENT_ID, "AISOC_OIDC_CLIENT_SECRET": CLIENT_SECRET}
        server = Server(tmp_path, AISOC_OIDC_ISSUER=f"http://localhost:{port}", **gateway | company)
        command = ["node", "oidc-provider.mjs", str(port), f"{server.url}/sign-in/callback"]
        provider = stack.enter_context(subprocess.Popen(command, cwd=CLIENTS, stdout=subprocess.PIPE, text=True))
        stack.callback(provider.terminate)
        assert "listening\n" in provider.stdout
        admin = stack.enter_context(closing(server.start())).tenant()
        terms = {"tags": {"team": "platform"}, "models": ["aisoc-summary"]}
        admin.write("/grants", {"kind": "group", "value": "engineering", **terms}, "PUT")
        admin.write("/budgets?each=user", {"window": "day", "hard_tokens": 1_000}, "PUT")
        admin.report(measured(731.37, user="bo@example.com", run_id="bos-run"))
        assert "did not refuse the client" in server.cli("doctor")
        assert "does not accept" in server.cli("doctor", env={"AISOC_OIDC_CLIENT_SECRET": "wrong"})

        page = playwright.chromium.launch(executable_path=chromium()).new_page(base_url=server.url)
        page.goto("/")
        page.get_by_role("link", name="Sign in with your company account").click()
        page.locator("[name=login]").fill("ada")
        page.locator("[name=password]").fill("anything")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        expect(page.locator(".answer")).to_contain_text("You have spent nothing this month.")

        page.get_by_label("Name of a new key").fill("laptop")
        page.get_by_role("button", name="Make a key").click()
        script = "\n".join(page.locator("pre", has_text=start).text_content() for start in ("export AISOC", "claude -"))

        # The pasted lines bring their own key, in place of this client's.
        answered, refused = (run(admin, tmp_path, "sh", "-ec", example=script) for _ in range(2))
        assert answered.returncode == 0, answered.stdout
        assert "[deterministic_only]" in refused.stdout
        (call,) = admin.calls(user="ada@example.com")
        assert call["tags"] == {"team": "platform"}

        page.get_by_role("link", name="Back to your page").click()
        expect(page.locator(".answer")).to_contain_text("Your hosted calls are being refused.")
        expect(page.locator("#allowances")).to_contain_text("0 tokens left of your daily allowance")
        expect(page.get_by_role("link", name=call["run_id"])).to_be_visible()
        for name in ("Dashboard", "Explore", "Calls"):
            page.get_by_role("navigation", name="Main").get_by_role("link", name=name, exact=True).click()
            expect(page.locator("main")).to_contain_text("1 call")
            assert not re.search(r"bo@|bos-run|731\.", page.content())

        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="Sign in with your company account").click()
        expect(page.locator("[name=password]")).to_be_visible()
    assert "Traceback" not in server.output
