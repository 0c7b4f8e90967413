"""The gateway's two headers that carry a call's total are read, and no other that only looks like them."""

from collections.abc import Iterator

from provenance.source import Item, Source, expect, text_of

_CHARGES = "dialects/charges.py"
_PREFIX = "x-litellm-response-cost"
_TOTALS = (_PREFIX, f"{_PREFIX}-original")
_PARTS = ("input", "output", "cache-read", "cache-creation", "tool-usage", "discount-amount", "margin-amount")
_OTHERS = (*(f"{_PREFIX}-{part}" for part in (*_PARTS, "margin-percent", "original-next")), "x-litellm-key-spend")


def totals_are_read(source: Source) -> Iterator[Item]:
    reading = source.place(_CHARGES, "header_report")
    for index, header in enumerate(_TOTALS):
        outranked = dict.fromkeys(_TOTALS[index + 1 :], "2")
        yield expect(_read(outranked | {header: "1"}) == 10**9, reading, f"{header} is not read as the call's cost")


def others_are_not(source: Source) -> Iterator[Item]:
    reading = source.place(_CHARGES, "header_report")
    for header in _OTHERS:
        yield expect(_read({header: "1"}) is None, reading, f"{header} is read as the call's cost")
    # With the names in one place, nothing else can read one, or match by their prefix.
    for module, node in source.nodes():
        if (name := text_of(node).lower()).startswith(_PREFIX.removesuffix("-cost")) and "-duration" not in name:
            yield expect(module.name == _CHARGES, module.at(node), f"{name} is named outside {_CHARGES}")


def _read(headers: dict[str, str]) -> int | None:
    from aisoc_cost.dialects import chat
    from aisoc_cost.dialects.reader import ReplyReader
    from aisoc_cost.prices.book import sample_call

    reader = ReplyReader(chat.API, 200, {"content-type": "application/json", **headers})
    reader.feed(b"{}")
    reader.finish()
    return reader.evidence(sample_call(None), 0).reported_nano
