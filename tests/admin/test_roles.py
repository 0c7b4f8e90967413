"""Every route and page, as each role. A new one fails here until NEEDS says who may use it."""

import re
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from doors import OPEN_TO_ALL, ROUTES
from harness import ago, estimated, measured, unpriced

import aisoc_cost

ROLES = {
    "caller": ["call"],
    "reporter": ["ingest"],
    "member": ["call", "own"],
    "viewer": ["read"],
    "editor": ["admin"],
    "admin": ["read", "admin"],
    "operator": ["operator", "read", "admin"],
}
# The scopes of which a route needs one. A route with `own` must show that person nothing of anyone else.
NEEDS = {
    "call ingest own read admin": """
        GET /api/v1/budget
    """,
    "own read": """
        GET /me
        POST /me/keys
        POST /me/keys/{key_id}/revoke
        GET /api/v1/calls
        GET /api/v1/calls/{call_id}
        GET /api/v1/costs/breakdown
        GET /api/v1/costs/change
        GET /api/v1/costs/dashboard
        GET /api/v1/costs/forecast
        GET /api/v1/costs/savings
        GET /api/v1/costs/what-if
        GET /api/v1/investigations
        GET /api/v1/investigations/costs/aggregate
        GET /api/v1/investigations/{run_id}
        GET /api/v1/investigations/{run_id}/events
        GET /api/v1/investigations/{run_id}/summary.md
        GET /api/v1/investigations/{run_id}/summary.pdf
        GET /calls
        GET /calls.csv
        GET /calls/{call_id}
        GET /connect
        GET /connect/latest
        GET /costs/change
        GET /costs/dashboard
        GET /costs/explore
        GET /costs/explore.csv
        GET /costs/forecast
        GET /costs/savings
        GET /costs/savings/largest
        GET /costs/what-if
        GET /investigations
        GET /investigations/{run_id}
        GET /investigations/{run_id}/summary.md
        GET /investigations/{run_id}/summary.pdf
    """,
    "ingest": """
        POST /api/v1/investigations
        POST /api/v1/investigations/{run_id}/close
        POST /api/v1/investigations/{run_id}/events
        POST /api/v1/investigations/{run_id}/finish
        POST /v1/logs
        POST /v1/metrics
        POST /v1/traces
    """,
    "ingest gateway": """
        POST /api/v1/calls
        POST /api/v1/ingest/litellm
    """,
    "read": """
        GET /alerts
        GET /api/v1/alerts
        GET /api/v1/costs/reconciliation
        GET /api/v1/events
        GET /api/v1/metrics/funnel
        GET /api/v1/statements/{month}
        GET /api/v1/statements/{month}/charge
        GET /api/v1/statements/{month}/charge.csv
        GET /api/v1/statements/{month}/charge.pdf
        GET /api/v1/statements/{month}/statement.csv
        GET /api/v1/statements/{month}/statement.pdf
        GET /costs/reconciliation
        GET /costs/statements
        GET /costs/statements/charge.{kind}
        GET /costs/statements/statement.{kind}
        GET /metrics
    """,
    "read admin": """
        GET /admin
        GET /admin/models
        GET /api/v1/budgets
        GET /api/v1/prices
        GET /api/v1/tenants
        GET /budgets
        GET /budgets/edit
        GET /prices
    """,
    "admin": """
        GET /admin/people
        POST /admin/people/disable
        POST /admin/people/enable
        POST /admin/people/grants
        POST /admin/people/grants/revoke
        POST /admin/people/view
        DELETE /api/v1/grants
        GET /api/v1/grants
        PUT /api/v1/grants
        GET /api/v1/people
        POST /api/v1/people/{person}/disable
        POST /api/v1/people/{person}/enable
        POST /admin
        GET /admin/audit
        GET /admin/keys
        POST /admin/keys
        GET /admin/keys/{key_id}
        POST /admin/keys/{key_id}
        POST /admin/keys/{key_id}/revoke
        POST /admin/keys/{key_id}/rotate
        GET /api/v1/audit
        DELETE /api/v1/budget
        PUT /api/v1/budget
        DELETE /api/v1/budgets
        PUT /api/v1/budgets
        GET /api/v1/keys
        POST /api/v1/keys
        DELETE /api/v1/keys/{key_id}
        PATCH /api/v1/keys/{key_id}
        POST /api/v1/keys/{key_id}/rotate
        DELETE /api/v1/prices
        PUT /api/v1/prices
        POST /api/v1/statements/{month}/close
        PATCH /api/v1/tenants/{name}
        POST /budgets/edit
        POST /budgets/remove
        POST /costs/reconciliation/remove
        POST /costs/reconciliation/upload
        GET /costs/statements/close
        POST /costs/statements/close
        POST /prices
        POST /prices/remove
    """,
    "operator": """
        POST /admin/remove
        POST /admin/terms
        POST /api/v1/tenants
        DELETE /api/v1/tenants/{name}
        DELETE /api/v1/tenants/{name}/terms
        GET /api/v1/tenants/{name}/terms
        PUT /api/v1/tenants/{name}/terms
        DELETE /api/v1/webhook
        GET /api/v1/webhook
        PUT /api/v1/webhook
        POST /api/v1/webhook/test
        POST /budgets/webhook
        POST /costs/reconciliation/accounts
        POST /costs/reconciliation/accounts/remove
        GET /costs/statements/all
        POST /costs/statements/all
        GET /costs/statements/all.zip
        GET /tenants
        POST /tenants
    """,
}
NEEDED = {line.strip(): set(scopes.split()) for scopes, lines in NEEDS.items() for line in lines.strip().splitlines()}
GUARDED = [route for route in ROUTES if route[1] not in OPEN_TO_ALL]
SECRET, AMOUNT = "colleague", 731.37
PROBES = {
    "as_model": ["gpt-4.1"],
    "group_by": ["user", "key", "run_id", f"tag:{SECRET}"],
    "user": [SECRET, SECRET.upper()],
    "key": [SECRET.upper()],
    "run_id": ["shared", "theirs"],
    "case_id": [SECRET.upper()],
    "verdict": [SECRET],
    "tag": ["team=red"],
    "without": ["user"],
    "sort": ["cost"],
}


def add_own_calls(server, name):
    with server.tenant(name, ["ingest", "own"], user="ada", tags={"team": "red"}) as ada:
        ada.report(measured(call_id="mine", run_id="shared", case_id="own case", started_at=ago(hours=1)), unpriced())
        ada.write("/investigations/shared/events", {"events": [{"kind": "thought", "summary": "Ada's own"}]})


def add_a_colleague(server, name):
    """All that the colleague has holds SECRET or AMOUNT, but for the ids that a path takes."""
    with server.tenant(name, user=SECRET, tags={"team": "red", SECRET: SECRET}) as other:
        labels = {"case_id": SECRET, "step": SECRET, "model": SECRET, "started_at": ago(hours=2)}
        other.report(
            measured(AMOUNT, call_id="theirs", run_id="shared", **labels),
            estimated(run_id="theirs", **labels),
            unpriced(resolved_model=f"openai/{SECRET}", **labels),
        )
        for run in ("shared", "theirs"):
            other.write("/investigations", {"run_id": run, "case_id": SECRET, "alert_summary": SECRET})
            other.write(f"/investigations/{run}/events", {"events": [{"kind": SECRET, "summary": SECRET}]})
        other.write("/investigations/theirs/finish", {"verdict": SECRET, "note": SECRET, "error": SECRET})
        other.write("/keys", {"name": SECRET, "user": SECRET})
        other.write(f"/budgets?user={SECRET}", {"hard_usd": AMOUNT}, "PUT")


def paths(template):
    """With the ids of the member's own things, and with those of the colleague's."""
    month = f"{datetime.now(UTC):%Y-%m}"
    own = {"run_id": "shared", "call_id": "mine", "month": month, "kind": "csv"}
    theirs = own | {"run_id": "theirs", "call_id": "theirs"}
    return {re.sub(r"\{(\w+)\}", lambda found, ids=ids: ids.get(found[1], "x"), template) for ids in (own, theirs)}


def answers(client):
    """To every read, with each of its parameters tried in turn. A PDF says what its Markdown or CSV does."""
    for method, template, parameters in GUARDED:
        queries = [{}, *({name: value} for name in parameters for value in PROBES.get(name, ()))]
        for path in sorted(paths(template)) if method == "GET" and not template.endswith(".pdf") else ():
            for query in queries:
                reply = client.get(path, params=query)
                assert reply.status_code < 500, reply.url
                yield query, reply
                if reply.status_code == 403:
                    break


def test_every_route_says_who_may_use_it():
    assert {f"{method} {path}" for method, path, _ in GUARDED} == set(NEEDED)


@pytest.mark.parametrize("role", ROLES)
def test_a_role_is_refused_just_the_routes_that_it_has_no_scope_for(server, tenant, role):
    is_operator = role == "operator"
    # The walk would remove an empty tenant.
    tenant.report(measured())
    with server.operator() if is_operator else server.tenant(tenant.name, ROLES[role], user="ada") as client:
        for method, template, parameters in GUARDED:
            query = {"tenant": tenant.name} if is_operator and "tenant" in parameters else {}
            path = min(paths(template.replace("{name}", tenant.name)))
            reply = client.request(method, path, params=query, json=None if method == "GET" else {})
            may = not NEEDED.get(f"{method} {template}", set()).isdisjoint(ROLES[role])
            assert reply.status_code < 500, (method, path)
            assert (reply.status_code != 403) == may, (method, path, reply.text[:300])


@pytest.mark.parametrize("role", ["caller", "reporter", "viewer"])
def test_only_a_role_that_may_read_learns_a_colleagues_name_or_money(server, role):
    name = f"tenant-{uuid.uuid4().hex[:8]}"
    add_own_calls(server, name)
    add_a_colleague(server, name)
    with server.tenant(name, ROLES[role], user="ada", tags={"team": "red"}) as client:
        # What was asked may be said back. The amount is looked for in any sum that it could be part of.
        telling = (
            f"{reply.url}"
            for query, reply in answers(client)
            if re.search(r"\b73[12]\.\d", reply.text) or (SECRET in reply.text and SECRET not in str(query))
        )
        if role == "viewer":
            assert next(telling)
        else:
            assert "\n".join(telling) == ""


def test_a_colleagues_work_changes_none_of_a_members_answers_and_no_link_is_refused(server):
    name = f"tenant-{uuid.uuid4().hex[:8]}"
    add_own_calls(server, name)

    def without_clocks(client):
        return {str(reply.url): re.sub(r"\d\d:\d\d:[\d.]+|\w{64}", "", reply.text) for _, reply in answers(client)}

    with server.tenant(name, ROLES["member"], user="ada", tags={"team": "red"}) as ada:
        before = without_clocks(ada)
        add_a_colleague(server, name)
        for address, text in without_clocks(ada).items():
            assert text == before[address], address
        links = {path for text in before.values() for path in re.findall(r'<a [^>]*href="(/[^"?#]*)', text)}
        assert {path for path in links if ada.get(path).status_code == 403} == set()


def test_no_door_opens_a_transaction():
    source = Path(aisoc_cost.__file__).parent
    doors = [path for folder in ("server/api", "server/console", "cli") for path in (source / folder).glob("*.py")]
    assert doors
    assert [
        path.name for path in doors if re.search(r"(who|database)\.(read|read_own|write)\(", path.read_text())
    ] == []
