"""Importing one tenant's runs and costs from AiSOC's PostgreSQL database, which is only ever read."""

from collections.abc import Iterator
from typing import Any

import msgspec
import psycopg
from psycopg.rows import DictRow, dict_row

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.errors import Unavailable, UserError, first_line
from aisoc_cost.ingest.batch import plausible_start
from aisoc_cost.ingest.history.aisoc_rows import CostRow, Run
from aisoc_cost.ingest.history.intake import OVERLAPPING, PRUNED, UNREADABLE, Intake
from aisoc_cost.ledger import imports, runs, tenants
from aisoc_cost.ledger.engines import postgres_options

Aisoc = psycopg.Connection[DictRow]

RUNS_AT_ONCE = 50

_RUNS = """
    SELECT id::text AS id, case_id, status, started_at, completed_at, error, alert_summary, iterations
    FROM investigation_runs AS run
    WHERE tenant_id = %(tenant)s AND started_at < coalesce(%(until)s::timestamptz, 'infinity')
    ORDER BY started_at
"""
# Every column, since those of migration 063 may be absent. A row's own tenant_id may be a slug, so the run's decides.
_COSTS = "SELECT * FROM aisoc_run_costs WHERE run_id = ANY(%s)"
_HAS_SLUGS = """
    SELECT 1 FROM pg_attribute
    WHERE attrelid = to_regclass('tenants') AND attname = 'slug' AND has_table_privilege(attrelid, 'SELECT')
"""
_WITHOUT_RUN = """
    SELECT count(*) AS found FROM aisoc_run_costs
    WHERE NOT EXISTS (SELECT FROM investigation_runs WHERE id::text = run_id)
"""


def import_database(intake: Intake, url: str, tenant: str | None, until: Micros | None) -> None:
    """`tenant` is AiSOC's, by id or slug. It may be None if the database holds only one."""
    try:
        with _connect(url) as source:
            _copy(intake, source, _choose(source, tenant), until)
    except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
        raise UserError(
            f"This is not AiSOC's database: {error.diag.message_primary}. Check its name in the URL."
        ) from None
    except psycopg.Error as error:
        cause = first_line(error)
        raise Unavailable(f"AiSOC's database cannot be read: {cause}. Fix that, and import again.") from None


def _connect(url: str) -> Aisoc:
    options: dict[str, Any] = {"connect_timeout": 10} | postgres_options(url, "AiSOC's database URL")
    source = psycopg.connect(**options, row_factory=dict_row, prepare_threshold=None)
    source.read_only, source.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
    return source


def _choose(source: Aisoc, wanted: str | None) -> str | None:
    slugs = {}
    if source.execute(_HAS_SLUGS).rowcount:
        slugs = {row["id"]: row["slug"] for row in source.execute("SELECT id::text, slug FROM tenants")}
    query = (
        "SELECT tenant_id::text AS id, count(*) AS runs FROM investigation_runs GROUP BY tenant_id ORDER BY 2 DESC, 1"
    )
    held: dict[str, int] = {row["id"]: row["runs"] for row in source.execute(query)}
    if wanted is None and len(held) < 2:
        return next(iter(held), None)
    for tenant_id in held:
        if wanted and (wanted == slugs.get(tenant_id) or wanted.lower() == tenant_id):
            return tenant_id
    known = [f"{slugs.get(one) or one!r} ({wording.counted(count, 'run')})" for one, count in held.items()]
    problem = f"has no runs of tenant {wanted!r}" if wanted else f"holds {len(held):,} tenants"
    raise UserError(f"AiSOC's database {problem}. Choose one with --from-tenant: {', '.join(known[:20]) or 'none'}.")


def _copy(intake: Intake, source: Aisoc, tenant: str | None, until: Micros | None) -> None:
    (orphans,) = source.execute(_WITHOUT_RUN)
    intake.count("Left out, since no run says whose they are", "cost row", orphans["found"])
    for found in _runs(source, tenant, until):
        rows = []
        for row in source.execute(_COSTS, [list(found)]):
            try:
                rows.append(msgspec.convert(row, CostRow))
            except msgspec.ValidationError:
                intake.count(UNREADABLE, "cost row")
        _file(intake, found, rows)


def _runs(source: Aisoc, tenant: str | None, until: Micros | None) -> Iterator[dict[str, Run]]:
    with source.cursor("runs") as cursor:
        cursor.execute(_RUNS, {"tenant": tenant, "until": None if until is None else clock.to_datetime(until)})
        while rows := cursor.fetchmany(RUNS_AT_ONCE):
            yield {row["id"]: Run(**row) for row in rows}


def _file(intake: Intake, found: dict[str, Run], rows: list[CostRow]) -> None:
    now, tenant_id = clock.now(), intake.tenant_id
    calls = [call for row in rows for call in row.evidence(found[row.run_id])]
    ends = {row.run_id: clock.to_micros(row.recorded_at) for row in sorted(rows, key=lambda row: row.recorded_at)}
    with intake.database.write() as db:
        first_open = tenants.get_locked(db, tenant_id).frozen_before * DAY
        statuses = imports.run_statuses(db, tenant_id, found)
        changes = {}
        for run in found.values():
            started_at = clock.to_micros(run.started_at)
            if not plausible_start(started_at, now):
                intake.count(UNREADABLE, "run")
            elif started_at < first_open:
                intake.count(PRUNED, "run")
            elif not intake.overlap and imports.has_calls(db, tenant_id, started_at, ends.get(run.id, 0), but="aisoc"):
                intake.count(OVERLAPPING, "run")
            else:
                changes[run.id] = run.columns(statuses.get(run.id, "running"))
        calls = [call for call in calls if call.run_id in changes]
        runs.save(db, tenant_id, changes, now)
        intake.filer.file(db, [(tenant_id, call) for call in calls], replace=True)
    intake.count("Imported", "run", len(changes))
    for call in calls:
        intake.took("Imported", call)
