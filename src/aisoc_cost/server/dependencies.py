"""What the API's routes and the console's pages both depend on: the app state, ids, cursors and errors."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import AfterValidator, StringConstraints, TypeAdapter

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import UserError
from aisoc_cost.reports.cursors import Place as Place
from aisoc_cost.reports.cursors import from_cursor as from_cursor
from aisoc_cost.reports.cursors import to_cursor as to_cursor
from aisoc_cost.server.state import AppState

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


def as_user_error(error: Exception) -> UserError:
    if isinstance(error, RequestValidationError):
        # Without the value at fault, which may be large, or a secret in the wrong place.
        first = error.errors()[0]
        place = "".join(
            f"[{step}]" if isinstance(step, int) else f".{step!r:.100}".replace("'", "") for step in first["loc"]
        )
        return UserError(f"{place.removeprefix('.')}: {first['msg'].removeprefix('Value error, ')}")
    return error if isinstance(error, UserError) else UserError("The request ended early.")
