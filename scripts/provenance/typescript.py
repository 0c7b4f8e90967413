"""The committed TypeScript types have the API's routes, models and fields, with the same types, and no others."""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from provenance.source import Item, Place, Source, expect

TYPES = "clients/typescript/api.d.ts"
_CURE = "run `npm run generate` in clients/typescript"
_TOKEN = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\])*"|\[\]|[\w$]+|\S', re.DOTALL)
_PUNCTUATION = {"components", '"schemas"', *"[]()|,:<>"}


class Member(NamedTuple):
    place: Place
    parts: frozenset[str]
    """What its type is made of, such as `number` and `null`, and `?` if it may be left out."""


# By `("paths", route, method)`, `(model,)` or `(model, field)`.
Side = dict[tuple[str, ...], Member]


def has_all_of_python(source: Source) -> Iterator[Item]:
    declared = _typescript(source)
    for name, (place, parts) in _python(source).items():
        if name in declared:
            theirs = declared[name].parts
            differs = f"{'.'.join(name)} is {sorted(parts)} here and {sorted(theirs)} in TypeScript: {_CURE}"
            yield expect(parts == theirs, place, differs)
        elif len(name) != 2 or name[:1] in declared:
            yield place, f"TypeScript lacks {'.'.join(name)}: {_CURE}"


def has_nothing_else(source: Source) -> Iterator[Item]:
    served = _python(source)
    for name, (place, _) in _typescript(source).items():
        yield expect(name in served, place, f"the API has no {'.'.join(name)}: {_CURE}")


def _python(source: Source) -> Side:
    side: Side = {}
    for route, operations in source.openapi["paths"].items():
        for method, operation in operations.items():
            parts = frozenset({"operations", json.dumps(operation["operationId"])})
            side["paths", route, method] = Member(source.place("api/app.py", "Api"), parts)
    for model, schema in source.openapi["components"]["schemas"].items():
        side[model,] = Member(source.place_on_wire(model), frozenset(_parts(schema)))
        for field, kind in schema.get("properties", {}).items():
            optional = () if field in schema.get("required", ()) else ("?",)
            side[model, field] = Member(source.place_on_wire(model, field), frozenset({*_parts(kind), *optional}))
    return side


def _parts(schema: dict[str, Any]) -> Iterator[str]:
    match schema:
        case {"$ref": reference}:
            yield json.dumps(reference.rpartition("/")[2])
        case {"anyOf": options}:
            yield from (part for option in options for part in _parts(option))
        case {"enum": values}:
            yield from map(json.dumps, values)
        case {"const": value}:
            yield json.dumps(value)
        case {"type": "array"}:
            yield from ("[]", *_parts(schema.get("items", {})))
        case _:
            yield {"integer": "number"}.get(kind := schema.get("type", "unknown"), kind)


def _typescript(source: Source) -> Side:
    text, line, seen = (source.root / TYPES).read_text("utf-8"), 1, 0
    tokens: deque[tuple[str, int]] = deque()
    for token in _TOKEN.finditer(text):
        line, seen = line + text.count("\n", seen, token.start()), token.start()
        if not token[0].startswith("/*"):
            tokens.append((token[0], line))
    members: Side = {}
    while tokens:
        if tokens.popleft()[0] == "interface":
            (name, _), _ = tokens.popleft(), tokens.popleft()
            members.update(_members(tokens, (name,)))
    routes = {name: one for name, one in members.items() if name[0] == "paths" and "operations" in one.parts}
    return routes | {
        name[2:]: one for name, one in members.items() if name[:2] == ("components", "schemas") and name[2:]
    }


def _members(tokens: deque[tuple[str, int]], owner: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Member]]:
    """Read an object type up to its closing brace. An index signature, `[key: string]: T`, is no member."""
    while (first := tokens.popleft())[0] != "}":
        name, parts = (*owner, first[0].strip('"')), set()
        while (token := tokens.popleft()[0]) != ";":
            if token == "{":
                yield from _members(tokens, name)
            parts.add("object" if token == "{" else token)
        if first[0] != "[":
            yield name, Member(Place(TYPES, first[1]), frozenset(parts - _PUNCTUATION))
