"""Making, labelling and revoking keys."""

import re
import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from aisoc_cost.admin import keys
from aisoc_cost.admin.keys import KeyLabels
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console.access import WideEditor
from aisoc_cost.server.console.forms import Confirmed
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import PathId

PATH = "/admin/keys"

router = APIRouter(prefix=PATH)


class KeyForm(BaseModel):
    name: str = ""
    user: str = ""
    tags: str = ""
    models: str = ""
    scope: list[Scope] = []
    request_id: str = ""
    """Reloading the page that shows a new key sends its form again."""

    @classmethod
    def of(cls, key: Key) -> "KeyForm":
        return cls(
            name=key.name or "", user=key.user or "", tags="\n".join(key.tag_pairs), models="\n".join(key.models)
        )

    def labels(self) -> KeyLabels:
        # A tag's value may hold a comma, so one ends a tag only before another `name=`.
        tags = re.split(r"[\r\n]|,(?=[^,=\n]{1,64}=)", self.tags)
        return KeyLabels.typed(self.name, self.user, tags, self.models.replace(",", " ").split())


def _list(request: Request, who: Principal, status: int = 200, **values: Any) -> Response:
    found, zone = keys.listed(who), who.time_zone()
    scopes = {scope: words for scope, words in keys.ALLOWS.items() if keys.may_manage(who, [scope])}
    blank = {"typed": KeyForm(scope=list(DEFAULT_SCOPES)), "problem": None, "done": None, "secret": None}
    shown = {"found": found[::-1], "zone": zone, "scopes": scopes, "may_manage": keys.may_manage}
    return render(request, "keys.html", status, **shown | blank | values, request_id=secrets.token_hex())


@router.get("")
def list_keys(request: Request, who: WideEditor) -> Response:
    return _list(request, who)


@router.post("")
def create_key(request: Request, who: WideEditor, typed: Annotated[KeyForm, Form()]) -> Response:
    try:
        _, secret = keys.create(who, typed.labels(), typed.scope, typed.request_id)
    except UserError as error:
        return _list(request, who, error.status, typed=typed, problem=str(error))
    return _list(request, who, secret=secret)


@router.get("/{key_id}")
def edit_key(request: Request, who: WideEditor, key_id: PathId) -> Response:
    edited = keys.get(who, key_id)
    return render(request, "key.html", edited=edited, typed=KeyForm.of(edited), problem=None)


@router.post("/{key_id}")
def relabel_key(request: Request, who: WideEditor, key_id: PathId, typed: Annotated[KeyForm, Form()]) -> Response:
    edited = keys.get(who, key_id)
    try:
        edited = keys.relabel(who, key_id, typed.labels())
    except UserError as error:
        return render(request, "key.html", error.status, edited=edited, typed=typed, problem=str(error))
    return _list(request, who, done=f"Key {edited.title} has {keys.described(edited)}.")


@router.post("/{key_id}/revoke")
def revoke_key(request: Request, who: WideEditor, key_id: PathId, confirmed: Confirmed = False) -> Response:
    if not confirmed:
        going = keys.get(who, key_id)
        consequence = "Every client and browser that uses it is refused within two seconds. This cannot be undone."
        if going.id == who.key_id:
            consequence += " You are signed in with this key, so you will be signed out."
        return confirm(request, f"Revoke key {going.title}?", consequence, "Revoke the key", link(PATH), {})
    gone = keys.revoke(who, key_id)
    if gone.id == who.key_id:
        return RedirectResponse("/sign-in", 303)
    return _list(request, who, done=f"Revoked key {gone.title}.")
