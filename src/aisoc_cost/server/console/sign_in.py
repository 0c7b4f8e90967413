"""Signing in and out. The cookie holds a random token, never the key."""

import time
from collections import Counter

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from aisoc_cost.admin import sessions
from aisoc_cost.cost.clock import SECOND
from aisoc_cost.errors import Busy, Unauthorized
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.sessions import SESSION_LIFE
from aisoc_cost.server.console.access import own_address
from aisoc_cost.server.console.forms import Text
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.keyring import cookie_name

FAILURES_A_MINUTE = 10
HOME = "/costs/dashboard"
# The pages that a key with only the scope admin can open.
_WITHOUT_READ = ("/admin", "/prices", "/budgets")

router = APIRouter()


class Throttle:
    def __init__(self) -> None:
        self._minute = 0
        self._failures: Counter[str] = Counter()

    def attempt(self, request: Request) -> None:
        """Counts as a failure until `succeeded` says otherwise, so that racing attempts are counted too."""
        if self._minute != (minute := int(time.monotonic() // 60)):
            self._minute, self._failures = minute, Counter()
        if self._failures[_address(request)] >= FAILURES_A_MINUTE:
            raise Busy("Too many failed sign-ins from this address. Wait a minute.")
        self._failures[_address(request)] += 1

    def succeeded(self, request: Request) -> None:
        self._failures[_address(request)] -= 1


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def form(request: Request, status: int = 200, problem: str | None = None, after: str = HOME) -> Response:
    return render(request, "sign_in.html", status, problem=problem, after=after)


@router.get("/sign-in")
def sign_in_by_link(request: Request, app: CurrentApp, token: str | None = None) -> Response:
    if token is None:
        return form(request)
    request.app.state.throttle.attempt(request)
    try:
        _, session = sessions.by_link(app.database, token)
    except Unauthorized as error:
        return form(request, 401, str(error))
    return _signed_in(request, session, HOME)


@router.post("/sign-in")
def sign_in(request: Request, app: CurrentApp, key: Text = "", after: Text = HOME) -> Response:
    request.app.state.throttle.attempt(request)
    try:
        who, session = sessions.by_key(app.database, key)
    except Unauthorized as error:
        return form(request, 401, str(error), after)
    if Scope.READ not in who.scopes and not after.startswith(_WITHOUT_READ):
        after = _WITHOUT_READ[0]
    return _signed_in(request, session, own_address(after) or HOME)


@router.post("/sign-out")
def sign_out(request: Request, app: CurrentApp) -> Response:
    if token := request.cookies.get(cookie_name(request)):
        sessions.end(app.database, token)
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(request))
    return response


def _signed_in(request: Request, session: str, after: str) -> Response:
    request.app.state.throttle.succeeded(request)
    response = RedirectResponse(after, 303)
    secure = request.url.scheme == "https" or request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(
        cookie_name(request), session, SESSION_LIFE // SECOND, httponly=True, samesite="lax", secure=secure
    )
    return response
