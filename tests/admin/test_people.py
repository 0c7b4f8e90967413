"""Company sign-in, grants, people's own keys, and stopping someone."""

import html
import re
import time
import uuid
from contextlib import closing

import pytest
from harness import Tenant, eventually, form_on, free_port, measured
from identity_provider import IdentityProvider, new_browser
from joserfc.jwk import RSAKey
from sqlalchemy import text

from aisoc_cost.admin.identity import identity_in
from aisoc_cost.cost.clock import DAY


@pytest.fixture(scope="module")
def provider():
    with IdentityProvider() as running:
        yield running


@pytest.fixture(scope="module")
def server(new_server, provider):
    with closing(new_server(**provider.variables).start()) as started:
        yield started
    assert "Traceback" not in started.output, started.output


@pytest.fixture
def company(tenant):
    """A tenant whose own domain's people are members."""
    tenant.domain = f"{tenant.name}.example"
    grant(tenant, "domain", tenant.domain)
    return tenant


def grant(admin, kind, value, **more):
    return admin.write("/grants", {"kind": kind, "value": value, **more}, "PUT")


def employee(company, name="ada", **more):
    return {"sub": f"{company.name}-{name}", "email": f"{name}@{company.domain}", "email_verified": True} | more


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.text)).split())


def own_key(server, browser, tenant=None):
    action, fields = form_on(browser.get("/me", params={"tenant": tenant}), "Make a key")
    made = browser.post(action, data=fields | {"name": "laptop", "user": "someone else", "scope": "admin"})
    assert made.status_code == 200, words(made)
    return Tenant(server, tenant, re.search(r"AISOC_API_KEY=([\w-]+)", made.text)[1])


def status_of(key):
    return key.get("/api/v1/calls").status_code


def test_a_member_lands_on_their_own_page_and_their_key_carries_their_grant(server, provider, company):
    grant(company, "group", "red", tags={"team": "red"}, models=["aisoc-*"])
    ada = provider.sign_in(server, employee(company, groups=["red", "other"]))
    assert ada.landed.url.path == "/me"
    assert "You have spent nothing this month." in words(ada.landed)
    key = own_key(server, ada)
    assert key.chat("gpt-4o").status_code == 403
    call = key.call(key.chat("aisoc-triage", {"x-aisoc-user": "bo", "x-aisoc-tags": "team=blue"}))
    assert call["user"] == f"ada@{company.domain}"
    assert call["tags"] == {"team": "red"}
    assert company.read("/keys")[-1]["scopes"] == ["call", "own"]
    assert ada.get("/admin/keys").status_code == 403


def test_an_admin_finds_a_person_by_a_part_of_their_address(server, provider, company):
    provider.sign_in(server, employee(company))
    assert f"ada@{company.domain}" in words(company.get("/admin/people", params={"find": "ADA@"}))
    nobody = words(company.get("/admin/people", params={"find": "zed"}))
    assert "Nobody matches." in nobody
    assert f"ada@{company.domain}" not in nobody


def test_a_key_makes_no_key_and_an_admin_cannot_loosen_a_persons(server, provider, company):
    key = own_key(server, provider.sign_in(server, employee(company)))
    assert key.post("/me/keys", data={"name": "more"}).status_code == 409
    key_id = company.read("/keys")[-1]["id"]
    assert company.patch(f"/api/v1/keys/{key_id}", json={"expires": None}).status_code == 409
    assert company.post(f"/api/v1/keys/{key_id}/rotate").status_code == 409


def test_only_its_maker_revokes_a_key_on_their_page(server, provider, company):
    ada, bo = (provider.sign_in(server, employee(company, name)) for name in ("ada", "bo"))
    key = own_key(server, ada)
    action, _ = form_on(ada.get("/me"), "Revoke")
    assert bo.post(action, data={"confirmed": "yes"}).status_code == 404
    assert "Revoked key" in words(ada.post(action, data={"confirmed": "yes"}))
    eventually(lambda: status_of(key) == 401)


@pytest.mark.parametrize(
    "claims",
    [
        {"iss": "https://elsewhere.example"},
        {"aud": "another-client"},
        {"aud": ["aisoc-cost", "another-client"], "azp": "another-client"},
        {"nonce": "another"},
        {"nonce": None},
        {"exp": int(time.time()) - 120},
        {"exp": None},
        {"sub": None},
        {"email_verified": False},
        {"email_verified": "false"},
        {"_claim_names": {"groups": "src1"}},
    ],
    ids=lambda claims: ",".join(f"{name}={'' if name == 'exp' and value else value}" for name, value in claims.items()),
)
def test_a_bad_token_is_refused(server, provider, company, claims):
    browser = provider.sign_in(server, employee(company) | claims)
    assert browser.landed.status_code == 401
    assert browser.get("/me").status_code == 401
    assert company.read("/people") == []


@pytest.mark.parametrize("signer", ["another key", "nobody"])
def test_a_token_that_the_provider_did_not_sign_is_refused(server, provider, company, signer):
    signed_by = signer if signer == "nobody" else RSAKey.generate_key(2048)
    assert provider.sign_in(server, employee(company), signed_by=signed_by).landed.status_code == 401
    assert company.read("/people") == []


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(server, provider, company):
    ada, other = new_browser(server), new_browser(server)
    callback = provider.callback(ada, employee(company))
    cookies = dict(ada.cookies)
    assert other.get(callback).status_code == 401
    provider.callback(other, employee(company, "bo"))
    assert other.get(callback).status_code == 401
    assert ada.get(callback).status_code == 200
    ada.post("/sign-out")
    assert ada.get("/me").status_code == 401
    replayed = new_browser(server).get(callback, headers={"cookie": "; ".join(map("=".join, cookies.items()))})
    assert "has been used already" in words(replayed)


@pytest.mark.parametrize(
    ("after", "landing"),
    [("/calls?window_days=7", "/calls?window_days=7")]
    + [
        (elsewhere, "/me") for elsewhere in ("https://evil.example/", "//evil.example", "/\\evil.example", "/\t/evil.x")
    ],
)
def test_signing_in_goes_back_only_to_a_page_of_this_server(server, provider, company, after, landing):
    browser = new_browser(server)
    back = browser.get(provider.callback(browser, employee(company), after=after), follow_redirects=False)
    assert back.headers["location"] == landing


def test_someone_with_no_grant_is_told_whom_to_ask_and_a_stranger_learns_no_name(server, provider, tenant):
    tenant.domain = f"{tenant.name}.example"
    grant(tenant, "email", f" Bo@{tenant.domain}", role="admin")
    provider.sign_in(server, employee(tenant, "bo"))
    colleague = provider.sign_in(server, employee(tenant)).landed
    assert colleague.status_code == 403
    assert f"has not been given access. Ask an admin: bo@{tenant.domain}." in words(colleague)
    stranger = provider.sign_in(server, employee(tenant, "eve", email="eve@elsewhere.example")).landed
    assert "Ask whoever runs this server." in words(stranger)
    assert [person["name"] for person in tenant.read("/people")] == [f"bo@{tenant.domain}"]


def test_an_address_that_is_not_said_to_be_verified_gets_no_grant_and_no_history(server, provider, company):
    company.report(measured(7.77, user=f"ada@{company.domain}"))
    claims = employee(company, email_verified=None)
    assert provider.sign_in(server, claims).landed.status_code == 403
    grant(company, "group", company.name)
    landed = provider.sign_in(server, claims | {"groups": [company.name]}).landed
    assert "You have spent nothing" in words(landed)


def test_an_address_and_groups_that_the_token_lacks_are_asked_for(server, provider, company):
    grant(company, "group", company.name, role="viewer")
    provider.userinfo[company.name] = employee(company, sub=company.name, groups=[company.name])
    provider.sign_in(server, {"sub": company.name})
    (person,) = company.read("/people")
    assert person["name"] == f"ada@{company.domain}"
    assert person["role"] == "viewer"


@pytest.mark.parametrize(
    ("claims", "email", "domain"),
    [
        ({"iss": "https://accounts.google.com", "email_verified": True, "hd": "acme.example"}, True, True),
        ({"iss": "https://accounts.google.com", "email_verified": True}, False, False),
        ({"iss": "https://login.microsoftonline.com/1/v2.0"}, False, False),
        ({"iss": "https://login.microsoftonline.com/1/v2.0", "xms_edov": True}, True, True),
        ({"iss": "https://acme.example", "email_verified": "true"}, True, True),
    ],
)
def test_each_providers_way_of_saying_that_an_address_is_verified(claims, email, domain):
    identity, _ = identity_in({"sub": "1", "email": "Ada@acme.example"} | claims, "groups")
    assert identity.email == ("ada@acme.example" if email else None)
    assert identity.domain == ("acme.example" if domain else None)


@pytest.mark.parametrize("name", ["realm_access.roles", "https://acme.example/groups", "team"])
def test_the_claim_of_groups_may_be_nested_or_a_url_or_one_name(name):
    claims = {"realm_access": {"roles": ["red"]}, "https://acme.example/groups": ["red", 7], "team": "red"}
    assert identity_in({"iss": "i", "sub": "1"} | claims, name)[0].groups == ("red",)


def test_a_name_stays_with_its_person_and_an_old_address_brings_no_history(server, provider, company):
    name = f"ada@{company.domain}"
    company.report(measured(7.77, user=name))
    assert "$7.77" in words(provider.sign_in(server, employee(company)).landed)
    renamed = provider.sign_in(server, employee(company, email=f"ada.byron@{company.domain}"))
    assert "$7.77" in words(renamed.landed)
    newcomer = provider.sign_in(server, employee(company, sub=uuid.uuid4().hex))
    assert "You have spent nothing" in words(newcomer.landed)
    assert own_key(server, newcomer).calls() == []
    first, second = company.read("/people")
    assert (first["name"], first["email"]) == (name, f"ada.byron@{company.domain}")
    assert re.fullmatch(rf"{name}#\w{{4}}", second["name"])


def test_a_changed_grant_applies_to_open_sessions_and_to_keys(server, provider, company):
    ada = provider.sign_in(server, employee(company))
    key = own_key(server, ada)
    assert ada.get("/alerts").status_code == 403
    company.cli("access", "grant", "--domain", company.domain, "--role", "viewer", "--tag", "team=red", "--ingest")
    assert ada.get("/alerts").status_code == 200
    key.report(measured())
    assert key.calls()[0]["tags"] == {"team": "red"}
    assert key.get("/api/v1/alerts").status_code == 403
    company.cli("access", "revoke", "--domain", company.domain)
    assert "Your access has been changed." in words(ada.get("/me"))
    eventually(lambda: status_of(key) == 401)
    grant(company, "domain", company.domain)
    assert status_of(key) == 200
    log = [entry["change"] for entry in company.read("/audit", subject="grant")["items"]]
    assert log[2].endswith("the role viewer, and keys with tags team=red; the scope ingest. It had the role member.")


def test_keys_stop_when_their_maker_leaves_a_group_or_stays_away_for_30_days(server, provider, tenant):
    tenant.domain = f"{tenant.name}.example"
    grant(tenant, "group", tenant.name)
    claims = employee(tenant, groups=[tenant.name])
    key = own_key(server, provider.sign_in(server, claims))
    key_id = tenant.read("/keys")[-1]["id"]

    def after_days(days):
        with server.database.write() as db:
            db.execute(text(f"UPDATE keys SET expires_at = expires_at - {days * DAY} WHERE id = '{key_id}'"))

    after_days(30)
    assert status_of(key) == 401
    provider.sign_in(server, claims)
    after_days(29)
    assert status_of(key) == 200
    assert provider.sign_in(server, claims | {"groups": []}).landed.status_code == 403
    eventually(lambda: status_of(key) == 401)


def test_a_person_has_each_tenants_own_role_and_its_admins_see_only_those_who_came(server, provider, company):
    with server.tenant() as other, server.tenant() as third:
        ada = provider.sign_in(server, employee(company))
        grant(other, "domain", company.domain, role="admin")
        assert other.read("/people") == []
        assert ada.get("/admin/keys", params={"tenant": other.name}).status_code == 200
        assert ada.get("/admin/keys", params={"tenant": company.name}).status_code == 403
        refusals = [ada.get("/me", params={"tenant": name}) for name in (third.name, "no-such-tenant")]
        assert [page.status_code for page in refusals] == [403, 403]
        assert refusals[0].text == refusals[1].text
        key = own_key(server, ada, company.name)
        other.write(f"/people/ada@{company.domain}/disable", None)
        assert ada.get("/me", params={"tenant": other.name}).status_code == 403
        assert status_of(key) == 200


def test_disabling_someone_ends_their_sessions_and_keys_and_keeps_them_out(server, provider, company):
    name = f"ada@{company.domain}"
    ada = provider.sign_in(server, employee(company))
    keys = [own_key(server, ada), server.tenant(company.name, user=name)]
    assert list(map(status_of, keys)) == [200, 200]
    assert "revoked 2 keys" in company.cli("people", "disable", name.upper())
    assert ada.get("/me").status_code == 401
    time.sleep(2)
    assert list(map(status_of, keys)) == [401, 401]
    assert "has been disabled" in words(provider.sign_in(server, employee(company)).landed)
    assert "disabled" in company.cli("people", "list")
    company.write(f"/people/{name}/enable", None)
    assert ada.get("/me").status_code == 401
    assert provider.sign_in(server, employee(company)).landed.status_code == 200
    assert list(map(status_of, keys)) == [401, 401]


def test_only_the_operator_makes_or_stops_an_operator(server, provider, company):
    name, new = f"ada@{company.domain}", {"kind": "email", "role": "operator"}
    ada = provider.sign_in(server, employee(company))
    assert company.put("/api/v1/grants", json=new | {"value": name}).status_code == 403
    server.cli("access", "grant", "--email", name, "--role", "operator")
    assert ada.get("/tenants").status_code == 200
    assert company.post(f"/api/v1/people/{name}/disable").status_code == 403
    assert ada.post("/admin/people/disable", data={"name": name, "confirmed": "yes"}).status_code == 409
    server.cli("people", "disable", name)
    assert ada.get("/tenants").status_code == 401
    assert company.post(f"/api/v1/people/{name}/enable").status_code == 409


def test_a_persons_keys_share_one_allowance_and_a_lock_keeps_the_grants_from_admins(server, provider, company):
    company.cli("budget", "set", "--each", "key", "--window", "day", "--hard-tokens", "10", "--locked")
    ada = provider.sign_in(server, employee(company))
    assert own_key(server, ada).chat("aisoc-summary").status_code == 200
    assert own_key(server, ada).chat("aisoc-summary").status_code == 402
    page = words(ada.get("/me"))
    assert "Your hosted calls are being refused." in page
    assert "It resets tomorrow at 00:00 UTC." in page
    assert company.put("/api/v1/grants", json={"kind": "group", "value": "red"}).status_code == 403


def test_people_are_listed_with_their_spend_and_named_in_the_log(server, provider, company):
    grant(company, "email", f"bo@{company.domain}", role="admin")
    company.write("/budgets?each=user", {"hard_usd": 10}, "PUT")
    company.report(measured(2.5, user=f"ada@{company.domain}"))
    provider.sign_in(server, employee(company))
    bo = provider.sign_in(server, employee(company, "bo"))
    assert bo.landed.url.path == "/costs/dashboard"
    page = bo.get("/admin/people")
    assert re.search(rf"ada@{company.domain} member \$2.50 1 call 25%", words(page))
    action, fields = form_on(page, "Save the grant")
    assert "a domain as example.com" in words(bo.post(action, data=fields | {"kind": "domain", "value": "*.example"}))
    assert "Granted the group red" in words(bo.post(action, data=fields | {"value": "red", "role": "viewer"}))
    (entry,) = company.read("/audit", actor="BO@", subject="grant", window_days=1)["items"]
    assert entry["actor"] == f"bo@{company.domain}"
    assert company.read("/audit", text="100%")["items"] == []
    assert company.read("/audit", month="2020-01")["items"] == []
    assert "Made key" not in words(bo.get("/admin/audit", params={"text": "group red"}))
    assert company.cli("audit", "--actor", "ada@").count("Signed in for the first time") == 1


def test_a_session_that_has_ended_says_so_and_keeps_its_page(server, provider, company):
    ada = provider.sign_in(server, employee(company))
    with server.database.write() as db:
        db.execute(text(f"UPDATE person_sessions SET expires_at = 1 WHERE person = 'ada@{company.domain}'"))
    page = ada.get("/calls?window_days=7")
    assert "Your session has ended." in words(page)
    assert "after=%2Fcalls%3Fwindow_days%3D7" in page.text
    form = ada.post("/me/keys", headers={"referer": f"{server.url}/me"})
    assert "Nothing was saved." in words(form)
    assert form_on(form, "Sign in")[1]["after"] == "/me"


@pytest.mark.parametrize(("scopes", "home"), [(["admin"], "/admin"), (["own"], "/me"), (["read"], "/costs/dashboard")])
def test_each_key_lands_on_a_page_that_it_may_open(server, tenant, scopes, home):
    browser, key = new_browser(server), server.tenant(tenant.name, scopes, user="ada").key
    action, fields = form_on(browser.get("/"), "Sign in")
    landed = browser.post(action, data=fields | {"key": key})
    assert (landed.url.path, landed.status_code) == (home, 200)
    way_out = re.search(r'href="([^"]+)">Go to', browser.get("/tenants").text)[1]
    assert browser.get(way_out).url.path == home


def test_a_broken_provider_locks_nobody_out_and_doctor_says_what_is_wrong(server, own_server, provider):
    broken = own_server(**provider.variables | {"AISOC_OIDC_ISSUER": f"http://127.0.0.1:{free_port()}"}).start()
    browser = new_browser(broken)
    page = browser.get("/sign-in/company")
    assert page.status_code == 502
    assert browser.post("/sign-in", data={"key": broken.tenant().key}).status_code == 200
    assert "cannot be used" in broken.cli("doctor")
    assert "does not accept" in server.cli("doctor", env={"AISOC_OIDC_CLIENT_SECRET": "wrong"})
    assert "did not refuse the client" in server.cli("doctor")
    assert "https://" in server.cli("doctor", env={"AISOC_OIDC_ISSUER": "http://idp.example"}, ok=False)
    assert "AISOC_OIDC_CLIENT_ID" in server.cli("doctor", env={"AISOC_OIDC_CLIENT_ID": ""}, ok=False)
