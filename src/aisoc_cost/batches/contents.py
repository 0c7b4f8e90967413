"""Checking a batch's lines as they pass, and keeping enough about them to hold and to book them, but no content."""

from collections.abc import Callable
from hashlib import blake2b

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from aisoc_cost.batches import accounts
from aisoc_cost.dialects import routes
from aisoc_cost.dialects.batch_lines import MIB
from aisoc_cost.dialects.batches import TIER, BatchApi, Line
from aisoc_cost.dialects.request import Request
from aisoc_cost.dialects.size import Size
from aisoc_cost.errors import BadRequest, TooLarge, UserError
from aisoc_cost.ledger.keys import Key
from aisoc_cost.routing.providers import PROVIDERS, Target
from aisoc_cost.routing.routes import provider_body

_MOST_DESCRIPTION = 4 * MIB


class Group(Struct):
    """Lines that ask the same model for about as much."""

    name: str
    model: str
    url: str
    size: Size
    """The largest of their sizes."""
    lines: list[str]
    """A digest of each one's `custom_id`."""


def write(groups: list[Group]) -> str:
    return msgspec.json.encode(groups).decode()


def read(stored: str) -> list[Group]:
    return msgspec.json.decode(stored, type=list[Group])


def line_digest(custom_id: str) -> str:
    return blake2b(custom_id.encode(), digest_size=8).hexdigest()


class Checker:
    def __init__(self, api: BatchApi, key: Key, target_of: Callable[[BatchApi, str], Target]) -> None:
        self._api, self._key, self._target_of, self._splitter = api, key, target_of, api.splitter()
        self._groups: dict[bytes, Group] = {}
        self._targets: dict[str, Target] = {}
        self._seen: set[str] = set()
        self._bytes = self._described = 0
        self.stored_ids: set[str] = set()
        """The ids of the stored files and responses that the lines use. The caller checks and clears it."""

    @property
    def groups(self) -> list[Group]:
        return list(self._groups.values())

    @property
    def account(self) -> tuple[str, Target]:
        """The first line's name for its model, and where that leads."""
        return next(iter(self._targets.items()))

    def feed(self, chunk: bytes) -> bytes:
        """The lines that this chunk completes, as the provider is to get them. An empty chunk marks the end."""
        api, passed = self._api, []
        self._bytes += len(chunk)
        if self._bytes > api.most_bytes:
            raise TooLarge(f"A batch at {api.title} may have {api.most_bytes // MIB} MiB at most.")
        for text in self._splitter.feed(chunk):
            place = f"Line {len(self._seen) + 1:,} of the batch"
            passed += [api.separator] if self._seen else []
            try:
                passed.append(api.write_line(self._checked(api.read_line(text))))
            except KeyError as error:
                raise BadRequest(f"{place} has no `{error.args[0]}`.") from None
            except (ValueError, RecursionError) as error:
                raise BadRequest(f"{place} is not a valid request: {error}") from None
            except UserError as error:
                raise type(error)(f"{place}: {error}") from None
        if not chunk and not self._seen:
            raise BadRequest("The batch has no lines.")
        return b"".join(passed)

    def _checked(self, line: Line) -> Line:
        if (digest := line_digest(line.custom_id)) in self._seen:
            raise BadRequest("An earlier line has the same `custom_id`.")
        if len(self._seen) == self._api.most_lines:
            raise TooLarge(f"A batch at {self._api.title} may have {self._api.most_lines:,} lines at most.")
        route = routes.find("POST", line.url)
        if not route or route.kind != "metered" or route.api not in PROVIDERS[self._api.provider].apis or route.model:
            raise BadRequest(f"A batch of calls to {line.url[:100]!r} cannot be metered.")
        request = Request.sized(route, bytes(line.body), {}, route.api.keys)
        self._key.check_models((request.model, *request.size.models))
        to = self._targets.get(request.model) or self._add_target(request.model)
        self.stored_ids.update(request.stored_ids)
        self._group(request, to, line.url).lines.append(digest)
        self._seen.add(digest)
        body = provider_body(request, to)
        assert isinstance(body, bytes), "a line is never a form"
        return Line(line.custom_id, line.url, Raw(body))

    def _add_target(self, name: str) -> Target:
        to = self._targets[name] = self._target_of(self._api, name)
        if not accounts.is_same(to, self.account[1]):
            raise BadRequest(f"{name} is at another account than {self.account[0]}, and a batch goes to one.")
        return to

    def _group(self, request: Request, to: Target, url: str) -> Group:
        size = replace(request.size, files=set(), service_tier=TIER)
        limit = size.output_tokens
        rough = replace(
            size,
            text_bytes=_rounded(size.text_bytes),
            file_bytes=_rounded(size.file_bytes),
            output_tokens=limit and _rounded(limit),
        )
        kind = msgspec.json.encode((request.model, url, rough))
        if (group := self._groups.get(kind)) is None:
            self._described += len(kind)
            if self._described > _MOST_DESCRIPTION:
                raise TooLarge(
                    "The lines differ too much in their models, tools and sizes. Send them as several batches."
                )
            group = self._groups[kind] = Group(request.model, to.model, url, size, [])
        most = group.size
        most.text_bytes, most.file_bytes = max(most.text_bytes, size.text_bytes), max(most.file_bytes, size.file_bytes)
        most.output_tokens = limit and max(most.output_tokens or 0, limit)
        return group


def _rounded(count: int) -> int:
    """Counts within a sixteenth of each other may come out the same."""
    dropped = max(count.bit_length() - 5, 0)
    return count >> dropped << dropped
