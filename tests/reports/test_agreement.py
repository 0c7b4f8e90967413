"""Every surface gives the same figures as a plain sum, to the nano-dollar."""

import csv
import html
import io
import json
import random
import re
from collections import Counter
from decimal import Decimal

import pytest
from harness import ago, estimated, local, measured, pdf_text, reported, unpriced
from prometheus_client.parser import text_string_to_metric_families

from aisoc_cost.cost import wording
from aisoc_cost.cost.totals import Totals


def nano(usd):
    return int(Decimal(str(usd)).scaleb(9))


def random_call(chance, kind):
    """A call, its state, and its true cost."""
    asked, answered = chance.randint(1, 90_000), chance.randint(0, 4_000)
    fields = {"run_id": "r", "case_id": "k", "started_at": ago(days=chance.randrange(20))}
    fields |= {"input_tokens": asked, "output_tokens": answered}
    if kind is measured:
        cost = chance.randint(1, 10 ** chance.randint(1, 11))
        return measured(cost / 1e9, **fields), "measured", cost
    state, cost = {local: ("measured", 0), estimated: ("estimated", asked * 150 + answered * 600)}.get(
        kind, ("not_measured", 0)
    )
    return kind(**fields), state, cost


def from_wire(*rows):
    keys = (
        "total_cost_usd",
        "measured_call_count",
        "estimated_cost_usd",
        "estimated_call_count",
        "unpriced_call_count",
    )
    return Totals(*(sum(nano(row[key]) if "usd" in key else row[key] for row in rows) for key in keys))


def as_totals(money, counts):
    return Totals(
        money["measured"], counts["measured"], money["estimated"], counts["estimated"], counts["not_measured"]
    )


def from_csv(text, state_column, amount_of):
    money, counts = Counter(), Counter()
    for row in csv.DictReader(io.StringIO(text)):
        counts[row[state_column]] += 1
        money[row[state_column]] += nano(amount_of(row) or 0)
    return as_totals(money, counts)


def in_words(tenant):
    """Each surface that people read, as plain text."""
    pages = [
        tenant.get(path).text
        for path in ("/costs/dashboard", "/investigations/r", "/api/v1/investigations/r/summary.md")
    ]
    texts = [html.unescape(re.sub(r"<[^>]*>|\|", " ", page)) for page in pages]
    return [" ".join(text.split()) for text in (*texts, pdf_text(tenant, "r"), tenant.cli("report"))]


@pytest.mark.parametrize("seed", range(6))
def test_a_random_mix_adds_up_alike_everywhere(tenant, seed):
    chance, money, counts = random.Random(seed), Counter(), Counter()
    kinds = chance.sample([measured, local, estimated, unpriced, reported], seed % 5 + 1)
    calls = [random_call(chance, chance.choice(kinds)) for _ in range(chance.randint(1, 300))]
    for _, state, cost in calls:
        money[state] += cost
        counts[state] += 1
    truth = as_totals(money, counts)
    tenant.report(*(call | {"status": "failed", "reported_cost_usd": None} for call, _, _ in calls[::3]))
    tenant.report(*(call for call, _, _ in calls))

    board, run = tenant.read("/costs/dashboard"), tenant.read("/investigations/r")
    aggregate = tenant.read("/investigations/costs/aggregate")
    wholes = [board["headline"], run, aggregate["totals"], tenant.read("/metrics/funnel", period="30d")["started"]]
    splits = [board["daily_costs"], board["by_model"], board["top_cases"], run["model_costs"], tenant.calls()]
    assert {from_wire(*rows) for rows in (*splits, *([whole] for whole in wholes))} == {truth}
    assert json.loads(tenant.cli("report", "--json")) == board

    exported = tenant.cli("export", "calls")
    assert exported.splitlines() == tenant.get("/calls.csv").text.splitlines()
    assert from_csv(exported, "state", lambda row: row["measured_cost_usd"] + row["estimated_cost_usd"]) == truth
    focus = from_csv(tenant.cli("export", "focus", "--estimates"), "x_CostProvenance", lambda row: row["BilledCost"])
    assert focus + Totals(unpriced_count=truth.unpriced_count) == truth

    gauges = {"aisoc_cost_usd": Counter(), "aisoc_calls": Counter()}
    for family in text_string_to_metric_families(tenant.get("/metrics").text):
        for sample in family.samples if family.name in gauges else ():
            gauges[family.name][sample.labels["state"]] += nano(sample.value) if "usd" in family.name else sample.value
    assert as_totals(*gauges.values()) == truth

    by_gateway = sum(state == "not_measured" and "resolved_model" in call for call, state, _ in calls)
    truth += Totals(gateway_unpriced_count=by_gateway)
    for text in in_words(tenant):
        for shown in (wording.measured(truth), wording.estimated(truth), wording.not_measured(truth)):
            assert f"{shown.amount} {shown.note}" in text


@pytest.mark.parametrize(("resolved_model", "amount", "cell"), [("ollama/qwen2:1.5b", "$0.00", "0"), (None, "—", "")])
def test_903_local_tokens_are_free_or_unknown_and_never_a_made_up_price(tenant, resolved_model, amount, cell):
    tenant.report(local(resolved_model=resolved_model, run_id="r"))
    assert tenant.headline()["display"]["amount"] == amount
    (row,) = csv.DictReader(io.StringIO(tenant.cli("export", "calls")))
    assert (row["display"], row["measured_cost_usd"], row["estimated_cost_usd"]) == (amount, cell, "")
    for text in in_words(tenant):
        assert f"Measured {amount}" in text
        assert set(re.findall(r"\$[\d.]+\d", text)) == {amount} - {"—"}
