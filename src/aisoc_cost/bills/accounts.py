"""Provider accounts that several tenants share. Their bills are the operator's, and no tenant sees them."""

from collections.abc import Iterable

from sqlalchemy import Connection

from aisoc_cost.cost.labels import check_name
from aisoc_cost.errors import Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, bills, tenants
from aisoc_cost.ledger.bills import Account, Owner
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT, NO_TENANT, Reach


def named(db: Connection, name: str) -> Account:
    known = {account.name: account for account in bills.accounts(db)}
    if name not in known:
        others = ", ".join(list(known)[:10]) or "none"
        raise NotFound(f"There is no shared account {name[:60]!r} (there are: {others}). `bills share` makes one.")
    return known[name]


def listed(who: Principal) -> list[Account]:
    who.require(Scope.OPERATOR)
    with who.read() as db:
        return bills.accounts(db)


def owner_for(who: Principal, account: str | None) -> Owner:
    """Whose bills they are asking about: the account that they name, or else their tenant."""
    if account is None:
        if who.reach is EVERY_TENANT:
            raise UserError("Say whose bills these are. Add tenant=NAME or account=NAME to the query.")
        return who.reach
    if not who.is_operator:
        raise Forbidden("Only the operator can name a shared account. Leave out `account`.")
    with who.read() as db:
        return named(db, account).name


def share(who: Principal, name: str, tenant_names: Iterable[str]) -> Account:
    """Make an account, or change who shares it. With no names, every tenant does."""
    check_name(name, "An account's")
    with who.write(Scope.OPERATOR) as db:
        account = Account(name, sorted({tenants.named(db, one).name for one in tenant_names}))
        bills.set_account(db, account)
        audit.record(db, who, NO_TENANT, "bill", f"Shared the provider account {name} among {account.shared_by}.")
    return account


def remove(who: Principal, name: str) -> None:
    with who.write(Scope.OPERATOR) as db:
        bills.remove_account(db, named(db, name).name)
        audit.record(db, who, NO_TENANT, "bill", f"Removed the provider account {name}, and its bills.")


def tenant_ids(db: Connection, owner: Owner) -> list[Reach]:
    """Those whose calls a bill is for."""
    if isinstance(owner, int):
        return [owner]
    return [tenants.named(db, name).id for name in named(db, owner).tenants] or [EVERY_TENANT]
