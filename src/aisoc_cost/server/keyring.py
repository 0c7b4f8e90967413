"""Who is calling. A key is looked up once and then trusted briefly, so a revoked one stops within seconds."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from aisoc_cost.admin.sessions import Sessions
from aisoc_cost.cost import clock
from aisoc_cost.dialects.protocol import KEY_PREFIX
from aisoc_cost.errors import Unauthorized, Unavailable
from aisoc_cost.ledger import keys, tenants
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT, Database
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal, require
from aisoc_cost.prices.book import PriceBook

TRUST_SECONDS = 2.0
USE_PRECISION = 300 * clock.SECOND


class Caller(Struct, frozen=True):
    key: Key
    book: PriceBook
    digest_key: str
    trusted_until: float


class Keyring:
    def __init__(self, database: Database, sessions: Sessions, books: PriceBooks) -> None:
        self._database, self._sessions, self._books = database, sessions, books
        self._known: dict[str, Caller] = {}
        self._own: dict[str, Key] = {}
        self._lookups: dict[str, asyncio.Task[None]] = {}
        self._asked: list[str] = []
        """The keys for the next look-up, which has not begun."""
        self._noted: dict[str, clock.Micros] = {}
        self._noting = ThreadPoolExecutor(1)

    def for_own_gateway(self, tenant: tenants.Tenant) -> str:
        """A key for the bundled gateway's callback. It lives in memory, and ends with this process."""
        secret = f"{KEY_PREFIX}{secrets.token_hex(24)}"
        self._own[secret] = Key("gateway", tenant.id, tenant.name, frozenset({Scope.GATEWAY}))
        return secret

    async def caller(self, secret: str, *any_of: Scope) -> Caller:
        caller = self._known.get(secret)
        if caller is None or caller.trusted_until < time.monotonic():
            caller = await self._look_up(secret) if secret.startswith(KEY_PREFIX) else None
        if caller is None:
            problem = "That key is unknown, expired or revoked" if secret else "No key was sent"
            raise Unauthorized(
                f"{problem}. Send one from `aisoc-cost keys create` as `Authorization: Bearer` or `x-api-key`."
                " If you made it on your own page, signing in there again may renew it."
            )
        require(caller.key.scopes, *any_of)
        return caller

    async def of_key(self, request: Request, *any_of: Scope) -> Principal:
        caller = await self.caller(presented(dict(request.scope["headers"])), *any_of)
        return Principal.of_key(self._database, caller.key)

    async def viewer(self, request: Request) -> Principal:
        """The key that a request presents, whatever its scopes, or else whoever its browser signed in as."""
        if presented(dict(request.scope["headers"])):
            return await self.of_key(request, *Scope)
        token = session_tokens(request)[0]
        who = await run_in_threadpool(self._sessions.principal_of, token)
        if who.key:
            self._note_use([who.key])
        return who

    async def _look_up(self, secret: str) -> Caller | None:
        """Calls that arrive together share one look-up, whichever keys they have."""
        if secret not in self._lookups:
            lookup = self._lookups[self._asked[0]] if self._asked else asyncio.create_task(self._look_up_asked())
            self._lookups[secret] = lookup
            self._asked.append(secret)
        await asyncio.shield(self._lookups[secret])
        return self._known.get(secret)

    async def _look_up_asked(self) -> None:
        asked, self._asked = self._asked, []
        try:
            found = await asyncio.wait_for(self._database.reading(self._read, asked), PATIENCE_SECONDS)
        except TimeoutError:
            raise Unavailable(SILENT) from None
        finally:
            for secret in asked:
                del self._lookups[secret]
                self._known.pop(secret, None)
        self._known |= found
        self._note_use(found[secret].key for secret in found.keys() - self._own.keys())

    def _read(self, db: Connection, asked: list[str]) -> dict[str, Caller]:
        digests = {secret: keys.digest(secret) for secret in asked}
        live, until = keys.live_by_digest(db, digests.values()), time.monotonic() + TRUST_SECONDS
        found = {secret: key for secret in asked if (key := self._own.get(secret) or live.get(digests[secret]))}
        owners, callers = tenants.by_id(db, {key.tenant_id for key in found.values()}), {}
        for secret, key in found.items():
            tenant = None if key.is_operator else owners[key.tenant_id]
            book = self._books.of(db, tenant) if tenant else PriceBook(self._books.published(db))
            callers[secret] = Caller(key, book, tenant.digest_key if tenant else "", until)
        return callers

    def _note_use(self, used: Iterable[Key]) -> None:
        """Seldom, and in a thread of its own, so that no call waits for the write."""

        def write() -> None:
            with self._database.write() as db:
                keys.note_use(db, due)

        now = clock.now()
        if due := [key.id for key in used if now - self._noted.get(key.id, key.used_at or 0) > USE_PRECISION]:
            self._noted |= dict.fromkeys(due, now)
            self._noting.submit(write)


def cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of a host, so each server's has its port in its name."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"aisoc_session_{port}" if port.isascii() and port.isdigit() else "aisoc_session"


def session_tokens(request: Request) -> list[str]:
    """The first is in force. In the demo, the operator's own waits behind that of a person whose view they borrow."""
    return request.cookies.get(cookie_name(request), "").split(".")


def presented(headers: Mapping[bytes, bytes]) -> str:
    """The key in a request's headers. Anthropic's client may send both forms, and only one of them ours."""
    scheme, _, bearer = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() == "bearer" and (bearer := bearer.strip()).startswith(KEY_PREFIX):
        return bearer
    if scheme == "AWS4-HMAC-SHA256":  # Our key is the access key's id. The signature is for AWS, and is ignored.
        return bearer.partition("Credential=")[2].partition("/")[0]
    # The headers of Anthropic's, Azure's and Google's clients.
    own = headers.get(b"x-api-key") or headers.get(b"api-key") or headers.get(b"x-goog-api-key", b"")
    return own.decode("latin-1") or bearer
