"""DuckDB's SQL for each dimension, and for filters."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC
from itertools import pairwise
from typing import NamedTuple

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR, SECOND, Micros
from aisoc_cost.cost.dimensions import TAG, Filters
from aisoc_cost.cost.period import local_datetime
from aisoc_cost.ledger.columns.duck import literal
from aisoc_cost.ledger.columns.layout import COLUMNS
from aisoc_cost.ledger.selection import Extent
from aisoc_cost.ledger.sql import as_json


class Dimension(NamedTuple):
    key: str
    """What to group by. It is worked out for every call, so it is the cheaper of the two."""
    text: str
    """The dimension's value, or null. It can be selected when grouping by `key`."""


def dimension(name: str, extents: Sequence[Extent], time_zone: str) -> Dimension:
    if name.startswith(TAG):
        return Dimension(key := _tag(name), f"json_extract_string(nullif({key}, ''), '$')")
    if name == "tags":
        return Dimension("tags", "nullif(tags, '{}')")
    if name in COLUMNS:
        return Dimension(f'"{name}"', f'"{name}"')
    if name == "tenant":
        ids, names = literal([one.tenant_id for one in extents]), literal([one.name for one in extents])
        return Dimension("tenant_id", f"map({ids}::INTEGER[], {names}::VARCHAR[])[tenant_id]")
    local = local_time(extents, time_zone)
    if name == "hour":
        return Dimension(key := f"CASE WHEN NOT pruned THEN {local} // {HOUR} % 24 END", f"format('{{:02}}', {key})")
    day = f"DATE '1970-01-01' + ({local} // {DAY})::INTEGER"
    key, written = {"day": (day, "%Y-%m-%d"), "month": (f"last_day({day})", "%Y-%m")}[name]
    return Dimension(key, f"strftime({key}, '{written}')")


def matching(filters: Filters, extents: Sequence[Extent], time_zone: str) -> str:
    conditions = ["true"]
    for name, values in filters.items():
        is_tag = name.startswith(TAG)
        key = _tag(name) if is_tag else dimension(name, extents, time_zone).text
        named = [literal(as_json(value) if is_tag else value) for value in values if value is not None]
        either = [f"{key} IN ({', '.join(named)})"] if named else []
        if None in values:
            either.append(f"{key} IS NULL OR {key} = ''")
        conditions.append(f"({' OR '.join(either) or 'false'})")
    return " AND ".join(conditions)


def _tag(name: str) -> str:
    """The tag's value, still as JSON. DuckDB matches a pattern once for each set of tags, but parses JSON each time."""
    pattern = f"[{{,]{re.escape(as_json(name.removeprefix(TAG)))}:" + r'("(?:[^"\\]|\\.)*")'
    return f"regexp_extract(tags, {literal(pattern)}, 1)"


def local_time(extents: Sequence[Extent], time_zone: str) -> str:
    """A call's start by the zone's clocks, in SQL that the ledger can run too.

    It goes by Python's rules for the zone, as periods do, and not by those that DuckDB carries.
    """
    since, until = min((one.since for one in extents), default=0), max((one.until for one in extents), default=0)

    def offset(at: Micros) -> Micros:
        return clock.to_micros(local_datetime(at, time_zone).replace(tzinfo=UTC)) - at

    def change(before: Micros, after: Micros) -> Micros:
        seconds = range(before, after + 1, SECOND)
        return seconds[bisect_left(seconds, True, key=lambda at: offset(at) != offset(before))]

    days = range(since - since % DAY, until + DAY, DAY)
    offsets = dict(zip(days, map(offset, days), strict=True))
    cases = [
        f"WHEN started_at < {change(a, b)} THEN {offsets[a]}" for a, b in pairwise(days) if offsets[a] != offsets[b]
    ]
    last = offsets[days[-1]]
    return f"(started_at + CASE {' '.join(cases)} ELSE {last} END)" if cases else f"(started_at + {last})"
