"""A long list of keys or people, narrowed to what someone typed and cut to a page."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

ROWS = 100


class Found(NamedTuple, Generic[T]):
    rows: list[T]
    match_count: int

    @property
    def is_cut(self) -> bool:
        return self.match_count > len(self.rows)


def first(items: Sequence[T], typed: str, texts_of: Callable[[T], Iterable[str | None]]) -> Found[T]:
    """The first of those that have the typed text in one of their own, in either letter case."""
    wanted = typed.strip().casefold()
    matches = [item for item in items if any(wanted in (text or "").casefold() for text in texts_of(item))]
    return Found(matches[:ROWS], len(matches))
