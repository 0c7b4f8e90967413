"""Who is calling. A key is looked up once and then trusted briefly, so a revoked one stops within seconds."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from aisoc_cost.cost import clock
from aisoc_cost.dialects.protocol import KEY_PREFIX
from aisoc_cost.errors import Forbidden, Unavailable, UserError
from aisoc_cost.ledger import keys, sessions, tenants
from aisoc_cost.ledger.database import PATIENCE_SECONDS, SILENT, Database
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.prices.book import PriceBook

TRUST_SECONDS = 2.0
USE_PRECISION = 300 * clock.SECOND


class Unauthorized(UserError):
    status = 401


class Caller(Struct, frozen=True):
    key: Key
    book: PriceBook
    trusted_until: float


class Keyring:
    def __init__(self, database: Database, books: PriceBooks) -> None:
        self._database, self._books = database, books
        self._known: dict[str, Caller] = {}
        self._own: dict[str, Key] = {}
        self._lookups: dict[str, asyncio.Future[Caller | None]] = {}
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
            problem = "That key is unknown or revoked" if secret else "No key was sent"
            raise Unauthorized(
                f"{problem}. Send one from `aisoc-cost keys create` as `Authorization: Bearer` or `x-api-key`."
            )
        require(caller.key, *any_of)
        return caller

    async def viewer(self, request: Request) -> Key:
        """The key that a request presents, whatever its scopes, or else the one that its browser signed in with."""

        def of_session() -> Key | None:
            with self._database.read() as db:
                return sessions.key_of(db, request.cookies.get(cookie_name(request), ""))

        if secret := presented(dict(request.scope["headers"])):
            return (await self.caller(secret, *Scope)).key
        if key := await run_in_threadpool(of_session):
            self._note_use(key)
            return key
        raise Unauthorized("Sign in with a key to see this page.")

    async def enter(self, key: Key, name: str | None) -> Key:
        """The key as it acts in the tenant that a request names. Only the operator can name another's."""

        def named(name: str) -> Key:
            with self._database.read() as db:
                return replace(key, tenant_id=tenants.named(db, name).id, tenant_name=name)

        if name is None or name == key.tenant_name:
            return key
        if not key.is_operator:
            # The answer is the same whether or not there is such a tenant.
            raise Forbidden("Only an operator key can name another tenant. Leave out `tenant`.")
        return await run_in_threadpool(named, name)

    async def _look_up(self, secret: str) -> Caller | None:
        """Calls that arrive together share one look-up."""
        if secret not in self._lookups:
            self._lookups[secret] = asyncio.get_running_loop().run_in_executor(None, self._read, secret)
            self._lookups[secret].add_done_callback(lambda _: self._lookups.pop(secret))
        try:
            caller = await asyncio.wait_for(asyncio.shield(self._lookups[secret]), PATIENCE_SECONDS)
        except TimeoutError:
            raise Unavailable(SILENT) from None
        if caller:
            self._known[secret] = caller
        else:
            self._known.pop(secret, None)
        return caller

    def _read(self, secret: str) -> Caller | None:
        with self._database.read() as db:
            key = self._own.get(secret) or keys.live(db, keys.digest(secret))
            if key is None:
                return None
            books = self._books
            book = PriceBook(books.published(db)) if key.is_operator else books.of(db, tenants.get(db, key.tenant_id))
        self._note_use(key)
        return Caller(key, book, time.monotonic() + TRUST_SECONDS)

    def _note_use(self, key: Key) -> None:
        """Seldom, and in a thread of its own, so that no call waits for the write."""

        def write() -> None:
            with self._database.write() as db:
                keys.note_use(db, key.id)

        now = clock.now()
        if now - self._noted.get(key.id, key.used_at or 0) > USE_PRECISION and key not in self._own.values():
            self._noted[key.id] = now
            self._noting.submit(write)


def cookie_name(request: Request) -> str:
    """A browser shares cookies between the ports of a host, so each server's has its port in its name."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"aisoc_session_{port}" if port.isascii() and port.isdigit() else "aisoc_session"


def require(key: Key, *any_of: Scope) -> None:
    if key.scopes.isdisjoint(any_of):
        raise Forbidden(f"This needs a key with the scope {' or '.join(any_of)}.")


def presented(headers: Mapping[bytes, bytes]) -> str:
    """The key in a request's headers. Anthropic's client may send both forms, and only one of them ours."""
    scheme, _, bearer = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() == "bearer" and (bearer := bearer.strip()).startswith(KEY_PREFIX):
        return bearer
    # The headers of Anthropic's, Azure's and Google's clients.
    own = headers.get(b"x-api-key") or headers.get(b"api-key") or headers.get(b"x-goog-api-key", b"")
    return own.decode("latin-1") or bearer
