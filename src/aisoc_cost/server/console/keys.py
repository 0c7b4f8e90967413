"""Making, labelling, rotating and revoking keys."""

import re
import secrets
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from aisoc_cost.admin import keys
from aisoc_cost.admin.keys import KeyLabels, Rotation
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console.access import WideEditor
from aisoc_cost.server.console.forms import Confirmed, Typed, edited, first_shown, seed_of, to_edit
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import PathId

PATH = "/admin/keys"
# Whose costs a new key may see is one choice, and its other scopes are boxes to tick.
SEES = {
    "default": "Its user's, or everyone's if it has no user",
    "own": "Its user's",
    "read": "Everyone's",
    "": "Nobody's",
}

router = APIRouter(prefix=PATH)


def _as_typed(key: Key) -> dict[str, str]:
    labels = {"name": key.name or "", "user": key.user or "", "expires": str(key.expires or "")}
    return to_edit(labels | {"tags": "\n".join(key.tag_pairs), "models": "\n".join(key.models)})


def _labels(typed: Mapping[str, str]) -> KeyLabels:
    given, tags, models = edited(typed), None, None
    if "tags" in given:
        had = first_shown(typed).get("tags", "").splitlines()
        tags = [tag for line in given["tags"].splitlines() for tag in ([line] if line in had else _tags_in(line))]
    if "models" in given:
        models = given["models"].replace(",", " ").split()
    return KeyLabels.typed(given.get("name"), given.get("user"), tags, models, given.get("expires"))


def _tags_in(line: str) -> list[str]:
    """`team=red, env=prod` is two tags, and `dn=cn=ada,ou=sec` is one."""
    pairs = re.split(r",(?=[^,=]{1,64}=)", line)
    return pairs if all(pair.count("=") == 1 for pair in pairs) else [line]


def _list(request: Request, who: Principal, status: int = 200, **values: Any) -> Response:
    found, zone = keys.listed(who), who.time_zone()
    scopes = {
        scope: words for scope, words in keys.ALLOWS.items() if scope not in SEES and keys.may_manage(who, [scope])
    }
    blank: dict[str, Any] = {"typed": {}, "chosen": DEFAULT_SCOPES, "problem": None, "done": None, "made": None}
    shown = {"found": found[::-1], "zone": zone, "scopes": scopes, "sees": SEES, "may_manage": keys.may_manage}
    return render(request, "keys.html", status, **shown | blank | values, request_id=secrets.token_hex())


def _page(request: Request, key: Key, status: int = 200, **values: Any) -> Response:
    blank = {"typed": _as_typed(key), "problem": None, "grace": "", "grace_problem": None}
    return render(request, "key.html", status, edited=key, **blank | values, request_id=secrets.token_hex())


@router.get("")
def list_keys(request: Request, who: WideEditor) -> Response:
    return _list(request, who)


@router.post("")
def create_key(
    request: Request, who: WideEditor, typed: Typed, scope: Annotated[tuple[Scope, ...], Form()] = ()
) -> Response:
    try:
        seed = seed_of(request, typed, scope, request_id=typed.get("request_id"))
        labels = _labels(typed)
        labels.subscription = bool(typed.get("subscription"))
        sees = {"default": Scope.OWN if labels.user else Scope.READ, "own": Scope.OWN, "read": Scope.READ}
        scopes = [*scope, *filter(None, [sees.get(typed.get("sees", ""))])]
        return _list(request, who, made=keys.create(who, labels, scopes, seed))
    except UserError as error:
        return _list(request, who, error.status, typed=typed, chosen=scope, problem=str(error))


@router.get("/{key_id}")
def edit_key(request: Request, who: WideEditor, key_id: PathId) -> Response:
    return _page(request, keys.get(who, key_id))


@router.post("/{key_id}")
def relabel_key(request: Request, who: WideEditor, key_id: PathId, typed: Typed) -> Response:
    try:
        key = keys.relabel(who, key_id, _labels(typed))
    except UserError as error:
        return _page(request, keys.get(who, key_id), error.status, typed=typed, problem=str(error))
    return _list(request, who, done=f"Saved. Key {key.title} has {keys.described(key)}.")


@router.post("/{key_id}/rotate")
def rotate_key(request: Request, who: WideEditor, key_id: PathId, typed: Typed) -> Response:
    grace, seed = typed.get("grace", ""), seed_of(request, request_id=typed.get("request_id"))
    try:
        rotation = Rotation.model_validate({"grace_seconds": grace or 0})
        return _list(request, who, made=keys.rotate(who, key_id, rotation, seed))
    except ValidationError:
        status, problem = 422, "Write how long the old secret works as 1 hour or 7 days. The longest is 30 days."
    except UserError as error:
        status, problem = error.status, str(error)
    return _page(request, keys.get(who, key_id), status, grace=grace, grace_problem=problem)


@router.post("/{key_id}/revoke")
def revoke_key(request: Request, who: WideEditor, key_id: PathId, confirmed: Confirmed = False) -> Response:
    if not confirmed:
        going = keys.get(who, key_id)
        consequence = "Every client and browser that uses it is refused within two seconds. This cannot be undone."
        if going.id == who.key_id:
            consequence += " You are signed in with this key, so you will be signed out."
        question = f"Revoke key {going.title} of {keys.owner(going)}?"
        return confirm(request, question, consequence, "Revoke the key", link(PATH), {})
    gone = keys.revoke(who, key_id)
    if gone.id == who.key_id:
        return RedirectResponse("/sign-in", 303)
    return _list(request, who, done=f"Revoked key {gone.title} of {keys.owner(gone)}.")
