"""A tenant's terms. Only the operator sees them, in the audit log too."""

from msgspec.structs import replace

from aisoc_cost.cost.terms import Terms, parse_currency, parse_markup
from aisoc_cost.ledger import audit, statements, tenants
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import NO_TENANT


def get(who: Principal) -> Terms | None:
    who.require(Scope.OPERATOR)
    with who.read() as db:
        return statements.terms(db, who.tenant_id)


def change(who: Principal, markup: str | None, currency: str | None, charge_estimates: bool | None) -> Terms:
    """What is None stays as it is."""
    terms = get(who) or Terms()
    if markup is not None:
        terms = replace(terms, markup_percent=parse_markup(markup))
    if currency is not None:
        terms = replace(terms, currency=parse_currency(currency))
    if charge_estimates is not None:
        terms = replace(terms, charge_estimates=charge_estimates)
    _set(who, terms)
    return terms


def remove(who: Principal) -> None:
    """Closed months keep theirs."""
    _set(who, None)


def _set(who: Principal, new: Terms | None) -> None:
    with who.write(Scope.OPERATOR) as db:
        tenant = tenants.get_locked(db, who.tenant_id)
        if (old := statements.terms(db, tenant.id)) != new:
            statements.set_terms(db, tenant.id, new)
            words = f"Changed the terms of {tenant.name} from ({old or 'none'}) to ({new or 'none'})."
            audit.record(db, who, NO_TENANT, "tenant", words)
