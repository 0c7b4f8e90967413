"""Made-up calls for the ledger's benchmark, and quick ways to have many of them.

The calls are spread over a year, ten to a run and ten runs to a case. Each draws its user, tags and model at random,
and each batch its key, so that no two labels go together and the totals can save as little as possible.
"""

import random
import uuid
from datetime import UTC, datetime

import msgspec
from alembic import command, config
from sqlalchemy import Text, cast, delete, insert, literal, select, text

from aisoc_cost.cost import clock
from aisoc_cost.cost.models import ROLES
from aisoc_cost.ledger import migrations, schema
from aisoc_cost.ledger.upkeep.definitions import definitions, fill

BATCH, YEAR = 1_000, 364 * 86_400
KEYS, USERS, TAGS = 200, 1_000, {"env": 3, "team": 20, "product": 8}
# 60% hosted and measured, 20% local, and 10% each estimated and unpriced.
HOSTED = {"resolved_model": "openai/gpt-4o-mini"}
KINDS = [HOSTED] * 6 + [{"resolved_model": "ollama/qwen2:1.5b"}] * 2
KINDS += [{"resolved_model": "anthropic/claude-haiku-4-5"}, {"resolved_model": "openai/acme-1"}]


def batch(number, options, began, *, labelled=True):
    """Batches are in order of time, and the one numbered `options.calls / BATCH` is at `began`."""
    chance, calls = random.Random(number), []
    for run in range(number * BATCH // 10, (number + 1) * BATCH // 10):
        age = YEAR * max(0, 1 - run * 10 / options.calls)
        case = chance.randrange(options.calls // 100) if options.long_cases else run // 10
        shared = {"run_id": str(uuid.UUID(int=chance.getrandbits(128))) if options.random_ids else f"run-{run:09}"}
        shared |= {"case_id": f"case-{case:07}", "started_at": datetime.fromtimestamp(began - age, UTC)}
        for index, kind in enumerate(KINDS[-1:] * 10 if options.all_unpriced else KINDS):
            role = ROLES[(run + index // 3) % len(ROLES)]
            call = {
                "call_id": f"{chance.getrandbits(128) if options.random_ids else run * 10 + index:032x}",
                "model": f"model-{chance.randrange(options.models // 10) * 10 + index}"
                if labelled
                else f"aisoc-{role}",
                "step": role,
                "input_tokens": 1_200 + index,
                "output_tokens": 300,
                "latency_ms": 900,
            }
            if labelled:
                call["user"] = f"user-{chance.randrange(USERS)}"
                call["tags"] = {name: f"{name}-{chance.randrange(count)}" for name, count in TAGS.items()}
            if kind is HOSTED:
                call["reported_cost_usd"] = chance.random() / 100
            calls.append(call | shared | kind)
    return msgspec.json.encode({"calls": calls})


def copy_back(database, copies, micros):
    """Repeat the ledger's calls and runs, each time `micros` earlier, and sum them anew. No server may be running."""
    with database._write(database.engine) as db:
        first = db.scalar(text("SELECT min(started_at) FROM calls"))
        for table in (schema.calls.calls, schema.runs.runs):
            names = [name for name in table.c.keys() if name != "id"]  # noqa: SIM118
            for copy in range(copies, 0, -1):
                changed = {"started_at": table.c.started_at - copy * micros}
                changed |= {
                    name: cast(literal(f"{copies - copy:03}"), Text) + table.c[name]
                    for name in ("call_id", "run_id", "case_id")
                    if name in names
                }
                rows = select(*(changed.get(name, table.c[name]) for name in names))
                db.execute(insert(table).from_select(names, rows.where(table.c.started_at >= first)))
        for table in {definition.table for definition in definitions(db.dialect)}:
            db.execute(delete(table))
        fill(db)


def first_schema(database, calls):
    """A ledger of schema 0001. Of its rollups, it has only what the migration reads when no day is pruned."""
    with database._write(database.engine) as db:
        alembic = config.Config(attributes={"connection": db})
        alembic.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(alembic, "0001")
        db.exec_driver_sql("INSERT INTO tenants (id, name, uuid) VALUES (1, 'default', 'u')")
        step = YEAR * clock.SECOND // calls
        columns = {
            "tenant_id, source, outcome, call_count": "1, 3, 4, 1",
            "call_id, started_at": f"'call-' || (100000000 + n), {clock.now() - calls * step} + n * {step}",
            "run_id, case_id, step": "'run-' || (10000000 + n / 10), 'case-' || (1000000 + n / 100), 'step-' || n % 9",
            "model, resolved_model": "'model-' || n * 7 % 50, 'openai/gpt-4o-mini'",
            "via_gateway, named_by_reply, hosted": "true, false, true",
            "latency_ms, input_tokens, output_tokens": "900, 1200, 300",
            "state, basis, reported_nano, cost_nano, list_nano": "'measured', 'reported', 1 + n, 1 + n, 360000",
        }
        numbers = f"numbers(n) AS (SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n < {calls - 1})"
        rows = f"INSERT INTO calls ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM numbers"
        db.execute(text(f"WITH RECURSIVE {numbers} {rows}"))
        db.exec_driver_sql(
            "INSERT INTO runs (tenant_id, run_id, case_id, started_at)"
            " SELECT 1, run_id, min(case_id), min(started_at) FROM calls GROUP BY run_id"
        )
        db.exec_driver_sql(
            f"INSERT INTO day_totals VALUES (1, 0, 'model-0', 'openai/gpt-4o-mini', 'reported'{', 0' * 16})"
        )
