"""Alerts: a day of unusual spend, a run that has run away, and a cap that this month is heading for."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from urllib.parse import urlencode

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets.polling import poll
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import events, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.read.ranking import most_expensive
from aisoc_cost.reports import change
from aisoc_cost.trends import forecast

KINDS = {"spike": "Spike", "runaway_run": "Runaway run", "forecast": "Forecast over a cap"}
DAYS_WATCHED, DAYS_COMPARED = 7, 28
# A spike is this many times the usual day. A runaway is this many times a big run.
SPIKE_TIMES, RUNAWAY_TIMES = 3, 10
# Smaller excesses are not worth anyone's attention.
LEAST_EXCESS = 5 * NANO_PER_USD
CANDIDATES = 10
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 3, 300
_DAY = timedelta(days=1)

Days = dict[str | None, Totals]


class Alert(Struct, frozen=True):
    kind: str
    key: str
    """Each key is raised once."""
    message: str
    link: str


def raised(who: Principal, limit: int = 100) -> list[events.Event]:
    with who.read() as db:
        return events.history(db, who.tenant_id, limit, kinds=KINDS)


async def watch(database: Database, books: PriceBooks) -> None:
    seen: dict[int, Days] = defaultdict(dict)

    def check_all() -> Iterator[None]:
        with database.read() as db:
            everyone = tenants.every(db)
        for tenant in everyone:
            seen[tenant.id] = look(database, tenant, books, seen[tenant.id])
            yield

    await poll(check_all, "alerts", SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)


def look(database: Database, tenant: tenants.Tenant, books: PriceBooks, seen: Days) -> Days:
    """Raise the alerts of each day whose totals differ from `seen`, and return the totals as they now are."""
    with database.read() as db:
        week = Query.over(tenant.id, Period.last_days(DAYS_WATCHED, tenant.time_zone))
        days = by_value(db, week, "day")
        moved = sorted(str(day) for day, sums in days.items() if sums != seen.get(day))
        found = [alert for day in moved for alert in of_day(db, week, date.fromisoformat(day), books)]
        found += over_caps(db, tenant.id) if moved else ()
    if found:
        with database.write() as db:
            for alert in found:
                events.add_event(db, tenant.id, alert.kind, alert.message, link=alert.link, key=alert.key)
    return days


def of_day(db: Connection, tenant: Query, day: date, books: PriceBooks) -> Iterator[Alert]:
    """One spike raises one alert, about the narrowest of run, user, key and tenant that accounts for most of it."""
    period = Period(day, day, tenant.time_zone)
    whole = tenant.during(period)
    if (total := totals(db, whole)).rank_nano < LEAST_EXCESS:
        return
    explained: list[tuple[str, str, NanoUsd]] = []
    for run_id, spent in runaways(db, whole):
        explained.append(("run_id", run_id, spent.rank_nano))
        message = f"Run {run_id} has cost {wording.display(spent)} on {period.label}, far more than any usual run."
        yield Alert("runaway_run", f"run:{run_id}", message, f"/calls?{urlencode({'run_id': run_id})}")
    for dimension, value, spent, excess in _spikes(db, whole, period, total):
        query = whole.where(dimension, [value]) if dimension else whole
        overlap = sum(min(nano, totals(db, query.where(name, [one])).rank_nano) for name, one, nano in explained)
        if 2 * overlap < excess:
            explained += [(dimension, value, excess)] if dimension else []
            yield _spike(db, query, period, (dimension, value), spent, books)


def over_caps(db: Connection, tenant_id: int) -> Iterator[Alert]:
    for cap in forecast.cap_dates(db, tenant_id):
        allowance = cap.standing.allowance
        if cap.day and cap.standing.state != "deterministic_only" and (nano := allowance.budget.caps.hard_nano):
            message = (
                f"{allowance.title} is forecast to reach its cap of {wording.dollars(nano)} on"
                f" {Period(cap.day, cap.day).label}, if spend goes on as in recent weeks."
                f" Spend so far: {wording.display(cap.standing.spent)}."
            )
            key = f"forecast:{cap.day:%Y-%m}:{wording.stated(nano)}:{':'.join(allowance.id)}"
            yield Alert("forecast", key, message, "/costs/forecast")


def runaways(db: Connection, query: Query) -> list[tuple[str, Totals]]:
    """The query's runs that cost far more than the big ones of its time and of the week before."""
    costly = [run for run in most_expensive(db, query, "run_id", CANDIDATES) if run[1].rank_nano >= LEAST_EXCESS]
    week = replace(query, since=(query.since or 0) - DAYS_WATCHED * clock.DAY)
    # The biggest few may be runaways themselves, so the yardstick is the one after them.
    yardstick = most_expensive(db, week, "run_id", 5)[4:] if costly else []
    return [run for run in costly for _, big in yardstick if run[1].rank_nano >= RUNAWAY_TIMES * big.rank_nano]


def _spikes(db: Connection, day: Query, period: Period, total: Totals) -> Iterator[tuple[str, str, Totals, NanoUsd]]:
    """Users, then keys, then the tenant, each with its spend and its excess over the usual."""
    before = Period(period.first - DAYS_COMPARED * _DAY, period.first - _DAY, period.time_zone)
    subjects = [(name, *top) for name in ("user", "key") for top in most_expensive(db, day, name, CANDIDATES)]
    for dimension, value, spent in (*subjects, ("", "", total)):
        if spent.rank_nano >= LEAST_EXCESS:
            earlier = (day.where(dimension, [value]) if dimension else day).during(before)
            usual = _usual(by_value(db, earlier, "day"), period.first)
            if usual is not None and spent.rank_nano >= max(SPIKE_TIMES * usual, usual + LEAST_EXCESS):
                yield dimension, value, spent, spent.rank_nano - usual


def _usual(days: Days, day: date) -> NanoUsd | None:
    """The median of the days with calls, or of the same weekdays if that is higher. None with under a week to go by."""
    spent = {date.fromisoformat(str(name)): sums.rank_nano for name, sums in days.items()}
    if not spent or (day - min(spent)).days < DAYS_WATCHED:
        return None
    alike = [nano for one, nano in spent.items() if one.weekday() == day.weekday()]
    return max(statistics.median_high(spent.values()), statistics.median_high(alike or [0]))


def _spike(
    db: Connection, query: Query, period: Period, who: tuple[str, str], spent: Totals, books: PriceBooks
) -> Alert:
    dimension, value = who
    week_before = period.first - DAYS_WATCHED * _DAY
    found = change.explain(db, query, period, Period(week_before, week_before, period.time_zone), books)
    name = key_names(db, query.tenant_id).get(value, value) if dimension == "key" else value
    message = (
        f"{f'{dimension.capitalize()} {name}' if dimension else 'The tenant'} spent at least {SPIKE_TIMES} times the"
        f" usual on {period.label}: {wording.display(spent)}. That day is compared with the one a week earlier."
        f" {found.summary}"
    )
    days = {"from": period.first, "to": period.last, "against_from": week_before, "against_to": week_before}
    link = f"/costs/change?{urlencode(days | ({dimension: value} if dimension else {}))}"
    return Alert("spike", f"spike:{period.first}:{dimension}:{value}", message, link)
