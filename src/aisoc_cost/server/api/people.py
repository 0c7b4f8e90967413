"""People, and the grants that let them in."""

from fastapi import APIRouter
from pydantic import BaseModel

from aisoc_cost.admin import grants, people
from aisoc_cost.admin.grants import GrantShape, NewGrant
from aisoc_cost.admin.people import PersonShape
from aisoc_cost.ledger.grants import Kind
from aisoc_cost.server.api.access import WideAdmin
from aisoc_cost.server.dependencies import Id, PathId

router = APIRouter(tags=["administration"])


class PersonChanged(BaseModel):
    message: str


@router.get("/grants")
def list_grants(who: WideAdmin) -> list[GrantShape]:
    return [GrantShape.of(grant) for grant in grants.listed(who)]


@router.put("/grants")
def save_grant(who: WideAdmin, new: NewGrant) -> GrantShape:
    """It replaces any grant for the same people. Only the operator, naming no tenant, gives the role `operator`."""
    return GrantShape.of(grants.save(who, new))


@router.delete("/grants")
def revoke_grant(who: WideAdmin, kind: Kind, value: Id) -> GrantShape:
    return GrantShape.of(grants.revoke(who, kind, value))


@router.get("/people")
def list_people(who: WideAdmin) -> list[PersonShape]:
    return people.listed(who)


@router.post("/people/{person}/disable")
def disable_person(who: WideAdmin, person: PathId) -> PersonChanged:
    """End their sessions, and revoke every key that has them as its user."""
    return PersonChanged(message=people.disable(who, person))


@router.post("/people/{person}/enable")
def enable_person(who: WideAdmin, person: PathId) -> PersonChanged:
    return PersonChanged(message=people.enable(who, person))
