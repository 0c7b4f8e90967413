"""Setting and removing budgets, and keeping a tenant's admin from getting round one that the operator has locked."""

from typing import Literal, NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.budgets import history, standing
from aisoc_cost.budgets.caps import LIMITS, Caps
from aisoc_cost.budgets.neighbours import allowances_over
from aisoc_cost.budgets.policy import TENANT, Budget, Policy, in_ledger, name_of
from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.cost.labels import is_text, parse_tags
from aisoc_cost.errors import Conflict, Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, budgets, keys, tenants
from aisoc_cost.ledger.budgets import BudgetId, Stored
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.settings import Settings

MAX_BUDGETS = 10_000
_LOCKED_BY = {
    "keys": "make, relabel or rotate a key that calls",
    "grants": "change who gets in",
    "prices": "change prices",
    "time_zone": "change the time zone",
}


class Saved(NamedTuple):
    id: BudgetId
    change: str
    """What was done, in words."""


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
    found = found or [one for one in known if one.name == named and one.is_live]
    if not found:
        raise NotFound("This tenant has no key with that id or name.")
    if len(found) > 1:
        raise UserError(f"Several keys have that name. Give one of their ids: {', '.join(one.id for one in found)}.")
    return found[0].id


def set_budget(
    db: Connection,
    by: audit.Actor,
    tenant_id: int,
    covers: str,
    changes: Caps,
    locked: bool | None = None,
    *,
    must_exist: bool | None = None,
) -> Saved:
    """Set the fields that `changes` was given. A hard cap may always be lowered, to stop spending at once."""
    remove_ended(db, tenant := tenants.get_locked(db, tenant_id))
    policy, stored = Policy.read(db, tenant), budgets.stored(db, tenant_id)
    allowances = allowances_over(db, policy, covers)
    changes = _with_window(policy, covers, changes, allowances)
    name = BudgetId(covers, changes.window)
    before, row = policy.budgets.get(name), stored.get(name, Stored())
    _check_actor(by, covers, row.locked or bool(locked))
    if must_exist and not before:
        raise Conflict(f"Someone has removed this budget for {name_of(covers)}. Add it again if you want it.")
    if must_exist is False and before and not before.caps.is_empty:
        raise Conflict(f"There is a {before.title.removeprefix('the ')} already. Change it from the list.")
    if name not in stored and len(stored) >= MAX_BUDGETS:
        raise UserError(f"A tenant has at most {MAX_BUDGETS:,} budgets. One for each user or key counts as one.")
    own = Caps.model_validate_json(row.caps).overlaid(changes)
    if lock := next((one for one in allowances if one.locked and _loosens(changes, own, one.caps)), None):
        if not audit.is_operator(by):
            raise Forbidden(f"The operator has locked {lock.title}, so only they can give {name_of(covers)} more.")
        locked = locked is not False
    stacked = " ".join(cap for cap in row.stacked.split() if cap not in changes.model_fields_set)
    row = replace(row, caps=own.model_dump_json(exclude_unset=True), stacked=stacked)
    budgets.save(db, tenant_id, name, row if locked is None else replace(row, locked=locked))
    after = next(budget for budget in in_ledger(db, tenant) if budget.id == name)
    if after.caps.is_empty and not (before and before.caps.is_empty):
        _check_empty(after, is_added=not before and any(not one.caps.is_empty for one in policy.of(covers)))
    _check_caps(after, changes)
    _record(db, policy, tenant, name)
    change = _described(before if before and not before.caps.is_empty else None, after)
    audit.record(db, by, tenant_id, "budget", change)
    return Saved(name, change)


def _with_window(policy: Policy, covers: str, changes: Caps, allowances: list[Budget]) -> Caps:
    """Unless it is named, the window is that of the only such budget, or for a new one that of its allowance."""
    given = changes.model_fields_set
    if "window" in given or "window_seconds" in given:
        window = changes.window
    elif policy.of(covers):
        window = policy.get(covers).caps.window
    elif len(windows := dict.fromkeys(one.caps.window for one in allowances)) > 1:
        raise UserError(f"Several allowances cover {name_of(covers)}. Name the window: {' or '.join(windows)}.")
    else:
        window = next(iter(windows), "rolling")
    same = [one.caps for one in allowances if one.caps.window == window == "rolling"]
    is_new = BudgetId(covers, window) not in policy.budgets
    like = Caps(window_seconds=same[0].window_seconds) if same and is_new else Caps()
    return like.overlaid(changes).overlaid(Caps(window=window))


def _loosens(changes: Caps, own: Caps, allowance: Caps) -> bool:
    """Whether a change to someone's own budget would give them more than an allowance does."""
    both = changes.rules & allowance.rules if own.has_window_of(allowance) else frozenset()
    more = any(getattr(changes, name) > getattr(allowance, name) for name in both if name in LIMITS)
    return more or (bool(both) and changes.unpriced == "allow" and allowance.unpriced == "refuse")


def _check_empty(budget: Budget, *, is_added: bool) -> None:
    if is_added:
        raise UserError(f"Another window makes another budget, and {budget.title} would have no cap. Give it one.")
    if budget.covers != TENANT:
        raise UserError(f"The budget for {budget.name} would have no cap. Give it one, or remove it.")


def _check_caps(budget: Budget, changes: Caps) -> None:
    caps = budget.caps
    if changes.soft_usd is not None and caps.hard_usd is not None and changes.soft_usd > caps.hard_usd:
        raise UserError("The soft cap is above the hard cap, so it could never warn. Lower it, or raise the hard cap.")
    if caps.expires and budget.covers == TENANT:
        raise UserError("The budget for the whole tenant cannot have a last day.")
    if budget.has_ended:
        raise UserError(f"{caps.expires} is past. Choose today or a later day, or remove the budget.")


def _described(before: Budget | None, after: Budget) -> str:
    old, new = (
        {**dict(one.caps.described), "Locked": "yes" if one.locked else "no"} if one else {} for one in (before, after)
    )
    if before is None:
        return f"Added {after.title} ({'; '.join(f'{name.lower()}: {value}' for name, value in new.items())})."
    moved = [
        f"{name.lower()} from {old.get(name, 'none')} to {new.get(name, 'none')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
    return f"Changed {after.title}: {'; '.join(moved)}." if moved else f"Saved {after.title}, with the same caps."


def remove_budget(db: Connection, by: audit.Actor, tenant_id: int, covers: str, window: str | None = None) -> Saved:
    """The server's defaults then apply to the tenant again. A locked budget loses its caps, and keeps its lock."""
    policy = Policy.read(db, tenant := tenants.get_locked(db, tenant_id))
    before = policy.get(covers, window)
    _check_actor(by, covers, before.locked)
    if before.locked:
        row = budgets.stored(db, tenant_id)[before.id]
        budgets.save(db, tenant_id, before.id, Stored(locked=True, takes_defaults=row.takes_defaults))
    else:
        budgets.remove(db, tenant_id, before.id)
    stays = before.id in _record(db, policy, tenant, before.id).budgets
    if not stays:
        history.record_removal(db, before)
    had = ", ".join(f"{name.lower()} {size}" for name, size in before.caps.limits) or "no cap"
    change = f"{'Reset' if stays else 'Removed'} {before.title}, which had {had}."
    change += " It stays locked." if before.locked else ""
    audit.record(db, by, tenant_id, "budget", change)
    return Saved(before.id, change)


def ended(db: Connection, tenant: Tenant) -> list[Budget]:
    return [budget for budget in in_ledger(db, tenant) if budget.has_ended]


def remove_ended(db: Connection, tenant: Tenant) -> None:
    """They have stopped applying already. Lock the tenant first."""
    for budget in ended(db, tenant):
        budgets.remove(db, tenant.id, budget.id)
        history.record_removal(db, budget, "has ended")
        audit.record(db, audit.SERVER, tenant.id, "budget", f"Removed {budget.title}, whose last day has passed.")


def _record(db: Connection, before: Policy, tenant: Tenant, name: BudgetId) -> Policy:
    """Record the states under the old caps and then the new, so that a trip is kept however soon it is lifted."""
    after, now = Policy.read(db, tenant), clock.now()
    kind, _, value = name.covers.partition(":")
    for policy in (before, after):
        found = standing.of_budgets(db, [policy.budgets[name]] if name in policy.budgets else [], now)
        replaceable = allowances_over(db, policy, name.covers)
        found += standing.read(
            db, [one.allowance_of(value if one.dimension == kind else None) for one in replaceable], now
        )
        history.record(db, tenant.id, found)
    return after


def _check_actor(by: audit.Actor, covers: str, locked: bool) -> None:
    if locked and not audit.is_operator(by):
        raise Forbidden(f"Only the operator can lock the budget for {name_of(covers)}, or change it once it is locked.")


def check_unlocked(
    db: Connection, by: audit.Actor, tenant_id: int, change: Literal["keys", "grants", "prices", "time_zone"]
) -> None:
    """Refuse a tenant's admin a change that could get round a locked budget."""
    if audit.is_operator(by):
        return
    for budget in Policy.read(db, tenants.get(db, tenant_id)).budgets.values():
        caps = budget.caps
        affected = {
            "keys": budget.covers != TENANT,
            "grants": True,
            "prices": caps.hard_usd is not None or caps.run_usd is not None or caps.unpriced == "refuse",
            "time_zone": caps.window != "rolling",
        }
        if budget.locked and not caps.is_empty and affected[change]:
            raise Forbidden(f"The budget for {budget.name} is locked, so only the operator can {_LOCKED_BY[change]}.")


def save_defaults(db: Connection, settings: Settings) -> None:
    """Store a server's AISOC_BUDGET_* variables, so that every process that reads the ledger applies them."""
    names = ("hard_usd", "soft_usd", "run_usd", "hard_tokens", "window_seconds")
    # `allow` is what the variable is when nobody has chosen, so it does not open wildcards to unpriced models.
    unpriced = "refuse" if settings.budget_unpriced == "refuse" else None
    defaults = Caps(**{name: getattr(settings, f"budget_{name}") for name in names}, unpriced=unpriced)
    budgets.save_defaults(db, defaults.model_dump_json(exclude_defaults=True))
