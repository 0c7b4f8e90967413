"""A caller's request: checked, sized only when that is needed, and changed only where metering needs it."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from aisoc_cost.cost.evidence import MAX_ID_LENGTH, MAX_TOKENS
from aisoc_cost.dialects import forms, protocol, raw_json, responses
from aisoc_cost.dialects.api import JSON
from aisoc_cost.dialects.prefix import SHORTEST_BODY, read_prefix
from aisoc_cost.dialects.reader import MOST_CHARACTERS_PER_TOKEN, ReplyReader
from aisoc_cost.dialects.reply import text_length
from aisoc_cost.dialects.routes import Route
from aisoc_cost.dialects.size import Size, members
from aisoc_cost.dialects.usage import name
from aisoc_cost.errors import BadRequest, UserError

_RECEIPT = protocol.RECEIPT_HEADER.encode()
_LIGHT_VALUES = 10_000
OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# LiteLLM also looks for tags in these.
_METADATA = frozenset({"metadata", "litellm_metadata"})
_SETTINGS = {
    key: msgspec.json.Decoder(kind | None).decode
    for key, kind in dict[str, Any](
        dict.fromkeys(OUTPUT_LIMITS, Annotated[int, Meta(ge=-1, le=MAX_TOKENS)]),
        model=str,
        user=Any,
        tags=list[Any],
        stream=bool,
        background=bool,
        stream_options=dict[str, Any],
        n=Annotated[int, Meta(ge=1, le=1_000)],
    ).items()
}

# LiteLLM takes a list with commas for several calls at once, and reports the cost of one. It also writes the name into
# some providers' URLs as it is, where `allowed/../other` would call another model than the one that was checked.
_NOT_ONE_NAME = re.compile(r"[,?#%\\]|\.\.")
_ESCAPED_LETTER = re.compile(rb"\\u00[56]")
_GATEWAYS_HEADERS = (b"anthropic-version", b"anthropic-beta", b"openai-beta")
_CLIENTS_HEADER = re.compile(
    rb"(anthropic|openai|x-openai|x-codex|x-claude|x-stainless)-.*|user-agent|x-app|originator|version|session-id"
    rb"|thread-id|x-client-request-id|x-goog-api-client|http-referer|x-title"
)
# These would bill another account than the one that the operator's key belongs to.
_ACCOUNT_HEADER = re.compile(rb"organization|project|workspace|profile|account|auth|key|token")


class Request:
    def __init__(
        self,
        route: Route,
        body: bytes,
        headers: Mapping[bytes, bytes],
        allowed_keys: frozenset[str],
        query: str = "",
        digest_key: str = "",
    ) -> None:
        """Raises a UserError that names what is wrong with it."""
        self.route, self.api, self.method = route, route.api, route.method
        self.wants_receipt = _RECEIPT in headers
        self._body, self._headers, self._query = body, headers, query
        self.allowed_keys = allowed_keys
        self._size: Size | None = None
        self.api.check_headers(headers)
        try:
            is_form = self.api.takes_forms and forms.is_form(content_type := headers.get(b"content-type", b""))
            self._form = forms.Form(body, content_type) if is_form else None
            self.keys = self._form.fields if self._form else raw_json.fields(body) if route.method == "POST" else {}
            inner_tags = [] if _METADATA.isdisjoint(self.keys) else self._take_inner_tags()
            self.earlier_ids = self.api.earlier_ids(self.keys)
        except (ValueError, RecursionError) as error:
            raise _invalid(error) from None
        self._settings = settings = {key: self._setting(key) for key in self.keys if key in _SETTINGS}
        model = name(route.model or settings.get("model", self.api.default_model))
        if model is None or _NOT_ONE_NAME.search(model):
            raise BadRequest(
                f"`model` must be one name of 1 to {MAX_ID_LENGTH} characters, without any of , ? # % \\ .."
            )
        self.model, self.user = model, settings.get("user")
        self.tags = [*(settings.get("tags") or ()), *inner_tags] or None
        self.stream = self.api.streams(route.path, query, settings)
        self._options = settings.get("stream_options") or {}
        self.hides_usage = self.stream and self.api.usage_is_optional and not self._options.get("include_usage")
        is_listed = self.api.is_relayed or allowed_keys.issuperset(self.keys)
        self.unlisted_key = None if is_listed else self._first_unlisted(allowed_keys)
        """The first body key that a provider may get, and a gateway may not."""
        self.prefix = read_prefix(self.keys, digest_key) if digest_key and len(body) >= SHORTEST_BODY else None

    @classmethod
    def sized(cls, *given: Any) -> "Request":
        request = cls(*given)
        request._size = request._measure()
        return request

    @property
    def size(self) -> Size:
        self._size = self._size or self._measure()
        return self._size

    @property
    def stored_ids(self) -> list[str]:
        """The ids of the responses, containers and files that it uses. A body with no `file_id` is not searched."""
        body = self._body
        may_name_files = self._size or b"file_id" in body or (b"\\" in body and _ESCAPED_LETTER.search(body))
        return [*self.earlier_ids, *self.size.files] if may_name_files else self.earlier_ids

    @property
    def survives_gateway(self) -> bool:
        return self._form is None and self.api.survives_gateway(self.route.path, self.keys)

    def check_for_gateway(self) -> None:
        if self.unlisted_key is not None:
            raise BadRequest(
                f"The body key {self.unlisted_key[:100]!r} is not passed on, since unknown keys can steer the gateway."
                " The operator can allow it with AISOC_EXTRA_BODY_KEYS."
            )

    def path(self, model: str | None = None) -> str:
        """Below the API's version, with its query. `model` is the provider's name for the model, if that differs."""
        if self.route.kind == "stored":
            query = "&".join(filter(responses.STORED_PARAMETER.fullmatch, self._query.split("&")))
            return f"{self.route.path}?{query}".removesuffix("?")
        return self.api.upstream_path(self.route.path, model or self.model)

    def reader(self, status: int, headers: Mapping[str, str]) -> ReplyReader:
        """For a reply to this request."""
        tools, hidden = self._size.tools if self._size else None, self.hides_usage
        return ReplyReader(
            self.api, status, headers, self.keys, tools=tools, hide_usage=hidden, whole_events=self.wants_receipt
        )

    def headers(self, *, direct: bool) -> dict[str, str]:
        """The body's type, and those of the caller's headers that may go to a provider, or else to a gateway."""
        return {"content-type": self._form.content_type if self._form else JSON} | {
            passed: value.decode("ascii", "ignore")
            for header, value in self._headers.items()
            if (passed := _passed_header(header, direct))
        }

    def body(
        self, model: str | None = None, changes: Mapping[str, Any] | None = None, without: Collection[str] = ()
    ) -> bytes | forms.Upload:
        """As it goes upstream: with the provider's name for the model, and asking a chat stream for its usage."""
        if self.method != "POST":
            return b""
        changed = dict(changes or ())
        if (model or self.model) != (self.model if self.api.model_path else self._settings.get("model")):
            changed |= self.api.model_changes(self.keys, model or self.model)
        if self.hides_usage:
            changed["stream_options"] = self._options | {"include_usage": True}
        dropped = {key for key in without if key in self.keys or key in changed}
        # LiteLLM would route by `tags`, and would prefer a body's `model` to the path's.
        if "tags" in self.keys and "tags" not in self.allowed_keys:
            dropped.add("tags")
        if self.api.model_path and "model" in self.keys:
            dropped.add("model")
        if self._form:
            return self._form.upload(changed, dropped)
        if not changed and not dropped:
            return self._body
        whole = self.keys | changed
        for key in dropped:
            del whole[key]
        return msgspec.json.encode(whole)

    def fewest_tokens(self) -> int:
        """The least input that a cut stream can have used. It reads the whole body, so it belongs in a thread."""
        with suppress(ValueError, RecursionError, UserError):
            return text_length(self.keys) // MOST_CHARACTERS_PER_TOKEN
        return 0

    def _take_inner_tags(self) -> list[Any]:
        """Take a list of tags out of `metadata`, where no provider accepts one. Text there is OpenAI's, and stays."""
        tags = []
        for key in sorted(_METADATA.intersection(self.keys)):
            inner = members(self.keys[key])
            if "tags" in inner and raw_json.starts(inner["tags"], b"["):
                if len(inner["tags"]) > raw_json.MAX_SETTING_BYTES:
                    raise BadRequest(f"`{key}.tags` is over {raw_json.MAX_SETTING_BYTES // 1024} KiB long.")
                tags += _SETTINGS["tags"](inner.pop("tags"))
                if "tags" not in self.allowed_keys:
                    self.keys[key] = Raw(msgspec.json.encode(inner))
                    if not inner:
                        del self.keys[key]
                    self._body = msgspec.json.encode(self.keys)
        return tags

    def _setting(self, key: str) -> Any:
        if len(self.keys[key]) > raw_json.MAX_SETTING_BYTES:
            raise BadRequest(f"`{key}` is over {raw_json.MAX_SETTING_BYTES // 1024} KiB long.")
        try:
            return _SETTINGS[key](self.keys[key])
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The body is not a valid request: `{key}`: {error}") from None

    def _first_unlisted(self, allowed_keys: frozenset[str]) -> str | None:
        unlisted = [key for key in self.keys if key not in allowed_keys and key != "tags"]
        for key in unlisted:
            # Servers written in Go match keys in any case, so `MODEL` would replace the model that was checked.
            if key.casefold() in allowed_keys:
                raise BadRequest(f"The body key {key!r} must be in lower case.")
        return next(iter(unlisted), None)

    def _measure(self) -> Size:
        # A provider may ignore another API's name for the limit.
        limit = max(filter(None, map(self._settings.get, self.api.keys.intersection(OUTPUT_LIMITS))), default=0)
        size = Size(text_bytes=len(self._body), output_tokens=limit if limit > 0 else None)
        if self._form:
            size.uploads = self._form.files
            size.text_bytes -= sum(size.uploads)
        size.choices = self._settings.get("n") or 1
        try:
            self.api.measure(self.keys, size)
        except (ValueError, RecursionError) as error:
            raise _invalid(error) from None
        return size


def is_heavy(body: bytes) -> bool:
    """Reading and sizing it could take long enough to hold up other calls, so both belong in a thread."""
    if len(body) > raw_json.SMALL:
        return True
    return len(body) > 4 * _LIGHT_VALUES and body.count(b",") + body.count(b"{") > _LIGHT_VALUES


def _invalid(error: Exception) -> UserError:
    if isinstance(error, RecursionError):
        return raw_json.too_deep()
    return BadRequest(f"The body is not a valid request: {error}")


@lru_cache(maxsize=512)
def _passed_header(header: bytes, direct: bool) -> str | None:
    is_clients = direct and _CLIENTS_HEADER.fullmatch(header) and not _ACCOUNT_HEADER.search(header)
    return header.decode() if is_clients or header in _GATEWAYS_HEADERS else None
