"""A tenant's key learns nothing of another tenant. The routes come from the route tables, so new ones are covered."""

import re
import uuid
from datetime import UTC, datetime

import pytest
from doors import OPEN_TO_ALL, ROUTES
from harness import estimated, measured, unpriced

# It sorts first, so that a list of tenants that is cut short still has it.
SECRET = "00secret"
AMOUNT = "731.37"


@pytest.fixture(scope="module")
def other(server):
    """A tenant with a secret word in its name and in all that it holds, but for the ids that a path takes."""
    with server.tenant(f"{SECRET}-{uuid.uuid4().hex[:8]}") as tenant:
        labels = {"case_id": SECRET, "step": SECRET, "user": SECRET, "tags": {SECRET: SECRET}, "run_id": "theirs"}
        tenant.report(
            measured(float(AMOUNT), call_id="theirs", model=SECRET, **labels),
            unpriced(resolved_model=f"openai/{SECRET}", **labels),
            estimated(**labels),
        )
        tenant.write("/investigations/theirs/events", {"events": [{"kind": SECRET, "summary": SECRET}]})
        tenant.write("/prices", {"model": f"openai/{SECRET}-2", "input": 1, "output": 1}, "PUT")
        tenant.write("/budget", {"hard_usd": float(AMOUNT)}, "PUT")
        tenant.key_id = tenant.write("/keys", {"name": SECRET, "user": SECRET})["id"]
        yield tenant


def filled(path, tenant):
    ids = {"key_id": tenant.key_id, "name": tenant.name, "month": f"{datetime.now(UTC):%Y-%m}"}
    return re.sub(r"\{(\w+)\}", lambda found: ids.get(found[1], "theirs"), path)


def holdings(tenant):
    run = tenant.read("/investigations/theirs")
    return [run["status"], run["verdict"], tenant.headline(), *map(tenant.read, ("/audit", "/prices", "/tenants"))]


def test_the_route_tables_are_found():
    assert {"/api/v1/costs/breakdown", "/v1/traces", "/tenants", "/admin/keys/{key_id}"} <= {one[1] for one in ROUTES}


@pytest.mark.parametrize(("method", "path", "parameters"), ROUTES, ids=[f"{one[0]} {one[1]}" for one in ROUTES])
def test_a_route_shows_and_changes_nothing_of_another_tenant(tenant, other, method, path, parameters):
    tenant.report(measured())
    before = holdings(other) if method != "GET" else None
    # A made-up address keeps failed sign-ins from pausing those of other tests.
    headers = {"referer": f"{tenant.server.url}/calls?tenant={other.name}", "x-forwarded-for": "192.0.2.14"}
    body = {"json": {"time_zone": "Asia/Tokyo"} if "tenants" in path else {}}
    body = body if path.startswith(("/api/", "/v1/")) else {"data": {"confirmed": "yes", "time_zone": "Asia/Tokyo"}}

    def ask(**query):
        sent = {} if method == "GET" else body
        return tenant.request(method, filled(path, other), params=query, headers=headers, **sent)

    probes = {"group_by": "tenant", "key": other.key_id, "run_id": "theirs"}
    for query in [{}, *({name: probes.get(name, "unknown")} for name in parameters)]:
        reply = ask(**query)
        assert reply.status_code < 500
        assert not re.search(f"{SECRET}|{AMOUNT}", f"{reply.text} {dict(reply.headers)}"), query
    if path not in OPEN_TO_ALL:
        real, made_up = ask(tenant=other.name), ask(tenant="no-such-tenant")
        assert real.status_code == 403 or "tenant" not in parameters
        assert real.text == made_up.text
    assert before is None or holdings(other) == before


def test_the_operator_can_make_any_read_in_a_tenant(server, other):
    with server.operator() as operator:
        showing = []
        for path in (path for method, path, _ in ROUTES if method == "GET" and path not in (*OPEN_TO_ALL, "/tenants")):
            own = other.get(filled(path, other))
            entered = operator.get(filled(path, other), params={"tenant": other.name})
            assert entered.status_code == own.status_code or own.status_code == 403, path
            assert (AMOUNT in entered.text) == (AMOUNT in own.text), path
            showing += [path] * (AMOUNT in own.text)
    # So the amount that the test above looks for is one that routes do show.
    assert len(showing) > 10


def test_no_route_answers_without_a_key(server):
    with server.tenant() as stranger:
        del stranger.headers["authorization"]
        for method, path, _ in ROUTES:
            if path not in OPEN_TO_ALL:
                assert stranger.request(method, re.sub(r"\{\w+\}", "x", path)).status_code == 401, path
