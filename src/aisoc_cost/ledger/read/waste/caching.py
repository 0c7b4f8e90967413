"""What each call got from the provider's cache, judged by the calls around it. The answers are temporary tables."""

from collections.abc import Mapping

from msgspec import Struct

from aisoc_cost.cost.clock import HOUR, Micros
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.read.waste.lots import COUNTED

# A prefix's tokens are not counted anywhere, so they are judged from its bytes: the most, the usual and the fewest.
_BYTES_PER_TOKEN = {"most": 2, "likely": 4, "least": 8}
# A run is one conversation if its prompt grew at this share of its calls. At the rest it may have been compacted.
_GROWING = 0.8


class Cache(Struct, frozen=True):
    """How a model's cache behaves."""

    life: Micros
    longest_life: Micros
    """What a request can ask for."""
    shortest_prefix: int
    """In tokens."""
    is_automatic: bool
    """It needs no request, and promises no hit."""
    counts_writes: bool


def examine(calls: Scan, caches: Mapping[str, Cache]) -> None:
    """Makes the tables `misses`, `late_reads` and `repeats`, each with a row for some of the calls, by `id`."""
    models = {"model": (list(caches), "VARCHAR"), "model_id": (list(range(len(caches))), "INTEGER")}
    for name in Cache.__struct_fields__:
        kind = "BOOLEAN" if Cache.__annotations__[name] is bool else "BIGINT"
        models[name] = ([getattr(cache, name) for cache in caches.values()], kind)
    columns = ", ".join(f"unnest({literal(values)}::{kind}[]) AS {name}" for name, (values, kind) in models.items())
    calls.select(f"CREATE TEMP TABLE caches AS SELECT {columns}")
    for statement in (_USES, _WARMTH, _STEPS, _PARENTS, _MISSES, _LATE_READS, _REPEATS):
        calls.select(statement)


def _prefix_tokens(bound: str) -> str:
    return f"least(prefix_bytes // {_BYTES_PER_TOKEN[bound]}, shortest_prompt)"


# `kept` is how many tokens a call is known to have left in the cache. A `thread` is the calls that may be one
# conversation: those of a run's step, or with no run, those that begin alike or have the same labels.
_USES = f"""
CREATE TEMP TABLE uses AS
SELECT id, model_id, started_at, started_at + 1000 * latency_ms AS ended_at, input_tokens::INTEGER AS prompt,
    cache_read_tokens::INTEGER AS read, (cache_read_tokens + cache_write_tokens)::INTEGER AS kept,
    coalesce(cache_write_1h_tokens, 0) > 0 AS for_an_hour, run_id IS NOT NULL AS in_run,
    tools_digest, system_digest, prefix_bytes::INTEGER AS prefix_bytes,
    hash(model_id, tools_digest, system_digest) AS prefix,
    CASE WHEN run_id IS NOT NULL THEN hash(model_id, run_id, step)
        WHEN prefix_bytes IS NOT NULL THEN prefix
        ELSE hash(model_id, step, "user", key) END AS thread
FROM calls JOIN caches ON resolved_model = caches.model
WHERE {COUNTED} AND (
    cache_read_tokens + cache_write_tokens > 0
    OR input_tokens >= shortest_prefix AND (prefix_bytes IS NOT NULL OR run_id IS NOT NULL AND NOT counts_writes)
)"""

# Each prefix's use in spells as long as the cache's life. An earlier call within that life is in the same spell or
# the one before, so the calls need no sorting.
_WARMTH = """
CREATE TEMP TABLE warmth AS
WITH spells AS (
    SELECT prefix, started_at // life AS spell, min(ended_at) AS first_end, max(started_at) AS last_start,
        min(prompt) AS prompt, bool_or(kept > 0) AS cached
    FROM uses JOIN caches USING (model_id)
    WHERE prefix IN (SELECT prefix FROM uses WHERE for_an_hour OR kept = 0 AND prefix_bytes IS NOT NULL)
        OR model_id IN (SELECT model_id FROM uses WHERE for_an_hour)
    GROUP BY ALL
)
SELECT prefix, spell, first_end, lag(last_start) OVER earlier AS start_before, bool_or(cached) OVER earlier AS cached,
    min(prompt) OVER (PARTITION BY prefix) AS shortest_prompt
FROM spells WINDOW earlier AS (PARTITION BY prefix ORDER BY spell)"""
_IS_WARM = "(first_end <= started_at AND first_end < ended_at OR coalesce(started_at - start_before <= life, false))"

_STEPS = """
CREATE TEMP TABLE steps AS
SELECT id, thread, model_id, started_at, prompt, read, kept, lag(id) OVER turns AS last_id,
    lag(kept) OVER turns AS last_kept, prompt > lag(prompt) OVER turns AS grew,
    started_at - lag(started_at) OVER turns AS pause
FROM uses WHERE thread IN (SELECT thread FROM uses WHERE kept > 0)
WINDOW turns AS (PARTITION BY thread ORDER BY started_at, id)"""

# A call that read exactly what an older call left goes on from that one, as when subagents take turns in a run.
_PARENTS = """
CREATE TEMP TABLE parents AS
WITH odd AS (FROM steps WHERE read > 0 AND read <> last_kept),
older AS (FROM steps SEMI JOIN odd ON odd.thread = steps.thread AND odd.read = steps.kept)
SELECT odd.id, older.id AS parent_id, odd.started_at - older.started_at AS pause
FROM odd ASOF JOIN older ON odd.thread = older.thread AND odd.read = older.kept AND odd.started_at > older.started_at"""

# A call of a conversation that did not read what the call before it left.
_MISSES = f"""
CREATE TEMP TABLE misses AS
WITH short AS (
    FROM steps JOIN caches USING (model_id)
    WHERE read < last_kept AND CASE WHEN counts_writes THEN kept >= last_kept ELSE read = 0 AND grew END
), threads AS (
    SELECT thread, count(grew) AS turns, avg(grew::INTEGER) >= {_GROWING} AS is_growing,
        avg((read = last_kept OR parent_id IS NOT NULL)::INTEGER) AS share_read
    FROM steps SEMI JOIN short USING (thread) LEFT JOIN parents USING (id) GROUP BY thread
), judged AS (
    SELECT short.id, last_kept - short.read AS lost, pause, longest_life, is_automatic, turns, is_growing,
        counts_writes AND share_read >= 0.5 AS is_steady,
        CASE WHEN counts_writes THEN short.kept - short.read ELSE earlier.prompt END AS most_lost,
        later.tools_digest <> earlier.tools_digest AS new_tools,
        later.system_digest <> earlier.system_digest AS new_system,
        CASE WHEN pause > CASE WHEN earlier.for_an_hour OR later.for_an_hour THEN {HOUR} ELSE life END THEN 'expired'
            WHEN new_tools THEN 'tools' WHEN new_system THEN 'system'
            WHEN NOT new_system THEN 'messages' ELSE 'unknown' END AS cause
    FROM short JOIN threads USING (thread)
        JOIN uses later ON later.id = short.id JOIN uses earlier ON earlier.id = last_id
    WHERE later.in_run AND earlier.ended_at <= later.started_at
        -- Conversations that take turns break nothing. A subagent has a system prompt of its own, not only tools.
        AND (new_tools OR short.id NOT IN (SELECT id FROM parents) AND last_id NOT IN (SELECT parent_id FROM parents))
)
SELECT id, cause, lost AS likely_lost, most_lost,
    CASE WHEN NOT is_automatic AND (is_steady OR new_system IS NOT NULL AND cause <> 'messages') THEN lost ELSE 0 END
        AS least_lost
FROM judged
WHERE pause <= longest_life AND (is_steady OR is_growing AND (turns > 1 OR cause NOT IN ('messages', 'unknown')))
    -- With both changed it is another agent, and a longer life does not help a prefix that has changed.
    AND NOT coalesce(CASE WHEN cause = 'expired' THEN new_tools OR new_system ELSE new_tools AND new_system END, false)
"""

# Where writes last an hour, the tokens that were read too late for the usual life. Without a call that left exactly
# what was read, only the prefix's last use is known.
_LATE_READS = f"""
CREATE TEMP TABLE late_reads AS
WITH reads AS (
    SELECT steps.id, steps.read, NOT {_IS_WARM.replace("started_at", "uses.started_at")} AS is_cold,
        CASE WHEN steps.read = last_kept THEN steps.pause ELSE parents.pause END > life AS is_late,
        prefix_bytes IS NOT NULL AND (last_id IS NULL OR NOT in_run) AS read_only_prefix
    FROM steps JOIN uses USING (id, model_id) JOIN caches USING (model_id) LEFT JOIN parents USING (id)
        JOIN warmth ON warmth.prefix = uses.prefix AND spell = uses.started_at // life
    WHERE steps.read > 0 AND model_id IN (SELECT model_id FROM uses WHERE for_an_hour)
        AND (steps.read IS DISTINCT FROM last_kept OR steps.pause > life)
)
SELECT id, read * coalesce(is_late, is_cold)::INTEGER AS likely_late,
    read * (is_cold AND coalesce(is_late, true))::INTEGER AS least_late,
    read * coalesce(is_late, is_cold OR NOT read_only_prefix)::INTEGER AS most_late
FROM reads"""

# A call that cached nothing, though its tools and system prompt are long enough. An automatic cache misses now and
# then, so there only a prefix that has never been cached counts.
_REPEATS = f"""
CREATE TEMP TABLE repeats AS
SELECT id, {_IS_WARM} AS is_warm,
    {_prefix_tokens("most")} AS most_prefix, {_prefix_tokens("likely")} AS likely_prefix,
    CASE WHEN {_prefix_tokens("least")} >= shortest_prefix AND NOT is_automatic THEN {_prefix_tokens("least")} END
        AS least_prefix
FROM uses JOIN caches USING (model_id) JOIN warmth ON warmth.prefix = uses.prefix AND spell = started_at // life
WHERE kept = 0 AND prefix_bytes IS NOT NULL AND likely_prefix >= shortest_prefix AND NOT (is_automatic AND cached)"""
