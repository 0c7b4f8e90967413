"""A price is found by a concrete model's name or not at all: there is no fallback rate, and no alias has one."""

import ast
from collections.abc import Iterator
from decimal import Decimal

from msgspec.structs import replace

from provenance.source import Item, Source, expect, last_name, text_of, words_in

_PRICE_WORDS = {"rate", "rates", "price", "prices", "card", "cards", "estimate"}
_PRICE_TYPES = ("Decimal", "Card", "Price", "Estimated")
_KNOWN = "openai/gpt-4o-mini"
# A new model, one that only starts like a known one, and a known name at another provider.
_UNKNOWN = ("openai/no-such-model", "no-such-model", f"{_KNOWN}-no-such-tuning", "no-such-provider/gpt-4o-mini")


def no_fallback_rate(source: Source) -> Iterator[Item]:
    for module, node in source.nodes():
        for look_up, fallback in _fallbacks(node):
            # A table may be called anything, so a look-up by model that gives a fraction is suspect too.
            if words_in(look_up) & _PRICE_WORDS or ("model" in words_in(node) and _holds_a_rate(fallback)):
                fault = f"a price look-up falls back to {ast.unparse(fallback)}"
                yield expect(not _is_a_rate(fallback), module.at(fallback), fault)
        # However it would be reached, a rate that is written among the prices did not come from the list.
        if module.name.startswith("prices/") and _is_a_written_rate(node):
            is_bound = module.parents[module.parents[node]] is module.find("LOWEST_RATE, HIGHEST_RATE")
            yield expect(is_bound, module.at(node), f"the rate {ast.unparse(node)} is written in the source")


def _is_a_written_rate(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and last_name(node) == "Decimal":
        return all(isinstance(one, ast.Constant) for one in node.args)
    return isinstance(node, ast.Constant) and isinstance(node.value, float)


def _fallbacks(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each expression that may find nothing, with what is then used in its place."""
    match node:
        case ast.BoolOp(ast.Or(), [first, *others]):
            yield from ((first, other) for other in others)
        case ast.IfExp(_, one, other):
            yield from ((one, other), (other, one))
        case ast.Call(ast.Attribute(table, "get" | "pop" | "setdefault"), [_, default]):
            yield table, default
        case ast.Call(ast.Name("next"), [found, default]):
            yield found, default
        case ast.Call(ast.Name("max" | "min"), [found], [ast.keyword("default", default)]):
            # The highest of no rates is zero, which prices nothing.
            if ast.unparse(default) != "0":
                yield found, default


def _is_a_rate(node: ast.expr) -> bool:
    """It is a rate that is written in the source, zero included, and so did not come from the model's name."""
    match node:
        case ast.Constant(value):
            return type(value) in (int, float)
        case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
            return any(map(_is_a_rate, parts))
        case ast.BinOp(left, _, right):
            return _is_a_rate(left) and _is_a_rate(right)
        case ast.Subscript(_, key):
            return bool(text_of(key))
        case ast.Call():
            return last_name(node) in _PRICE_TYPES
    return last_name(node).isupper() and not (isinstance(node, ast.Attribute) and last_name(node.value).istitle())


def unknown_gets_none(source: Source) -> Iterator[Item]:
    from aisoc_cost.budgets.holds import Holds
    from aisoc_cost.cost.classify import classify
    from aisoc_cost.cost.models import SelfHosted
    from aisoc_cost.cost.states import NotMeasured
    from aisoc_cost.cost.usage import Usage
    from aisoc_cost.dialects.size import Size
    from aisoc_cost.prices.book import PriceBook, sample_call
    from aisoc_cost.prices.card import Card
    from aisoc_cost.prices.published import bundled
    from aisoc_cost.routing.catalog import Deployment

    book = PriceBook(bundled())
    # The known model shows that each of these can find a price at all.
    for model in (_KNOWN, *_UNKNOWN):
        call = replace(sample_call(model), usage=Usage(1_000, 1_000))
        for code, priced in (
            (PriceBook.estimate, book.estimate(call) is not None),
            (PriceBook.floor, book.floor(call) is not None),
            (PriceBook.cards, bool(book.cards(call))),
            (classify, not isinstance(classify(call, book, SelfHosted()), NotMeasured)),
            (Holds.of, Holds().of(1, "", (Deployment(model),), Size(text_bytes=1), book).priced),
        ):
            fault = f"{code.__qualname__} gives {model} {'a' if priced else 'no'} price"
            yield expect(priced == (model == _KNOWN), source.place_of(code), fault)
    partial = Card("", _KNOWN, {"input": Decimal(1)}).charge({"input": 1000, "output": 1000})
    yield expect(partial is None, source.place_of(Card.charge), "a kind of token that has no rate is given a price")


def no_alias_is_a_key(source: Source) -> Iterator[Item]:
    from aisoc_cost.cost.models import ALIAS_PREFIX
    from aisoc_cost.prices.published import bundled

    published, place = bundled(), source.place_of(bundled)
    for key in {*published.names, *published.cards}:
        yield expect(ALIAS_PREFIX not in key, place, f"the price list has the alias {key}")
    for module, node in source.nodes():
        keys: list[ast.expr | None] = []
        if isinstance(node, ast.Dict):
            keys = [key for key, value in zip(node.keys, node.values, strict=True) if _holds_a_rate(value)]
        elif isinstance(node, ast.Call) and last_name(node) in ("Card", "Price", "NewPrice"):
            keys = [*node.args[1:2], *(one.value for one in node.keywords if one.arg == "model")]
        for written in filter(None, keys):
            alias = any(ALIAS_PREFIX in text_of(one) or last_name(one) == "ALIAS_PREFIX" for one in ast.walk(written))
            yield expect(not alias, module.at(written), f"the alias {ast.unparse(written)} is given a price")


def _holds_a_rate(value: ast.expr) -> bool:
    """A whole number beside an alias is a weight or a count of tokens."""
    return any(
        isinstance(node.value, float) if isinstance(node, ast.Constant) else last_name(node) in _PRICE_TYPES
        for node in ast.walk(value)
    )


def each_alias_is_refused(source: Source) -> Iterator[Item]:
    from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
    from aisoc_cost.errors import UserError
    from aisoc_cost.prices.book import PriceBook, price_keys, sample_call
    from aisoc_cost.prices.card import Card
    from aisoc_cost.prices.own import NewPrice
    from aisoc_cost.prices.published import PriceList

    rates = {"input": Decimal(1), "output": Decimal(1)}

    def can_be_set(name: str) -> bool:
        try:
            NewPrice.model_validate({"model": name, **rates}).card()
        except UserError:
            return False
        return True

    def is_priced_if_stored(name: str) -> bool:
        key = name.lower()
        card = Card("", key, rates)
        return PriceBook(PriceList("", {key: [card]}, {key: key}), [card]).estimate(sample_call(name)) is not None

    aliases = [ALIAS_PREFIX + role for role in ROLES]
    for name in (_KNOWN, *(one for alias in aliases for one in (alias, alias.upper(), f"openai/{alias}"))):
        for code, taken in (
            (price_keys, bool(price_keys(name))),
            (NewPrice.card, can_be_set(name)),
            (PriceBook.estimate, is_priced_if_stored(name)),
        ):
            fault = f"{code.__qualname__} {'takes' if taken else 'refuses'} {name} as a price key"
            yield expect(taken == (name == _KNOWN), source.place_of(code), fault)
