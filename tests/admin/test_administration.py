"""The operator, tenants, keys and the audit log, through the command line and the API."""

import re

import httpx2
import pytest
from harness import Tenant, eventually, measured, reported, unpriced


def changes(client, **query):
    return [(entry["actor"], entry["change"]) for entry in client.read("/audit", **query)["items"]]


def test_an_operator_key_reads_any_tenant_groups_by_tenant_and_makes_no_calls(server, tenant):
    operator = Tenant(server, None, server.cli("keys", "create", "--operator").strip())
    second, step = server.tenant(), tenant.name
    tenant.report(measured(1, step=step))
    second.report(measured(2, step=step))
    groups = operator.read("/costs/breakdown", group_by="tenant", step=step)["groups"]
    assert [(one["by"]["tenant"], one["total_cost_usd"]) for one in groups] == [(second.name, 2), (tenant.name, 1)]
    assert operator.read("/costs/breakdown", tenant=tenant.name, step=step)["total"]["total_cost_usd"] == 1
    assert "tenant=NAME" in operator.get("/api/v1/costs/dashboard").json()["detail"]
    assert operator.get("/api/v1/calls", params={"tenant": "nobody"}).status_code == 404
    assert operator.chat("aisoc-triage").status_code == 403
    assert operator.post("/api/v1/calls", params={"tenant": tenant.name}, json={"calls": []}).status_code == 403
    assert tenant.read("/calls", tenant=tenant.name)["items"]


@pytest.mark.parametrize("options", [("--operator", "--tenant", "x"), ("--operator", "--user", "ada")])
def test_a_key_is_the_operators_or_a_tenants(server, options):
    assert "operator" in server.cli("keys", "create", *options, ok=False)


def test_a_key_is_made_relabelled_used_and_revoked_and_each_change_is_logged(server, tenant):
    made = tenant.write("/keys", {"name": "agent", "user": "ada", "tags": {"team": "red"}})
    assert (made["scopes"], made["last_used_at"]) == (["call", "ingest", "own"], None)
    changed = tenant.write(f"/keys/{made['id']}", {"user": None, "models": ["aisoc-*"]}, "PATCH")
    assert changed | {"key": made["key"]} == made | {"user": None, "models": ["aisoc-*"], "scopes": ["call", "ingest"]}
    server.cli("keys", "set", made["id"], "--tag", "team=blue")
    agent = Tenant(server, tenant.name, made["key"])
    assert [agent.chat(model).status_code for model in ("aisoc-triage", "gpt-4o")] == [200, 403]
    assert tenant.read("/costs/breakdown", group_by="tag:team")["groups"][0]["by"] == {"tag:team": "blue"}
    used_at = eventually(lambda: tenant.read("/keys")[-1]["last_used_at"])
    assert agent.get("/api/v1/keys").status_code == 403
    for _ in range(2):
        revoked = tenant.write(f"/keys/{made['id']}", None, "DELETE")
    assert revoked["revoked_at"] > revoked["last_used_at"] == used_at
    eventually(lambda: agent.get("/api/v1/calls").status_code == 401)
    admin, title = f"key {tenant.read('/keys')[0]['id']}", f"{made['id']} (agent)"
    log = changes(tenant)
    assert [actor for actor, _ in log] == [admin, "the command line", admin, admin]
    assert log[0][1] == f"Revoked key {title}."
    assert log[3][1] == f"Made key {title}, with scopes call, ingest, own; user ada; tags team=red."
    assert made["key"] not in tenant.cli("audit") + tenant.cli("keys", "list") + tenant.get("/api/v1/keys").text
    first = tenant.read("/audit", limit=3)
    assert changes(tenant, cursor=first["next_cursor"]) == log[3:]


def test_only_the_operator_makes_or_changes_gateway_and_operator_keys(server, tenant):
    operator = server.operator()
    for scopes in (["gateway"], ["operator"], ["read", "operator"]):
        assert tenant.post("/api/v1/keys", json={"scopes": scopes}).status_code == 403
    gateway = operator.write(f"/keys?tenant={tenant.name}", {"scopes": ["gateway"]})
    assert tenant.delete(f"/api/v1/keys/{gateway['id']}").status_code == 403
    assert tenant.patch(f"/api/v1/keys/{gateway['id']}", json={"user": "x"}).status_code == 403
    second = operator.write("/keys", {"scopes": ["operator"], "name": "for another customer"})
    assert (second["tenant"], second["scopes"]) == (None, ["admin", "operator", "read"])
    assert tenant.delete(f"/api/v1/keys/{second['id']}").status_code == 404
    for refused in ({}, {"scopes": ["operator", "call"]}, {"scopes": []}):
        assert operator.post("/api/v1/keys", json=refused).status_code == 422
    Tenant(server, None, second["key"]).write(f"/keys/{gateway['id']}", None, "DELETE")
    assert changes(tenant)[0][0] == f"operator key {second['id']}"


def test_tenants_are_made_by_the_operator_and_their_zone_moves_their_days(server, tenant):
    operator, name = server.operator(), f"{tenant.name}/東"
    assert tenant.post("/api/v1/tenants", json={"name": name}).status_code == 403
    assert operator.post("/api/v1/tenants", json={"name": name, "time_zone": "Mars"}).status_code == 422
    operator.write("/tenants", {"name": name, "time_zone": "Asia/Tokyo"})
    assert operator.post("/api/v1/tenants", json={"name": name}).status_code == 409
    assert {"name": name, "time_zone": "Asia/Tokyo"} in operator.read("/tenants")
    tenant.report(measured(started_at="2026-11-30T23:30:00Z"))
    assert tenant.read("/costs/breakdown", month="2026-12")["total"]["call_count"] == 0
    server.cli("tenants", "set", tenant.name, "--time-zone", "Europe/Berlin")
    assert tenant.read("/costs/breakdown", month="2026-12")["total"]["call_count"] == 1
    assert re.search(f"{tenant.name} +Europe/Berlin", server.cli("tenants", "list"))
    tenant.write(f"/tenants/{tenant.name}", {"time_zone": "UTC"}, "PATCH")
    assert tenant.read("/tenants") == [{"name": tenant.name, "time_zone": "UTC"}]
    assert changes(tenant)[0][1] == "Changed the time zone from Europe/Berlin to UTC."


def test_a_price_is_logged_warned_of_if_it_matches_no_call_and_in_force_only_in_its_time(tenant):
    def put(**price):
        return tenant.write("/prices", {"model": "openai/acme-1"} | price, "PUT")

    tenant.report(unpriced())
    assert (
        "Did you mean openai/acme-1?"
        in tenant.write("/prices?dry_run=1", {"model": "openai/acme1", "input": 1}, "PUT")["warning"]
    )
    assert changes(tenant) == []
    assert put(input=1, output=2)["warning"] is None
    put(input=3, since="2026-01-01")
    put(input=9, output=9, since="2130-01-01")
    assert [one["standing"] for one in tenant.read("/prices")] == ["in_force", "in_force", "upcoming"]
    put(output=4, since="2026-01-01")
    assert [one["standing"] for one in tenant.read("/prices")] == ["replaced", "in_force", "upcoming"]
    assert changes(tenant)[0][1].endswith("output: $4.00 per million tokens. It was input: $3.00 per million tokens.")
    tenant.cli("prices", "remove", "openai/acme-1", "--from", "2130-01-01")
    assert changes(tenant)[0][1].startswith("Removed the price of openai/acme-1 from 2130-01-01.")


def test_the_first_start_gives_its_key_and_the_operators_link_even_after_keys_create(own_server):
    server = own_server()
    assert "no ledger" in server.cli("sign-in", ok=False)
    server.cli("keys", "create", "--tenant", "early")
    first, first_link = server.start().first_secrets()
    first.report(reported())
    assert first.get("/tenants").status_code == 403
    for link in (first_link, server.cli("sign-in").strip()):
        with httpx2.Client(follow_redirects=True) as browser:
            page = browser.get(link)
            assert page.url.path == "/tenants"
            assert "early" in page.text
            assert browser.get(link).status_code == 401
    assert server.cli("keys", "list").count("sign-in links") == 1
    server.stop()
    assert server.start().output.count("Key and sign-in link") == 1
    assert not re.search("sk-aisoc-|token=", server.output)


@pytest.mark.parametrize("text", ["", "x" * 201, "a\\u0000b", "\\ud800"])
def test_text_that_the_ledger_cannot_hold_is_refused(server, tenant, text):
    bodies = [f'{{"name": "{text}"}}', f'{{"tags": {{"a": "{text}"}}}}', f'{{"models": ["{text}"]}}']
    assert [tenant.post("/api/v1/keys", content=body).status_code for body in bodies] == [422] * 3
    assert server.operator().post("/api/v1/tenants", content=bodies[0]).status_code == 422
    assert len(tenant.read("/keys")) == 1


def test_an_admin_cannot_get_round_a_locked_budget_and_the_operator_can(server, tenant):
    key = tenant.write("/keys", {"user": "ada"})["id"]
    tenant.write("/prices", {"model": "openai/acme-1", "input": 2, "output": 10}, "PUT")
    tenant.cli("budget", "set", "--user", "ada", "--hard", "5", "--window", "month", "--locked")
    ways_round = [
        ("POST", "/keys", {}),
        ("POST", "/keys", {"scopes": ["ingest"]}),
        ("PATCH", f"/keys/{key}", {"user": "bo"}),
        ("PUT", "/prices", {"model": "openai/acme-1", "input": 0}),
        ("DELETE", "/prices?model=openai/acme-1", None),
        ("PATCH", f"/tenants/{tenant.name}", {"time_zone": "Asia/Tokyo"}),
    ]
    before = changes(tenant)
    for method, path, body in ways_round:
        reply = tenant.request(method, f"/api/v1{path}", json=body)
        assert reply.status_code == 403, path
        assert "is locked" in reply.text, path
    for path, form in {"/admin": {"time_zone": "Asia/Tokyo"}, "/admin/keys": {"scope": "call"}}.items():
        assert "is locked" in tenant.post(path, data=form).text
    assert changes(tenant) == before
    tenant.write("/keys", {"scopes": ["read"]})
    tenant.write(f"/keys/{key}", {"name": "renamed"}, "PATCH")
    for method, path, body in ways_round:
        server.operator().write(f"{path}{'&' if '?' in path else '?'}tenant={tenant.name}", body, method)
    tenant.write(f"/keys/{key}", None, "DELETE")
