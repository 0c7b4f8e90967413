"""The one query equals a plain sum of the calls, whatever has been done to the ledger."""

import random
import shutil
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from columns import build_columns
from msgspec.structs import astuple, replace

from aisoc_cost.admin.prices import set_price
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND
from aisoc_cost.cost.dimensions import DIMENSIONS, HOW, OF_A_CALL
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.period import Period, PeriodRequest, local_date, midnight
from aisoc_cost.cost.states import State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.traced import TracedCall
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger import own_runs, runs, tenants
from aisoc_cost.ledger.columns import loading, slices
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls, funnel, ranking
from aisoc_cost.ledger.read.query import Query, breakdown, by_value
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.ledger.upkeep import copies, drift, pruning
from aisoc_cost.ledger.write import open_calls
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.prices.own import NewPrice
from aisoc_cost.reports import dashboard
from aisoc_cost.settings import Settings

# The months before it have clock changes in each of these zones that has any, Havana's at midnight.
NOW = clock.to_micros(datetime(2026, 11, 20, 9, 41, 7, tzinfo=UTC))
ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "Pacific/Chatham", "America/Havana", "Australia/Lord_Howe"]
ZONES += ["Pacific/Fiji"]
TAGS = ("tag:env", "tag:équipe.a")
MODELS = ["openai/gpt-4o-mini", "openai/acme-1", "ollama/qwen2", "anthropic/claude-haiku-4-5", None]


class World:
    """A ledger of two tenants, and every call that has ever been in it, as a plain list."""

    def __init__(self, database, url, monkeypatch):
        self.database, self.chance, self.filer = database, random.Random(11), Filer(SelfHosted())
        self.url, self.next_twin = url, None
        self.now, self.sent, self.pruned, self.frozen = NOW, [], [], {1: 0, 2: 0}
        monkeypatch.setattr(clock, "now", lambda: self.now)
        # So that a ledger this small is read in all of the ways that a large one is.
        monkeypatch.setattr(slices, "FEWEST_WRITES", 4)
        monkeypatch.setattr(loading, "ROWS_AT_ONCE", 150)
        monkeypatch.setattr(loading, "MOST_BY_INDEX", 1)
        monkeypatch.setattr(calls, "MOST_SEARCHED", 20)
        monkeypatch.setattr(own_runs, "_CANDIDATES", (4, 9, None))
        with database.write() as db:
            self.names = {tenants.ensure(db, name).id: name for name in ("acme", "zeta")}

    def instant(self):
        """Often at or beside the edge of a bucket."""
        at = self.now - self.chance.randrange(self.chance.choice([MINUTE, HOUR, 3 * DAY, 70 * DAY, 70 * DAY]))
        if self.chance.random() < 0.4:
            zone = self.chance.choice(ZONES)
            return midnight(local_date(at, zone), zone) - self.chance.choice([0, 0, 1])
        return at - at % self.chance.choice([1, SECOND, MINUTE, 15 * MINUTE, DAY]) - self.chance.choice([0, 0, 1])

    def call(self, **fixed):
        pick = self.chance.choice
        usage = pick([None, *[Usage(self.chance.randrange(100, 900), 40, pick([0, 64]), 0)] * 5])
        call = Evidence(
            f"c{self.chance.getrandbits(60)}",
            pick([Source.TRACE, Source.IMPORT, Source.BATCH, Source.REPLY, Source.REPLY]),
            pick([Outcome.SUCCESS] * 5 + [Outcome.FAILED, Outcome.CANCELLED, Outcome.UNKNOWN]),
            self.instant(),
            pick(["aisoc-triage", "aisoc-hunt", "other"]),
            run_id=pick([None, *(f"r{n}" for n in range(40))]),
            case_id=pick([None, *(f"case {n}" for n in range(25))]),
            step=pick([None, "plan", "act"]),
            key_id=pick([None, "k1", "k2"]),
            user=pick([None, "ada", "bo", "Émile"]),
            tags={name[4:]: pick(["a", "b", '"']) for name in TAGS if pick([0, 1, 1])} or None,
            api=pick([None, "chat", "messages"]),
            error=pick([None, None, "429 it's busy"]),
            latency_ms=pick([None, 7, 90]),
            resolved_model=pick(MODELS),
            via_gateway=pick([True, True, False]),
            usage=usage,
            at_least=None if usage else pick([None, Usage(500, 10)]),
            report=pick([None, Report(self.chance.randrange(1, 10**6))]),
        )
        return replace(call, **fixed)

    def file(self, entries, **options):
        with self.database.write() as db:
            self.filer.file(db, [one for one in entries if one[1].started_at >= self.frozen[one[0]]], **options)

    def live(self):
        """New calls, later accounts of old ones that move and relabel them, removals, and finished runs."""
        for size in (1, 30, 200):
            new = [(self.chance.choice([1, 1, 2]), self.call()) for _ in range(size)]
            self.file(new)
            self.sent += new
            old = [(tenant, call) for tenant, call in self.chance.sample(self.sent, size // 3 + 1)]
            old = [
                (tenant, call)
                for tenant, call in old
                if call.call_id not in {one.evidence.call_id for _, one in self.pruned}
            ]
            gone = [(tenant, call.call_id) for tenant, call in old[:3]]
            self.file(
                [(tenant, self.call(call_id=call.call_id, source=Source.CALLBACK)) for tenant, call in old[3:]],
                moved=gone,
            )
            self.now += self.chance.randrange(5 * HOUR)
        # A traced call leaves the ledger when its twin is reported, which is the next time.
        twin = {"response_id": f"reply {self.now}", "started_at": self.now - 25 * HOUR}
        traced = TracedCall(*astuple(self.call(source=Source.TRACE, **twin)), span=self.now)
        self.file([(1, traced)])
        self.next_twin, late = self.call(source=Source.BATCH, response_id=twin["response_id"]), self.next_twin
        self.file([(1, late)] if late else [])
        ends = {"status": "completed", "verdict": self.chance.choice("xy"), "completed_at": self.now}
        with self.database.write() as db:
            runs.save(db, 1, {f"r{n}": ends for n in self.chance.sample(range(45), 9)}, self.now - HOUR)

    def prune(self, tenant_id, days):
        before = self.now // DAY - days
        self.pruned += [
            (t, call) for t, call in self.stored() if t == tenant_id and call.evidence.started_at < before * DAY
        ]
        with self.database.read() as db:
            tenant = tenants.get(db, tenant_id)
        assert pruning.prune(self.database, tenant, before)
        self.frozen[tenant_id] = before * DAY

    def stored(self):
        return [(t, call) for t in self.names for page in calls.every(self.database, Query(t), 150) for call in page]

    def facts(self):
        """Each call's labels and totals. A pruned call is at noon of its UTC day."""
        found, self.listed = [], self.stored()
        for tenant_id, call in [*self.pruned, *self.listed]:
            known, at = call.evidence, call.evidence.started_at
            labels = {
                name: getattr(known, name)
                for name in ("user", "provider", "model", "resolved_model", "step", "case_id", "run_id", *HOW)
            }
            labels |= {name: (known.tags or {}).get(name[4:]) for name in TAGS}
            labels |= {
                "key": known.key_id,
                "state": call.cost.state,
                "basis": call.basis,
                "tenant": self.names[tenant_id],
            }
            labels |= {
                "source": known.origin.name.lower(),
                "reason": call.basis if call.totals.unpriced_count else None,
            }
            hosted = known.provider != "ollama" and known.outcome != Outcome.PENDING
            labels["pruned"] = at < self.frozen[tenant_id]
            labels |= {"budgeted": hosted and known.origin > Source.IMPORT, "tenant_id": tenant_id}
            found.append(
                (labels | {"at": at - at % DAY + DAY // 2 if at < self.frozen[tenant_id] else at}, call.totals)
            )
        return found

    def period(self):
        first = clock.to_date(self.now // DAY) - timedelta(self.chance.randrange(75))
        return Period(first, first + timedelta(self.chance.choice([0, 1, 9, 30, 400])), self.chance.choice(ZONES))


@pytest.fixture(params=["sqlite", "postgres"])
def world(request, tmp_path, monkeypatch):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgres" else None
    database = Database.open(Settings(data_dir=tmp_path / "it's [odd]*", database_url=url))
    yield World(database, url, monkeypatch)
    database.close()


def local_day(labels, zone):
    return clock.to_datetime(labels["at"]).astimezone(ZoneInfo(zone)).date()


def local_hour(labels, zone):
    return None if labels["pruned"] else f"{clock.to_datetime(labels['at']).astimezone(ZoneInfo(zone)):%H}"


def within(facts, period):
    return [
        (labels, sums) for labels, sums in facts if period.first <= local_day(labels, period.time_zone) <= period.last
    ]


def check_breakdown(world, db, facts):
    chance, period = world.chance, world.period()
    query = Query.over(chance.choice([1, 1, 2, EVERY_TENANT]), period)
    if chance.random() < 0.6:
        chosen = within(facts, period)
    else:
        since, until = sorted((world.instant(), world.instant()))
        query = replace(query, since=chance.choice([since, since, None]), until=chance.choice([until, None]))
        chosen = [one for one in facts if (query.since or 0) <= one[0]["at"] < (query.until or 2**62)]
    group_by = chance.sample([*DIMENSIONS, *TAGS], chance.choice([0, 1, 1, 1, 2, 3]))
    for name in chance.sample([*OF_A_CALL, *TAGS], chance.choice([0, 0, 1, 1, 2])):
        name = chance.choice([name, *(one for one in group_by if one in (*OF_A_CALL, *TAGS))])
        query = query.where(name, [chance.choice(facts)[0][name] for _ in range(chance.choice([1, 3]))])
    if chance.random() < 0.1:
        query = query.where("hour", [local_hour(chance.choice(facts)[0], query.time_zone) for _ in range(6)])
    compare(db, chosen, replace(query, budgeted=chance.random() < 0.2), group_by, chance.choice([None, 1, 5]))


def check_budgets(world, db, facts):
    """The shapes that have totals of their own, and that chance would seldom come upon."""
    period, some_runs = world.period(), Query(1).where("run_id", ["r1", "r2", "new run"])
    no_user = replace(Query.over(1, period), budgeted=True).where("user", [None])
    compare(db, within(facts, period), no_user, ["key"])
    compare(db, facts, replace(no_user, since=None, until=None).where("key", ["k1", None]), [])
    for budgeted in (False, True):
        compare(db, facts, replace(some_runs, budgeted=budgeted), ["run_id"])


def compare(db, chosen, query, group_by, limit=None):
    groups = defaultdict(Totals)
    for labels, sums in chosen:
        labels["hour"] = local_hour(labels, query.time_zone)
        if query.tenant_id in (EVERY_TENANT, labels["tenant_id"]) and labels["budgeted"] >= query.budgeted:  # noqa: SIM102
            if all(labels[name] in values for name, values in query.filters.items()):
                day = local_day(labels, query.time_zone).isoformat()
                groups[tuple((labels | {"day": day, "month": day[:7]})[name] for name in group_by)] += sums
    order = sorted(groups, key=lambda key: (groups[key].most_expensive_first, [value or "" for value in key]))
    order = order if group_by else []
    found, question = breakdown(db, query, group_by, limit), (query, group_by, limit)
    assert found.total == Totals.sum(groups.values()), question
    assert [(tuple(one.by.values()), one.totals) for one in found.groups] == [
        (key, groups[key]) for key in order[:limit]
    ], question
    assert found.rest == found.total - Totals.sum(groups[key] for key in order[:limit]), question
    assert found.group_count == len(order), question


def check_dashboard(world, db, facts):
    period = world.period()
    asked = PeriodRequest(first=period.first, last=period.last, time_zone=period.time_zone)
    board = dashboard.read(db, 1, asked, world.filer.books, None)
    chosen = [(labels, sums) for labels, sums in within(facts, period) if labels["tenant_id"] == 1]

    def run_count(**only):
        filed = (labels for labels, _ in chosen if labels["basis"] != "in_flight")
        return len({labels["run_id"] for labels in filed if only.items() <= labels.items()} - {None})

    assert board.overall.totals == Totals.sum(sums for _, sums in chosen), period
    for group, only in [(board.overall, {}), *((one, {"model": one.name}) for one in board.models)]:
        assert group.runs == run_count(**only), period
        assert group.per_run.runs == run_count(**only, state=State.MEASURED), period
    cases = defaultdict(Totals)
    for labels, sums in chosen:
        cases[labels["case_id"]] += sums
    top = sorted(cases.keys() - {None}, key=lambda name: (cases[name].most_expensive_first, name))[:10]
    assert board.cases == [(name, cases[name], run_count(case_id=name)) for name in top], period
    query = Query.over(1, period)
    every_run = [(name, sums) for name, sums in by_value(db, query, "run_id").items() if name]
    assert ranking.most_expensive(db, query, "run_id", 2) == every_run[:2], period


def check_funnel(world, db, facts):
    since, until = sorted((world.instant(), world.instant()))
    started = [run for run in runs.page(db, 1, runs.Listing(), 100) if since <= run.started_at < until]
    names = {run.run_id for run in started}
    by_cost = runs.page(db, 1, runs.Listing("cost", since=since, until=until), 100)
    assert {run.run_id for run in by_cost} == names
    assert [run.totals.rank_nano for run in by_cost] == sorted((run.totals.rank_nano for run in started), reverse=True)
    found = funnel.read(db, 1, since, until)
    assert found.started.runs == len(started)
    assert found.completed.runs == sum(run.status == "completed" for run in started)
    assert found.started.measured_runs == sum(run.totals.measured_count > 0 for run in started)
    assert found.started.totals == Totals.sum(
        sums for one, sums in facts if one["tenant_id"] == 1 and one["run_id"] in names and one["basis"] != "in_flight"
    )


def check_own_runs(world, db):
    since, until = sorted(max(world.instant(), world.frozen[1]) for _ in range(2))
    listing = runs.Listing(since=since, until=until, ascending=world.chance.random() < 0.5)
    by_cost, theirs = replace(listing, sort="cost"), Query(1, since).where("user", ["ada"])
    spent = by_value(db, theirs, "run_id")
    started = [(spent[run.run_id].rank, run.run_id) for run in own_runs.page(db, 1, "ada", listing, 100)]
    started.sort(reverse=not listing.ascending)
    for after, expected in ((None, started[:3]), *((first, started[1:4]) for first in started[:1])):
        assert [run.run_id for run in own_runs.page(db, 1, "ada", by_cost, 3, after)] == [name for _, name in expected]


def check_list(world, db):
    chance, period = world.chance, world.period()
    stored = [call for tenant_id, call in world.listed if tenant_id == 1]
    like, sort, ascending = chance.choice(stored), chance.choice(["time", "cost"]), chance.random() < 0.5

    def labels(call):
        hour = local_hour({"at": call.evidence.started_at, "pruned": False}, period.time_zone)
        return {"state": call.cost.state, "user": call.evidence.user, "step": call.evidence.step, "hour": hour}

    name, value = chance.choice(list(labels(like).items()))
    chosen = [one for one in stored if labels(one)[name] == value and period.start <= one.position[0] < period.end]
    chosen.sort(key=lambda call: call.place(sort), reverse=not ascending)
    query, order = Query.over(1, period, {name: [value]}), {"sort": sort, "ascending": ascending}
    assert calls.page(db, query, 4, **order) == chosen[:4], query
    if chosen:
        assert calls.page(db, query, 9, chosen[0].place(sort), **order) == chosen[1:10], query


def check(world, questions=45):
    facts = world.facts()
    with world.database.read() as db:
        for _ in range(questions):
            check_breakdown(world, db, facts)
        for _ in range(questions // 8):
            check_list(world, db)
            check_own_runs(world, db)
            check_budgets(world, db, facts)
            check_dashboard(world, db, facts)
            check_funnel(world, db, facts)


def test_it_equals_a_plain_sum_after_merges_repricing_and_pruning(world, monkeypatch):
    monkeypatch.setattr(pruning, "ROWS_PER_COMMIT", 40)
    world.live()
    world.live()
    pending = {"source": Source.REPLY, "outcome": Outcome.PENDING}
    pending |= dict.fromkeys(("usage", "report", "at_least", "latency_ms", "error"))
    names = [(None, None)] * 3 + [("r1", "case 1"), ("new run", "new case"), ("new run", None)]
    flying = [
        world.call(**pending, started_at=world.now - age, run_id=run_id, case_id=case_id)
        for age, (run_id, case_id) in enumerate(names)
    ]
    with world.database.write() as db:
        open_calls.add(db, [open_calls.OpenCall(1, call, open_calls.Hold()) for call in flying])
    world.file([(1, replace(flying[0], outcome=Outcome.FAILED))])
    assert sum(call.basis == "in_flight" for _, call in world.stored()) == 5
    assert len(build_columns(world.database)) > 10
    check(world)

    price = NewPrice(model="openai/acme-1", input=2, output=10, cache_read=1)
    assert set_price(replace(Principal.operator(world.database, "a test"), reach=1), price).changed_call_count
    with world.database.write() as db:
        open_calls.remove(db, [call.call_id for call in flying])
    world.now += 3 * DAY
    world.live()
    check(world)

    build_columns(world.database)
    world.prune(1, 40)
    world.live()
    world.prune(1, 20)
    build_columns(world.database)
    world.prune(2, 2)
    check(world, 70)
    assert [drift.find(world.database, tenant_id) for tenant_id in world.names] == [{}, {}]


def test_it_is_exact_whatever_has_become_of_the_files(world):
    world.live()
    files = build_columns(world.database)
    for path in files[::3]:
        path.write_bytes(path.read_bytes()[:-9])
    for path in files[1::3]:
        whole = path.read_bytes()
        path.write_bytes(whole[:4] + bytes(byte ^ 1 for byte in whole[4:400]) + whole[400:])
    files[2].write_bytes(files[5].read_bytes())
    check(world, 15)
    # A name ends in a checksum, which varies with the order in which the database gives its rows.
    assert [Path(path.stem).stem for path in build_columns(world.database)] == [Path(path.stem).stem for path in files]
    shutil.rmtree(world.database.column_files.folder)
    check(world, 10)


def test_it_is_exact_on_a_replica_and_after_a_restore(world, request):
    world.live()
    first, folder = world.database, world.database.column_files.folder.parent
    if first.path:
        copies.to_file(first, folder / "backup.db")
        restored, replica = Database(folder / "backup.db"), Database(first.path)
    else:
        postgres, name = request.getfixturevalue("postgres"), world.url.rpartition("/")[2]
        first.close()
        postgres.execute(f"CREATE DATABASE {name}_backup TEMPLATE {name}")
        restored, replica = Database(f"{world.url}_backup", folder), Database(world.url, folder / "replica")
    build_columns(replica)
    world.live()
    build_columns(first)
    world.database = replica
    check(world, 15)
    # It gets as many writes as the ledger had after the backup, and finds that ledger's files.
    world.database = restored
    world.live()
    check(world, 15)
    for database in (replica, restored):
        database.close()


@pytest.mark.parametrize("world", ["sqlite"], indirect=True)
def test_a_clock_that_was_ahead_and_is_put_right_changes_no_sum(world):
    world.live()
    world.now += 91 * DAY
    world.live()
    world.now -= 91 * DAY
    world.live()
    check(world, 25)
    assert drift.find(world.database, 1) == {}
