"""What the API's routes and the console's pages both depend on: the app state, ids, cursors and errors."""

import base64
from typing import Annotated, TypeVar
from urllib.parse import unquote

import msgspec
from fastapi import Depends, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, StringConstraints, TypeAdapter

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import UserError
from aisoc_cost.server.state import AppState

T = TypeVar("T")
NO_NUL = r"^[^\x00]*$"


async def _app(request: Request) -> AppState:
    app: AppState = request.app.state.app
    return app


CurrentApp = Annotated[AppState, Depends(_app)]

Id = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL)]
_check_id = TypeAdapter[str](Id).validate_python
# Routes are matched before the path is decoded, so that an id may hold a slash.
PathId = Annotated[str, Path(description="Percent-encoded."), AfterValidator(lambda text: _check_id(unquote(text)))]
WindowDays = Annotated[int, Query(ge=1, le=365, description="Whole UTC days, ending today.")]
TenantParameter = Annotated[Id | None, Query(description="For an operator key: the tenant's name.")]
Cursor = Annotated[str | None, Query(max_length=2_000, description="From the previous page.")]

Place = Annotated[int, msgspec.Meta(ge=-1, le=2**62)]


def to_cursor(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def from_cursor(cursor: str | None, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=shape) if cursor else None
    except (ValueError, RecursionError):
        raise UserError("cursor is not one that this route gave. Leave it out to start again.") from None


def as_user_error(error: Exception) -> UserError:
    if isinstance(error, RequestValidationError):
        # Without the value at fault, which may be large, or a secret in the wrong place.
        first = error.errors()[0]
        place = "".join(
            f"[{step}]" if isinstance(step, int) else f".{step!r:.100}".replace("'", "") for step in first["loc"]
        )
        return UserError(f"{place.removeprefix('.')}: {first['msg'].removeprefix('Value error, ')}")
    return error if isinstance(error, UserError) else UserError("The request ended early.")
