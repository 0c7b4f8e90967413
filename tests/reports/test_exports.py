import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from harness import COMMAND, ROOT, estimated, local, measured, missing, unpriced


@pytest.mark.parametrize("kind", ["calls", "focus"])
def test_no_cell_can_run_as_a_formula_whatever_it_is_split_at(tenant, kind):
    formulas = ("=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a,"=1', "a\n=1", "a\t+1")
    labels = ("call_id", "model", "resolved_model", "run_id", "case_id", "step")
    tenant.report(*(measured(**dict.fromkeys(labels, text)) for text in formulas))
    text = tenant.cli("export", kind)
    assert len(list(csv.reader(io.StringIO(text)))) == len(formulas) + 1
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_focus_rows_are_complete_and_unpriced_calls_are_counted_apart(server, tenant):
    tenant.report(
        measured(
            0.0003, started_at="2026-12-31T23:59:59.5Z", run_id="a;b", user="ada", tags={"team": "red", "step": "x"}
        ),
        estimated(),
        local(),
        unpriced(),
        unpriced(),
    )
    command = [*COMMAND, "export", "focus", "--tenant", tenant.name, "--estimates"]
    done = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True)
    assert "Left out 2 unpriced calls" in done.stderr
    first, *others = rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [(row["x_CostProvenance"], row["BilledCost"]) for row in others] == [
        ("estimated", "0.00036"),
        ("measured", "0.0"),
    ]
    assert {name for row in rows for name, value in row.items() if not value} == {
        "ChargeClass",
        "CommitmentDiscountStatus",
        "InvoiceId",
        "Tags",
        "x_KeyName",
        "x_ServiceTier",
        "x_User",
    }
    assert {
        "BilledCost": "0.0003",
        "ListCost": "0.00036",
        "PricingQuantity": "1500.0",
        "ProviderName": "openai",
        "x_KeyId": tenant.key.split("-")[-2],
        "x_User": "ada",
        "x_Source": "batch",
        "BillingPeriodStart": "2026-12-01T00:00:00Z",
        "BillingPeriodEnd": "2027-01-01T00:00:00Z",
        "ChargePeriodStart": "2026-12-31T23:59:59Z",
        "ChargePeriodEnd": "2027-01-01T00:00:00Z",
    }.items() <= first.items()
    assert json.loads(first["Tags"]) == {"run_id": "a;b", "team": "red", "tag:step": "x"}


def test_focus_bills_only_measured_money_in_the_months_of_the_statement(server, tenant):
    server.cli("tenants", "set", tenant.name, "--time-zone", "Europe/Berlin")
    tenant.report(measured(1, started_at="2026-10-31T22:30:00Z"), measured(2, started_at="2026-10-31T23:30:00Z"))
    tenant.report(estimated())
    command = [*COMMAND, "export", "focus", "--tenant", tenant.name]
    done = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True)
    assert "Left out 1 estimated call" in done.stderr
    starts = {row["BilledCost"]: row["BillingPeriodStart"] for row in csv.DictReader(io.StringIO(done.stdout))}
    assert starts == {"1.0": "2026-09-30T22:00:00Z", "2.0": "2026-10-31T23:00:00Z"}


def test_a_call_s_row_names_its_measured_money_key_tier_and_source(server, tenant):
    tenant.write(f"/keys/{tenant.key.split('-')[-2]}", {"name": "nightly"}, "PATCH")
    tenant.report(measured(1, service_tier="flex"))
    [row] = csv.DictReader(io.StringIO(tenant.get("/calls.csv").text))
    assert "total_cost_usd" not in row
    assert {
        "measured_cost_usd": "1",
        "key_name": "nightly",
        "service_tier": "flex",
        "source": "batch",
    }.items() <= row.items()


def test_a_past_month_has_only_its_own_calls_runs_and_cases(tenant):
    times = {"2026-10-31T23:59:59Z": 1, "2026-11-01T00:00:00Z": 2, "2026-11-30T23:59:59Z": 4, "2026-12-01T00:00:00Z": 8}
    tenant.report(*(measured(usd, started_at=at, run_id=f"r{usd // 4 > 0}", case_id="k") for at, usd in times.items()))
    board = json.loads(tenant.cli("report", "--month", "2026-11", "--json"))
    assert (board["headline"]["total_cost_usd"], board["headline"]["total_runs"]) == (6, 2)
    assert [(case["total_cost_usd"], case["runs"]) for case in board["top_cases"]] == [(6, 2)]
    assert len(tenant.cli("export", "calls", "--month", "2026-11").splitlines()) == 3


def test_a_name_cannot_drive_the_terminal(tenant):
    tenant.report(measured(model="\x1b[2J[red]x", case_id="a\nb"))
    assert r"\x1b[2J[red]x" in tenant.cli("report")


def test_metrics_need_a_key_bound_their_labels_and_satisfy_promtool(tenant):
    tenant.report(*(unpriced(model=f"model-{n}") for n in range(50)), local())
    assert tenant.get("/metrics", headers={"authorization": ""}).status_code == 401
    text = tenant.get("/metrics").text
    assert 'aisoc_calls{role="other",state="not_measured"} 50.0' in text
    assert re.findall(r"^aisoc_cost_usd.*", text, re.MULTILINE) == [
        'aisoc_cost_usd{role="triage",state="measured"} 0.0'
    ]
    rules = ROOT / "deploy/alerts.yaml"
    assert set(re.findall(r"aisoc_\w+", rules.read_text())) <= set(re.findall(r"^aisoc_\w+", text, re.MULTILINE))
    promtool = shutil.which("promtool") or missing("promtool")
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    subprocess.run([promtool, "check", "rules", rules], check=True)
