"""One checkout: its syntax trees, its running code, and places in it."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

PACKAGE = "src/aisoc_cost"


class Place(NamedTuple):
    path: str
    line: int


# A thing that was inspected, and what is wrong with it, if anything.
Item = tuple[Place, str | None]


def expect(holds: object, place: Place, fault: str) -> Item:
    return place, None if holds else fault


class Module:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text, self.tree = name, text, ast.parse(text, name)
        self.nodes = list(ast.walk(self.tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def at(self, node: ast.AST) -> Place:
        return Place(f"{PACKAGE}/{self.name}", getattr(node, "lineno", 1))

    def find(self, dotted: str) -> ast.stmt | None:
        """A class, function or assigned name, such as `PriceBook.estimate`."""
        node: Any = self.tree
        for name in dotted.split("."):
            node = next((one for one in getattr(node, "body", ()) if _defines(one) == name), None)
        return node if isinstance(node, ast.stmt) else None


_parse = lru_cache(maxsize=None)(Module)


class Source:
    def __init__(self, root: Path) -> None:
        """From here on, `import aisoc_cost` loads this checkout."""
        self.root, self.package = root, root / PACKAGE
        for name in [name for name in sys.modules if name.partition(".")[0] == "aisoc_cost"]:
            del sys.modules[name]
        sys.path.insert(0, str(self.package.parent))

    @cached_property
    def modules(self) -> dict[str, Module]:
        files = {path.relative_to(self.package).as_posix(): path for path in sorted(self.package.rglob("*.py"))}
        return {name: _parse(name, path.read_text("utf-8")) for name, path in files.items()}

    def nodes(self, folder: str = "") -> Iterator[tuple[Module, ast.AST]]:
        return ((one, node) for name, one in self.modules.items() if name.startswith(folder) for node in one.nodes)

    def place(self, file: str, dotted: str) -> Place:
        module = self.modules[file]
        return module.at(module.find(dotted) or module.tree)

    def place_of(self, code: Any) -> Place:
        """Where a function or class is defined."""
        return self.place(code.__module__.removeprefix("aisoc_cost.").replace(".", "/") + ".py", code.__qualname__)

    def place_on_wire(self, model: str, field: str = "") -> Place:
        """A field of an API model, or the model itself if it inherits the field."""
        modules = sorted(
            self.modules.values(), key=lambda module: not re.search("BaseModel|Shape|Figures", module.text)
        )
        for module in modules:
            if isinstance(found := module.find(model), ast.ClassDef):
                return module.at(module.find(f"{model}.{field}") or found)
        return self.place("server/api/app.py", "Api")

    @cached_property
    def openapi(self) -> dict[str, Any]:
        from aisoc_cost.server.api.app import Api

        return Api().openapi()


def last_name(node: ast.AST | None) -> str:
    """`c` for any of `c`, `a.b.c` and `a.c(d)`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def words_in(node: ast.AST) -> set[str]:
    """The words of every name in an expression."""
    return {word for inner in ast.walk(node) for word in words(last_name(inner))}


def text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _defines(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).strip("()")
    return last_name(node.target) if isinstance(node, ast.AnnAssign) else getattr(node, "name", "")
