"""Granting and revoking access. A change applies at once, to open sessions and to the keys that people have made."""

import re

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from aisoc_cost.admin import roles
from aisoc_cost.budgets.changes import check_unlocked
from aisoc_cost.cost.labels import is_text
from aisoc_cost.errors import Forbidden, NotFound, UserError
from aisoc_cost.ledger import audit, grants, keys, people, tenants
from aisoc_cost.ledger.grants import Grant, Kind, Role
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT

MAX_GRANTS = 1_000
_DOMAIN = r"[^\s@*/,;<>]+\.[^\s@*/,;<>.]+"
_FORMS = {
    "email": (rf"[^\s@*,;<>]+@{_DOMAIN}", "an address as ada@example.com"),
    "domain": (_DOMAIN, "a domain as example.com"),
    "group": (".+", "a group as the identity provider names it"),
}


class NewGrant(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Kind
    value: str = Field(description="The address, the group or the domain.")
    role: Role = Role.MEMBER
    tags: dict[str, str] = Field({}, description="Tags on the keys that its people make.")
    models: tuple[str, ...] = Field((), description="Globs for the models that those keys may call. With none, any.")
    may_ingest: bool = Field(False, description="Whether those keys may report calls and traces too.")


class GrantShape(NewGrant):
    tenant: str | None = Field(description="Null for the role of operator.")

    @classmethod
    def of(cls, grant: Grant) -> "GrantShape":
        return cls(**{name: getattr(grant, name) for name in NewGrant.model_fields}, tenant=grant.tenant_name or None)


def listed(who: Principal) -> list[Grant]:
    who.require(Scope.ADMIN)
    with who.read() as db:
        return [grant for grant in grants.every(db) if who.reach in (EVERY_TENANT, grant.tenant_id)]


def save(who: Principal, new: NewGrant) -> Grant:
    """It replaces any grant that the tenant has for the same people."""
    if new.role is Role.OPERATOR and not who.is_operator:
        raise Forbidden("Only the operator can make someone an operator.")
    if (new.role is Role.OPERATOR) != (who.reach is EVERY_TENANT):
        raise UserError("An operator belongs to no tenant, and any other role to one. Name a tenant only for those.")
    if new.role is Role.OPERATOR and (new.tags or new.models or new.may_ingest):
        raise UserError("An operator makes keys under a tenant's grant, so this one takes no tags, models or ingest.")
    keys.check_labels(Key("", who.owner_id, "", frozenset(), tags=new.tags, models=new.models))
    given = new.model_dump(exclude={"value"})
    grant = Grant(tenant_id=who.owner_id, tenant_name=who.tenant_name, value=_normalised(new.kind, new.value), **given)
    with who.write() as db:
        existing = _lock_grants(db, who)
        if (old := existing.get((grant.kind, grant.value))) is None and len(existing) >= MAX_GRANTS:
            raise UserError(f"A tenant has at most {MAX_GRANTS:,} grants. Grant a group or a domain instead.")
        if grant != old:
            grants.save(db, grant)
            was = f" It had {described(old)}." if old else ""
            _apply(db, who, f"Granted {grant.title} {described(grant)}.{was}")
    return grant


def revoke(who: Principal, kind: Kind, value: str) -> Grant:
    with who.write() as db:
        if (grant := _lock_grants(db, who).get((kind, _normalised(kind, value)))) is None:
            raise NotFound(f"There is no grant for that {kind} here. The list of grants shows them.")
        grants.remove(db, grant)
        _apply(db, who, f"Revoked the grant to {grant.title}. It had {described(grant)}.")
    return grant


def described(grant: Grant) -> str:
    settings = [f"tags {', '.join(grant.tag_pairs)}"] * bool(grant.tags)
    settings += [f"models {', '.join(grant.models)}"] * bool(grant.models) + ["the scope ingest"] * grant.may_ingest
    return f"the role {grant.role}" + (f", and keys with {'; '.join(settings)}" if settings else "")


def _normalised(kind: Kind, value: str) -> str:
    """A group keeps its letter case, since providers tell groups apart by it."""
    value = value.strip() if kind == "group" else value.strip().lower().removeprefix("@")
    pattern, example = _FORMS[kind]
    if not is_text(value) or not re.fullmatch(pattern, value):
        raise UserError(f"Write {example}. A grant takes one, and no wildcard.")
    return value


def _lock_grants(db: Connection, who: Principal) -> dict[tuple[Kind, str], Grant]:
    """The grants of their tenant, which stays locked until the transaction ends."""
    tenants.lock(db, [who.owner_id])
    check_unlocked(db, who, who.owner_id, "grants")
    return {(grant.kind, grant.value): grant for grant in grants.every(db) if grant.tenant_id == who.owner_id}


def _apply(db: Connection, who: Principal, change: str) -> None:
    roles.update_keys(db, keys.listed(db, who.owner_id), people.of_tenant(db, who.owner_id))
    audit.record(db, who, who.owner_id, "grant", change)
