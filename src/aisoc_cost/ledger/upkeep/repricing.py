"""Bringing estimates in line with a change of price. Measured calls are never read.

It works in short transactions, each complete in itself, so it can run beside the server and be killed and run again.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Dialect, select, tuple_

from aisoc_cost.cost.clock import DAY
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Estimated, Reason, Rule
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read.calls import to_call
from aisoc_cost.ledger.read.query import Query, breakdown
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.sql import among, as_list, named_rows
from aisoc_cost.ledger.tenants import Reach
from aisoc_cost.ledger.write.counted import STORED
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.prices.book import PriceBook, price_keys, provider_key
from aisoc_cost.prices.card import Card

# The tenant is locked while these are priced, and its proxied calls wait.
BATCH_CALLS = 200
PRICED_BY_US = (Rule.OWN_PRICE, Rule.LIST_PRICE, Reason.NO_PUBLISHED_PRICE)
# Among these are the streams that have a floor.
CUT_OFF = (Reason.NO_USAGE, Reason.OUTCOME_UNKNOWN, Reason.FAILED)


class RepricedCalls(Struct, frozen=True):
    """The calls whose cost changed, as they were and as they are."""

    before: Totals
    after: Totals


def reprice(
    database: Database,
    tenant_id: int,
    model: str | None = None,
    *,
    bases: Collection[Rule | Reason] = PRICED_BY_US + CUT_OFF,
    supposing: list[Card] | None = None,
) -> RepricedCalls:
    """With `supposing`, change nothing, and say what would change if those were the tenant's own prices."""
    # Nothing is declared self-hosted here: a change of price must not make a measurement.
    filer, before, after = Filer(SelfHosted()), Totals(), Totals()
    with database.read() as db:
        published = filer.books.published(db)
        supposed = None if supposing is None else PriceBook(published, supposing)
    for ids in _batches(database, tenant_id, model, bases):
        with database.read() if supposed else database.write() as db:
            tenant = tenants.get(db, tenant_id) if supposed else tenants.get_locked(db, tenant_id)
            book = supposed or filer.books.of(db, tenant)
            rows = named_rows(db.execute(_by_ids(db.dialect), {"ids": as_list(ids)}))
            found = [(row, to_call(row)) for row in rows if row.basis in bases]
            moved = [(row, call, cost) for row, call in found if (cost := filer.cost(call.evidence, book)) != call.cost]
            if not supposed:
                filer.reprice(db, tenant, moved)
        database.give_way()
        changed = [(call, cost) for _, call, cost in moved if Estimated in (type(cost), type(call.cost))]
        before += Totals.sum(call.totals for call, _ in changed)
        after += Totals.sum(Totals.of(cost, call.evidence) for call, cost in changed)
    return RepricedCalls(before, after)


@cache
def _by_ids(dialect: Dialect) -> Any:
    return STORED.where(among(dialect, "ids", calls.c.id))


def _batches(
    database: Database, tenant_id: int, model: str | None, bases: Collection[Rule | Reason]
) -> Iterator[list[int]]:
    c = calls.c
    with database.read() as db:
        names = {resolved for _, resolved in called_models(db, tenant_id) if _may_use(resolved, model)}
        start = tenants.get(db, tenant_id).frozen_before * DAY
    for basis in bases if names else ():
        query = select(c.started_at, c.id, c.resolved_model).where(c.tenant_id == tenant_id, c.basis == basis)
        query = query.where(c.hosted, c.floor_tokens.is_not(None)) if basis in CUT_OFF else query
        query, after = query.order_by(c.started_at, c.id).limit(BATCH_CALLS), (start, -1)
        while True:
            with database.read() as db:
                rows = db.execute(query.where(tuple_(c.started_at, c.id) > after)).all()
            if not rows:
                break
            after = rows[-1][0], rows[-1][1]
            if ids := [row_id for _, row_id, resolved in rows if resolved in names]:
                yield ids


def called_models(db: Connection, tenant_id: Reach) -> list[tuple[str, str]]:
    """Each name that the tenant has ever asked for, with the model that it resolved to."""
    groups = breakdown(db, Query(tenant_id), ["model", "resolved_model"], None).groups
    return [(asked, resolved) for asked, resolved in (group.by.values() for group in groups) if asked and resolved]


def _may_use(resolved: str, model: str | None) -> bool:
    """Any of Anthropic's models can run a step on another."""
    if model is None or model == provider_key(resolved):
        return True
    return model in price_keys(resolved) or ("claude" in model and "claude" in resolved)
