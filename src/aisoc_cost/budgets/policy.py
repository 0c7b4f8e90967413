"""A tenant's budgets as the database has them, and which of them cover a call."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.caps import WINDOWS, Caps
from aisoc_cost.cost import clock
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger import budgets, keys
from aisoc_cost.ledger.budgets import AllowanceId, BudgetId, Stored
from aisoc_cost.ledger.tenants import Tenant

# What a budget covers is written `tenant`, `key:ID`, `user:NAME`, `tag:NAME=VALUE`, `each:key` or `each:user`.
TENANT, EACH_KEY, EACH_USER = "tenant", "each:key", "each:user"
RUN = "run_id"
# In a budget for keys, this and a person's name stand for all the keys that they have made.
PERSON = "person:"

_NONE: frozenset[str] = frozenset()


class PersonalKeys:
    """All the keys that one person has made count as one, or making another would be a way round a cap."""

    def __init__(self, owners: Mapping[str, str]) -> None:
        self._names = {key_id: PERSON + person for key_id, person in owners.items()}
        self._ids: dict[str | None, list[str | None]] = {}
        for key_id, name in self._names.items():
            self._ids.setdefault(name, []).append(key_id)

    def name_of(self, key_id: str | None) -> str | None:
        return self._names.get(key_id or "", key_id)

    def ids_of(self, name: str | None) -> list[str | None]:
        return self._ids.get(name, [name])


@dataclass(frozen=True, eq=False)
class Budget:
    tenant_id: int
    covers: str
    caps: Caps
    """Those in force, with the server's defaults and the tenant's time zone filled in."""
    locked: bool = False
    stacked: frozenset[str] = _NONE
    """Those of its caps that replace no allowance, because they were set before a cap could."""
    dimension: str | None = None
    """The label that picks its calls. None for all of the tenant's."""
    value: str | None = None
    """None if each value of the label has an allowance of its own."""
    own_budgets: Mapping[tuple[str | None, str | None], "Budget"] = field(default_factory=dict)
    """If it is for each user or key: the budgets of single ones over the same window, by dimension and value."""
    personal_keys: PersonalKeys = field(default=PersonalKeys({}))

    @classmethod
    def of(cls, tenant_id: int, covers: str, caps: Caps, locked: bool = False, stacked: Iterable[str] = ()) -> "Budget":
        kind, _, rest = covers.partition(":")
        tag, _, tag_value = rest.partition("=")
        labels = {TENANT: (None, None), "each": (rest, None), "tag": (TAG + tag, tag_value)}
        return cls(tenant_id, covers, caps, locked, frozenset(stacked), *labels.get(kind, (kind, rest)))

    @cached_property
    def id(self) -> BudgetId:
        return BudgetId(self.covers, self.caps.window)

    @property
    def is_for_each(self) -> bool:
        return self.dimension is not None and self.value is None

    @property
    def has_ended(self) -> bool:
        return self.caps.ends_at is not None and self.caps.ends_at <= clock.now()

    @property
    def name(self) -> str:
        return name_of(self.covers)

    @property
    def title(self) -> str:
        return f"the {self.caps.adjective} budget for {self.name}"

    @property
    def heading(self) -> str:
        """Its title, to start a sentence with."""
        return f"The {self.title.removeprefix('the ')}"

    @cached_property
    def per_run(self) -> "Budget":
        """Its cap for one run, as a budget for each run."""
        caps = self.caps.overlaid(Caps(hard_usd=self.caps.run_usd))
        caps = _without(caps, caps.rules - {"hard_usd", "unpriced"})
        return Budget(self.tenant_id, self.covers, caps, self.locked, dimension=RUN)

    @cached_property
    def is_replaced_for_a_key(self) -> bool:
        return any(dimension == "key" and self.replaced_for("key", value) for dimension, value in self.own_budgets)

    def replaced_for(self, dimension: str | None, value: str | None) -> frozenset[str]:
        """Those of its caps that the own budget of a user or a key takes the place of."""
        own = self.own_budgets.get((dimension, value))
        if own is None or (self.locked and not own.locked):
            return _NONE
        return (own.caps.rules - own.stacked) & self.caps.rules

    def allowance(self, key_id: str | None = None, user: str | None = None) -> "Allowance":
        """The one that a call with these labels draws on."""
        if self.covers == EACH_USER and user is None:
            return Allowance(self, None, self.replaced_for("key", key_id))
        if self.is_for_each:
            return self.allowance_of(user if self.dimension == "user" else key_id)
        return Allowance(self, self.value)

    def allowance_of(self, value: str | None) -> "Allowance":
        """The allowance of one user or key. For calls with no user, it is that of keys with no budget of their own."""
        value = self.personal_keys.name_of(value) if self.dimension == "key" else value
        return Allowance(self, value, self.replaced_for(self.dimension, value))


def name_of(covers: str) -> str:
    return "the tenant" if covers == TENANT else covers.replace(":", " ", 1)


class Allowance(Struct, frozen=True, cache_hash=True, dict=True):
    """A budget as it applies to one set of calls. A budget for each user gives an allowance to every user."""

    budget: Budget
    value: str | None
    """Of the budget's dimension. The calls without that label share the allowance of None."""
    replaced: frozenset[str] = _NONE
    """The caps that do not apply, because the user's or the key's own budget has them."""

    @cached_property
    def caps(self) -> Caps:
        return _without(self.budget.caps, self.replaced) if self.replaced else self.budget.caps

    @cached_property
    def id(self) -> AllowanceId:
        return AllowanceId(*self.budget.id, self.value or "")

    @cached_property
    def account(self) -> str:
        """What its calls count towards. A run's cap has an account apart from its budget's."""
        return repr((*self.budget.id, self.budget.dimension, self.value))

    @property
    def own_budget(self) -> Budget | None:
        return self.budget.own_budgets.get((self.budget.dimension, self.value))

    @property
    def is_summed_by_key(self) -> bool:
        """It covers the calls with no user, and must leave out those of a key that has a budget of its own."""
        return self.budget.covers == EACH_USER and self.value is None and self.budget.is_replaced_for_a_key

    def counts(self, value: str | None, cap: str) -> bool:
        """Whether a part of its calls counts towards a cap. If it is summed by key, `value` is the key."""
        return not self.is_summed_by_key or cap not in self.budget.replaced_for("key", value)

    @property
    def values(self) -> list[str | None]:
        """The values of its budget's label that its calls have."""
        return self.budget.personal_keys.ids_of(self.value) if self.budget.dimension == "key" else [self.value]

    def belongs_to(self, user: str | None) -> bool:
        """Whether all of its calls are the caller's own. `user` is the one that the caller's key fixes."""
        dimension = self.budget.dimension
        return dimension == "key" or (dimension == "user" and user is not None and self.value == user)

    @property
    def whose(self) -> str:
        budget = self.budget
        if budget.dimension == "key" and self.value and self.value.startswith(PERSON):
            return f"the keys of {self.value.removeprefix(PERSON)}"
        if not budget.is_for_each:
            return budget.name
        return f"{budget.dimension} {self.value}" if self.value else f"calls with no {budget.dimension}"

    @property
    def title(self) -> str:
        budget = self.budget
        if budget.dimension == RUN:
            return f"The budget for run {self.value}{'' if budget.covers == TENANT else f', set for {budget.name},'}"
        return f"The {budget.caps.adjective} {'allowance' if budget.is_for_each else 'budget'} for {self.whose}"


class Policy:
    def __init__(self, found: Iterable[Budget], owners: Mapping[str, str] | None = None) -> None:
        """`owners` has the person who made each key that a person made."""
        self._keys = PersonalKeys(owners or {})
        ordered = [
            replace(one, value=self._keys.name_of(one.value), personal_keys=self._keys)
            if one.dimension == "key"
            else one
            for one in sorted(found, key=lambda one: (one.covers != TENANT, one.covers, WINDOWS.index(one.caps.window)))
        ]
        self.budgets = {budget.id: budget for budget in ordered}
        """The tenant's own come first. It always has one, even with no cap."""
        for each in (budget for budget in ordered if budget.is_for_each):
            singles = (one for one in ordered if one.value and one.dimension in (each.dimension, "key"))
            own = {(one.dimension, one.value): one for one in singles if one.caps.has_window_of(each.caps)}
            self.budgets[each.id] = replace(each, own_budgets=own)
        self._by_covers: dict[str, list[Budget]] = defaultdict(list)
        self._by_label: dict[tuple[str | None, str | None], list[Budget]] = defaultdict(list)
        for budget in self.budgets.values():
            self._by_covers[budget.covers].append(budget)
            self._by_label[budget.dimension, budget.value].append(budget)

    @classmethod
    def read(cls, db: Connection, tenant: Tenant) -> "Policy":
        found = [budget for budget in in_ledger(db, tenant) if not budget.has_ended]
        return cls(found, keys.owners(db, tenant.id) if any(budget.dimension == "key" for budget in found) else None)

    def of(self, covers: str) -> list[Budget]:
        return self._by_covers.get(covers, [])

    def get(self, covers: str, window: str | None = None) -> Budget:
        """Without a window, the only budget that covers this."""
        found = [budget for budget in self.of(covers) if window in (None, budget.caps.window)]
        if not found:
            raise NotFound(f"There is no budget for {name_of(covers)}{f' with the window {window}' if window else ''}.")
        if len(found) > 1:
            windows = " or ".join(budget.caps.window for budget in found)
            raise UserError(f"There are {len(found)} budgets for {name_of(covers)}. Name the window: {windows}.")
        return found[0]

    def contact(self, budget: Budget) -> str | None:
        """The words that say whom to ask about it."""
        return next(filter(None, (one.caps.contact for one in (budget, *self.of(TENANT)))), None)

    def covering(self, key_id: str | None, user: str | None, tags: Mapping[str, str] | None) -> list[Allowance]:
        """Every allowance that a call with these labels draws on, the widest first."""
        labels: list[tuple[str | None, str | None]] = [
            (None, None),
            *((TAG + name, value) for name, value in (tags or {}).items()),
        ]
        labels += dict.fromkeys([("key", self._keys.name_of(key_id)), ("key", None), ("user", user), ("user", None)])
        found = (budget.allowance(key_id, user) for label in labels for budget in self._by_label.get(label, ()))
        return [one for one in found if not (one.replaced and one.caps.is_empty)]


def for_run(allowances: Iterable[Allowance], run_id: str | None) -> list[Allowance]:
    """What a run draws on, for those of a call's allowances that have a cap for one run."""
    return [Allowance(one.budget.per_run, run_id) for one in allowances if run_id and one.caps.run_usd is not None]


def in_ledger(db: Connection, tenant: Tenant) -> list[Budget]:
    """All of a tenant's budgets, including those whose last day has passed."""
    defaults, stored = budgets.defaults(db), budgets.stored(db, tenant.id)
    rolling = BudgetId(TENANT, "rolling")
    takes_defaults = next((name for name, row in stored.items() if row.takes_defaults), rolling)
    has_own = any(name.covers == TENANT for name in stored)
    if takes_defaults not in stored and not (has_own and _in_force(defaults, "{}", "rolling", "UTC").is_empty):
        stored[rolling] = Stored()
    found = []
    for name, row in stored.items():
        caps = _in_force(defaults if name == takes_defaults else "{}", row.caps, name.window, tenant.time_zone)
        found.append(Budget.of(tenant.id, name.covers, caps, row.locked, row.stacked.split()))
    return found


@lru_cache(maxsize=4096)
def _in_force(defaults: str, own: str, window: str, time_zone: str) -> Caps:
    caps = Caps.model_validate_json(defaults).overlaid(Caps.model_validate_json(own))
    return caps.overlaid(Caps.model_validate({"window": window, "time_zone": caps.time_zone or time_zone}))


@lru_cache(maxsize=4096)
def _without(caps: Caps, names: frozenset[str]) -> Caps:
    return caps.overlaid(Caps.model_validate(dict.fromkeys(names)))
