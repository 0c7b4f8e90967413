"""Stored prices: each tenant's own, the newest published list, and the rates that estimates have used."""

import hashlib
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, tuple_, update

from aisoc_cost.cost.clock import DAY, Day, Micros
from aisoc_cost.cost.states import OPERATOR, Price
from aisoc_cost.cost.usage import Unit
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.schema.access import tenants as tenant_table
from aisoc_cost.ledger.schema.prices import own_prices, price_lists, prices_used
from aisoc_cost.ledger.sql import BulkInsert, as_json
from aisoc_cost.ledger.tenants import NO_TENANT
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.published import PriceList, bundled

_keep_used = BulkInsert(prices_used)
_keep_own = BulkInsert(own_prices, replace=["rates", "units", "percent_off"])


class PriceBooks:
    """Each tenant's prices, cached until its `price_revision` moves."""

    def __init__(self) -> None:
        self._books: dict[int, tuple[int, PriceBook]] = {}
        self._published: tuple[Micros | None, PriceList] | None = None

    def of(self, db: Connection, tenant: tenants.Tenant) -> PriceBook:
        cached = self._books.get(tenant.id)
        if cached is None or cached[0] != tenant.price_revision:
            book = PriceBook(self.published(db), own(db, tenant.id))
            cached = self._books[tenant.id] = (tenant.price_revision, book)
        return cached[1]

    def published(self, db: Connection) -> PriceList:
        """The fetched list, unless an upgrade of genai-prices has brought another since."""
        fetched_at = last_fetch(db)
        if self._published is None or self._published[0] != fetched_at:
            content = db.scalar(select(price_lists.c.content).where(price_lists.c.library == _library()))
            self._published = (fetched_at, msgspec.json.decode(content, type=PriceList) if content else bundled())
        return self._published[1]


def last_fetch(db: Connection) -> Micros | None:
    fetched_at: Micros | None = db.scalar(select(func.max(price_lists.c.fetched_at)))
    return fetched_at


def publish(db: Connection, published: PriceList) -> None:
    _revise(db, NO_TENANT)
    db.execute(delete(price_lists))
    db.execute(
        insert(price_lists).values(fetched_at=published.taken_at, library=_library(), content=as_json(published))
    )


def _library() -> str:
    return version("genai-prices")


def own(db: Connection, tenant_id: int) -> list[Card]:
    """The tenant's own prices, after those for all tenants, which are stored under NO_TENANT."""
    query = (
        select(own_prices).where(own_prices.c.tenant_id.in_([NO_TENANT, tenant_id])).order_by(*own_prices.primary_key)
    )
    return [
        Card(
            OPERATOR,
            row.model,
            msgspec.json.decode(row.rates, type=dict[str, Decimal]),
            since=row.since_day * DAY,
            service_tier=row.service_tier or None,
            units=msgspec.json.decode(row.units, type=dict[str, Unit]),
            percent_off=None if row.percent_off is None else Decimal(row.percent_off),
            all_tenants=row.tenant_id == NO_TENANT,
        )
        for row in db.execute(query)
    ]


def set_own(db: Connection, tenant_id: int, card: Card) -> None:
    _revise(db, tenant_id)
    percent_off = None if card.percent_off is None else f"{card.percent_off:f}"
    _keep_own(db, [(*_key(tenant_id, card), as_json(card.rates), as_json(card.units), percent_off)])


def remove_own(db: Connection, tenant_id: int, cards: Iterable[Card]) -> None:
    _revise(db, tenant_id)
    for card in cards:
        db.execute(delete(own_prices).where(tuple_(*own_prices.primary_key) == _key(tenant_id, card)))


def _key(tenant_id: int, card: Card) -> tuple[int, str, str, Day]:
    return tenant_id, card.model, card.service_tier or "", card.since // DAY


def lock(db: Connection, tenant_id: int) -> list[int]:
    """Hold the tenants that a change to these prices reaches, and give their ids."""
    return list(tenants.lock(db, [one.id for one in tenants.every(db)] if tenant_id == NO_TENANT else [tenant_id]))


def _revise(db: Connection, tenant_id: int) -> None:
    tenant_ids = lock(db, tenant_id)
    revision = tenant_table.c.price_revision + 1
    db.execute(update(tenant_table).where(tenant_table.c.id.in_(tenant_ids)).values(price_revision=revision))


@lru_cache(maxsize=4096)
def price_id(price: Price) -> int:
    """A hash of the rates, so that every replica gives them the same id without asking."""
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(price)).digest()[:8], signed=True)


def keep_used(db: Connection, prices: Iterable[Price]) -> None:
    _keep_used(db, sorted((price_id(price), as_json(price)) for price in prices))


@lru_cache(maxsize=4096)
def read_used(stored: str) -> Price:
    return msgspec.json.decode(stored, type=Price)
