"""A cursor: the place in a list at which the next page starts, as text that a client hands back."""

import base64
from typing import Annotated, TypeVar

import msgspec

from aisoc_cost.errors import UserError

T = TypeVar("T")
Place = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


def to_cursor(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode()


def from_cursor(cursor: str | None, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=shape) if cursor else None
    except (ValueError, RecursionError):
        raise UserError("cursor is not one that this route gave. Leave it out to start again.") from None
