"""A triage agent that asks a model while the budget allows, and falls back on rules at the cap.

export AISOC_URL=http://127.0.0.1:8400 AISOC_API_KEY=$(aisoc-cost keys create --tenant acme)
aisoc-cost budget set --tenant acme --hard-usd 0.001
python examples/triage_agent.py aisoc-summary

Name a hosted model or alias: a self-hosted one costs nothing, so it never reaches the cap.
"""

import os
import sys

from openai import OpenAI

from aisoc_cost import BudgetExceeded, CostTracker, instrument

ALERTS = {
    "case-101": "Scheduled backup read 40 GB from the file server",
    "case-102": "User signed in from a new laptop on the office network",
    "case-103": "Certificate for the intranet was renewed",
    "case-104": "Word started powershell with an encoded command",
    "case-105": "Printer queue restarted twice in an hour",
}
SUSPICIOUS = ("encoded command", "mimikatz", "impossible travel")


def by_rules(alert: str) -> str:
    return "suspicious" if any(sign in alert.lower() for sign in SUSPICIOUS) else "needs review"


def ask(client: OpenAI, model: str, question: str) -> str:
    reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": question}])
    return (reply.choices[0].message.content or "").strip()


def triage(client: OpenAI, model: str, tracker: CostTracker, alert: str) -> str:
    if not tracker.budget().use_llm:
        return f"{by_rules(alert)}, by rules (over budget)"
    try:
        with tracker.step("enrich"):
            context = ask(client, model, f"What would explain this alert? {alert}")
        with tracker.step("verdict"):
            return f"{ask(client, model, f'One word, benign or suspicious? {alert} Context: {context}')}, by {model}"
    except BudgetExceeded:
        # The cap can be reached in the middle of a run, by this agent or another.
        return f"{by_rules(alert)}, by rules (refused)"


def main(model: str = "aisoc-summary") -> None:
    url, key = os.environ.get("AISOC_URL"), os.environ.get("AISOC_API_KEY")
    if not url or not key:
        sys.exit("Set AISOC_URL to the server's address, and AISOC_API_KEY to a key from `aisoc-cost keys create`.")
    client = instrument(OpenAI(base_url=f"{url.rstrip('/')}/v1", api_key=key))
    for case_id, alert in ALERTS.items():
        with CostTracker(case_id=case_id) as tracker:
            verdict = triage(client, model, tracker, alert)
        print(f"{case_id}: {verdict} · {tracker.display if tracker.calls_made else 'no calls'}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
