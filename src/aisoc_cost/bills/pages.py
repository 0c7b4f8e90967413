"""Pages of OpenAI's or Anthropic's cost report, in JSON, read one result at a time."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import IO, Annotated, Any

import ijson  # type: ignore[import-untyped]
import msgspec
from msgspec import UNSET, Struct, UnsetType

from aisoc_cost.bills.lines import ANTHROPIC, OPENAI, USAGE_EXPORT, Lines, billing_day, charge, check_line_count
from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError, first_line
from aisoc_cost.ledger.bills import Bill


class _Result(Struct, rename={"dollars": "amount.value", "dollars_currency": "amount.currency"}):
    amount: dict[str, None] | Decimal | UnsetType | None = UNSET
    """OpenAI gives an object in dollars, and Anthropic a number of cents."""
    dollars: Decimal | None = None
    dollars_currency: str | None = None
    currency: str | None = None
    model: str | None = None
    line_item: str | None = None
    description: str | None = None

    def add_to(self, lines: Lines) -> str:
        """Returns the provider that writes amounts this way. A null amount states nothing, so it adds no line."""
        item = self.line_item or self.description or ""
        if self.amount is UNSET:
            raise UserError(f"a result has no `amount`, so {USAGE_EXPORT}")
        if isinstance(self.amount, Decimal):
            charge(lines, ANTHROPIC, self.amount, self.currency, self.model, item, per_usd=100)
            return ANTHROPIC
        if self.dollars is not None:
            charge(lines, OPENAI, self.dollars, self.dollars_currency, self.model, item)
        return OPENAI


class _Bucket(Struct):
    results: list[None] | None = None
    start_time: Annotated[int, msgspec.Meta(ge=0, le=10**11)] | None = None
    starting_at: datetime | None = None
    request_id: str | None = None

    def bill(self, lines: Lines, written_as: set[str]) -> Bill:
        if self.request_id:
            raise UserError("it is a gateway's spend log, not a provider's bill. Use `aisoc-cost import litellm`.")
        start = self.starting_at if self.start_time is None else clock.to_datetime(self.start_time * clock.SECOND)
        if start is None or self.results is None:
            raise UserError("an item of `data` lacks its start or its `results`. Save the cost report again.")
        provider = ANTHROPIC if self.start_time is None else OPENAI
        if written_as - {provider}:
            raise UserError(f"an `amount` is not as {provider} writes it. Save the cost report again.")
        return Bill(provider, billing_day(start), lines)


class _Page(Struct):
    data: list[None]
    has_more: bool = False
    next_page: str | None = None


class CostReport(Struct):
    bills: list[Bill]
    has_more: bool = False
    next_page: str | None = None


_KINDS: dict[str, type[_Page | _Bucket | _Result]] = {
    "": _Page,
    "data.item": _Bucket,
    "data.item.results.item": _Result,
}
_FIELDS = {name for kind in _KINDS.values() for name in kind.__struct_encode_fields__}
_MAX_PATH_LENGTH = 1_000
_CHUNK_BYTES, _MAX_VALUE_BYTES = 2_000, 20_000


def read_report(file: IO[bytes]) -> CostReport:
    """One page, or a list of them."""
    report, held = CostReport([]), 0
    lines: Lines = {}
    written_as: set[str] = set()
    for found in _objects(file):
        if isinstance(found, _Result):
            written_as.add(found.add_to(lines))
        elif isinstance(found, _Bucket):
            report.bills.append(found.bill(lines, written_as))
            held, lines, written_as = held + len(lines) + 1, {}, set()
        else:
            report.has_more, report.next_page = found.has_more, found.next_page
        check_line_count(held + len(lines))
    return report


def _objects(file: IO[bytes]) -> Iterator[_Page | _Bucket | _Result]:
    """Each object as it ends. A list or an object inside it is given empty, and that object's fields as `a.b`."""
    unfinished: list[tuple[str, dict[str, Any]]] = []
    try:
        for path, event, value in _events(file):
            if event == "map_key":
                continue
            if len(path) > _MAX_PATH_LENGTH:
                raise ValueError("it is nested too deeply")
            if kind := _KINDS.get(path.removeprefix("item").removeprefix(".")):
                if event == "start_map":
                    unfinished.append((path and f"{path}.", {}))
                elif event == "end_map":
                    yield msgspec.convert(unfinished.pop()[1], kind)
                elif path or not event.endswith("array"):
                    raise ValueError(f"`{path}` is not an object")
            elif unfinished and not event.startswith("end_"):
                parent, fields = unfinished[-1]
                if (name := path.removeprefix(parent)) in _FIELDS:
                    fields[name] = {} if event == "start_map" else [] if event == "start_array" else value
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        cause = first_line(error)[:100]
        raise UserError(f"it is not a cost report ({cause}). Save the provider's reply whole and unchanged.") from None


def _events(file: IO[bytes]) -> Iterator[tuple[str, str, Any]]:
    events, pending = ijson.sendable_list(), 0
    # Not the faster backend in C, which a damaged file can crash, and the server with it.
    parser = ijson.get_backend("python").parse_coro(events)
    try:
        while chunk := file.read(_CHUNK_BYTES):
            parser.send(chunk)
            pending = 0 if events else pending + len(chunk)
            if pending > _MAX_VALUE_BYTES:
                raise ValueError(f"a value is over {_MAX_VALUE_BYTES:,} bytes long")
            yield from events
            events.clear()
        parser.close()
        yield from events
    finally:
        # An unfinished parser would print an error when it is garbage collected.
        with suppress(ijson.JSONError, ValueError, ArithmeticError):
            parser.close()
