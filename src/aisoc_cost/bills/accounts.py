"""Provider accounts that several tenants share. Their bills are the operator's, and no tenant sees them."""

from collections.abc import Iterable

from sqlalchemy import Connection

from aisoc_cost.cost.labels import check_name
from aisoc_cost.errors import Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, bills, tenants
from aisoc_cost.ledger.bills import Account, Owner
from aisoc_cost.ledger.keys import NO_TENANT, Key
from aisoc_cost.ledger.tenants import EVERY_TENANT, Reach


def named(db: Connection, name: str) -> Account:
    known = {account.name: account for account in bills.accounts(db)}
    if name not in known:
        others = ", ".join(list(known)[:10]) or "none"
        raise NotFound(f"There is no shared account {name[:60]!r} (there are: {others}). `bills share` makes one.")
    return known[name]


def owner_for(db: Connection, key: Key, account: str | None) -> Owner:
    """Whose bills a key is asking about: the account that it names, or else its tenant."""
    if account is None:
        if key.covers is EVERY_TENANT:
            raise UserError("Say whose bills these are. Add tenant=NAME or account=NAME to the query.")
        return key.tenant_id
    if not key.is_operator:
        raise Forbidden("Only the operator can name a shared account. Leave out `account`.")
    return named(db, account).name


def share(db: Connection, by: audit.Actor, name: str, tenant_names: Iterable[str]) -> Account:
    """Make an account, or change who shares it. With no names, every tenant does."""
    check_name(name, "An account's")
    account = Account(name, sorted({tenants.named(db, one).name for one in tenant_names}))
    bills.set_account(db, account)
    audit.record(db, by, NO_TENANT, "bill", f"Shared the provider account {name} among {account.shared_by}.")
    return account


def remove(db: Connection, by: audit.Actor, name: str) -> None:
    bills.remove_account(db, named(db, name).name)
    audit.record(db, by, NO_TENANT, "bill", f"Removed the provider account {name}, and its bills.")


def tenant_ids(db: Connection, owner: Owner) -> list[Reach]:
    """Those whose calls a bill is for."""
    if isinstance(owner, int):
        return [owner]
    return [tenants.named(db, name).id for name in named(db, owner).tenants] or [EVERY_TENANT]
