"""Who has signed in, and the grants that let people in."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from msgspec.structs import asdict

from aisoc_cost.admin import grants, people
from aisoc_cost.admin.grants import NewGrant
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger.grants import Kind
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console import feedback, finding
from aisoc_cost.server.console.access import Admin, WideAdmin
from aisoc_cost.server.console.forms import Confirmed, Text, Typed, models_in, tags_in
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.console.sign_in import signed_in
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.keyring import session_tokens
from aisoc_cost.server.state import AppState

PATH = "/admin/people"
_LABELS = {"kind": "For", "value": "Its name", "role": "Role"}

router = APIRouter(prefix=PATH)


def _page(
    who: Principal, app: AppState, typed: Mapping[str, object], error: UserError | None = None, find: str = ""
) -> Response:
    rows = people.listed(who)
    found = finding.first(rows, find, lambda row: (row.name, row.full_name, row.email))
    shown = {"rows": rows, "find": find, "found": found, "grants": grants.listed(who), "zone": who.time_zone()}
    return render("people.html", error, typed=typed, can_sign_in=bool(app.settings.oidc_issuer), **shown)


@router.get("")
def list_people(who: WideAdmin, app: CurrentApp, kind: Kind | None = None, value: str = "", find: str = "") -> Response:
    """`kind` and `value` name a grant to fill the form with."""
    for grant in grants.listed(who) if kind else ():
        if (grant.tenant_id, grant.kind, grant.value) == (who.owner_id, kind, value):
            lines = {"tags": "\n".join(grant.tag_pairs), "models": "\n".join(grant.models)}
            return _page(who, app, asdict(grant) | lines)
    return _page(who, app, {}, find=find)


@router.post("/grants")
def save_grant(who: WideAdmin, app: CurrentApp, typed: Typed) -> Response:
    existing = [pair for grant in grants.listed(who) for pair in grant.tag_pairs]
    try:
        settings = {
            "tags": parse_tags(tags_in(typed.get("tags", ""), "\n".join(existing))),
            "models": models_in(typed.get("models", "")),
            "may_ingest": "may_ingest" in typed,
        }
        grant = grants.save(
            who, feedback.parse(NewGrant, {name: typed.get(name) for name in _LABELS} | settings, _LABELS)
        )
    except UserError as error:
        return _page(who, app, typed, error)
    return feedback.done(link(PATH), f"Granted {grant.title} {grants.described(grant)}.")


@router.post("/grants/revoke")
def revoke_grant(who: WideAdmin, kind: Annotated[Kind, Form()], value: Text, confirmed: Confirmed = False) -> Response:
    if confirmed:
        return feedback.done(link(PATH), f"Revoked the grant to {grants.revoke(who, kind, value).title}.")
    consequence = "Whoever has no other grant here loses access, and their own keys stop until they have one again."
    return confirm(f"Revoke the grant to {value}?", consequence, "Revoke the grant", link(PATH), kind=kind, value=value)


@router.post("/disable")
def disable_person(who: WideAdmin, name: Text, confirmed: Confirmed = False) -> Response:
    if confirmed:
        return feedback.done(link(PATH), people.disable(who, name))
    question = f"Disable {name} in {who.tenant_name or 'all tenants'}?"
    consequence = "Their sessions end, and every key that has them as its user is revoked for good. Their calls stay."
    return confirm(question, consequence, "Disable", link(PATH), name=name)


@router.post("/enable")
def enable_person(who: WideAdmin, name: Text) -> Response:
    return feedback.done(link(PATH), people.enable(who, name))


@router.post("/view")
def impersonate(request: Request, who: Admin, app: CurrentApp, name: Text) -> Response:
    if not app.demo:
        raise NotFound("Only the demo lets you see someone else's view.")
    return signed_in(request, app.sessions.impersonate(who, name), earlier=session_tokens(request))
