"""Alerts: a day of unusual spend, a run that has run away, and a cap that this month is heading for."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import date
from urllib.parse import urlencode

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.polling import poll
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import alerts, events, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, breakdown, by_value, totals
from aisoc_cost.reports import change
from aisoc_cost.trends import forecast, unusual
from aisoc_cost.trends.unusual import Spender

KINDS = {"spike": "Spike", "runaway_run": "Runaway run", "forecast": "Forecast over a cap"}
DAYS_WATCHED, KEPT_CURRENT = 7, 200
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 3, 300

Days = dict[str | None, Totals]


class Alert(Struct, frozen=True):
    kind: str
    key: str
    """Each key is raised once."""
    lines: tuple[str, ...]
    """What happened, then any detail, and last the counts of its calls."""
    link: str
    rank_nano: NanoUsd | None = None

    @property
    def message(self) -> str:
        return "\n".join(" ".join(line.split()) for line in self.lines if line)


def listed(who: Principal, limit: int = 100) -> list[events.Event]:
    with who.read() as db:
        return events.history(db, who.tenant_id, limit, kinds=KINDS)


async def watch(database: Database, books: PriceBooks) -> None:
    seen: dict[int, Days] = defaultdict(dict)
    checked: dict[int, tuple[tenants.Tenant, int]] = {}

    def check_all() -> Iterator[None]:
        """A tenant's row changes with its hosted spend. Without such a change, it is looked at only now and then."""
        with database.read() as db:
            everyone, period = tenants.every(db), clock.now() // (LONGEST_PAUSE_SECONDS * clock.SECOND)
        for tenant in everyone:
            if checked.get(tenant.id) != (tenant, period):
                seen[tenant.id] = look(database, tenant, books, seen[tenant.id])
                checked[tenant.id] = tenant, period
                yield

    await poll(check_all, "alerts", SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)


def look(database: Database, tenant: tenants.Tenant, books: PriceBooks, seen: Days) -> Days:
    """Raise or reword the alerts of each day whose totals differ from `seen`, and return the totals as they now are."""
    with database.read() as db:
        week = Query.over(tenant.id, Period.last_days(DAYS_WATCHED, tenant.time_zone))
        days = by_value(db, week, "day")
        moved = sorted(date.fromisoformat(str(day)) for day, sums in days.items() if sums != seen.get(day))
        if not moved:
            return days
        raised = alerts.messages(db, tenant.id, KINDS, KEPT_CURRENT)
        found = [one for day in moved for one in _of_day(db, week, Period(day, day, tenant.time_zone), raised, books)]
        found += _over_caps(db, tenant.id)
    if news := [one for one in {one.key: one for one in found}.values() if raised.get(one.key) != one.message]:
        with database.write() as db:
            for one in news:
                alerts.save(db, tenant.id, one.kind, one.key, one.message, one.link, one.rank_nano)
    return days


def _of_day(db: Connection, tenant: Query, day: Period, raised: Collection[str], books: PriceBooks) -> Iterator[Alert]:
    """One spike raises one alert, about the narrowest of run, user, key and tenant that accounts for most of it."""

    def raised_with(prefix: str) -> list[str]:
        return [key.removeprefix(prefix) for key in raised if key.startswith(prefix)]

    query = tenant.during(day)
    runs = dict(unusual.runaways(db, query))
    runs |= {
        str(run): spent for run, spent in by_value(db, query.where("run_id", raised_with("run:")), "run_id").items()
    }
    yield from (_runaway(db, query, run_id) for run_id in runs)
    spenders = [Spender(*rest.split(":", 1)) for rest in raised_with(f"spike:{day.first}:")]
    explained = {Spender("run_id", run_id): spent.rank_nano for run_id, spent in runs.items()}
    for spender in dict.fromkeys([*spenders, *unusual.big_spenders(db, query)]):
        own = spender.calls(query)
        if spike := unusual.against_usual(db, own, day):
            overlap = sum(min(nano, totals(db, other.calls(own)).rank_nano) for other, nano in explained.items())
            if spender in spenders or (spike.is_spike and 2 * overlap < spike.excess_nano):
                explained[spender] = spike.excess_nano
                yield _spike(db, own, spender, spike, books)


def _runaway(db: Connection, day: Query, run_id: str) -> Alert:
    whole = breakdown(db, Query(day.tenant_id).where("run_id", [run_id]), ["user", "key"], 1)
    who = [_name(db, day, Spender(label, value)) for label, value in whole.groups[0].by.items() if value]
    ordinary = unusual.ordinary_run(db, day)
    against = f", against {wording.spent(ordinary)} for an ordinary run" if ordinary else ""
    lines = (
        f"Run {run_id} has cost {wording.spent(whole.total)}{against}.",
        f"{'Its' if whole.group_count == 1 else 'Its most expensive'} calls came from {', with '.join(who)}."
        * bool(who),
        wording.counts(whole.total),
    )
    return Alert(
        "runaway_run", f"run:{run_id}", lines, f"/calls?{urlencode({'run_id': run_id})}", whole.total.rank_nano
    )


def _spike(db: Connection, own: Query, spender: Spender, spike: unusual.Day, books: PriceBooks) -> Alert:
    day, usual_day = spike.day.first, spike.usual_day.first
    why, name = change.explain(db, own.during(spike.usual_day), own.during(spike.day), books), _name(db, own, spender)
    lines = (
        f"{name[0].upper()}{name[1:]} spent {wording.spent(spike.spent)} on {wording.day(day)},"
        f" against a usual {wording.spent(spike.usual)}.",
        f"The main cause was {why.source(why.main_cause)}." if why.main_cause else "",
        wording.counts(spike.spent),
    )
    days = {"from": day, "to": day, "against_from": usual_day, "against_to": usual_day}
    link = f"/costs/change?{urlencode(days | ({spender.label: spender.value} if spender.label else {}))}"
    return Alert("spike", f"spike:{day}:{spender.label}:{spender.value}", lines, link, spike.spent.rank_nano)


def _name(db: Connection, query: Query, spender: Spender) -> str:
    if spender.label == "key":
        return f"key {key_names(db, query.tenant_id).get(spender.value, spender.value)}"
    return f"user {spender.value}" if spender.label else "the tenant"


def _over_caps(db: Connection, tenant_id: int) -> Iterator[Alert]:
    for cap in forecast.cap_dates(db, tenant_id):
        if cap.day and not cap.is_reached:
            allowance, spent = cap.standing.allowance, cap.standing.spent
            lines = (
                f"{allowance.title} would reach its {cap.kind} cap of {cap.amount} on {wording.day(cap.day)}.",
                f"That is if spend goes on as in recent weeks. So far it has spent {wording.spent(spent)}.",
                wording.counts(spent),
            )
            key = f"forecast:{cap.day:%Y-%m}:{wording.stated(cap.nano)}:{':'.join(allowance.id)}"
            yield Alert("forecast", key if cap.kind == "hard" else f"{key}:soft", lines, "/costs/forecast")
