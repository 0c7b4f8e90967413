"""The provider's account that a batch goes to. The ledger keeps a reference to it, and never its address or key."""

from collections.abc import AsyncIterable
from hashlib import blake2b

import msgspec
from msgspec import Struct

from aisoc_cost.dialects.batches import BatchApi
from aisoc_cost.errors import BadGateway, BadRequest, Unavailable
from aisoc_cost.routing import direct
from aisoc_cost.routing.client import Answer, Broken, Client, Reply
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.providers import Target


class NoAnswer(BadGateway):
    def __init__(self, api: BatchApi, cause: Broken) -> None:
        super().__init__(f"The provider {api.provider} {cause}.")
        self.may_have_arrived = cause.fault == "broken"


class _Reference(Struct, frozen=True):
    name: str
    """A model name that led to the account. The other two fields are digests."""
    place: str
    credential: str


def reference(name: str, to: Target) -> str:
    return msgspec.json.encode(_reference(name, to)).decode()


def is_same(one: Target, other: Target) -> bool:
    return _reference("", one) == _reference("", other)


def _reference(name: str, to: Target) -> _Reference:
    place, credential = (to.provider, to.base), (to.key, to.extra_headers.get("openai-organization"))
    return _Reference(name, *(blake2b(repr(one).encode(), digest_size=8).hexdigest() for one in (place, credential)))


class Accounts:
    def __init__(self, gateway: Gateway, pins: dict[str, Target], client: Client) -> None:
        self._gateway, self._pins, self._client = gateway, pins, client

    async def wait_until_known(self) -> None:
        await self._gateway.loaded.wait()

    def target(self, api: BatchApi, name: str) -> Target:
        """Where a line that asks for this name goes. LiteLLM would lose a batch's usage, so it never sees one."""
        if not self._gateway.loaded.is_set() and name not in self._pins:
            raise Unavailable(self._gateway.problem)
        to = self._pins.get(name) or direct.target(self._gateway.catalog, name)
        if isinstance(to, str):
            raise BadRequest(
                f"A batch goes straight to one provider's account, and {name} has to go through the gateway: {to}."
                " Use a pinned role, or a name with one deployment in the bundled gateway."
            )
        if name not in self._pins and (self._gateway.catalog.config or {}).get("guardrails"):
            raise BadRequest(f"A batch for {name} would skip the gateway's guardrails. Use a pinned role.")
        if to.provider != api.provider:
            raise BadRequest(f"{name} is a model at {to.provider}, and this route makes {api.title}'s batches.")
        return to

    def find(self, stored: str) -> Target:
        """The same account, or else whatever key the same name has at the same address, as after a rotation."""
        wanted, catalog = msgspec.json.decode(stored, type=_Reference), self._gateway.catalog
        names = (wanted.name, *catalog.names, *(one.replace("*", "x") for one in catalog.wildcards))
        pins = sorted(self._pins.items(), key=lambda pin: pin[0] != wanted.name)
        same_name = None
        for name, to in (*pins, *((name, direct.target(catalog, name)) for name in names)):
            if isinstance(to, Target) and (found := _reference(name, to)).place == wanted.place:
                if found.credential == wanted.credential:
                    return to
                same_name = same_name or (to if name == wanted.name else None)
        if same_name is None:
            raise Unavailable(f"No deployment or pin leads to the account that {wanted.name} had. Put one back.")
        return same_name

    async def download(self, api: BatchApi, to: Target, path: str) -> Reply:
        try:
            return await self._client.send("GET", to.url(api.api, path), to.headers(api.api, {}), b"", outside=True)
        except Broken as error:
            raise NoAnswer(api, error) from None

    async def ask(
        self,
        api: BatchApi,
        to: Target,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        body: bytes | AsyncIterable[bytes] = b"",
    ) -> Answer:
        try:
            url, headers = to.url(api.api, path), to.headers(api.api, headers or {})
            return await self._client.ask(method, url, headers, body, outside=True)
        except Broken as error:
            raise NoAnswer(api, error) from None
