import shlex
import signal
import subprocess

import pytest
from harness import COMMAND, TOKENS, ago, estimated, eventually, local, measured, unpriced

ACME = ("openai/acme-1", "--input", "2", "--output", "10")


def amounts(tenant, *calls):
    return [tenant.call(call)["display"]["amount"] for call in calls]


def test_a_price_makes_and_unmakes_estimates_and_never_a_measurement(tenant):
    calls = [unpriced(run_id="r"), unpriced(cache_read_tokens=9), measured(resolved_model="openai/acme-1"), estimated()]
    tenant.report(*calls)
    before = tenant.read("/costs/dashboard")
    assert "1 call would change, from — (not measured" in tenant.cli("prices", "set", *ACME, "--dry-run")
    assert (tenant.read("/costs/dashboard"), tenant.read("/prices")) == (before, [])

    assert "to ~$0.0054 (estimate at the operator's price over 1 call" in tenant.cli("prices", "set", *ACME)
    assert amounts(tenant, *calls) == ["~$0.0054", "—", "$0.42", "~$0.00036"]
    assert tenant.call(calls[0])["price"] == {
        "source": "operator",
        "model": "openai/acme-1",
        "rates": {"input": "2", "output": "10"},
        "steps": [],
    }
    assert tenant.read("/investigations/r")["estimated_cost_usd"] == 0.0054
    assert tenant.read("/budget")["spend"]["estimated_cost_usd"] == 0.00576
    assert "input: $2.00 per million tokens" in tenant.cli("prices", "list")

    assert "1 call changed" in tenant.cli("prices", "remove", "OpenAI/Acme-1")
    assert tenant.read("/costs/dashboard") == before
    assert "no such price" in tenant.cli("prices", "remove", "openai/acme-1", ok=False)


def test_prices_are_dated_outrank_the_list_and_belong_to_one_tenant(server, tenant):
    other, calls = server.tenant(), [estimated(started_at=ago(days=age)) for age in (9, 5, 0)]
    for client in (tenant, other):
        client.report(*calls)
    for age, usd in ((6, 1), (2, 2)):
        tenant.write("/prices", {"model": "gpt-4o-mini", "input": usd, "output": 0, "since": ago(days=age)[:10]}, "PUT")
    tenant.report(later := estimated(model="gpt-4o-mini-2024-07-18"))
    assert amounts(tenant, *calls, later) == ["~$0.00036", "~$0.0012", "~$0.0024", "~$0.0024"]
    assert amounts(other, *calls) == ["~$0.00036"] * 3
    removal = tenant.delete("/api/v1/prices", params={"model": "gpt-4o-mini", "since": ago(days=2)[:10]}).json()
    assert removal["changed_call_count"] == 2
    assert amounts(tenant, later) == ["~$0.0012"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"model": "aisoc-triage"}, "is an alias"),
        ({"model": "openai/AISOC-hunt"}, "is an alias"),
        ({"model": "fast"}, "resolves to: 'ollama/qwen2:1.5b'"),
        ({"model": "qwen2:1.5b"}, "lacks its provider"),
        ({"model": "ollama/qwen2:1.5b"}, "self-hosted"),
        ({"input": 0.000002}, "dollars per million tokens"),
        ({"output": 10_000_000}, "dollars per million tokens"),
        ({"input": "2,50"}, "a number with a point"),
        ({"input": -1}, "input"),
    ],
)
def test_a_bad_price_is_refused(tenant, fault, cause):
    tenant.report(local(model="fast"))
    reply = tenant.put("/api/v1/prices", json={"model": "openai/acme-1", "input": 2, "output": 10} | fault)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert tenant.read("/prices") == []


def test_repricing_can_be_killed_and_run_again(server, tenant):
    for _ in range(2):
        tenant.report(*(unpriced(run_id=f"r{n % 50}") for n in range(10_000)))
    with subprocess.Popen([*COMMAND, "prices", "set", *ACME, "--tenant", tenant.name], env=server.env) as process:
        eventually(lambda: tenant.headline()["estimated_call_count"])
        process.send_signal(signal.SIGKILL)
    assert tenant.headline()["total_calls"] == 20_000
    tenant.cli("prices", "set", *ACME)
    headline = tenant.headline()
    assert (headline["estimated_call_count"], headline["estimated_cost_usd"]) == (20_000, 108)


def test_setting_some_rates_takes_no_estimate_away(tenant):
    tenant.report(cached := estimated(cache_read_tokens=1000, other_usage={"web_searches": 1}))
    tenant.cli("prices", "set", "gpt-4o-mini", "--input", "1", "--output", "2")
    assert tenant.call(cached)["estimated_cost_usd"] == 0.0002 + 0.000075 + 0.0006 + 0.01
    tenant.cli("prices", "set", "gpt-4o-mini", "--rate", "web_searches=20", "--output", "none")
    assert tenant.read("/prices")[0]["rates"] == {"input": "1", "web_searches": "20"}


def follow(tenant, lines, usd=1):
    for line in lines:
        if line.startswith("aisoc-cost"):
            tenant.server.cli(*shlex.split(line.replace("USD", str(usd)))[1:])


@pytest.mark.parametrize(
    ("call", "lacking"),
    [
        (unpriced(cache_read_tokens=5), "input, output, cache read"),
        (estimated(other_usage={"code_sessions": 2}), "code sessions"),
        (estimated(service_tier="flex"), "input, output in the tier flex"),
        (measured(other_usage={"Generated images": 1}), "generated images"),
        (
            estimated(model="claude-haiku-4-5", provider=None, steps=[TOKENS | {"model": "claude-next"}]),
            "input, output",
        ),
    ],
)
def test_an_unpriced_call_names_the_rate_that_it_lacks_and_the_advice_prices_it(tenant, call, lacking):
    tenant.report(call)
    found = tenant.call(call)
    assert f"It lacks a rate for {lacking}." in found["fix"]
    follow(tenant, found["fix_lines"])
    assert tenant.call(call)["rule"] == "own_price"


def test_each_tier_has_a_price_of_its_own_to_set_and_remove(tenant):
    tenant.report(*(calls := [unpriced(), unpriced(service_tier="flex")]))
    for tier, usd in ((None, 2), ("flex", 1)):
        tenant.write("/prices", {"model": "openai/acme-1", "input": usd, "output": 0, "service_tier": tier}, "PUT")
    assert amounts(tenant, *calls) == ["~$0.0024", "~$0.0012"]
    tenant.post("/prices/remove", data={"model": "openai/acme-1", "since": "1970-01-01", "confirmed": "yes"})
    assert amounts(tenant, *calls) == ["—", "~$0.0012"]
