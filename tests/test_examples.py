"""The example agent and the SDK's manual, run as they are written."""

import re
import subprocess
import sys

from harness import ROOT
from standin import Reply, sse

GEMINI = {
    "candidates": [{"content": {"parts": [{"text": "benign"}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 1200, "candidatesTokenCount": 300},
}


def printed(tenant, folder, *arguments, **variables):
    own = {"AISOC_URL": tenant.server.url, "AISOC_API_KEY": tenant.key, "AISOC_SPOOL_DIR": str(folder)}
    env = tenant.server.env | own | variables | {"PYTHONUTF8": "1", "LANGSMITH_TRACING": "false"}
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.splitlines()


def test_the_triage_agent_degrades_to_rules_at_the_cap(tenant, tmp_path):
    tenant.write("/budget", {"hard_usd": 0.001}, "PUT")
    assert printed(tenant, tmp_path, ROOT / "examples" / "triage_agent.py") == [
        "case-101: benign, by aisoc-summary · $0.00072 (measured over 2 calls)",
        "case-102: needs review, by rules (refused) · $0.00036 (measured over 1 call)",
        "case-103: needs review, by rules (over budget) · no calls",
        "case-104: suspicious, by rules (over budget) · no calls",
        "case-105: needs review, by rules (over budget) · no calls",
    ]
    assert sorted((call["case_id"], call["step"]) for call in tenant.calls()) == [
        ("case-101", "enrich"),
        ("case-101", "verdict"),
        ("case-102", "enrich"),
    ]


def test_the_manuals_examples_print_what_it_says(tenant, upstream, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "sdk.md").read_text("utf-8"), re.DOTALL))
    upstream.scripts["/v1/models/gemini-2.5-flash:streamGenerateContent"] = Reply(sse(GEMINI))
    providers = {"ANTHROPIC_BASE_URL": upstream.url, "GOOGLE_GEMINI_BASE_URL": upstream.url, "GEMINI_API_KEY": "key"}
    output = printed(tenant, tmp_path, "-c", code, GOOGLE_GENAI_USE_VERTEXAI="false", **providers)
    assert output == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert tenant.headline()["total_calls"] == 9
