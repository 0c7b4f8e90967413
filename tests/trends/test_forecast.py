"""The month's forecast, and alerts."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import pytest
from harness import ago, estimated, eventually, measured, unpriced
from standin import Reply

from aisoc_cost.cost.period import Period
from aisoc_cost.cost.projection import project
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.trends import alerts

TODAY = datetime.now(UTC).date()
MONTH = Period.month_of(TODAY)


def usual(day):
    return 4 if day.weekday() >= 5 else 20


def on(day, usd, kind=measured, **labels):
    at = f"{day}T00:00:00Z"
    return measured(usd, started_at=at, **labels) if kind is measured else kind(started_at=at, **labels)


def days_before(count):
    return [TODAY - timedelta(back) for back in range(1, count + 1)]


def test_it_follows_the_weekdays_and_says_what_it_cannot_see(tenant):
    tenant.report(*(on(day, usual(day)) for day in days_before(35)), on(days_before(1)[0], 0, unpriced))
    tenant.report(*(on(day, 0, estimated) for day in days_before(35)))
    found = tenant.read("/costs/forecast")
    assert found["measured"]["expected_usd"] == sum(map(usual, MONTH.dates))
    assert found["estimated"]["expected_usd"] == pytest.approx(0.00036 * MONTH.days)
    assert found["measured"]["low_usd"] < found["measured"]["expected_usd"] < found["measured"]["high_usd"]
    assert found["display"]["amount"] == f"~${sum(map(usual, MONTH.dates))}.00"
    assert "It cannot see the 1 call of those days" in found["explanation"]
    assert json.loads(tenant.cli("forecast", "--json")) == found
    assert found["display"]["amount"] in tenant.get("/costs/forecast").text


@pytest.mark.parametrize(("days", "kind", "why"), [(6, measured, "needs 7 whole days"), (20, unpriced, "has a price")])
def test_with_too_little_to_go_by_there_is_none(tenant, days, kind, why):
    tenant.report(*(on(day, 1, kind) for day in days_before(days)))
    found = tenant.read("/costs/forecast")
    assert (found["display"]["amount"], found["measured"]["expected_usd"]) == ("—", None)
    assert why in found["explanation"]
    assert why in tenant.get("/costs/forecast").text


def test_it_names_the_day_on_which_each_cap_would_be_reached_and_alerts_once(own_server):
    # The more tenants a server has, the less often it looks for alerts.
    tenant = own_server().start().tenant()
    tenant.write("/budget", {"hard_usd": 10 * MONTH.days, "window": "month"}, "PUT")
    tenant.cli("budget", "set", "--user", "ada", "--hard-usd", "10.01", "--window", "day")
    tenant.report(*(on(day, 10, user="ada") for day in days_before(35)))
    caps = {cap["covers"]: cap["reached_on"] for cap in tenant.read("/costs/forecast")["caps"]}
    assert caps == {"tenant": f"{MONTH.last}", "user:ada": None}
    (alert,) = eventually(lambda: tenant.read("/alerts"))
    assert (alert["event"], alert["link"]) == ("forecast", "/costs/forecast")
    assert f"About {MONTH.last:%b} {MONTH.last.day}" in tenant.cli("forecast")


def test_today_is_expected_to_spend_only_what_is_left_of_a_usual_day():
    history = dict.fromkeys(Period(date(2026, 9, 1), date(2026, 9, 14)).dates, 100)
    ahead = Period(date(2026, 9, 15), date(2026, 9, 16)).dates
    assert [project(history, ahead, spent).nano for spent in (0, 30, 500)] == [200, 170, 100]


FOUR_WEEKS = Period(date(2026, 8, 4), date(2026, 8, 31)).dates
SEPTEMBER = Period.month("2026-09").dates


def test_one_runaway_day_moves_neither_the_forecast_nor_its_range():
    steady = dict.fromkeys(FOUR_WEEKS, 1000)
    found = project(steady | {FOUR_WEEKS[-2]: 16_000}, SEPTEMBER, 0)
    assert found.spikes == [FOUR_WEEKS[-2]]
    assert found.nano == 30_000
    assert found.margin == project(steady, SEPTEMBER, 0).margin


@pytest.mark.parametrize(
    ("usual_nano", "busy_days"),
    [(1000, FOUR_WEEKS[::7]), (1000, FOUR_WEEKS[-5:]), (0, FOUR_WEEKS[::11])],
    ids=["a weekly job", "a new level", "now and then"],
)
def test_busy_days_that_are_a_habit_are_expected_again(usual_nano, busy_days):
    history = dict.fromkeys(FOUR_WEEKS, usual_nano) | dict.fromkeys(busy_days, 16_000)
    assert project(history, SEPTEMBER[:28], 0).nano == sum(history.values())


def quiet_month():
    chance = random.Random(1)
    return [
        on(day, usual(day) * chance.uniform(0.5, 1.5) / 4, user=user, run_id=f"{day}-{user}-{number}")
        for day in (TODAY, *days_before(35))
        for user in ("ada", "bo")
        for number in range(4)
    ]


def raised(tenant):
    """By a look that has certainly finished, where the server's own may be yet to come."""
    with tenant.server.database.read() as db:
        owner = tenants.named(db, tenant.name)
    alerts.look(tenant.server.database, owner, PriceBooks(), {})
    return tenant.read("/alerts")


def test_a_quiet_month_with_a_weekly_rhythm_raises_none(tenant):
    tenant.report(*quiet_month())
    assert raised(tenant) == []


@pytest.mark.parametrize(
    ("labels", "kind", "words"),
    [
        (lambda n: {"user": "ada", "run_id": "loop"}, "runaway_run", "Run loop has cost $180.00, against $"),
        (lambda n: {"user": "ada", "run_id": f"r{n}"}, "spike", "User ada spent"),
        (lambda n: {"user": f"new-{n}"}, "spike", "Key "),
    ],
)
def test_one_spike_raises_one_with_its_cause_and_a_link(tenant, labels, kind, words):
    tenant.report(*quiet_month(), *(measured(1, started_at=ago(), **labels(number)) for number in range(180)))
    raised(tenant)
    (alert,) = raised(tenant)
    assert (alert["event"], alert["message"][: len(words)]) == (kind, words)
    assert kind == "runaway_run" or "The main cause was making more calls." in alert["message"]
    assert tenant.get(alert["link"]).status_code == 200
    assert words in tenant.get("/alerts").text
    assert words in tenant.cli("alerts")


def test_a_spike_says_what_is_usual_and_gives_its_counts_apart(tenant):
    tenant.report(*(on(day, 0.4, user="chen") for day in days_before(14)))
    tenant.report(*(measured(0.4, user="chen") for _ in range(20)), unpriced(user="chen"))
    (alert,) = raised(tenant)
    assert alert["message"].splitlines() == [
        f"User chen spent $8.00 on {TODAY:%b} {TODAY.day}, against a usual $0.40.",
        "The main cause was making more calls.",
        "20 calls measured · 1 call not measured",
    ]
    tenant.report(*(measured(0.4, user="chen") for _ in range(5)))
    (reworded,) = raised(tenant)
    assert reworded["message"].startswith("User chen spent $10.00")


def test_a_runaway_among_few_runs_is_kept_current_and_sent_again_at_each_tenfold(server, tenant, upstream):
    sent, hook = [], f"/{tenant.name}"
    upstream.scripts[hook] = lambda body: sent.append(body) or Reply()
    server.operator().put("/api/v1/webhook", params={"tenant": tenant.name}, json={"url": upstream.url + hook})
    tenant.report(*(measured(0.1, run_id=run_id) for run_id in "abc"))
    for more, total, times_sent in ((6, 6, 1), (44, 50, 1), (100, 150, 2), (400, 550, 2)):
        tenant.report(measured(more, run_id="loop", user="ada"))
        (alert,) = raised(tenant)
        assert alert["message"].startswith(f"Run loop has cost ${total}.00, against $0.10 for an ordinary run.\n")
        eventually(lambda expected=times_sent: len(sent) == expected)
    assert "Its calls came from user ada" in sent[0]["text"]
    assert "$150.00" in sent[1]["text"]
    assert sent[0]["event_id"] != sent[1]["event_id"]


def test_one_runaway_forecasts_no_cap_and_a_soft_cap_is_forecast_too(tenant):
    tenant.report(*(on(day, 10) for day in days_before(35)), on(days_before(2)[-1], 150))
    month = 10 * MONTH.days + (150 if TODAY.day > 2 else 0)
    tenant.write("/budget", {"hard_usd": month + 5, "soft_usd": month, "window": "month"}, "PUT")
    found = tenant.read("/costs/forecast")
    assert found["measured"]["expected_usd"] == month
    assert found["measured"]["high_usd"] < 1.15 * month
    assert [(cap["reached_on"], cap["soft_reached_on"]) for cap in found["caps"]] == [(None, f"{MONTH.last}")]
    (alert,) = [one for one in raised(tenant) if one["event"] == "forecast"]
    assert "would reach its soft cap" in alert["message"]
    assert tenant.get("/costs/forecast").text.count('class="bar measured') == MONTH.days + 1
