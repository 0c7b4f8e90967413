"""The console's pages as one application, with the browser's protections around them."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from aisoc_cost.admin.identity import Provider
from aisoc_cost.errors import Unavailable, UserError
from aisoc_cost.server.console import (
    audit,
    budgets,
    calls,
    connect,
    dashboard,
    explore,
    investigations,
    keys,
    me,
    models,
    month_end,
    people,
    prices,
    reconciliation,
    savings,
    sign_in,
    statements,
    tenants,
    trends,
)
from aisoc_cost.server.console.access import Redirect
from aisoc_cost.server.console.links import current_request
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import as_user_error
from aisoc_cost.server.state import AppState

_REPORTS = (dashboard, explore, trends, savings, calls, investigations, budgets, reconciliation, statements)
_ADMINISTRATION = (sign_in, me, people, connect, tenants, month_end, keys, prices, models, audit)
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; frame-src 'self'; form-action 'self';"
    b" base-uri 'none'"
)


def create(state: AppState) -> ASGIApp:
    errors = (Redirect, UserError, RequestValidationError, HTTPException)
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers=dict.fromkeys(errors, _problem))
    app.state.app, app.state.throttle = state, sign_in.Throttle()
    app.state.provider = Provider(state.settings) if state.settings.oidc_issuer else None
    for module in (*_REPORTS, *_ADMINISTRATION):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("aisoc_cost.server.console", "static")]))

    async def protected(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_protections(scope["path"])]
            await send(message)

        # A form sends its empty fields too, and means nothing by them.
        scope["query_string"] = b"&".join(pair for pair in scope["query_string"].split(b"&") if pair.partition(b"=")[2])
        current_request.set(Request(scope))
        forged = scope["method"] not in ("GET", "HEAD") and _from_another_site(Headers(scope=scope))
        answer: ASGIApp = Response("This form came from another site.", 403) if forged else app
        if state.demo and not state.has_samples and not scope["path"].startswith("/static/"):
            scope["app"] = app
            answer = page = render("preparing.html", Unavailable())
            page.headers["refresh"] = "1"
        await answer(scope, receive, send_protected)

    return ProxyHeadersMiddleware(protected, list(state.settings.trusted_proxies))  # type: ignore[arg-type, return-value]


def _protections(path: str) -> list[tuple[bytes, bytes]]:
    framed_by = b"'self'" if path in (connect.FRAME, savings.FRAME) else b"'none'"
    return [
        (b"content-security-policy", _POLICY + b"; frame-ancestors " + framed_by),
        (b"x-content-type-options", b"nosniff"),
        (b"referrer-policy", b"same-origin"),
        (b"cache-control", b"no-cache" if path.startswith("/static/") else b"no-store"),
    ]


def _from_another_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


async def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, Redirect):
        return RedirectResponse(str(error))
    if isinstance(error, HTTPException):
        if "text/html" not in request.headers.get("accept", ""):
            return JSONResponse({"error": {"message": f"{error.detail}."}}, error.status_code)
        page = render("problem.html", problem=f"{error.detail}.")
        page.status_code = error.status_code
        return page
    known = as_user_error(error)
    if known.status == 401:
        return sign_in.ask_again(request, known)
    return render("problem.html", known)
