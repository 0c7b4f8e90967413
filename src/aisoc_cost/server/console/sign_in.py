"""Signing in and out. The cookie holds a random token, never the key."""

import base64
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from aisoc_cost.admin.identity import CALLBACK, Attempt, Provider
from aisoc_cost.admin.sessions import Session
from aisoc_cost.errors import Busy, NotFound, Unauthorized, UserError
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.console.access import address, own_address
from aisoc_cost.server.console.forms import Text
from aisoc_cost.server.console.links import current_request, public_url
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.keyring import cookie_name, session_tokens

FAILURES_A_MINUTE = 10
DASHBOARD, COMPANY = "/costs/dashboard", "/sign-in/company"
# The cookie outlasts its session, so that the page can say why it asks again.
_COOKIE_SECONDS, _ATTEMPT_SECONDS = 30 * 86_400, 900
# The pages that a key with only the scope admin can open.
_FOR_ADMINS = ("/admin", "/prices", "/budgets")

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


def home(who: Principal) -> str:
    """The page that someone lands on."""
    return DASHBOARD if Scope.READ in who.scopes else "/admin" if Scope.ADMIN in who.scopes else "/me"


def form(error: UserError | None = None, after: str = "", left: bool = False) -> Response:
    company = public_url() + COMPANY if current_request.get().app.state.provider else None
    return render("sign_in.html", error, after=after, company=company, left=left)


def ask_again(request: Request, error: UserError) -> Response:
    """In place of a page that needs a session. Signing in leads back to it, or to the page that sent a form."""
    if request.method == "GET":
        return form(error, address(request))
    sender = urlsplit(request.headers.get("referer", ""))
    return form(Unauthorized(f"{error} Nothing was saved."), f"{sender.path}?{sender.query}".removesuffix("?"))


@router.get("/", include_in_schema=False)
async def go_home(request: Request, app: CurrentApp) -> Response:
    with suppress(Unauthorized):
        return RedirectResponse(home(await app.keyring.viewer(request)))
    return RedirectResponse(DASHBOARD)


@router.get("/sign-in")
def sign_in_by_link(request: Request, app: CurrentApp, token: str | None = None, left: bool = False) -> Response:
    return form(left=left) if token is None else _with_secret(request, app.sessions.by_link, token)


@router.post("/sign-in")
def sign_in(request: Request, app: CurrentApp, key: Text = "", after: Text = "") -> Response:
    return _with_secret(request, app.sessions.by_key, key, after)


def _with_secret(request: Request, start: Callable[[str], Session], secret: str, after: str = "") -> Response:
    request.app.state.throttle.attempt(request)
    try:
        session = start(secret)
    except Unauthorized as error:
        return form(error, after)
    request.app.state.throttle.succeeded(request)
    return signed_in(request, session, after)


@router.get(COMPANY)
async def redirect_to_provider(request: Request, after: str = "", again: bool = False) -> Response:
    try:
        url, attempt = await _provider().begin(public_url() + CALLBACK, ask_again=again)
    except UserError as error:
        return form(type(error)(f"{error} A key still signs you in."), after)
    response = RedirectResponse(url, 303)
    # A cookie holds about 4,000 bytes.
    held = base64.urlsafe_b64encode(msgspec.json.encode((attempt, after if len(after.encode()) < 2_000 else "")))
    _set_cookie(request, response, _attempt_cookie(request), held.decode(), _ATTEMPT_SECONDS)
    return response


@router.get(CALLBACK)
async def finish_company_sign_in(
    request: Request, app: CurrentApp, state: str = "", code: str = "", error: str = ""
) -> Response:
    after = ""
    try:
        attempt, after = _attempt(request, state)
        if error or not code:
            raise Unauthorized(f"The identity provider did not sign you in ({error[:100] or 'it sent no code'}).")
        identity, login = await _provider().finish(public_url() + CALLBACK, attempt, code)
        session = await run_in_threadpool(app.sessions.by_identity, identity, login, attempt.nonce)
    except UserError as problem:
        # Whoever was turned away may have another account, which the provider would not offer by itself.
        return form(problem, after, left=problem.status == 403)
    response = signed_in(request, session, after)
    response.delete_cookie(_attempt_cookie(request))
    return response


@router.post("/sign-out")
def sign_out(request: Request, app: CurrentApp) -> Response:
    token, *earlier = session_tokens(request)
    if token:
        app.sessions.end(token)
    response = RedirectResponse("/" if earlier else "/sign-in?left=yes", 303)
    _set_cookie(request, response, cookie_name(request), ".".join(earlier), _COOKIE_SECONDS if earlier else 0)
    return response


def signed_in(request: Request, session: Session, after: str = "", earlier: Sequence[str] = ()) -> Response:
    """Signing out goes back to the first of the `earlier` sessions."""
    asked_for = own_address(after) if after != DASHBOARD else None
    if session.who.scopes.isdisjoint({Scope.READ, Scope.OWN}) and not after.startswith(_FOR_ADMINS):
        asked_for = None
    response = RedirectResponse(asked_for or home(session.who), 303)
    _set_cookie(request, response, cookie_name(request), ".".join([session.token, *earlier]), _COOKIE_SECONDS)
    return response


def _provider() -> Provider:
    provider: Provider | None = current_request.get().app.state.provider
    if provider is None:
        raise NotFound("This server has no company sign-in.")
    return provider


def _attempt_cookie(request: Request) -> str:
    return f"{cookie_name(request)}_attempt"


def _attempt(request: Request, state: str) -> tuple[Attempt, str]:
    """The sign-in that this browser began, and the page that it was for."""
    with suppress(ValueError):
        held = base64.urlsafe_b64decode(request.cookies.get(_attempt_cookie(request), ""))
        attempt, after = msgspec.json.decode(held, type=tuple[Attempt, str])
        if attempt.nonce and secrets.compare_digest(attempt.state.encode(), state.encode()):
            return attempt, after
    raise Unauthorized("That sign-in was not begun in this browser, or took too long. Sign in again.")


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    secure = request.url.scheme == "https" or request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(name, value, seconds, httponly=True, samesite="lax", secure=secure)
