"""The API's routes as one application, with its errors and its OpenAPI description."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from aisoc_cost.errors import UserError
from aisoc_cost.server.api import (
    admin,
    budget,
    calls,
    costs,
    ingest,
    investigations,
    metrics,
    people,
    prices,
    run_log,
    statements,
    traces,
)
from aisoc_cost.server.api.access import refuse_unknown_parameters
from aisoc_cost.server.api.large_bodies import BatchQueue
from aisoc_cost.server.dependencies import as_user_error
from aisoc_cost.server.state import AppState

PREFIX = "/api/v1"
# These read their own bodies, once they have checked the key, and allow larger ones.
LARGE_BODY_PATHS = frozenset({f"{PREFIX}/calls", f"{PREFIX}/ingest/litellm", *traces.PATHS})


class Problem(BaseModel):
    detail: str


class Api(FastAPI):
    def __init__(self, app: AppState | None = None) -> None:
        """With no app state, it can only describe itself."""
        super().__init__(
            title="aisoc-cost",
            version=version("aisoc-cost"),
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={UserError: problem, RequestValidationError: problem, ClientDisconnect: problem},
        )
        self.state.app, self.state.batch_queue = app, BatchQueue()
        api = APIRouter(prefix=PREFIX, dependencies=[Depends(refuse_unknown_parameters)])
        for module in (
            ingest,
            calls,
            costs,
            investigations,
            run_log,
            budget,
            prices,
            admin,
            people,
            statements,
        ):
            api.include_router(module.router)
        for router in (api, metrics.router, traces.router):
            self.include_router(router, responses={status: {"model": Problem} for status in ("4XX", "5XX")})

    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        description["components"]["schemas"] |= ingest.BATCH_SCHEMAS
        return description


async def problem(_: Request | None, error: Exception) -> Response:
    known = as_user_error(error)
    challenge = {"www-authenticate": "Bearer"} if known.status == 401 else {}
    return JSONResponse({"detail": str(known)}, known.status, {**known.headers, **challenge})
