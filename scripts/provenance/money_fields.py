"""Each money field that the API sends has its qualifier, and each qualifier its money.

Every fraction counts as money unless its name gives another unit, so a new field cannot pass by its spelling.
`x_usd` or `x_cost_usd` must be one of:

- a number, beside the count `x_call_count` or a boolean `x_is_...`;
- an average (`avg_...`), which is nullable and has its sample beside it;
- one stated amount, such as a cap or a bill, which is nullable and whose description says what null means.
"""

from collections.abc import Iterator
from typing import Any

from provenance.source import Item, Source, expect, words

Schema = dict[str, Any]

_OTHER_UNITS = ("_ms", "_seconds", "_percent", "_ratio")
_MONEY_WORDS = {"usd", "nano", "cents", "dollars"}
_QUALIFYING_WORDS = {"measured", "estimated", "estimable", "imputed"}
_SAMPLE, _UNPRICED = "measured_run_count", "unpriced_call_count"
# AiSOC's names, which do not say what qualifies them.
_STEMS = {"total_cost_usd": "measured", "imputed_public_cost_usd": "imputed", "savings_usd": "imputed"}


def money_has_qualifier(source: Source) -> Iterator[Item]:
    for name, model in _replies(source.openapi).items():
        for field in _money(model):
            place, stem = source.place_on_wire(name, field), _stem(field)
            schema, beside = model["properties"][field], _counts_and_flags(model)
            nullable = "null" in _types(schema)
            if field.startswith("avg_"):
                yield expect(nullable, place, f"{name}.{field} is an average, so it must be null over nothing")
                yield expect(_SAMPLE in beside, place, f"{name}.{field} is an average with no {_SAMPLE} beside it")
            elif nullable:
                said = words(f"{schema.get('description')} {model.get('description')}")
                yield expect("null" in said, place, f"{name}.{field} has no count, so describe what its null means")
            else:
                qualified = any(_qualifies(other, field) for other in beside)
                yield expect(qualified, place, f"{name}.{field} has no {stem}_call_count or {stem}_is_... beside it")
            if stem == "measured":
                yield expect(_UNPRICED in beside, place, f"{name}.{field} has no {_UNPRICED} to say what it omits")


def qualifier_has_money(source: Source) -> Iterator[Item]:
    for name, model in _replies(source.openapi).items():
        money = _money(model)
        for field in _counts_and_flags(model):
            if field == _UNPRICED or words(field) & _QUALIFYING_WORDS:
                used = any(_qualifies(field, amount) for amount in money)
                used = used or (field == _UNPRICED and "measured" in map(_stem, money))
                yield expect(used, source.place_on_wire(name, field), f"{name}.{field} qualifies no money field")


def _stem(money: str) -> str:
    return _STEMS.get(money) or money.removesuffix("_usd").removesuffix("_cost")


def _qualifies(field: str, money: str) -> bool:
    if money.startswith("avg_"):
        return field == _SAMPLE
    return field == f"{_stem(money)}_call_count" or field.startswith(f"{_stem(money)}_is_")


def _money(model: Schema) -> list[str]:
    return [
        field
        for field, schema in model.get("properties", {}).items()
        if words(field) & _MONEY_WORDS or ("number" in _types(schema) and not field.endswith(_OTHER_UNITS))
    ]


def _counts_and_flags(model: Schema) -> list[str]:
    """Those that are always sent, and never null."""
    kinds = {field: model["properties"][field].get("type") for field in model.get("required", ())}
    return [field for field, kind in kinds.items() if kind == ("integer" if field.endswith("_count") else "boolean")]


def _types(schema: Schema) -> set[str]:
    return set(_values(schema, "type"))


def _values(node: object, key: str) -> Iterator[str]:
    """Every text under that key, at any depth."""
    if isinstance(node, dict):
        if isinstance(node.get(key), str):
            yield node[key]
        node = list(node.values())
    for inner in node if isinstance(node, list) else ():
        yield from _values(inner, key)


def _replies(openapi: Schema) -> dict[str, Schema]:
    """The models that any reply can hold. A request's money is the caller's own statement."""
    found: dict[str, Schema] = {}
    pending = [operation["responses"] for route in openapi["paths"].values() for operation in route.values()]
    while pending:
        for name in (reference.rpartition("/")[2] for reference in _values(pending.pop(), "$ref")):
            if name not in found:
                found[name] = openapi["components"]["schemas"][name]
                pending.append(found[name])
    return found
