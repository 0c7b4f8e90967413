"""Making, labelling, rotating and revoking keys."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from aisoc_cost.admin import keys
from aisoc_cost.admin.keys import KeyLabels, Rotation
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console import finding
from aisoc_cost.server.console.access import WideAdmin
from aisoc_cost.server.console.forms import Confirmed, Typed, edited, first_shown, models_in, seed_of, tags_in, to_edit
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
    given = edited(typed)
    tags = tags_in(given["tags"], first_shown(typed).get("tags", "")) if "tags" in given else None
    models = models_in(given["models"]) if "models" in given else None
    return KeyLabels.typed(given.get("name"), given.get("user"), tags, models, given.get("expires"))


def _matching(who: Principal, listed: list[Key], find: str) -> finding.Found[Key]:
    def texts(key: Key) -> list[str | None]:
        # An id is random hex, so a part of one would match a name such as "ada" by chance.
        whole_id = key.id if key.id == find.strip().lower() else None
        tenant = None if who.tenant_name else key.tenant_name
        return [whole_id, tenant, key.name, key.user, *key.tag_pairs]

    return finding.first(listed, find, texts)


def _list(who: Principal, error: UserError | None = None, find: str = "", **values: Any) -> Response:
    newest_first = keys.listed(who)[::-1]
    live, stopped = [key for key in newest_first if key.is_live], [key for key in newest_first if not key.is_live]
    scopes = {
        scope: words for scope, words in keys.ALLOWS.items() if scope not in SEES and keys.may_manage(who, [scope])
    }
    blank: dict[str, Any] = {"chosen": DEFAULT_SCOPES, "done": None, "made": None}
    return render(
        "keys.html",
        error,
        live=live,
        find=find,
        found=_matching(who, live, find),
        found_stopped=_matching(who, stopped, find),
        zone=who.time_zone(),
        scopes=scopes,
        sees=SEES,
        may_manage=keys.may_manage,
        **blank | values,
    )


def _page(key: Key, error: UserError | None = None, **values: Any) -> Response:
    return render("key.html", error, edited=key, **{"typed": _as_typed(key), "grace": None} | values)


@router.get("")
def list_keys(who: WideAdmin, find: str = "") -> Response:
    return _list(who, find=find)


@router.post("")
def create_key(who: WideAdmin, typed: Typed, scope: Annotated[tuple[Scope, ...], Form()] = ()) -> Response:
    try:
        labels = _labels(typed)
        labels.subscription = bool(typed.get("subscription"))
        sees = {"default": Scope.OWN if labels.user else Scope.READ, "own": Scope.OWN, "read": Scope.READ}
        scopes = [*scope, *filter(None, [sees.get(typed.get("sees", ""))])]
        return _list(who, made=keys.create(who, labels, scopes, seed_of(typed.get("request_id"), typed, scope)))
    except UserError as error:
        return _list(who, error, typed=typed, chosen=scope)


@router.get("/{key_id}")
def edit_key(who: WideAdmin, key_id: PathId) -> Response:
    return _page(keys.get(who, key_id))


@router.post("/{key_id}")
def relabel_key(who: WideAdmin, key_id: PathId, typed: Typed) -> Response:
    try:
        key = keys.relabel(who, key_id, _labels(typed))
    except UserError as error:
        return _page(keys.get(who, key_id), error, typed=typed)
    return _list(who, done=f"Saved. Key {key.title} has {keys.described(key)}.")


@router.post("/{key_id}/rotate")
def rotate_key(who: WideAdmin, key_id: PathId, typed: Typed) -> Response:
    grace = typed.get("grace", "")
    try:
        return _list(who, made=keys.rotate(who, key_id, _rotation(grace), seed_of(typed.get("request_id"))))
    except UserError as error:
        return _page(keys.get(who, key_id), error, grace=grace)


def _rotation(grace: str) -> Rotation:
    try:
        return Rotation.model_validate({"grace_seconds": grace or 0})
    except ValidationError:
        raise UserError("Write how long the old secret works as 1 hour or 7 days. The longest is 30 days.") from None


@router.post("/{key_id}/revoke")
def revoke_key(who: WideAdmin, key_id: PathId, confirmed: Confirmed = False) -> Response:
    if not confirmed:
        key = keys.get(who, key_id)
        consequence = "Every client and browser that uses it is refused within two seconds. This cannot be undone."
        if key.id == who.key_id:
            consequence += " You are signed in with this key, so you will be signed out."
        question = f"Revoke key {key.title} of {keys.owner(key)}?"
        return confirm(question, consequence, "Revoke the key", link(PATH))
    key = keys.revoke(who, key_id)
    if key.id == who.key_id:
        return RedirectResponse("/sign-in", 303)
    return _list(who, done=f"Revoked key {key.title} of {keys.owner(key)}.")
