"""Naming, renaming and removing tenants, and the commands on a ledger that has only one."""

from importlib.metadata import version

import pytest
from harness import eventually, measured


@pytest.fixture(scope="module")
def operator(server):
    with server.operator() as client:
        yield client


def test_no_two_tenants_have_names_that_people_would_take_for_one(server, operator, tenant):
    with server.tenant() as other:
        for name in (tenant.name.upper(), f" {tenant.name} ", tenant.name.replace("t", "\uff54")):
            assert operator.post("/api/v1/tenants", json={"name": name}).status_code == 409
            assert operator.patch(f"/api/v1/tenants/{other.name}", json={"name": name}).status_code == 409
    assert f"already a tenant '{tenant.name}'" in server.cli(
        "keys", "create", "--tenant", tenant.name.title(), ok=False
    )


def test_a_renamed_tenant_keeps_its_keys_calls_accounts_and_closed_statements(server, operator, tenant):
    old, new = tenant.name, tenant.name.upper()
    tenant.report(measured(5, started_at="2026-10-05T12:00:00Z"))
    tenant.write("/statements/2026-10/close", None)
    operator.post("/costs/reconciliation/accounts", data={"name": f"of {old}", "members": [old]})
    assert tenant.patch(f"/api/v1/tenants/{old}", json={"name": new}).status_code == 403
    server.cli("tenants", "rename", old, new)
    assert tenant.read("/tenants")[0]["name"] == new
    assert [tenant.read(f"/statements/2026-{month}")["tenant"] for month in ("10", "11")] == [old, new]
    [day] = operator.read("/costs/reconciliation", account=f"of {old}", month="2026-10")["days"]
    assert day["total_cost_usd"] == 5


def test_only_an_empty_tenant_is_removed_and_the_next_of_its_name_gets_nothing_of_it(server, operator, tenant):
    with server.tenant() as empty:
        tenant.report(measured())
        assert "has calls" in server.cli("tenants", "remove", tenant.name, ok=False)
        empty.write("/prices", {"model": "openai/acme-1", "input": 7}, "PUT")
        assert operator.delete(f"/api/v1/tenants/{empty.name}").status_code == 204
        eventually(lambda: empty.get("/api/v1/tenants").status_code == 401)
    assert [one for one in operator.read("/tenants") if empty.name in one["name"]] == []
    with server.tenant(empty.name) as again:
        assert again.read("/prices") == []
        assert again.read("/audit")["items"] == []


def test_the_settings_page_sets_terms_renames_and_removes(operator, tenant):
    def post(path, name, **fields):
        return operator.post(path, params={"tenant": name}, data=fields, follow_redirects=True).text

    assert "is not a currency" in post("/admin/terms", tenant.name, markup="15", currency="euros")
    assert "15% markup, in EUR" in post("/admin/terms", tenant.name, markup="15 %", currency="eur")
    renamed = f"{tenant.name} & co"
    assert (
        "is now called"
        in operator.post(f"/admin?tenant={tenant.name}", data={"name": renamed}, follow_redirects=True).text
    )
    assert "Its keys stop working" in post("/admin/remove", renamed)
    assert "is removed" in post("/admin/remove", renamed, confirmed="yes")


def test_with_one_tenant_commands_need_no_name_even_once_it_is_renamed(own_server):
    server = own_server().start()
    server.cli("tenants", "rename", "default", "acme")
    server.stop()
    server.start()
    assert "Statement for acme" in server.cli("statement", "show", "--month", "2026-10")
    server.cli("keys", "create", "--name", "second")
    assert "the role member" in server.cli("access", "grant", "--domain", "example.com")
    assert "Revoked" in server.cli("access", "revoke", "--domain", "example.com")
    assert "only tenant" in server.cli("tenants", "remove", "acme", ok=False)
    server.tenant("globex").close()
    assert "--tenant. There are: acme, globex." in server.cli("report", ok=False)
    assert server.cli("--version") == f"aisoc-cost {version('aisoc-cost')}\n"
