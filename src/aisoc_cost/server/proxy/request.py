"""A caller's request: checked, measured for its hold, and changed only where metering needs it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import replace

from aisoc_cost.budgets.holds import Size
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_TOKENS, Evidence
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.usage import name
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.keys import Key
from aisoc_cost.routing.pins import CHAT
from aisoc_cost.server.proxy.dialects import BadRequest

_LABEL_HEADERS = [header.encode() for header in protocol.LABEL_HEADERS]
_USER_HEADER, _TAGS_HEADER = protocol.USER_HEADER.encode(), protocol.TAGS_HEADER.encode()
# Signs of input whose size in tokens the request does not show: files, images, and what the provider will fetch.
_OUTSIDE_KEYS = frozenset({"previous_response_id", "conversation", "prompt", "thread", "container", "mcp_servers"})
_OUTSIDE_MARKS = (b'url"', b'"file_', b'"web_', b'"base64"')

_Limit = Annotated[int, Meta(ge=-1, le=MAX_TOKENS)]


class _Fields(msgspec.Struct):
    model: str
    stream: bool | None = None
    background: bool | None = None
    stream_options: dict[str, Any] | None = None
    max_tokens: _Limit | None = None
    max_completion_tokens: _Limit | None = None
    max_output_tokens: _Limit | None = None
    user: Any = None
    n: Annotated[int, Meta(ge=1, le=1_000)] | None = None


_decode_keys = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_fields = msgspec.json.Decoder(_Fields).decode


class Request:
    def __init__(self, route: str, body: bytes, allowed_keys: frozenset[str], *, wants_receipt: bool) -> None:
        try:
            self._keys, fields = _decode_keys(body), _decode_fields(body)
        except ValueError as error:
            raise BadRequest(f"The body is not a valid request: {error}") from None
        if not allowed_keys.issuperset(self._keys):
            key = next(key for key in self._keys if key not in allowed_keys)
            raise BadRequest(
                f"The body key {key[:100]!r} is not passed on, since unknown keys can steer the gateway."
                " The operator can allow it with AISOC_EXTRA_BODY_KEYS."
            )
        # LiteLLM takes a list with commas for several calls at once, and reports the cost of one.
        if name(fields.model) is None or "," in fields.model:
            raise BadRequest(f"`model` must be one name of 1 to {MAX_ID_LENGTH} characters.")
        if fields.background and not fields.stream:
            raise BadRequest("A `background` call cannot be metered, since its reply comes before its cost. Stream it.")
        self.route, self.model, self.wants_receipt, self._body = route, fields.model, wants_receipt, body
        self.user = fields.user
        self._options = fields.stream_options or {}
        self.hides_usage = bool(route == CHAT and fields.stream and not self._options.get("include_usage"))
        outside = not _OUTSIDE_KEYS.isdisjoint(self._keys) or any(map(body.__contains__, _OUTSIDE_MARKS))
        limit = max(fields.max_tokens or 0, fields.max_completion_tokens or 0, fields.max_output_tokens or 0)
        # No token is shorter than a byte.
        self.size = Size(None if outside else len(body), limit if limit > 0 else None, fields.n or 1)

    def body(self, model: str | None = None) -> bytes:
        """As it goes upstream: with a pin's model, and asking a chat stream for its usage."""
        changes: dict[str, Any] = {} if model is None else {"model": model}
        if self.hides_usage:
            changes["stream_options"] = self._options | {"include_usage": True}
        return msgspec.json.encode(self._keys | changes) if changes else self._body

    def prompt(self) -> object:
        try:
            return msgspec.json.decode(self._body)
        except ValueError:
            return self._body.decode(errors="replace")


def labels(headers: Mapping[bytes, bytes]) -> list[str | None]:
    """The run, case and step that a call belongs to."""
    return [_label(header, value) if (value := headers.get(header)) else None for header in _LABEL_HEADERS]


def labelled(call: Evidence, headers: Mapping[bytes, bytes], body_user: object, key: Key) -> Evidence:
    """The call with its user, its tags and its key."""
    user, tags = headers.get(_USER_HEADER), headers.get(_TAGS_HEADER)
    if not user and isinstance(body_user, str) and body_user and name(body_user) is None:
        raise BadRequest(f"`user` must be text of 1 to {MAX_ID_LENGTH} characters.")
    try:
        user_name = _label(_USER_HEADER, user) if user else name(body_user)
        return key.label(replace(call, user=user_name, tags=protocol.read_tags(tags) if tags else None))
    except UserError as error:
        raise BadRequest(str(error)) from None


def _label(header: bytes, value: bytes) -> str:
    label = protocol.read_label(value)
    if label is None:
        raise BadRequest(f"{header.decode()} must be UTF-8 text of 1 to {MAX_ID_LENGTH} characters.")
    return label
