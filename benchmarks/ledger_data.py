"""Made-up calls for the ledger's benchmark, and quick ways to have many of them.

The calls are spread over a year, in one of two shapes:

- `random`: ten calls to a run and ten runs to a case. Each call draws its user, tags and model at random, so that no
  two labels go together, and neither totals nor columns can save much.
- `company`: a few users make most of the calls, each with their own team, product and model. Most calls are in long
  runs of a coding agent, whose prompt grows and is read from the cache.

Each batch comes with a key of its own.
"""

import random
import time
import uuid
from datetime import UTC, datetime
from itertools import accumulate

import msgspec
from alembic import command, config
from sqlalchemy import Text, cast, delete, insert, literal, select, text

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR
from aisoc_cost.cost.models import ROLES
from aisoc_cost.ledger import migrations, schema, tenants
from aisoc_cost.ledger.upkeep.definitions import definitions

BATCH, YEAR = 1_000, 364 * 86_400
# With --quick, the year's first four days are sent, and the rest are copies of them.
COPIES = 91
KEYS, USERS, TAGS = 200, 1_000, {"env": 3, "team": 20, "product": 8}
# 60% hosted and measured, 20% local, and 10% each estimated and unpriced.
HOSTED = {"resolved_model": "openai/gpt-4o-mini"}
KINDS = [HOSTED] * 6 + [{"resolved_model": "ollama/qwen2:1.5b"}] * 2
KINDS += [{"resolved_model": "anthropic/claude-haiku-4-5"}, {"resolved_model": "openai/acme-1"}]
AGENT_MODELS = ("anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5", "anthropic/claude-opus-4-5")
# Zipf's law: the first user makes 13% of the calls, and the first ten 39%.
_USE = list(accumulate(1 / rank for rank in range(1, USERS + 1)))


def batches_in_a_year(options):
    return -(-options.calls // BATCH // COPIES) * COPIES


def batch(number, options, **kind):
    """The year's batches are in order of time, and end at last midnight (UTC). Any later one is of this moment."""
    now, count = time.time(), batches_in_a_year(options)
    seconds = YEAR / count if number < count else 1
    start = now - now % 86_400 - YEAR + number * seconds if number < count else now - 1
    calls = (_company if options.shape == "company" else _random)(number, options, **kind)
    for index, call in enumerate(calls):
        call.setdefault("call_id", f"{number * BATCH + index:032x}")
        call["started_at"] = datetime.fromtimestamp(start + seconds * (index + 0.5) / BATCH, UTC)
    return msgspec.json.encode({"calls": calls})


def _random(number, options, *, labelled=True):
    chance, calls = random.Random(number), []
    for run in range(number * BATCH // 10, (number + 1) * BATCH // 10):
        case = chance.randrange(options.calls // 100) if options.long_cases else run // 10
        shared = {"run_id": str(uuid.UUID(int=chance.getrandbits(128))) if options.random_ids else f"run-{run:09}"}
        shared |= {"case_id": f"case-{case:07}", "output_tokens": 300, "latency_ms": 900}
        for index, kind in enumerate(KINDS[-1:] * 10 if options.all_unpriced else KINDS):
            role = ROLES[(run + index // 3) % len(ROLES)]
            call = {"model": f"aisoc-{role}", "step": role, "input_tokens": 1_200 + index}
            if options.random_ids:
                call["call_id"] = f"{chance.getrandbits(128):032x}"
            if labelled:
                call["model"] = f"model-{chance.randrange(options.models // 10) * 10 + index}"
                call["user"] = f"user-{chance.randrange(USERS)}"
                call["tags"] = {name: f"{name}-{chance.randrange(count)}" for name, count in TAGS.items()}
            if kind is HOSTED:
                call["reported_cost_usd"] = chance.random() / 100
            calls.append(call | shared | kind)
    return calls


def _company(number, options, *, labelled=True):
    chance, runs = random.Random(number), []
    while (room := BATCH - sum(map(len, runs))) > 0:
        (user,) = chance.choices(range(USERS), cum_weights=_USE)
        run = {"run_id": f"run-{number:06}-{len(runs):03}", "case_id": f"case-{number:06}-{user % 20:02}"}
        if labelled:
            run |= {"user": f"user-{user}", "tags": {name: f"{name}-{user % count}" for name, count in TAGS.items()}}
        is_agent = chance.random() < 0.25
        calls = (
            _agent(chance, user, chance.randrange(20, 300)) if is_agent else _service(chance, chance.randrange(1, 20))
        )
        runs.append([call | run | {"latency_ms": chance.randrange(300, 9_000)} for call in calls[:room]])
    # The runs go on side by side.
    turns = [iter(run) for run in runs]
    order = [turn for turn, run in zip(turns, runs, strict=True) for _ in run]
    return [next(turn) for turn in chance.sample(order, len(order))]


def _agent(chance, user, turns):
    calls, cached = [], 0
    for _ in range(turns):
        written = chance.randrange(100, 900) if cached else 12_000
        call = {"model": f"model-{user % 3}", "resolved_model": AGENT_MODELS[user % 3], "step": "code"}
        call |= {"input_tokens": cached + written + 4, "cache_read_tokens": cached, "cache_write_tokens": written}
        calls.append(call | {"output_tokens": chance.randrange(20, 1_500)})
        cached += written
    return calls


def _service(chance, count):
    place, step = chance.randrange(len(KINDS)), chance.choice(ROLES)
    call = {"model": f"model-{3 + place}", "step": step, **KINDS[place]}
    calls = [
        call | {"input_tokens": chance.randrange(200, 6_000), "output_tokens": chance.randrange(20, 600)}
        for _ in range(count)
    ]
    return [one | {"reported_cost_usd": chance.random() / 100} for one in calls] if KINDS[place] is HOSTED else calls


def copy_forward(database, name):
    """Repeat a tenant's four days until last midnight, with their totals. No server may be running."""
    totals, step = schema.totals, YEAR // COPIES * clock.SECOND
    until = clock.today() * DAY - (COPIES - 1) * step
    by_bucket = (totals.label_totals, totals.model_totals, totals.slices)
    with database.read() as db:
        tenant = tenants.named(db, name)

    def commit(statement, parameters=None):
        with database._write(database.engine) as db:
            db.execute(statement, parameters)

    for table in (schema.calls.calls, totals.run_totals, schema.runs.runs, *by_bucket):
        c, names = table.c, [name for name in table.c.keys() if name != "id"]  # noqa: SIM118
        if table is totals.run_totals:
            # The id of a copy begins with a plus sign, which sorts before any that was sent.
            sent = [c.budgeted_only.in_([0, 1]), c.run_id > "+999"]
        else:
            sent = [c.width.in_([HOUR, DAY]), c.start < until] if table in by_bucket else [c.started_at < until]
        for copy in range(1, COPIES):
            changed = {name: c[name] + copy * step for name in ("started_at", "start") if name in c}
            prefix = cast(literal(f"+{copy:03}"), Text)
            changed |= {name: prefix + c[name] for name in ("call_id", "run_id", "case_id") if name in c}
            rows = select(*(changed.get(name, c[name]) for name in names)).where(c.tenant_id == tenant.id, *sent)
            commit(insert(table).from_select(names, rows))
    for one in definitions(database.engine.dialect):
        if one.table is not totals.run_totals and not (one.level and one.level.width in (HOUR, DAY)):
            commit(delete(one.table).where(*one.stored), one.parameters(tenant))
            commit(insert(one.table).from_select(one.table.c.keys(), one.rows), one.parameters(tenant))
    if not database.path:
        with database.engine.connect() as db:
            db.exec_driver_sql("VACUUM ANALYZE")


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
