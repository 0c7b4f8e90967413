"""What routes depend on: the app state, the caller's key, and the types of common parameters."""

import base64
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, TypeVar, get_args, get_origin
from urllib.parse import unquote

import msgspec
from fastapi import Depends, Path, Query, Request
from fastapi.dependencies.models import Dependant
from fastapi.security import APIKeyHeader, HTTPBearer
from pydantic import AfterValidator, StringConstraints, TypeAdapter

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.server.keyring import presented
from aisoc_cost.server.state import AppState

T = TypeVar("T")
NO_NUL = r"^[^\x00]*$"


async def _app(request: Request) -> AppState:
    app: AppState = request.app.state.app
    return app


CurrentApp = Annotated[AppState, Depends(_app)]
# These only describe the two ways to send a key; `presented` reads it.
_SCHEMES = [Depends(HTTPBearer(auto_error=False)), Depends(APIKeyHeader(name="x-api-key", auto_error=False))]


def key_with(*any_of: Scope, catch_up: bool = True) -> Callable[..., Awaitable[Key]]:
    async def authorise(request: Request, app: CurrentApp, _: Any = _SCHEMES[0], __: Any = _SCHEMES[1]) -> Key:
        caller = await app.keyring.caller(presented(dict(request.scope["headers"])), *any_of)
        if catch_up:
            await app.writer.caught_up()
        return caller.key

    return authorise


Reader = Annotated[Key, Depends(key_with(Scope.READ))]
Reporter = Annotated[Key, Depends(key_with(Scope.INGEST))]
Admin = Annotated[Key, Depends(key_with(Scope.ADMIN))]

Id = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
_check_id = TypeAdapter[str](Id).validate_python
# Routes are matched before the path is decoded, so that an id may hold a slash.
PathId = Annotated[str, Path(description="Percent-encoded."), AfterValidator(lambda text: _check_id(unquote(text)))]
WindowDays = Annotated[int, Query(ge=1, le=365, description="Whole UTC days, ending today.")]
Cursor = Annotated[str | None, Query(max_length=2_000, description="From the previous page.")]

Place = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise give the sum of the wrong calls."""
    if request.scope["query_string"]:
        known = dict(_query_parameters(request.scope["route"].dependant))
        for name in request.query_params:
            if name not in known:
                takes = ", ".join(sorted(known)) or "none"
                raise UserError(f"{name[:60]!r} is not a query parameter of this route. It takes: {takes}.")
            if not known[name] and len(request.query_params.getlist(name)) > 1:
                raise UserError(f"{name} is given more than once, and takes one value.")


def _query_parameters(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    """Each one's name, and whether it takes several values."""
    for field in dependant.query_params:
        kind = field.field_info.annotation
        yield field.alias, list in map(get_origin, (kind, *get_args(kind)))
    for dependency in dependant.dependencies:
        yield from _query_parameters(dependency)


def to_cursor(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def from_cursor(cursor: str | None, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=shape) if cursor else None
    except (ValueError, RecursionError):
        raise UserError("cursor is not one that this route gave. Leave it out to start again.") from None
