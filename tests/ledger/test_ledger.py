"""The store: its migrations, and that the work of using it does not grow with its size."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from columns import build_columns
from msgspec.structs import astuple, replace

from aisoc_cost.budgets import standing, status
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import Allowance, Budget
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.states import Reason, State
from aisoc_cost.cost.traced import TracedCall
from aisoc_cost.dialects.charges import gateway_report
from aisoc_cost.ledger import runs, schema, tenants
from aisoc_cost.ledger.columns import slices
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.migrations import VERSION_TABLE
from aisoc_cost.ledger.read import calls, funnel, owners
from aisoc_cost.ledger.read.query import Query, breakdown
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.reports import dashboard
from aisoc_cost.settings import Settings


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_build_the_schema_that_the_code_uses(server):
    with server.database.read() as db:
        differences = compare_metadata(
            MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}), schema.metadata
        )
    assert differences == []


def made(numbers, age=0, source=Source.BATCH):
    at = clock.now() - age
    return [
        (
            1,
            Evidence(
                f"c{n}",
                source,
                Outcome.SUCCESS,
                at - n,
                "m",
                f"r{n // 3}",
                f"k{n // 9}",
                "s",
                user=f"u{n // 9}",
                tags={"env": "prod"},
                response_id="the same for every reply",
                report=gateway_report((n + 1) / 1e9),
            ),
        )
        for n in numbers
    ]


FILER = Filer(SelfHosted())
USES = {
    "filing": lambda db, size: FILER.file(db, made(range(size, size + 9))),
    "filing in a run of many cases": lambda db, size: FILER.file(db, [(2, replace(made([size])[0][1], run_id="long"))]),
    "filing a span": lambda db, size: FILER.file(db, [(1, TracedCall(*astuple(made([size], 0, Source.TRACE)[0][1])))]),
    "finding another tenant's row": lambda db, _: owners.shared(db, ["c1"]),
    "the dashboard": lambda db, _: dashboard.read(db, 1, PeriodRequest(time_zone="Europe/Berlin"), FILER.books, None),
    "a breakdown": lambda db, _: [breakdown(db, Query(1), [by]) for by in ("key", "model", "step", "tag:env", "day")],
    "one user's spend": lambda db, _: breakdown(db, Query(1, budgeted=True).where("user", ["u1", "u2"]), ["user"]),
    "one user by model": lambda db, _: breakdown(db, Query(1).where("user", ["u1"]), ["model"]),
    "some runs of a busy user": lambda db, _: breakdown(
        db, Query(2, filters={"user": ["busy"], "run_id": [f"r{n}" for n in range(50)]}), ["run_id", "model"]
    ),
    "the funnel": lambda db, _: funnel.read(db, 1, clock.now() - 7 * DAY, clock.now() + DAY),
    "runs": lambda db, _: [
        runs.page(db, 1, runs.Listing(**only), 5)
        for only in ({}, {"case_id": "k1"}, {"case_id": "k1", "sort": "cost"}, {"status": "failed"})
    ],
    "the budget": lambda db, _: status.ask(db, 1),
    "a run's cap": lambda db, _: standing.read(db, [Allowance(Budget(1, "tenant", Caps(run_usd=1)).per_run, "r1")], 0),
    "a late page of calls": lambda db, _: calls.page(db, Query(1, since=0), 5, (clock.now() - 2 * DAY, 0)),
    **{
        f"calls with {only}": lambda db, _, only=only: calls.page(
            db, Query(1, filters={name: [value] for name, value in only.items()}), 5
        )
        for only in (
            {"state": State.ESTIMATED},
            {"reason": Reason.FAILED},
            {"model": "x"},
            {"user": "u1"},
            {"run_id": "r1", "model": "m"},
            {"case_id": "k1", "state": State.MEASURED},
            {"model": "x", "state": State.MEASURED},
            {"model": "m", "state": State.ESTIMATED},
        )
    },
    # It comes last, since it puts a file out of date.
    "merging": lambda db, size: FILER.file(db, made(range(size - 9, size), source=Source.CALLBACK)),
}


def test_the_work_of_each_use_does_not_grow_with_the_ledger(tmp_path, monkeypatch):
    """Counted in steps of SQLite's virtual machine, so that it is the same on any computer. DuckDB's is not counted."""
    monkeypatch.setattr(calls, "MOST_SEARCHED", 500)
    monkeypatch.setattr(slices, "FEWEST_WRITES", 50)
    database, steps, work = Database.open(Settings(data_dir=tmp_path, database_url=None)), [], []
    for start, size in ((0, 2_700), (3_000, 27_000)):
        with database.write() as db:
            db.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 50)
            for name in ("many runs", "one run"):
                tenants.ensure(db, name)
            FILER.file(db, made(range(start, size), age=DAY))
            some = made(range(start, size, 9), age=DAY)
            FILER.file(db, [(2, replace(call, run_id="long", user="busy")) for _, call in some])
        build_columns(database)
        with database.write() as db:
            work.append({})
            for name, use in USES.items():
                use(db, size + 100)
                steps.clear()
                use(db, size)
                work[-1][name] = len(steps)
    small, large = work
    assert {name: count for name, count in large.items() if count > 1.5 * small[name] + 5} == {}
