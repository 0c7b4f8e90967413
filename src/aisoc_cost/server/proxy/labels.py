"""A proxied call as the ledger first sees it, with the labels that its headers, its body and its key give it."""

from collections.abc import Mapping
from typing import Any

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_ID_LENGTH, Evidence, Outcome, Source, mint_call_id
from aisoc_cost.cost.labels import free_tags
from aisoc_cost.dialects import protocol
from aisoc_cost.dialects.request import Request
from aisoc_cost.dialects.usage import name
from aisoc_cost.errors import BadRequest, UserError
from aisoc_cost.ledger.keys import Key

_RUN, _CASE, _STEP = (header.encode() for header in protocol.LABEL_HEADERS)
_USER, _TAGS = protocol.USER_HEADER.encode(), protocol.TAGS_HEADER.encode()
# Where Claude Code, Codex and opencode name their conversation.
_CONVERSATIONS = (b"x-claude-code-session-id", b"session-id", b"x-opencode-session-id")
_LITELLM_USERS, _LITELLM_TAGS = (b"x-litellm-customer-id", b"x-litellm-end-user-id"), b"x-litellm-tags"
_ALL = frozenset({_RUN, _CASE, _STEP, _USER, _TAGS, *_CONVERSATIONS, *_LITELLM_USERS, _LITELLM_TAGS})


def pending_call(request: Request, headers: Mapping[bytes, bytes], key: Key) -> Evidence:
    now = clock.now()
    try:
        unlabelled = _ALL.isdisjoint(headers) and request.user is None and request.tags is None
        labels = {} if unlabelled else _labels(request, headers)
        labels |= {"api": request.api.name, "prefix": request.prefix}
        return key.label(Evidence(mint_call_id(now), Source.REPLY, Outcome.PENDING, now, request.model, **labels))
    except UserError as error:
        raise BadRequest(str(error)) from None


def _labels(request: Request, headers: Mapping[bytes, bytes]) -> dict[str, Any]:
    def our_label(header: bytes) -> str | None:
        label = foreign_label(header)
        if label is None and headers.get(header):
            raise UserError(f"{header.decode()} must be UTF-8 text of 1 to {MAX_ID_LENGTH} characters.")
        return label

    def foreign_label(*names: bytes) -> str | None:
        """A header that was not meant for us never fails a call."""
        return next((protocol.read_label(value) for header in names if (value := headers.get(header))), None)

    user = our_label(_USER) or name(request.user)
    if user is None and isinstance(request.user, str) and request.user:
        raise UserError(f"`user` must be text of 1 to {MAX_ID_LENGTH} characters.")
    tags = protocol.read_tags(headers[_TAGS]) if headers.get(_TAGS) else None
    written = headers.get(_LITELLM_TAGS, b"").decode(errors="replace").split(",")
    return {
        "run_id": our_label(_RUN) or foreign_label(*_CONVERSATIONS),
        "conversation": our_label(_RUN) and foreign_label(*_CONVERSATIONS),
        "case_id": our_label(_CASE),
        "step": our_label(_STEP),
        "user": user or foreign_label(*_LITELLM_USERS),
        "tags": tags or free_tags([*written, *(request.tags or ())]),
    }
