"""Prices for all tenants, and discounts on a provider's list."""

import pytest
from harness import estimated, measured, unpriced

SIXTY_DOLLARS = {"input_tokens": 0, "output_tokens": 100_000_000}


@pytest.fixture(scope="module")
def server(new_server):
    """What is set for all tenants would reach those of other tests."""
    own = new_server().start()
    yield own
    own.close()


def estimate(tenant, call):
    return tenant.call(call)["estimated_cost_usd"]


def test_a_price_for_all_tenants_reaches_old_and_new_ones_unless_they_have_their_own(server, tenant):
    command = ("prices", "set", "openai/acme-1", "--input", "0", "--output", "1", "--all")
    with server.tenant() as other:
        for client in (tenant, other):
            client.report(call := unpriced(call_id="a", **SIXTY_DOLLARS))
        other.write("/prices", {"model": "openai/acme-1", "input": 0, "output": 2}, "PUT")
        assert server.cli(*command, "--dry-run").startswith("1 call would change")
        assert tenant.call(call)["state"] == "not_measured"
        server.cli(*command)
        assert [estimate(client, call) for client in (tenant, other)] == [100, 200]
    with server.tenant() as later:
        later.report(call)
        assert estimate(later, call) == 100
    assert tenant.delete("/api/v1/prices?model=openai/acme-1").status_code == 404
    assert tenant.delete("/api/v1/prices?model=openai/acme-1&all_tenants=true").status_code == 403
    server.cli("prices", "remove", "openai/acme-1", "--all")
    assert tenant.call(call)["state"] == "not_measured"


def test_a_discount_lowers_a_provider_s_list_from_its_day_and_no_other_amount(server, tenant):
    before = estimated(started_at="2026-08-31T23:00:00Z", **SIXTY_DOLLARS)
    after, reported = estimated(**SIXTY_DOLLARS), measured(60, **SIXTY_DOLLARS)
    elsewhere = estimated(model="claude-haiku-4-5", provider="anthropic", input_tokens=0, output_tokens=1_000_000)
    tenant.report(before, after, reported, elsewhere)
    server.cli("prices", "set", "openai", "--percent-off", "12.5%", "--from", "2026-09-01", "--all")
    assert [estimate(tenant, call) for call in (before, after, elsewhere)] == [60, 52.5, 5]
    assert tenant.call(reported)["total_cost_usd"] == 60
    tenant.post("/prices", data={"model": "openai", "percent_off": "50"})
    assert [estimate(tenant, call) for call in (before, after)] == [30, 30]
    assert [one["standing"] for one in tenant.read("/prices")] == ["replaced", "in_force"]
    assert "12.5% off the list" in tenant.get("/prices").text
    tenant.write("/prices", {"model": "openai/gpt-4o-mini", "output": 1}, "PUT")
    assert estimate(tenant, after) == 100


@pytest.mark.parametrize(
    "price",
    [
        {"model": "openai/*", "input": 1},
        {"model": "openai/gpt-4o", "percent_off": 10},
        {"model": "openai", "percent_off": 10, "input": 1},
        {"model": "openai", "percent_off": 100},
        {"model": "openai", "percent_off": -5},
    ],
)
def test_a_discount_that_could_not_apply_is_refused(tenant, price):
    assert tenant.put("/api/v1/prices", json=price).status_code == 422


def test_a_price_is_for_all_tenants_only_if_asked_and_under_terms_only_the_operator_sets_one(server, tenant):
    price = {"model": "openai/acme-3", "input": 1}
    with server.operator() as operator:
        assert operator.put("/api/v1/prices", json=price).status_code == 422
        operator.write(f"/tenants/{tenant.name}/terms", {"markup_percent": 10}, "PUT")
        operator.write(f"/prices?tenant={tenant.name}", price, "PUT")
    assert tenant.put("/api/v1/prices", json=price).status_code == 403
    assert tenant.delete("/api/v1/prices?model=openai/acme-3").status_code == 403
    assert "only the operator can set its prices" in tenant.get("/prices").text
