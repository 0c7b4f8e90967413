"""Budgets for keys, users and tags, their locks, and their history."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from budgeting import budget, call, events, refuser
from harness import ago, eventually, measured

from aisoc_cost.ledger import keys


@pytest.fixture
def operator(server):
    with server.operator() as client:
        yield client


def test_each_kind_refuses_its_own_calls_and_names_itself(server, tenant):
    bot = server.tenant(tenant.name)
    budget(tenant, {"hard_usd": 0.003}, key=keys.id_of(bot.key))
    budget(tenant, {"hard_usd": 0.003}, user="ada")
    budget(tenant, {"hard_tokens": 1_500}, tag="env=a=b")
    assert [refuser(call(bot)) for _ in range(2)] == [None, f"key:{keys.id_of(bot.key)}"]
    assert [refuser(call(tenant, user="ada")) for _ in range(2)] == [None, "user:ada"]
    assert [refuser(call(tenant, tags="env=a=b,x=y")) for _ in range(2)] == [None, "tag:env=a=b"]
    assert refuser(call(tenant, user="bo", tags="env=dev")) is None
    assert "The 24-hour budget for user ada has reached its hard cap of $0.0030" in call(tenant, "ada").text
    assert tenant.chat("aisoc-triage", {"x-aisoc-user": "ada"}).status_code == 200
    listed = {one["covers"]: (one["state"], one["refused_call_count"]) for one in tenant.read("/budgets")["items"]}
    assert (listed["tenant"], listed["user:ada"]) == (("ok", 0), ("deterministic_only", 2))


@pytest.mark.parametrize(
    ("sent", "left"),
    [
        ({"tags": ["team:blue"]}, {}),
        ({"metadata": {"tags": ["team:blue"]}}, {}),
        ({"metadata": {"tags": ["team=blue"], "job": "7"}}, {"metadata": {"job": "7"}}),
        ({"litellm_metadata": {"tags": ["team:blue"]}, "metadata": {"tags": "text"}}, {"metadata": {"tags": "text"}}),
    ],
)
def test_a_tags_cap_applies_wherever_litellm_looks_for_tags(tenant, upstream, sent, left):
    budget(tenant, {"hard_usd": 0.003}, tag="team=blue")
    assert [refuser(tenant.chat("aisoc-report", **sent)) for _ in range(2)] == [None, "tag:team=blue"]
    assert {key: value for key, value in upstream.seen[-1].body.items() if key in sent} == left


def test_a_call_must_pass_every_budget_that_covers_it(tenant):
    budget(tenant, {"hard_usd": 0.003}, each="user")
    budget(tenant, {"hard_usd": 100, "window": "month"}, user="ada")
    budget(tenant, {"hard_usd": 0.006})
    assert [refuser(call(tenant, user)) for user in ("ada", "ada", "bo", "cy")] == [None, "each:user", None, "tenant"]


def test_racing_users_each_get_their_allowance_and_calls_with_no_user_share_one(tenant):
    budget(tenant, {"hard_usd": 0.01}, each="user")
    users = ["ada", "bo", None] * 20
    with ThreadPoolExecutor(30) as pool:
        replies = list(pool.map(lambda user: (user, call(tenant, user).status_code), users))
    assert Counter(replies) == {(user, status): n for user in users for status, n in ((200, 4), (402, 16))}
    (_, each) = tenant.read("/budgets")["items"]
    assert {one["value"]: one["spend"]["total_cost_usd"] for one in each["allowances"]} == dict.fromkeys(users, 0.012)


def test_each_key_has_an_allowance(server, tenant):
    budget(tenant, {"hard_usd": 0.003}, each="key")
    other = server.tenant(tenant.name)
    assert [refuser(call(one)) for one in (tenant, tenant, other)] == [None, "each:key", None]


def test_spend_that_is_reported_counts_at_once_however_far_the_cap_was(tenant):
    budget(tenant, {"hard_usd": 100}, each="user")
    assert [refuser(call(tenant, user)) for user in ("ada", "bo")] == [None, None]
    tenant.report(measured(100, user="ada"))
    assert [refuser(call(tenant, user)) for user in ("ada", "bo")] == ["each:user", None]


def test_a_cap_for_one_run_applies_to_the_calls_of_its_budget(tenant):
    budget(tenant, {"run_usd": 0.003}, user="ada")
    assert [refuser(call(tenant, user, run=user)) for user in ("ada", "ada", "bo", "bo")] == [
        None,
        "user:ada",
        None,
        None,
    ]


def test_the_budget_route_answers_for_the_key_that_asks(server, tenant):
    ada = server.tenant(tenant.name, ["call"], user="ada")
    budget(tenant, {"hard_usd": 1, "soft_usd": 0.5}, each="user")
    budget(tenant, {"hard_usd": 0}, tag="env=dev")
    tenant.report(measured(1, user="ada"), measured(0.5, user="bo"))
    answer = ada.read("/budget", user="bo")
    assert answer["use_llm"] is False
    assert "allowance for user ada" in answer["message"]
    assert [one["covers"] for one in answer["budgets"]] == ["tenant", "each:user"]
    assert answer["budgets"][1]["allowances"][0]["value"] == "ada"
    asked = ({}, {"user": "bo"}, {"tag": "env=dev"})
    assert [tenant.read("/budget", **labels)["state"] for labels in asked] == ["ok", "soft", "deterministic_only"]
    assert ada.get("/api/v1/budgets").status_code == 403


def test_setting_one_names_the_keys_that_can_choose_its_label(server, tenant):
    labelled = server.tenant(tenant.name, user="ada", tags={"team": "red"})
    reader = server.tenant(tenant.name, ["read"])
    for covers in ({"user": "ada"}, {"each": "user"}, {"tag": "team=blue"}):
        warning = budget(tenant, {"hard_usd": 1}, **covers)["warning"]
        assert [keys.id_of(one.key) in warning for one in (tenant, labelled, reader)] == [True, False, False]
    assert budget(tenant, {"hard_usd": 1}, each="key")["warning"] is None


@pytest.mark.parametrize(
    ("covers", "caps", "problem"),
    [
        ({"user": "ada", "each": "key"}, {"hard_usd": 1}, "only one of"),
        ({"user": " "}, {"hard_usd": 1}, "1 to 200 characters"),
        ({"tag": "prod"}, {"hard_usd": 1}, "name=value"),
        ({"tag": ""}, {"hard_usd": 1}, "name=value"),
        ({"key": "nobody"}, {"hard_usd": 1}, "no key with that id or name"),
        ({"usr": "ada"}, {"hard_usd": 1}, "not a query parameter"),
        ({"user": "ada"}, {"window": "day"}, "would have no cap"),
        ({"user": "ada"}, {"hard_usd": -1}, "hard_usd"),
    ],
)
def test_a_mistake_changes_nothing(tenant, covers, caps, problem):
    assert problem in tenant.put("/api/v1/budgets", params=covers, json=caps).json()["detail"]
    assert [(one["covers"], one["caps"]["hard_usd"]) for one in tenant.read("/budgets")["items"]] == [("tenant", None)]


def test_a_budget_follows_the_tenants_zone_unless_it_names_another(tenant):
    budget(tenant, {"hard_usd": 1, "window": "day"})
    budget(tenant, {"hard_usd": 1, "window": "day", "time_zone": "UTC"}, each="key")
    tenant.write(f"/tenants/{tenant.name}", {"time_zone": "Asia/Kathmandu"}, "PATCH")
    assert [one["window_start"][11:16] for one in tenant.read("/budgets")["items"]] == ["18:15", "00:00"]


def test_only_the_operator_changes_a_locked_budget(tenant, operator):
    assert tenant.put("/api/v1/budget", json={"hard_usd": 1, "locked": True}).status_code == 403
    budget(operator, {"hard_usd": 1, "locked": True}, tenant=tenant.name)
    for change in ({"hard_usd": 9}, {"locked": False}, {"window_seconds": 1}):
        assert "Only the operator" in tenant.put("/api/v1/budget", json=change).json()["detail"]
    assert tenant.delete("/api/v1/budget").status_code == 403
    assert tenant.post("/budgets/edit", data={"covers": "tenant", "hard_usd": "9"}).status_code == 403
    assert tenant.post("/budgets/remove", data={"covers": "tenant", "confirmed": "yes"}).status_code == 403
    assert budget(tenant, {"hard_usd": 0.5}, each="user")["locked"] is False
    assert budget(operator, {"hard_usd": 2}, tenant=tenant.name)["locked"] is True
    budget(operator, {"locked": False}, tenant=tenant.name)
    assert budget(tenant, {"hard_usd": 9})["caps"]["hard_usd"] == 9


@pytest.mark.parametrize(
    ("covers", "caps", "forbidden"),
    [
        ({}, {"hard_tokens": 9}, set()),
        ({}, {"hard_usd": 1, "window": "month"}, {"set a price", "remove a price", "zone"}),
        ({"each": "key"}, {"hard_tokens": 9}, {"make a key", "relabel a key"}),
        ({"user": "ada"}, {"run_usd": 1}, {"make a key", "relabel a key", "set a price", "remove a price"}),
    ],
)
def test_an_admin_cannot_get_round_a_lock(tenant, operator, covers, caps, forbidden):
    tenant.write("/prices", {"model": "openai/acme-1", "input": 2, "output": 10}, "PUT")
    budget(operator, caps | {"locked": True}, tenant=tenant.name, **covers)
    own_key = f"/api/v1/keys/{keys.id_of(tenant.key)}"
    tries = {
        "make a key": tenant.post("/api/v1/keys", json={}),
        "make a key that only reads": tenant.post("/api/v1/keys", json={"scopes": ["read"]}),
        "relabel a key": tenant.patch(own_key, json={"user": "eve"}),
        "rename a key": tenant.patch(own_key, json={"name": "mine"}),
        "set a price": tenant.put("/api/v1/prices", json={"model": "openai/gpt-4o", "input": 0}),
        "remove a price": tenant.delete("/api/v1/prices", params={"model": "openai/acme-1"}),
        "zone": tenant.patch(f"/api/v1/tenants/{tenant.name}", json={"time_zone": "Pacific/Kiritimati"}),
    }
    assert {name: reply.status_code for name, reply in tries.items() if not reply.is_success} == dict.fromkeys(
        forbidden, 403
    )
    assert operator.post("/api/v1/keys", params={"tenant": tenant.name}, json={}).is_success


def test_commands_set_list_and_remove_each_kind_and_are_audited(tenant):
    shown = tenant.cli("budget", "set", "--each", "user", "--hard-usd", "5", "--locked")
    assert keys.id_of(tenant.key) in shown
    assert tenant.put("/api/v1/budgets", params={"each": "user"}, json={"hard_usd": 9}).status_code == 403
    assert "each user ok hard cap $5.00 rolling day yes 0" in " ".join(tenant.cli("budget", "list").split())
    tenant.cli("budget", "set", "--each", "user", "--unlocked")
    assert "Removed the 24-hour budget for each user" in tenant.cli("budget", "reset", "--each", "user")
    assert "no budget for each user" in tenant.cli("budget", "show", "--each", "user", ok=False)
    removed, _, made = (one["change"] for one in tenant.read("/audit")["items"])
    assert removed == "Removed the 24-hour budget for each user, which had hard cap $5.00."
    assert "hard cap: $5.00" in made


def test_a_shell_without_the_servers_variables_gives_the_same_answer(own_server):
    server = own_server(AISOC_BUDGET_HARD_USD=1).start()
    tenant = server.tenant()
    tenant.report(measured(1))
    del server.env["AISOC_BUDGET_HARD_USD"]
    assert "deterministic_only" in tenant.cli("budget", "show")
    server.stop()
    server.start()
    assert call(tenant).status_code == 200


def test_the_first_cap_holds_the_very_next_calls(tenant):
    assert call(tenant).status_code == 200
    budget(tenant, {"hard_usd": 0.009})
    with ThreadPoolExecutor(16) as pool:
        assert Counter(pool.map(lambda _: call(tenant).status_code, range(16))) == {200: 2, 402: 14}


def test_a_trip_that_is_lifted_at_once_is_in_the_history(tenant):
    budget(tenant, {"hard_usd": 1})
    tenant.report(measured(1))
    budget(tenant, {"hard_usd": 2})
    budget(tenant, {"hard_usd": 0}, user="ada")
    tenant.delete("/api/v1/budgets", params={"user": "ada"})
    assert [kind for kind, _ in events(tenant)] == ["tripped", "lifted", "tripped", "lifted"]


def test_a_user_who_crosses_a_cap_is_noticed_without_a_refusal(tenant):
    budget(tenant, {"hard_usd": 2, "soft_usd": 1}, each="user")
    tenant.report(measured(1, user="ada"), measured(0.5, user="bo"), measured(9, user="cy", started_at=ago(days=2)))
    ((kind, message),) = eventually(lambda: events(tenant))
    assert kind == "soft"
    assert "allowance for user ada" in message


def test_many_allowances_that_trip_together_share_one_event(tenant):
    tenant.report(*(measured(1, user=f"user-{n}") for n in range(40)))
    budget(tenant, {"hard_usd": 1}, each="user")
    words = "Under the 24-hour budget for each user, 40 allowances have reached their hard cap."
    assert events(tenant) == [("tripped", words)]
    assert "refused for user user-0, user user-1, user user-10 and 37 more." in tenant.get("/budgets").text


def test_a_run_that_is_stopped_shows_on_the_page_and_once_in_the_history(tenant):
    budget(tenant, {"run_usd": 0.003})
    assert [call(tenant, run="loop/1").status_code for _ in range(3)] == [200, 402, 402]
    page = tenant.get("/budgets").text
    assert "Refused by the cap for one run in the last hour: 2 calls." in page
    assert 'class="tag ok"' not in page
    assert "No cap has been reached" not in page
    assert 'class="tag refusing"' in tenant.get("/budgets/edit?covers=tenant").text
    (event,) = tenant.read("/events")["items"]
    assert event["event"] == "run_stopped"
    assert tenant.get(event["link"]).status_code == 200


@pytest.mark.parametrize(("typed", "usd"), [("1e3", 1000), (-0.0, 0), (2e-308, 2e-308)])
def test_a_cap_is_read_back_however_it_was_written(tenant, typed, usd):
    tenant.write("/budget", {"hard_usd": typed}, "PUT")
    assert tenant.read("/budget")["caps"]["hard_usd"] == pytest.approx(usd)
