"""Lots of calls by owner and week, kept apart by the signs of waste that they show."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, select

from aisoc_cost.cost.clock import DAY, Micros
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.evidence import Outcome
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.usage import PART_OF
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.waste import lots
from aisoc_cost.ledger.read.waste.lots import Cuts, Lot
from aisoc_cost.ledger.schema.budgets import budget_events
from aisoc_cost.ledger.schema.runs import runs
from aisoc_cost.ledger.sql import as_list
from aisoc_cost.prices.card import PLAIN_INPUT_UNLESS_RATED

WEEK = 7 * DAY
# In the order in which they are preferred as a call's owner.
OWNERS = ("step", "user", "key")
# A limit this low is set on purpose, as to get a label or to warm a cache.
_SHORT_ANSWER = 16
_OWN_RATES = "|".join(sorted(PART_OF.keys() - {*PLAIN_INPUT_UNLESS_RATED}))
_PLAIN = f"""({lots.COUNTED} AND NOT coalesce(regexp_matches(other_usage, '"({_OWN_RATES})"'), false))"""
_COLUMNS = f"""id, run_id, step, "user", key, outcome, truncated, latency_ms, cost_nano, other_usage, tools_digest,
    system_digest, prefix_bytes, {lots.COLUMNS}"""
# The fields of a tally that are `Tokens`. The tables of `caching` have a column for each bound of each.
_IN_DOUBT = ("lost", "late", "prefix")

# A dimension and its value, or None for everyone too small to be named.
Owner = tuple[str, str] | None


class Spenders(NamedTuple):
    models: list[str]
    owners: list[tuple[str, str]]


class Tokens(NamedTuple):
    """A count that the evidence leaves in doubt."""

    least: int
    likely: int
    most: int


class Tally(Struct, frozen=True):
    owner: Owner
    week: int
    """Counted from 0."""
    fate: str | None
    """Why the calls were of no use: `cut_off`, or the name that their run was given under."""
    miss: str | None
    """Why they missed their run's cache: `expired`, `tools`, `system`, `messages` or `unknown`."""
    repeat: str | None
    """They left a long prefix uncached: `warm` if a cache would have held it, and otherwise `cold`."""
    has_other_usage: bool
    """Such as searches, which are billed beside the tokens."""
    user: str | None
    """If they are all one user's."""
    costliest_run: str | None
    cold_writes: int
    """Tokens written by calls that read nothing."""
    lost: Tokens
    """Left in the cache by the call before, and not read."""
    late: Tokens
    """Read after more than the cache's usual life."""
    prefix: Tokens
    """The tools and system prompts of the repeats."""
    lot: Lot


def spenders(calls: Scan, least: NanoUsd) -> Spenders:
    """Every model, and each step, user and key that spent at least this much."""
    # Calls that are in no file are fetched again whenever a statement names a new column, so the first names them all.
    calls.select(f"SELECT {_COLUMNS} FROM calls LIMIT 0")
    names = ("resolved_model", *OWNERS)
    quoted = [f'"{name}"' for name in names]
    rows = calls.select(f"""
        SELECT {", ".join(quoted)} FROM calls GROUP BY GROUPING SETS ({", ".join(quoted)})
        HAVING resolved_model IS NOT NULL OR sum(measured_nano + estimated_nano) >= {least}""")
    found = [(name, value) for row in rows for name, value in zip(names, row, strict=True) if value]
    return Spenders([value for name, value in found if name == names[0]], [one for one in found if one[0] in OWNERS])


def _owner_number(owners: list[tuple[str, str]]) -> str:
    """SQL for a call's place in `owners`, or null."""
    places = []
    for name in OWNERS:
        cases = [f"WHEN {literal(value)} THEN {place}" for place, (of, value) in enumerate(owners) if of == name]
        places += [f'CASE "{name}" {" ".join(cases)} END'] if cases else []
    return f"coalesce({', '.join([*places, 'NULL::INTEGER'])})"


def read(
    calls: Scan, cuts: Cuts, owners: list[tuple[str, str]], first_week: Micros, fates: Mapping[str, Collection[str]]
) -> list[Tally]:
    """`caching.examine` comes first. `fates` gives the ids of runs, under the name of what became of them."""
    of_runs = " ".join(
        f"""WHEN run_id IN (SELECT unnest(from_json({literal(as_list(ids))}, '["VARCHAR"]'))) THEN {literal(name)}"""
        for name, ids in fates.items()
        if ids
    )
    is_cut_off = f"outcome = {Outcome.CANCELLED:d} OR truncated AND output_tokens > {_SHORT_ANSWER}"
    columns = {
        "owner": _owner_number(owners),
        "week": f"(started_at - {first_week}) // {WEEK}",
        "fate": f"CASE {of_runs} WHEN {is_cut_off} THEN 'cut_off' END",
        "miss": "cause",
        "repeat": "CASE WHEN is_warm THEN 'warm' WHEN NOT is_warm THEN 'cold' END",
        "has_other_usage": "other_usage IS NOT NULL",
        "user": """CASE WHEN min(hash("user")) = max(hash("user")) THEN any_value("user") END""",
        "costliest_run": "arg_max(run_id, cost_nano)",
        "cold_writes": _sum("cache_write_tokens * (cache_read_tokens = 0)::INTEGER"),
        **{name: f"[{', '.join(_sum(f'{bound}_{name}') for bound in Tokens._fields)}]" for name in _IN_DOUBT},
    }
    found = []
    for row in calls.select(f"""
        SELECT {", ".join(columns.values())}, {lots.select_list(cuts, _PLAIN)}
        FROM calls LEFT JOIN misses USING (id) LEFT JOIN late_reads USING (id) LEFT JOIN repeats USING (id)
        GROUP BY ALL"""):
        fields = dict(zip(columns, row, strict=False))
        fields["owner"] = None if fields["owner"] is None else owners[fields["owner"]]
        fields |= {name: Tokens(*fields[name]) for name in _IN_DOUBT}
        found.append(Tally(**fields, lot=Lot.of(row[len(columns) :])))
    return found


def _sum(value: str) -> str:
    return f"coalesce(sum({value}), 0)::BIGINT"


def read_by_others(calls: Scan, chosen: Filters, owners: list[tuple[str, str]]) -> dict[Owner, int]:
    """For each owner, the tokens that other calls read of what its chosen calls wrote to one model's cache.

    Such a read has the length that was written, and the same system prompt or else the same run.
    """
    rows = calls.select(f"""
        WITH uses AS NOT MATERIALIZED (
            SELECT coalesce({calls.matching(chosen)}, false) AS is_chosen,
                coalesce({_owner_number(owners)}, -1) AS owner,
                CASE WHEN system_digest IS NULL THEN hash(run_id) ELSE hash(system_digest) END AS shared,
                cache_read_tokens AS read, cache_write_tokens AS written
            FROM calls WHERE NOT pruned
        ),
        writes AS (SELECT DISTINCT shared, read + written AS length, owner, is_chosen FROM uses WHERE written > 0),
        reads AS (SELECT shared, read AS length, owner, is_chosen FROM uses WHERE read > 0),
        borrowed AS (
            SELECT shared, length, sum(length) AS tokens
            FROM reads ANTI JOIN writes USING (shared, length, owner, is_chosen) GROUP BY ALL
        )
        SELECT owner, sum(tokens)::BIGINT FROM borrowed JOIN writes USING (shared, length) WHERE is_chosen GROUP BY ALL
        """)
    return {None if place < 0 else owners[place]: tokens for place, tokens in rows}


def failed_runs(db: Connection, tenant_id: int, since: Micros, until: Micros) -> list[str]:
    """Those that began in this time, or in the week before it."""
    begun = (runs.c.started_at >= since - WEEK, runs.c.started_at < until)
    return list(db.scalars(select(runs.c.run_id).filter_by(tenant_id=tenant_id, status="failed").where(*begun)))


def runs_told_of(
    db: Connection, tenant_id: int, kind: Literal["run_stopped", "runaway_run"], since: Micros
) -> list[str]:
    """Those that have had such an event since then. The events' keys are `run_stopped:CAP:RUN` and `run:RUN`."""
    found = select(budget_events.c.key).filter_by(tenant_id=tenant_id, kind=kind).where(budget_events.c.at >= since)
    return [key.split(":", 2 if kind == "run_stopped" else 1)[-1] for key in db.scalars(found) if key]
