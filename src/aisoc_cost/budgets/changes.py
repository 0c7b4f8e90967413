"""Setting and removing budgets, and keeping a tenant's admin from getting round one that the operator has locked."""

from typing import Literal

from sqlalchemy import Connection

from aisoc_cost.budgets import history, standing
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import TENANT, Budget, Policy, name_of
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.labels import is_text, parse_tags
from aisoc_cost.errors import Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, budgets, keys, tenants
from aisoc_cost.settings import Settings

MAX_BUDGETS = 10_000
_MOST_KEYS_NAMED = 10
_LOCKED_BY = {
    "keys": "make or relabel a key that calls",
    "prices": "change prices",
    "time_zone": "change the time zone",
}


def covers_of(
    db: Connection,
    tenant_id: int,
    key: str | None = None,
    user: str | None = None,
    tag: str | None = None,
    each: str | None = None,
) -> str:
    """What a budget covers, from what someone typed. With nothing given, it is the whole tenant."""
    if sum(given is not None for given in (key, user, tag, each)) > 1:
        raise UserError("A budget covers one thing. Give only one of key, user, tag and each.")
    if key is not None:
        return f"key:{_key_id(db, tenant_id, key)}"
    if user is not None:
        if not is_text(user.strip()):
            raise UserError(f"A user's name has 1 to {MAX_ID_LENGTH} characters.")
        return f"user:{user.strip()}"
    if tag is not None:
        for name, value in parse_tags([tag]).items():
            return f"tag:{name}={value}"
        raise UserError("Write the tag as name=value, such as env=prod.")
    if each not in (None, "user", "key"):
        raise UserError("A budget can be for each user or for each key.")
    return f"each:{each}" if each else TENANT


def _key_id(db: Connection, tenant_id: int, named: str) -> str:
    known = keys.listed(db, tenant_id)
    found = [one for one in known if one.id == keys.id_of(named)]
    found = found or [one for one in known if one.name == named and not one.revoked_at]
    if not found:
        raise NotFound("This tenant has no key with that id or name.")
    if len(found) > 1:
        raise UserError(f"Several keys have that name. Give one of their ids: {', '.join(one.id for one in found)}.")
    return found[0].id


def set_budget(
    db: Connection, by: audit.Actor, tenant_id: int, covers: str, changes: Caps, locked: bool | None = None
) -> Budget:
    """Set the fields that `changes` was given. A hard cap may always be lowered, to stop spending at once."""
    tenant = tenants.get_locked(db, tenant_id)
    stored, before = budgets.stored(db, tenant_id), Policy.read(db, tenant).budgets.get(covers)
    own, was_locked = stored.get(covers, ("{}", False))
    _check_actor(by, covers, was_locked or bool(locked))
    if covers not in stored and len(stored) >= MAX_BUDGETS:
        raise UserError(f"A tenant has at most {MAX_BUDGETS:,} budgets. One for each user or key counts as one.")
    own = Caps.model_validate_json(own).overlaid(changes).model_dump_json(exclude_unset=True)
    budgets.save(db, tenant_id, covers, own, was_locked if locked is None else locked)
    after = Policy.read(db, tenant).get(covers)
    if changes.soft_usd is not None and after.caps.hard_usd is not None and changes.soft_usd > after.caps.hard_usd:
        raise UserError("The soft cap is above the hard cap, so it could never warn. Lower it, or raise the hard cap.")
    if covers != TENANT and after.caps.is_empty:
        raise UserError(f"The budget for {after.name} would have no cap. Give it one, or remove it.")
    _record(db, before, after)
    described = "; ".join(f"{name.lower()}: {value}" for name, value in after.caps.described)
    change = f"Set the budget for {after.name} ({described}; {'locked' if after.locked else 'not locked'})."
    audit.record(db, by, tenant_id, "budget", change)
    return after


def remove_budget(db: Connection, by: audit.Actor, tenant_id: int, covers: str) -> None:
    """The tenant's own budget goes back to the server's defaults."""
    tenant = tenants.get_locked(db, tenant_id)
    before = Policy.read(db, tenant).get(covers)
    _check_actor(by, covers, before.locked)
    budgets.remove(db, tenant_id, covers)
    _record(db, before, after := Policy.read(db, tenant).budgets.get(covers))
    if after is None:
        history.record_removal(db, before)
    change = (
        "Reset the tenant's budget to the server's defaults." if after else f"Removed the budget for {before.name}."
    )
    audit.record(db, by, tenant_id, "budget", change)


def _record(db: Connection, *versions: Budget | None) -> None:
    """Under the old caps and then the new, so that a trip is in the history however soon it is lifted."""
    for budget in filter(None, versions):
        history.record(db, budget.tenant_id, standing.of_budgets(db, [budget], clock.now()))


def _check_actor(by: audit.Actor, covers: str, locked: bool) -> None:
    if locked and not audit.is_operator(by):
        raise Forbidden(f"Only the operator can lock the budget for {name_of(covers)}, or change it once it is locked.")


def check_unlocked(
    db: Connection, by: audit.Actor, tenant_id: int, change: Literal["keys", "prices", "time_zone"]
) -> None:
    """Refuse a tenant's admin a change that could get round a locked budget."""
    if audit.is_operator(by):
        return
    for budget in Policy.read(db, tenants.get(db, tenant_id)).budgets.values():
        caps = budget.caps
        affected = {
            "keys": budget.covers != TENANT,
            "prices": caps.hard_usd is not None or caps.run_usd is not None or caps.unpriced == "refuse",
            "time_zone": caps.window != "rolling",
        }
        if budget.locked and affected[change]:
            raise Forbidden(f"The budget for {budget.name} is locked, so only the operator can {_LOCKED_BY[change]}.")


def loophole(db: Connection, budget: Budget) -> str | None:
    """A warning that names the keys which can avoid a budget, because they choose the label that it goes by."""
    if (label := budget.dimension) is None or label == "key":
        return None
    free = [
        key.title
        for key in keys.listed(db, budget.tenant_id)
        if keys.Scope.CALL in key.scopes and not key.revoked_at
        if not (key.user if label == "user" else key.tags.get(label.removeprefix(TAG)))
    ]
    if not free:
        return None
    named, what = wording.first_few(free, _MOST_KEYS_NAMED), name_of(label)
    return f"These keys have no {what} of their own, so their callers choose it and can avoid this budget: {named}."


def save_defaults(db: Connection, settings: Settings) -> None:
    """Store a server's AISOC_BUDGET_* variables, so that every process that reads the ledger applies them."""
    names = ("hard_usd", "soft_usd", "run_usd", "hard_tokens", "window_seconds")
    # `allow` is what the variable is when nobody has chosen, so it does not open wildcards to unpriced models.
    unpriced = "refuse" if settings.budget_unpriced == "refuse" else None
    defaults = Caps(**{name: getattr(settings, f"budget_{name}") for name in names}, unpriced=unpriced)
    budgets.save_defaults(db, defaults.model_dump_json(exclude_defaults=True))
