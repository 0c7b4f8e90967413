"""Who has signed in, and the grants that let people in."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response

from aisoc_cost.admin import grants, people
from aisoc_cost.admin.grants import NewGrant
from aisoc_cost.cost.labels import parse_tags
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger.grants import Kind
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Editor, WideEditor
from aisoc_cost.server.console.forms import Confirmed, Text, Typed
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.console.sign_in import signed_in
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.keyring import session_tokens

PATH = "/admin/people"
_LABELS = {"kind": "For", "value": "Its name", "role": "Role"}

router = APIRouter(prefix=PATH)


def _page(request: Request, who: Principal, status: int = 200, **values: Any) -> Response:
    shown = {"rows": people.listed(who), "grants": grants.listed(who), "zone": who.time_zone()}
    blank: dict[str, Any] = {"typed": {}, "problem": None}
    return render(
        request, "people.html", status, can_sign_in=bool(request.app.state.provider), **shown | blank | values
    )


@router.get("")
def list_people(request: Request, who: WideEditor, kind: Kind | None = None, value: str = "") -> Response:
    """`kind` and `value` name a grant to fill the form with."""
    for grant in grants.listed(who) if kind else ():
        if (grant.tenant_id, grant.kind, grant.value) == (who.owner_id, kind, value):
            terms = {
                "tags": "\n".join(grant.tag_pairs),
                "models": "\n".join(grant.models),
                "may_ingest": grant.may_ingest,
            }
            return _page(request, who, typed={"kind": kind, "value": value, "role": grant.role, **terms})
    return _page(request, who)


@router.post("/grants")
def save_grant(request: Request, who: WideEditor, typed: Typed) -> Response:
    try:
        terms = {
            "tags": parse_tags(typed.get("tags", "").splitlines()),
            "models": typed.get("models", "").replace(",", " ").split(),
            "may_ingest": "may_ingest" in typed,
        }
        grant = grants.save(who, feedback.parse(NewGrant, {name: typed.get(name) for name in _LABELS} | terms, _LABELS))
    except UserError as error:
        return _page(request, who, error.status, typed=typed, problem=str(error))
    return feedback.done(link(PATH), f"Granted {grant.title} {grants.described(grant)}.")


@router.post("/grants/revoke")
def revoke_grant(
    request: Request, who: WideEditor, kind: Annotated[Kind, Form()], value: Text, confirmed: Confirmed = False
) -> Response:
    if confirmed:
        return feedback.done(link(PATH), f"Revoked the grant to {grants.revoke(who, kind, value).title}.")
    consequence = "Whoever has no other grant here loses access, and their own keys stop until they have one again."
    fields = {"kind": kind, "value": value}
    return confirm(request, f"Revoke the grant to {value}?", consequence, "Revoke the grant", link(PATH), fields)


@router.post("/disable")
def disable_person(request: Request, who: WideEditor, name: Text, confirmed: Confirmed = False) -> Response:
    if confirmed:
        return feedback.done(link(PATH), people.disable(who, name))
    question = f"Disable {name} in {who.tenant_name or 'all tenants'}?"
    consequence = "Their sessions end, and every key that has them as its user is revoked for good. Their calls stay."
    return confirm(request, question, consequence, "Disable", link(PATH), {"name": name})


@router.post("/enable")
def enable_person(who: WideEditor, name: Text) -> Response:
    return feedback.done(link(PATH), people.enable(who, name))


@router.post("/view")
def see_their_view(request: Request, who: Editor, app: CurrentApp, name: Text) -> Response:
    if not app.demo:
        raise NotFound("Only the demo lets you see someone else's view.")
    return signed_in(request, app.sessions.borrow(who, name), waiting=session_tokens(request))
