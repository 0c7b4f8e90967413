"""A tenant's budgets as the database has them, and which of them cover a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.caps import Caps
from aisoc_cost.cost.dimensions import TAG
from aisoc_cost.errors import NotFound
from aisoc_cost.ledger import budgets
from aisoc_cost.ledger.tenants import Tenant

# What a budget covers is written `tenant`, `key:ID`, `user:NAME`, `tag:NAME=VALUE`, `each:key` or `each:user`.
TENANT = "tenant"
RUN = "run_id"


@dataclass(frozen=True, eq=False)
class Budget:
    tenant_id: int
    covers: str
    caps: Caps
    """Those in force, with the server's defaults and the tenant's time zone filled in."""
    locked: bool = False
    dimension: str | None = None
    """The label that picks its calls. None for all of the tenant's."""
    value: str | None = None
    """None if each value of the label has an allowance of its own."""

    @classmethod
    def of(cls, tenant_id: int, covers: str, caps: Caps, locked: bool = False) -> "Budget":
        kind, _, value = covers.partition(":")
        if kind == "tag":
            name, _, value = value.partition("=")
            return cls(tenant_id, covers, caps, locked, TAG + name, value)
        if kind == "each":
            return cls(tenant_id, covers, caps, locked, value)
        return cls(tenant_id, covers, caps, locked, kind if value else None, value or None)

    @property
    def is_for_each(self) -> bool:
        return self.dimension is not None and self.value is None

    @cached_property
    def per_run(self) -> "Budget | None":
        """Its cap for one run, as a budget for each run."""
        if self.caps.run_usd is None:
            return None
        caps = Caps(hard_usd=self.caps.run_usd, unpriced=self.caps.unpriced)
        return Budget(self.tenant_id, self.covers, caps, self.locked, RUN)

    @property
    def name(self) -> str:
        return name_of(self.covers)


def name_of(covers: str) -> str:
    return "the tenant" if covers == TENANT else covers.replace(":", " ", 1)


class Allowance(Struct, frozen=True, cache_hash=True):
    """A budget as it applies to one set of calls. A budget for each user gives an allowance to every user."""

    budget: Budget
    value: str | None
    """Of the budget's dimension. The calls without that label share the allowance of None."""

    @property
    def id(self) -> tuple[str, str]:
        return self.budget.covers, self.value or ""

    @property
    def whose(self) -> str:
        return self.value or f"calls with no {self.budget.dimension}"

    @property
    def title(self) -> str:
        budget = self.budget
        if budget.dimension == RUN:
            return f"The budget for one run ({self.value}){'' if budget.covers == TENANT else f' of {budget.name}'}"
        if budget.covers == TENANT:
            return f"The budget for the {budget.caps.label}"
        whose = f" ({self.whose})" if budget.is_for_each else ""
        return f"The budget for {budget.name}{whose} over the {budget.caps.label}"


class Policy(Struct, frozen=True):
    budgets: dict[str, Budget]
    """By what each covers. The tenant's own comes first, and is there even if it has no cap."""

    @classmethod
    def read(cls, db: Connection, tenant: Tenant) -> "Policy":
        defaults, stored = budgets.defaults(db), {TENANT: ("{}", False)} | budgets.stored(db, tenant.id)
        found = {}
        for covers, (own, locked) in stored.items():
            caps = _in_force(defaults if covers == TENANT else "{}", own, tenant.time_zone)
            found[covers] = Budget.of(tenant.id, covers, caps, locked)
        return cls(found)

    def get(self, covers: str) -> Budget:
        if covers not in self.budgets:
            raise NotFound(f"There is no budget for {name_of(covers)}.")
        return self.budgets[covers]

    def covering(
        self, key_id: str | None, user: str | None, tags: Mapping[str, str] | None, run_id: str | None
    ) -> list[Allowance]:
        """Every allowance that a call with these labels draws on, the widest first."""
        wanted: list[tuple[str, str | None]] = [(TENANT, None)]
        wanted += [(f"tag:{name}={value}", value) for name, value in (tags or {}).items()]
        wanted += [(f"key:{key_id}", key_id), ("each:key", key_id), (f"user:{user or ''}", user), ("each:user", user)]
        found = [Allowance(self.budgets[covers], value) for covers, value in wanted if covers in self.budgets]
        if run_id:
            found += [Allowance(one.budget.per_run, run_id) for one in found if one.budget.per_run]
        return found


@lru_cache(maxsize=4096)
def _in_force(defaults: str, own: str, time_zone: str) -> Caps:
    caps = Caps.model_validate_json(defaults).overlaid(Caps.model_validate_json(own))
    return caps if caps.time_zone else caps.overlaid(Caps(time_zone=time_zone))
