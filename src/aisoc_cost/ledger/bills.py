"""What providers billed for each day. It is kept apart from the calls, and enters none of their sums."""

from collections.abc import Collection

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Table, delete, select

from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.schema.bills import bill_lines, shared_accounts, shared_bill_lines
from aisoc_cost.ledger.sql import BulkInsert, Condition, among, as_list


class Bill(Struct, frozen=True):
    """One provider's charges for one day. With no lines, the provider has stated no amount, which is not a zero."""

    provider: str
    day: Day
    lines: dict[tuple[str | None, str], NanoUsd]
    """By model and description."""

    @property
    def nano(self) -> NanoUsd | None:
        return sum(self.lines.values()) if self.lines else None


class Account(Struct, frozen=True):
    """A provider account that several tenants share."""

    name: str
    tenants: list[str]
    """Empty for every tenant."""

    @property
    def shared_by(self) -> str:
        return ", ".join(self.tenants) or "every tenant"


# Whose bill it is: a tenant's id, or a shared account's name.
Owner = int | str


def replace(db: Connection, owner: Owner, bills: Collection[Bill]) -> dict[tuple[str, Day], Bill]:
    """Store these in place of what was held for their days. Returns what was held, from the first to the last."""
    if isinstance(owner, int):
        tenants.lock(db, [owner])
    else:
        db.execute(select(shared_accounts).where(shared_accounts.c.name == owner).with_for_update()).all()
    days = [bill.day for bill in bills]
    before = between(db, owner, min(days, default=0), max(days, default=0))
    table, owned = _lines_of(owner)
    same_days = delete(table).where(owned, among(db.dialect, "days", table.c.provider, table.c.day))
    db.execute(same_days, {"days": as_list((bill.provider, bill.day) for bill in bills)})
    rows = [
        (owner, bill.day, bill.provider, number, *name, nano)
        for bill in bills
        for number, (name, nano) in enumerate(bill.lines.items())
    ]
    BulkInsert(table)(db, rows)
    return before


def between(db: Connection, owner: Owner, first: Day, last: Day) -> dict[tuple[str, Day], Bill]:
    table, owned = _lines_of(owner)
    b = table.c
    query = select(b.provider, b.day, b.model, b.description, b.billed_nano).where(owned, b.day.between(first, last))
    found: dict[tuple[str, Day], Bill] = {}
    for provider, day, model, description, nano in db.execute(query):
        found.setdefault((provider, day), Bill(provider, day, {})).lines[model, description] = nano
    return found


def billed_days(db: Connection, owner: Owner) -> list[Day]:
    """Oldest first."""
    table, owned = _lines_of(owner)
    return list(db.scalars(select(table.c.day).where(owned).distinct().order_by("day")))


def _lines_of(owner: Owner) -> tuple[Table, Condition]:
    table = bill_lines if isinstance(owner, int) else shared_bill_lines
    return table, table.c[0] == owner


def accounts(db: Connection) -> list[Account]:
    rows = db.execute(select(shared_accounts).order_by(shared_accounts.c.name))
    return [Account(name, msgspec.json.decode(members)) for name, members in rows]


def set_account(db: Connection, account: Account) -> None:
    BulkInsert(shared_accounts, replace=["tenants"])(db, [(account.name, as_list(account.tenants))])


def remove_account(db: Connection, name: str) -> None:
    """Its bills go with it."""
    db.execute(delete(shared_accounts).where(shared_accounts.c.name == name))
    db.execute(delete(shared_bill_lines).where(shared_bill_lines.c.account == name))
