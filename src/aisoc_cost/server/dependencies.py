"""What the API's routes and the console's pages both depend on: the app state, ids, a cursor and errors."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, TypeAdapter

from aisoc_cost.errors import UserError
from aisoc_cost.ingest.runs import Id as Id
from aisoc_cost.server.state import AppState


async def _app(request: Request) -> AppState:
    app: AppState = request.app.state.app
    return app


CurrentApp = Annotated[AppState, Depends(_app)]

_check_id = TypeAdapter[str](Id).validate_python
# Routes are matched before the path is decoded, so that an id may hold a slash.
PathId = Annotated[str, Path(description="Percent-encoded."), AfterValidator(lambda text: _check_id(unquote(text)))]
TenantParameter = Annotated[Id | None, Query(description="For an operator key: the tenant's name.")]
Cursor = Annotated[str | None, Query(max_length=2_000, description="From the previous page.")]


def as_user_error(error: Exception) -> UserError:
    if isinstance(error, RequestValidationError):
        # Without the value at fault, which may be large, or a secret in the wrong place.
        first = error.errors()[0]
        place = "".join(
            f"[{step}]" if isinstance(step, int) else f".{step!r:.100}".replace("'", "") for step in first["loc"]
        )
        return UserError(f"{place.removeprefix('.')}: {first['msg'].removeprefix('Value error, ')}")
    return error if isinstance(error, UserError) else UserError("The request ended early.")
