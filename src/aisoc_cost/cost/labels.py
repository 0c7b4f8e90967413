"""A call's user and tags: their limits, and how they are written in a header or on a command line."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from aisoc_cost.cost.evidence import MAX_ID_LENGTH
from aisoc_cost.errors import UserError

# The fields of a call that its caller sets.
CALLERS_LABELS = ("run_id", "case_id", "step", "user", "tags")
MAX_TAGS = 16
MAX_TAG_NAME_LENGTH = 64
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_NOT_IN_NAMES = frozenset('=,"\\')
# The tags that LiteLLM adds to every call by itself.
_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")


def is_text(value: object, limit: int = MAX_ID_LENGTH) -> bool:
    """It is a name that the ledger can hold. PostgreSQL cannot hold a NUL, nor either database half a character."""
    return isinstance(value, str) and 0 < len(value) <= limit and (value.isprintable() or not _UNSTORABLE.search(value))


def is_tag_name(name: str) -> bool:
    # The length comes first, so that the cache never holds a long text.
    return len(name) <= MAX_TAG_NAME_LENGTH and _is_spelled_as_a_name(name)


@lru_cache(maxsize=1024)
def _is_spelled_as_a_name(name: str) -> bool:
    return is_text(name) and _NOT_IN_NAMES.isdisjoint(name) and name.isprintable()


def check_name(name: str, whose: str) -> None:
    """For a name that the operator chooses, and types again in commands."""
    if not name.strip() or not name.isprintable() or len(name) > MAX_ID_LENGTH:
        raise UserError(f"{whose} name must be 1 to {MAX_ID_LENGTH} printable characters.")


def check_tags(tags: Mapping[str, str]) -> None:
    if len(tags) > MAX_TAGS:
        raise UserError(f"tags: a call has at most {MAX_TAGS} tags, its key's included, and this has {len(tags)}")
    for name, value in tags.items():
        if not is_tag_name(name):
            rule = f"a name has 1 to {MAX_TAG_NAME_LENGTH} characters, and no =, comma, quote or backslash"
            raise UserError(f"tags: {rule}: {name[:80]!r}")
        if not is_text(value):
            raise UserError(f"tags: the value of {name!r} must be text of 1 to {MAX_ID_LENGTH} characters")


def parse_tags(pairs: Iterable[str]) -> dict[str, str]:
    """From `name=value` pairs as people type them."""
    tags = {}
    for pair in filter(str.strip, pairs):
        name, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"tags: write {pair.strip()[:80]!r} as name=value")
        tags[name.strip()] = value.strip()
    check_tags(tags)
    return tags


def free_tags(written: Iterable[object]) -> dict[str, str] | None:
    """LiteLLM's tags are free text: `env=prod`, `env:prod` or a bare word. A call is never lost over one."""
    tags: dict[str, str] = {}
    for text in written:
        if isinstance(text, str) and not text.startswith(_AUTOMATIC_TAGS) and len(tags) < MAX_TAGS:
            tag, _, value = (piece.strip() for piece in text.partition("=" if "=" in text else ":"))
            if is_tag_name(tag) and is_text(value or "true"):
                tags.setdefault(tag, value or "true")
    return tags or None
