"""Which tags are in use."""

from sqlalchemy import Connection, select

from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.ledger.buckets import floor
from aisoc_cost.ledger.columns.layout import CALL_COUNT
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.schema.totals import label_totals
from aisoc_cost.ledger.selection import Query, extents
from aisoc_cost.ledger.sql import among, as_list, call_count, total

MOST_TAG_NAMES = 50


def tag_names(db: Connection, query: Query) -> list[str]:
    """The most used, in alphabetical order. With no filters, calls within a day of the query's ends may count too."""
    return sorted(_of_some_calls(db, query) if query.filters else _of_all_calls(db, query))


def _of_some_calls(db: Connection, query: Query) -> list[str]:
    with Scan(db, query) as calls:
        rows = calls.select(f"""
            SELECT name
            FROM (SELECT unnest(json_keys(tags)) AS name, sum({CALL_COUNT}) AS uses FROM calls GROUP BY tags)
            GROUP BY name ORDER BY sum(uses) DESC, name LIMIT {MOST_TAG_NAMES}
        """)
    return [name for (name,) in rows]


def _of_all_calls(db: Connection, query: Query) -> list[str]:
    t, tenants, uses = label_totals.c, extents(db, query), total(call_count(label_totals))
    days = {day for tenant in tenants for day in range(floor(tenant.since, DAY), tenant.until, DAY)}
    found = select(t.dimension).where(t.tenant_id.in_([tenant.tenant_id for tenant in tenants]), t.width == DAY)
    # With exact starts and a range of names, the database can seek past the rows of users and keys.
    found = found.where(among(db.dialect, "days", t.start), t.dimension > TAG, t.dimension < "tag;")
    found = found.group_by(t.dimension).having(uses > 0).order_by(uses.desc(), t.dimension).limit(MOST_TAG_NAMES)
    return [name.removeprefix(TAG) for name in db.scalars(found, {"days": as_list(days)})]
