"""Limits on calls and tokens a minute."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from budgeting import budget, call, refuser
from standin import Reply

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import Budget
from aisoc_cost.budgets.rates import Rates
from aisoc_cost.budgets.rule import Coverage
from aisoc_cost.cost.clock import MINUTE, SECOND
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.ledger.write.open_calls import Hold, OpenCall


def test_calls_past_the_rate_get_a_429_that_says_when_to_come_back(tenant):
    budget(tenant, {"rpm": 2}, each="user")
    budget(tenant, {"rpm": 3}, user="ada")
    assert [refuser(call(tenant, "ada", model="aisoc-triage")) for _ in range(4)] == [None] * 3 + ["user:ada"]
    *_, refused = (call(tenant, "bo", run="r") for _ in range(3))
    assert refused.status_code == 429
    assert 40 < int(refused.headers["retry-after"]) <= 60
    assert refused.json()["error"]["code"] == "rate_limit_exceeded"
    assert refused.json()["error"]["message"].startswith("The rate limit for user bo is 2 calls a minute. Try again in")
    assert tenant.read("/metrics/funnel")["deterministic_only"]["runs"] == 0
    assert "Refused by a limit on calls a minute in the last hour: 2 calls." in tenant.get("/budgets").text


def test_racing_calls_pass_a_limit_on_tokens_by_less_than_one_call(tenant, upstream):
    budget(tenant, {"tpm": 10_000})
    assert call(tenant, model=upstream.answers(Reply(status=400))).status_code == 400
    with ThreadPoolExecutor(20) as pool:
        assert Counter(pool.map(lambda _: call(tenant).status_code, range(20))) == {200: 7, 429: 13}
    assert call(tenant, model="aisoc-triage").json()["error"]["budget"] == "token_rate"


def test_a_call_leaves_the_minute_after_sixty_seconds_and_the_log_is_swept(server, tenant):
    limits = Coverage.of([Budget.of(1, "tenant", Caps(rpm=2, tpm=100)).allowance()]).rate_limits
    with server.database.write() as db:
        tenant_id = tenants.named(db, tenant.name).id
        writer, reader = Rates(tenant_id), Rates(tenant_id)

        def admit(at):
            evidence = Evidence(f"c{at}", Source.REPLY, Outcome.PENDING, at, "m")
            writer.admit(db, [(OpenCall(tenant_id, evidence, Hold(tokens=60)), limits)], at)

        for at in (MINUTE, MINUTE + 20 * SECOND):
            admit(at)
        reader.follow(db, 2 * MINUTE - 1)
        assert [reader.lifts_at(limit, 2 * MINUTE - 1) for limit in limits] == [2 * MINUTE] * 2
        reader.follow(db, 2 * MINUTE)
        assert [(one.used, one.held) for one in reader.minutes.values()] == [(1, 0), (0, 60)]
        reader.follow(db, 3 * MINUTE)
        assert not reader.minutes
        admit(9 * MINUTE)
        assert len(budgets.rate_log(db, tenant_id, 0, 0)) == 1
