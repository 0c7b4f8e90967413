"""A cursor: the place in a list at which another page starts, as text that a client hands back."""

import base64
from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec

from aisoc_cost.errors import UserError
from aisoc_cost.ledger import audit, events

T = TypeVar("T")
Row = TypeVar("Row", audit.Entry, events.Event)
Place = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
_BACKWARDS = "~"


class Page(NamedTuple, Generic[T]):
    items: list[T]
    next_cursor: str | None
    previous_cursor: str | None


def to_cursor(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def from_cursor(cursor: str | None, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=shape) if cursor else None
    except (ValueError, RecursionError):
        raise UserError("cursor is not one that this route gave. Leave it out to start again.") from None


def paged(
    read: Callable[[int, Any, bool], list[T]],
    position: Callable[[T], object],
    shape: Any,
    limit: int,
    cursor: str | None,
) -> Page[T]:
    """`read(count, after, backwards)` gives the items that follow a position, whose type is `shape`."""
    backwards = bool(cursor and cursor.startswith(_BACKWARDS))
    found = read(limit + 1, from_cursor(cursor and cursor.removeprefix(_BACKWARDS), shape), backwards)
    more, items = len(found) > limit, found[:limit]
    if backwards:
        items.reverse()
    has_next, has_previous = (True, more) if backwards else (more, bool(cursor))
    return Page(
        items,
        to_cursor(position(items[-1])) if items and has_next else None,
        _BACKWARDS + to_cursor(position(items[0])) if items and has_previous else None,
    )


def newest_first(read: Callable[[int, int | None], list[Row]], limit: int, cursor: str | None) -> Page[Row]:
    """For a log, which is paged one way only. `read(count, before)` gives the rows whose ids are below one."""
    found = read(limit + 1, from_cursor(cursor, Place))
    return Page(found[:limit], to_cursor(found[limit - 1].id) if len(found) > limit else None, None)
