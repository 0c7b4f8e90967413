"""What counts as unusual spend: a run that has run away, and a day far above someone's usual one."""

from datetime import date, timedelta
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import clock
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.projection import FEWEST_DAYS, MOST_DAYS, SPIKE_TIMES, usual_day
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.read.query import Query, by_value, totals
from aisoc_cost.ledger.read.ranking import most_expensive

RUNAWAY_TIMES = 10
# Smaller excesses are not worth anyone's attention.
LEAST_EXCESS = 5 * NANO_PER_USD
CANDIDATES = 10


class Spender(NamedTuple):
    """A run, a user or a key. With no label, the whole tenant."""

    label: str = ""
    value: str = ""

    def calls(self, query: Query) -> Query:
        return query.where(self.label, [self.value]) if self.label else query


class Day(NamedTuple):
    """One spender's day, beside their usual one."""

    day: Period
    spent: Totals
    usual_day: Period
    usual: Totals

    @property
    def excess_nano(self) -> NanoUsd:
        return self.spent.rank_nano - self.usual.rank_nano

    @property
    def is_spike(self) -> bool:
        return self.spent.rank_nano >= SPIKE_TIMES * self.usual.rank_nano and self.excess_nano >= LEAST_EXCESS


def runaways(db: Connection, query: Query) -> list[tuple[str, Totals]]:
    """The query's runs that cost far more than an ordinary one."""
    if totals(db, query).rank_nano < LEAST_EXCESS:
        return []
    costly = [run for run in most_expensive(db, query, "run_id", CANDIDATES) if run[1].rank_nano >= LEAST_EXCESS]
    ordinary = ordinary_run(db, query) if costly else None
    return [run for run in costly if ordinary and run[1].rank_nano >= RUNAWAY_TIMES * ordinary.rank_nano]


def ordinary_run(db: Connection, query: Query) -> Totals | None:
    """The fifth most expensive since a week before, as the first few may be runaways. Among few runs, the median."""
    since_a_week_before = replace(query, since=(query.since or 0) - 7 * clock.DAY)
    top = most_expensive(db, since_a_week_before, "run_id", 9)
    priced = [spent for _, spent in top if spent.calls > spent.unpriced_count]
    return priced[len(priced) // 2] if len(priced) > 1 else None


def big_spenders(db: Connection, query: Query) -> list[Spender]:
    """Those who have spent enough for a spike: users, then keys, then the tenant."""
    if totals(db, query).rank_nano < LEAST_EXCESS:
        return []
    top = ((label, *one) for label in ("user", "key") for one in most_expensive(db, query, label, CANDIDATES))
    return [*(Spender(label, value) for label, value, spent in top if spent.rank_nano >= LEAST_EXCESS), Spender()]


def against_usual(db: Connection, own: Query, day: Period) -> Day | None:
    """None with under a week to go by."""
    weeks = Period(day.first - timedelta(days=MOST_DAYS), day.first, day.time_zone)
    days = {date.fromisoformat(str(name)): sums for name, sums in by_value(db, own.during(weeks), "day").items()}
    usual = usual_day({one: sums.rank_nano for one, sums in days.items()}, day.first)
    if usual is None or (day.first - min(days)).days < FEWEST_DAYS:
        return None
    return Day(day, days.get(day.first, Totals()), Period(usual, usual, day.time_zone), days[usual])
