"""Budgets over several windows, and those that replace an allowance."""

from datetime import UTC, datetime, timedelta

import pytest
from budgeting import budget, call, hard_caps, refuser
from harness import eventually, measured

from aisoc_cost.ledger import budgets, keys, tenants


def test_another_window_adds_a_cap_and_says_so(tenant):
    tenant.cli("budget", "set", "--hard-usd", "5", "--window", "day")
    said = tenant.cli("budget", "set", "--hard-usd", "100", "--window", "month")
    assert "Added the monthly budget for the tenant" in said
    assert "The daily budget for the tenant applies too." in said
    tenant.report(measured(20))
    assert call(tenant).json()["error"]["window"] == "day"
    assert tenant.read("/budget")["caps"]["hard_usd"] == 5
    for change in (tenant.put("/api/v1/budget", json={"hard_usd": 900}), tenant.delete("/api/v1/budget")):
        assert "Name the window: day or month." in change.json()["detail"]
    assert "would have no cap" in tenant.put("/api/v1/budget", json={"window": "week"}).text
    assert tenant.delete("/api/v1/budget", params={"window": "day"}).json()["use_llm"] is True
    assert "hard cap from $100.00 to $10.00" in budget(tenant, {"hard_usd": 10})["change"]
    assert hard_caps(tenant) == {("tenant", "month"): 10}


def test_a_refusal_names_the_cap_that_lifts_last(tenant):
    budget(tenant, {"hard_usd": 1, "window_seconds": 60})
    budget(tenant, {"hard_usd": 1, "window_seconds": 3_600}, each="user")
    tenant.report(measured(1))
    refusal = call(tenant).json()["error"]
    assert refusal["covers"] == "each:user"
    assert refusal["lifts_at"] == tenant.read("/budget")["lifts_at"]


def test_a_users_budget_replaces_only_the_caps_that_it_sets(tenant):
    budget(tenant, {"hard_usd": 5, "hard_tokens": 4_500, "window": "day"}, each="user")
    tenant.report(measured(5, user="ada"), measured(5, user="bo"))
    more = budget(tenant, {"hard_usd": 50}, user="ada")
    assert more["window"] == "day"
    assert "It replaces the hard cap of the daily budget for each user." in more["change"]
    assert [refuser(call(tenant, user)) for user in ("bo", "ada", "ada")] == ["each:user", None, None]
    assert call(tenant, "ada").json()["error"]["budget"] == "token_cap"
    tenant.delete("/api/v1/budgets", params={"user": "ada"})
    assert call(tenant, "ada").json()["error"]["budget"] == "hard_cap"


def test_a_keys_budget_replaces_the_allowance_for_each_key(server, tenant):
    bot = server.tenant(tenant.name)
    budget(tenant, {"hard_usd": 0.003, "run_usd": 0.003}, each="key")
    budget(tenant, {"hard_usd": 0.006, "run_usd": 1}, key=keys.id_of(bot.key))
    assert [call(bot, run="r").status_code for _ in range(3)] == [200, 200, 402]
    assert [refuser(call(tenant)) for _ in range(2)] == [None, "each:key"]


def test_a_service_is_taken_out_of_the_allowance_that_calls_with_no_user_share(server, tenant):
    service = server.tenant(tenant.name)
    budget(tenant, {"hard_usd": 0.003, "window": "week"}, each="user")
    budget(tenant, {"hard_usd": 50}, key=keys.id_of(service.key))
    service.report(measured(20))
    assert refuser(call(service)) is None
    assert [refuser(call(tenant)) for _ in range(2)] == [None, "each:user"]
    assert [refuser(call(service, user)) for user in (None, "ada", "ada")] == [None, None, "each:user"]
    each = next(one for one in tenant.read("/budgets")["items"] if one["covers"] == "each:user")
    assert {one["value"]: one["spend"]["total_cost_usd"] for one in each["allowances"]} == {None: 0.003, "ada": 0.003}


def test_the_keys_that_one_person_made_count_as_one(server, tenant):
    first, second, third = (server.tenant(tenant.name, user="ada") for _ in range(3))
    with server.database.write() as db:
        ids = ", ".join(repr(keys.id_of(one.key)) for one in (first, second))
        db.exec_driver_sql(f"UPDATE keys SET is_personal = true WHERE id IN ({ids})")
    budget(tenant, {"hard_usd": 0.003}, each="key")
    assert [refuser(call(one)) for one in (first, second, third)] == [None, "each:key", None]
    assert "allowance for the keys of ada" in call(first).text
    budget(tenant, {"hard_usd": 0.006}, key=keys.id_of(first.key))
    assert [call(one).status_code for one in (second, second, first)] == [200, 402, 402]


def test_more_can_end_on_a_day(server, tenant):
    today = datetime.now(UTC).date()
    budget(tenant, {"hard_usd": 0.003}, each="user")
    budget(tenant, {"hard_usd": 50, "expires": str(today)}, user="ada")
    assert [refuser(call(tenant, "ada")) for _ in range(2)] == [None, None]
    with server.database.write() as db:
        ended = budgets.Stored(f'{{"hard_usd": 50, "expires": "{today - timedelta(days=1)}"}}')
        budgets.save(db, tenants.named(db, tenant.name).id, budgets.BudgetId("user:ada", "rolling"), ended)
    assert refuser(call(tenant, "ada")) == "each:user"
    eventually(lambda: "whose last day has passed" in tenant.read("/audit")["items"][0]["change"])
    assert "is past" in tenant.put("/api/v1/budgets?user=ada", json={"hard_usd": 9, "expires": "2020-01-01"}).text


def test_only_the_operator_replaces_a_locked_allowance(server, tenant):
    operator = server.operator()
    budget(tenant, {"hard_usd": 50}, user="early")
    budget(operator, {"hard_usd": 0.003, "locked": True}, tenant=tenant.name, each="user")
    assert tenant.put("/api/v1/budgets?user=ada", json={"hard_usd": 50}).status_code == 403
    assert budget(tenant, {"hard_usd": 0.001}, user="bo")["locked"] is False
    assert budget(operator, {"hard_usd": 50}, tenant=tenant.name, user="ada")["locked"] is True
    assert [refuser(call(tenant, user)) for user in ("ada", "ada", "early", "early")] == [None] * 3 + ["each:user"]


@pytest.mark.parametrize("covers", [{}, {"each": "user"}])
def test_a_locked_budget_that_is_reset_stays_locked(server, tenant, covers):
    operator, named = server.operator(), {"tenant": tenant.name, **covers}
    budget(operator, {"hard_usd": 0, "window": "month", "locked": True}, **named)
    assert operator.delete("/api/v1/budgets", params=named).json()["items"][-1]["locked"] is True
    assert tenant.read("/audit")["items"][0]["change"].endswith("It stays locked.")
    assert refuser(call(tenant)) is None
    assert tenant.put("/api/v1/budgets", params=covers, json={"hard_usd": 9}).status_code == 403
    budget(operator, {"locked": False}, **named)
    budget(tenant, {"hard_usd": 9}, **covers)


def test_the_servers_default_stays_beside_a_calendar_cap(own_server):
    tenant = own_server(AISOC_BUDGET_HARD_USD=1).start().tenant()
    budget(tenant, {"hard_usd": 100, "window": "month"})
    assert hard_caps(tenant) == {("tenant", "month"): 100, ("tenant", "rolling"): 1}


def test_a_key_without_read_learns_only_its_own_amounts(server, tenant):
    ada, anyone = (server.tenant(tenant.name, ["call"], user=user) for user in ("ada", None))
    budget(tenant, {"hard_usd": 77.77, "contact": "Ask in #finops."})
    budget(tenant, {"hard_usd": 5}, each="user")
    tenant.report(measured(61.23, user="ada"))
    own = call(ada).json()["error"]["message"]
    assert own.startswith("The 24-hour allowance for user ada has reached its hard cap of $5.00. Spent: $61.23")
    assert "Ask in #finops." in own
    assert ada.read("/budget")["budgets"][1]["allowances"][0]["spend"]["total_cost_usd"] == 61.23
    assert "61.23" not in call(anyone, "ada").text + anyone.get("/api/v1/budget?user=ada").text

    tenant.report(measured(80, user="bo"))
    answer = anyone.read("/budget")
    assert answer.keys() == {"state", "use_llm", "message", "lifts_at", "budgets"}
    assert all(one.keys() == {"covers", "window", "state", "lifts_at"} for one in answer["budgets"])
    for message in (answer["message"], call(anyone).json()["error"]["message"]):
        assert message.startswith("The 24-hour budget for the tenant has reached its hard cap. It lifts ")
