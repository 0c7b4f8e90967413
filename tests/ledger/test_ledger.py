"""The store: its migrations, and that the work of using it does not grow with its size."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.standing import Report
from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Reason, State
from aisoc_cost.dialects.charges import gateway_report
from aisoc_cost.ledger import runs, schema, tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.migrations import VERSION_TABLE
from aisoc_cost.ledger.read import calls, dashboard, funnel
from aisoc_cost.ledger.read.calls import CallFilter
from aisoc_cost.ledger.write.filing import Filer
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
                report=gateway_report((n + 1) / 1e9),
            ),
        )
        for n in numbers
    ]


FILER = Filer(SelfHosted())
USES = {
    "filing": lambda db, size: FILER.file(db, made(range(size, size + 9))),
    "merging": lambda db, size: FILER.file(db, made(range(size - 9, size), source=Source.CALLBACK)),
    "the dashboard": lambda db, _: dashboard.read(db, 1, dashboard.Window.last(30), FILER.books, None),
    "the funnel": lambda db, _: funnel.read(db, 1, clock.now() - 7 * DAY),
    "the budget": lambda db, _: Report.read(db, 1, Caps(run_usd=1), "r1"),
    "runs": lambda db, _: [runs.page(db, 1, 5, **only) for only in ({}, {"case_id": "k1"}, {"status": "failed"})],
    "a late page of calls": lambda db, _: calls.page(db, 1, CallFilter(since=0), 5, (clock.now() - 2 * DAY, 0)),
    "a rare model in a common state, and the reverse": lambda db, _: [
        calls.page(db, 1, CallFilter(model=model, state=state), 5)
        for model, state in (("x", State.MEASURED), ("m", State.ESTIMATED))
    ],
    "filtered calls": lambda db, _: [
        calls.page(db, 1, CallFilter(**only), 5)
        for only in (
            {"state": State.ESTIMATED},
            {"basis": Reason.FAILED},
            {"model": "x"},
            {"run_id": "r1", "model": "m"},
        )
    ],
}


def test_the_work_of_each_use_does_not_grow_with_the_ledger(tmp_path):
    """Counted in steps of SQLite's virtual machine, so that it is the same on any computer."""
    database, steps, work = Database.open(Settings(data_dir=tmp_path, database_url=None)), [], []
    event.listen(
        database.engine, "checkout", lambda driver, *_: driver.set_progress_handler(lambda: steps.append(1), 50)
    )
    for start, size in ((0, 2_700), (3_000, 27_000)):
        with database.write() as db:
            tenants.ensure(db, "only")
            FILER.file(db, made(range(start, size), age=DAY))
            work.append({})
            for name, use in USES.items():
                steps.clear()
                use(db, size)
                work[-1][name] = len(steps)
    small, large = work
    assert {name: count for name, count in large.items() if count > 1.5 * small[name] + 5} == {}
