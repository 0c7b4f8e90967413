"""Rotating and expiring keys, and the forms that change them."""

import json
import re
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from harness import Tenant, eventually, form_on, measured

from aisoc_cost import CostTracker
from aisoc_cost.ledger import keys
from aisoc_cost.sdk.remote import Remote
from aisoc_cost.sdk.spool import Spool


def signed_in(tenant):
    browser = httpx2.Client(base_url=tenant.server.url, trust_env=False)
    assert browser.post("/sign-in", data={"key": tenant.key}).status_code == 303
    return browser


def status(server, secret):
    return Tenant(server, "", secret).get("/api/v1/budget").status_code


def test_a_rotated_key_keeps_its_labels_and_its_cap(server, tenant):
    bot = server.tenant(tenant.name, user="ada")
    key_id, browser = keys.id_of(bot.key), signed_in(bot)
    tenant.write(f"/budgets?key={key_id}", {"hard_usd": 1}, "PUT")
    bot.report(measured(1))
    second = server.cli("keys", "rotate", key_id, "--grace", "1h").strip()
    for secret in (bot.key, second):
        assert Tenant(server, "", secret).chat("aisoc-report").json()["error"]["covers"] == f"key:{key_id}"
    assert browser.get("/budgets").status_code == 200

    third = tenant.post(f"/api/v1/keys/{key_id}/rotate").json()
    assert (third["id"], third["user"]) == (key_id, "ada")
    eventually(lambda: [status(server, secret) for secret in (bot.key, second, third["key"])] == [401, 401, 200])
    assert browser.get("/budgets").status_code == 401
    assert signed_in(Tenant(server, "", third["key"])).get("/budgets").status_code == 200
    assert tenant.read("/audit")["items"][0]["change"] == f"Rotated key {key_id}. Its old secret has stopped."


def test_a_long_list_of_keys_is_cut_and_any_key_can_be_found(server, tenant):
    for number in range(120):
        tenant.write("/keys", {"name": f"bot-{number:03}", "user": "Ada" if number == 3 else "bo"})
    page = tenant.get("/admin/keys").text
    assert re.findall(r"bot-(\d+)", page) == [f"{number:03}" for number in range(119, 19, -1)]
    assert "These are the 100 newest of 121." in page
    assert re.findall(r"bot-\d+", tenant.get("/admin/keys", params={"find": " ada"}).text) == ["bot-003"]
    assert "No live key matches." in tenant.get("/admin/keys", params={"find": "nobody"}).text


def test_find_takes_a_whole_id_and_only_the_operator_finds_by_tenant(server, tenant):
    key_id = tenant.write("/keys", {"name": "wanted-bot"})["id"]

    def finds(client, typed):
        return "wanted-bot" in client.get("/admin/keys", params={"find": typed}).text

    assert finds(tenant, f" {key_id.upper()}")
    assert not finds(tenant, key_id[:-1])
    assert not finds(tenant, key_id[1:])
    assert not finds(tenant, tenant.name)
    with server.operator() as operator:
        assert finds(operator, tenant.name)


def test_calls_left_under_an_old_secret_are_sent_with_the_new_one(server, tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("AISOC_SPOOL_DIR", str(tmp_path))
    bot = server.tenant(tenant.name)
    Spool.of(tmp_path, Remote(server.url, bot.key)).append(json.dumps(measured(call_id="left")).encode())
    assert CostTracker(url=server.url, api_key=server.cli("keys", "rotate", bot.key).strip()).flush()
    assert [call["call_id"] for call in tenant.calls()] == ["left"]


def test_a_key_works_through_its_last_day_in_the_tenants_zone(server, tenant):
    tenant.write(f"/tenants/{tenant.name}", {"time_zone": "Pacific/Kiritimati"}, "PATCH")
    today = (datetime.now(UTC) + timedelta(hours=14)).date()
    secret = tenant.cli("keys", "create", "--expires", today).strip()
    key_id, browser = keys.id_of(secret), signed_in(Tenant(server, "", secret))
    assert tenant.read("/keys")[-1]["expires"] == str(today)
    with server.database.write() as db:
        assert keys.get(db, key_id).expires_at // 10**6 % 86_400 == 10 * 3_600
        db.exec_driver_sql(f"UPDATE keys SET expires_at = expires_at - 86400000000 WHERE id = '{key_id}'")
    eventually(lambda: status(server, secret) == 401)
    assert browser.get("/budgets").status_code == 401
    assert "has expired" in tenant.post(f"/api/v1/keys/{key_id}/rotate").text
    tenant.write(f"/keys/{key_id}", {"expires": None}, "PATCH")
    assert status(server, secret) == 200


@pytest.mark.parametrize(("day", "problem"), [("2020-01-01", "is past"), ("9999-12-31", "between the years")])
def test_an_impossible_last_day_is_refused(tenant, day, problem):
    assert problem in tenant.post("/api/v1/keys", json={"expires": day}).json()["detail"]


@pytest.mark.parametrize("rotating", [False, True])
def test_a_form_that_is_sent_twice_shows_the_same_secret(server, tenant, rotating):
    browser, other = signed_in(tenant), keys.id_of(server.tenant(tenant.name).key)
    page, button = (f"/admin/keys/{other}", "Rotate the key") if rotating else ("/admin/keys", "Make the key")
    action, fields = form_on(browser.get(page), button)
    first, second = (re.search(r"sk-aisoc-[\w-]+", browser.post(action, data=fields).text)[0] for _ in range(2))
    assert first == second
    assert status(server, first) == 200
    assert len(tenant.read("/keys")) == (2 if rotating else 3)
    assert first not in signed_in(tenant).post(action, data=fields).text


def test_a_keys_form_changes_only_what_was_edited(server, tenant):
    tags = {"dn": "cn=ada,ou=sec", "pair": "a,b=c"}
    key_id = keys.id_of(server.tenant(tenant.name, tags=tags).key)
    action, fields = form_on(tenant.get(f"/admin/keys/{key_id}"), "Save")
    tenant.write(f"/keys/{key_id}", {"models": ["gpt-*"], "user": "ada"}, "PATCH")
    assert tenant.post(action, data=fields | {"name": "renamed"}).status_code == 200
    saved = tenant.read("/keys")[-1]
    assert {"name": "renamed", "models": ["gpt-*"], "user": "ada", "tags": tags}.items() <= saved.items()
    tenant.post(action, data=fields | {"tags": fields["tags"] + "\r\nboss=cn=bo,ou=sec"})
    assert tenant.read("/keys")[-1]["tags"] == tags | {"boss": "cn=bo,ou=sec"}


def test_revoking_names_the_tenant(server, tenant):
    with server.operator() as operator:
        question = operator.post(f"/admin/keys/{keys.id_of(tenant.key)}/revoke")
    assert f"of tenant {tenant.name}?" in question.text
