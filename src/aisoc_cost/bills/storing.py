"""Storing the bills of several files or pages, all of them or none, and removing bills."""

from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.bills import accounts
from aisoc_cost.bills.causes import provider_name
from aisoc_cost.bills.verdicts import billed_amount
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.period import Period
from aisoc_cost.errors import Conflict, NotFound, UserError
from aisoc_cost.ledger import audit, bills
from aisoc_cost.ledger.bills import Bill, Owner
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import NO_TENANT


class WouldReplace(Conflict):
    """Each door adds how to allow it."""


class Stored(Struct, frozen=True):
    days: list[tuple[Bill, Bill | None]]
    """Each bill that has an amount or clears one, with the bill that it replaced."""
    notes: list[str]
    period: Period | None


def store(who: Principal, account: str | None, sourced: Iterable[tuple[str, Bill]], *, overwrite: bool) -> Stored:
    """Each bill comes with the name of its file or page."""
    owner = accounts.owner_for(who, account)
    # Reading can take minutes, during which the ledger must not be locked.
    found, notes = _each_day_once(sourced)
    with who.write() as db:
        return _replace(db, who, owner, found, notes, overwrite)


def _replace(
    db: Connection, who: Principal, owner: Owner, found: list[Bill], notes: list[str], overwrite: bool
) -> Stored:
    before = bills.replace(db, owner, found)
    days = [(bill, old) for bill in found if (old := before.get((bill.provider, bill.day))) or bill.lines]
    changed = [(bill, old) for bill, old in days if old and old.nano != bill.nano]
    if changed and not overwrite:
        new, old = changed[0]
        raise WouldReplace(
            f"Nothing was stored, because it would change {wording.counted(len(changed), 'daily bill')} already held."
            f" {provider_name(new.provider)}'s for {clock.to_date(new.day)} would go from {billed_amount(old.nano)}"
            f" to {billed_amount(new.nano)}."
        )
    dates = [clock.to_date(bill.day) for bill in found if bill.lines]
    notes.append(f"Stored {wording.counted(len(dates), 'daily bill')}{'' if dates else ': there was no spend'}.")
    if days:
        change = f"Stored {wording.counted(len(dates), 'daily bill')}, changing {len(changed):,} already held"
        _record(db, who, owner, change)
    return Stored(days, notes, Period(min(dates), max(dates)) if dates else None)


def remove(who: Principal, account: str | None, period: Period, provider: str | None) -> str:
    """Without a provider, every provider's bills for the period go. Returns what was removed, in words."""
    owner = accounts.owner_for(who, account)
    with who.write() as db:
        held = bills.between(db, owner, clock.to_day(period.first), clock.to_day(period.last)).values()
        going = [bill for bill in held if provider in (None, bill.provider)]
        whose = f" from {provider_name(provider)}" if provider else ""
        if not going:
            raise NotFound(f"There is no bill{whose} for {period.label}.")
        bills.replace(db, owner, [Bill(bill.provider, bill.day, {}) for bill in going])
        amount = billed_amount(sum(bill.nano or 0 for bill in going))
        change = f"Removed {wording.counted(len(going), 'daily bill')}{whose} for {period.label}, of {amount}"
        _record(db, who, owner, change)
    return f"{change}."


def _record(db: Connection, who: Principal, owner: Owner, change: str) -> None:
    if isinstance(owner, int):
        audit.record(db, who, owner, "bill", f"{change}.")
    else:
        audit.record(db, who, NO_TENANT, "bill", f"{change}, in the account {owner}.")


def _each_day_once(sourced: Iterable[tuple[str, Bill]]) -> tuple[list[Bill], list[str]]:
    """One bill for each provider and day, from sources that may overlap, and a note for each repeat left out."""
    kept: dict[tuple[str, Day], tuple[str, Bill]] = {}
    notes = []
    for source, bill in sourced:
        other_source, other = kept.get((bill.provider, bill.day), (source, None))
        if other is None or other.nano is None:
            kept[bill.provider, bill.day] = (source, bill)
        elif bill.nano is not None:
            both = f"{other_source} and {source} both bill {bill.provider} for {clock.to_date(bill.day)}"
            if bill.nano != other.nano:
                amounts = " and ".join(wording.exact(nano, 1) for nano in (other.nano, bill.nano))
                raise UserError(f"{both}, at {amounts} dollars. Import only the one that is right.")
            notes.append(f"{both}, at the same amount. It is counted once.")
    return [kept[key][1] for key in sorted(kept)], notes
