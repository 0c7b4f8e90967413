"""Exchanges recorded from two real LiteLLM versions, and what each should cost."""

import json
from decimal import Decimal

import pytest
from harness import ROOT

CASES = [json.loads(line) for line in (ROOT / "tests/data/gateway.jsonl").read_text().splitlines()]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['name']}-{case['gateway_version']}")


def assert_right(call, case, when):
    assert call["state"] in case["expect"][when]
    amounts = {"measured": call["total_cost_usd"], "estimated": call["estimated_cost_usd"]}
    if call["state"] in amounts:
        assert Decimal(str(amounts.pop(call["state"]))) == Decimal(case["expect"]["cost_usd"])
    else:
        assert call["display"]["amount"] == "—"
    assert not any(amounts.values())
