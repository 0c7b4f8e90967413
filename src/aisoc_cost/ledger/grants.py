"""Grants: each gives a group, a verified domain or a verified address a role in a tenant."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, delete, insert, select

from aisoc_cost.ledger.schema.access import tenants
from aisoc_cost.ledger.schema.people import grants
from aisoc_cost.ledger.sql import as_json, as_list

Kind = Literal["email", "group", "domain"]


class Role(StrEnum):
    MEMBER = "member"
    VIEWER = "viewer"
    ADMIN = "admin"
    OPERATOR = "operator"


class Grant(Struct, frozen=True, kw_only=True):
    tenant_id: int
    """NO_TENANT for the role of operator."""
    tenant_name: str
    kind: Kind
    value: str
    role: Role
    tags: dict[str, str] = {}
    models: tuple[str, ...] = ()
    may_ingest: bool = False

    @property
    def title(self) -> str:
        return self.value if self.kind == "email" else f"the {self.kind} {self.value}"

    @property
    def tag_pairs(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.tags.items()]


def every(db: Connection) -> list[Grant]:
    found = select(grants, tenants.c.name).outerjoin(tenants, tenants.c.id == grants.c.tenant_id)
    return [
        Grant(
            tenant_id=row.tenant_id,
            tenant_name=row.name or "",
            kind=row.kind,
            value=row.value,
            role=Role(row.role),
            tags=msgspec.json.decode(row.tags),
            models=tuple(msgspec.json.decode(row.models)),
            may_ingest=row.may_ingest,
        )
        for row in db.execute(found.order_by(*grants.primary_key))
    ]


def save(db: Connection, grant: Grant) -> None:
    remove(db, grant)
    row = {name: getattr(grant, name) for name in ("tenant_id", "kind", "value", "role", "may_ingest")}
    db.execute(insert(grants).values(**row, tags=as_json(grant.tags), models=as_list(grant.models)))


def remove(db: Connection, grant: Grant) -> None:
    db.execute(delete(grants).filter_by(tenant_id=grant.tenant_id, kind=grant.kind, value=grant.value))
