"""How a budget stands to the others, and to the tenant's keys: what it replaces, and who can avoid it."""

from sqlalchemy import Connection

from aisoc_cost.budgets.caps import LIMITS
from aisoc_cost.budgets.policy import EACH_KEY, EACH_USER, Budget, Policy, name_of
from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.ledger import keys

_MOST_KEYS_NAMED = 10


def allowances_over(db: Connection, policy: Policy, covers: str) -> list[Budget]:
    """The budgets for each user or key that a budget for this user or key could replace."""
    kind, _, value = covers.partition(":")
    if kind == "key":
        key = keys.get(db, value)
        return policy.of(EACH_KEY) + ([] if key and key.user else policy.of(EACH_USER))
    return policy.of(EACH_USER) if kind == "user" else []


def relations(db: Connection, policy: Policy, budget: Budget) -> list[str]:
    """How it stands to the other budgets for the same calls, in words."""
    notes = [f"{one.heading} applies too." for one in policy.of(budget.covers) if one is not budget and one.caps.limits]
    for each in allowances_over(db, policy, budget.covers):
        calls = " for calls with no user" if each.dimension != budget.dimension else ""
        replaced = (
            each.replaced_for(budget.dimension, budget.value) if budget.caps.has_window_of(each.caps) else frozenset()
        )
        if names := [words.lower() for name, words in LIMITS.items() if name in replaced]:
            notes.append(f"It replaces the {' and '.join(names)} of {each.title}{calls}.")
        if kept := [words.lower() for name, words in LIMITS.items() if name in each.caps.rules - replaced]:
            why = ""
            if not budget.caps.has_window_of(each.caps):
                why = ", as its window differs"
            elif each.locked and not budget.locked:
                why = ", as it is locked"
            elif budget.stacked & each.caps.rules:
                why = ", as this budget is from before one could replace it. Set the cap again to replace it"
            notes.append(f"{each.heading} still applies{calls}, with its {' and '.join(kept)}{why}.")
    return notes


def loophole(db: Connection, budget: Budget) -> str | None:
    """A warning that names the keys which can avoid a budget, because they choose the label that it goes by."""
    if (label := budget.dimension) is None or label == "key":
        return None
    free = [
        key.title
        for key in keys.listed(db, budget.tenant_id)
        if keys.Scope.CALL in key.scopes and key.is_live
        if not (key.user if label == "user" else key.tags.get(label.removeprefix(TAG)))
    ]
    if not free:
        return None
    named, what = wording.first_few(free, _MOST_KEYS_NAMED), name_of(label)
    return f"These keys have no {what} of their own, so their callers choose it and can avoid this budget: {named}."
