"""No currency amount is printed except through the formatter, and the formatter consults the count."""

import ast
import inspect
import re
from collections.abc import Iterator
from typing import Any

import jinja2
from jinja2 import nodes as jinja

from provenance.source import PACKAGE, Item, Module, Place, Source, expect, last_name, text_of, words_in

_FORMATTER = "cost/wording.py"
# The formatter's functions for an amount that needs no count, such as a cap, and the sums that do need one.
_COUNTLESS = ("dollars", "roughly", "stated", "moved")
_SUMS = ("measured_nano", "estimated_nano", "list_nano", "savings_nano")
_CONVERSIONS = ("to_wire", "to_decimal", "optional_usd")
_ARITHMETIC = (*_CONVERSIONS, "abs", "round", "sum", "min", "max", "int", "float", "Decimal")
_PRINTERS = ("str", "repr", "format", "print", "echo", "render")
# A currency sign before a figure, or before the place where one will go.
_SIGN = re.compile(r"(\$|&#36;|&dollar;) ?(\d|\{[\d:}]|%|\Z)")
_RAW, _OWN_SIGN = "{} can be printed without the formatter", "a currency sign is written outside the formatter"


def only_through_formatter(source: Source) -> Iterator[Item]:
    money = _Money(source)
    templates = sorted(source.package.rglob("*.html"))
    yield expect(templates, Place(PACKAGE, 1), "found no template to inspect")
    for path in templates:
        tree = jinja2.Environment().parse(path.read_text("utf-8"))
        yield from _in_template(path.relative_to(source.root).as_posix(), tree, tree, money)
    for module, node in source.nodes():
        if module.name == _FORMATTER:
            continue
        if "$" in text_of(node):
            yield expect(not _is_a_sign(module, node), module.at(node), _OWN_SIGN)
        elif money.is_read_by(node):
            for use in _uses(module, node, set()):
                fine = _is_kept_from_print(module, use, last_name(node), money)
                yield expect(fine, module.at(use), _RAW.format(last_name(node)))


def _uses(module: Module, amount: ast.AST, followed: set[str]) -> Iterator[ast.AST]:
    """The amount itself, and each use of a local variable that it is put in, whatever that is called."""
    yield amount
    user = module.parents[_outermost(module, amount)]
    if isinstance(user, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
        target = user.targets[0] if isinstance(user, ast.Assign) else user.target
        if isinstance(target, ast.Tuple) and isinstance(user.value, ast.Tuple):
            pairs = zip(target.elts, user.value.elts, strict=False)
            target = next((name for name, value in pairs if amount in ast.walk(value)), target)
        if isinstance(target, ast.Name) and target.id not in followed:
            owner: ast.AST = user
            while not isinstance(owner, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
                owner = module.parents[owner]
            for use in ast.walk(owner):
                if isinstance(use, ast.Name) and use.id == target.id and isinstance(use.ctx, ast.Load):
                    yield from _uses(module, use, followed | {target.id})


def _outermost(module: Module, node: ast.AST) -> ast.AST:
    user = module.parents[node]
    # One amount divided by another is a ratio, and no longer money.
    is_ratio = isinstance(user, ast.BinOp) and isinstance(user.op, ast.Div) and _has_unit(last_name(user.right))
    return _outermost(module, user) if _passes_on(user, node) and not is_ratio else node


class _Money:
    """The names that hold money: those that end in its unit, and fields and properties of the type `NanoUsd`."""

    def __init__(self, source: Source) -> None:
        self._typed: set[str] = set()
        self.takers: set[str] = set()
        """Functions with a parameter of that type, inside which the amount is followed further."""
        for module, node in source.nodes():
            if isinstance(node, ast.FunctionDef) and any(_is_nano(one.annotation) for one in node.args.args):
                self.takers.add(node.name)
            if isinstance(node, ast.AnnAssign) and _is_nano(node.annotation):
                if isinstance(module.parents[node], ast.ClassDef):
                    self._typed.add(last_name(node.target))
            elif isinstance(node, ast.FunctionDef) and node.decorator_list and _is_nano(node.returns):
                self._typed.add(node.name)

    def __contains__(self, name: str) -> bool:
        return _has_unit(name) or name in self._typed

    def is_read_by(self, node: ast.AST) -> bool:
        match node:
            case ast.Attribute(_, name, ast.Load()):
                return name in self
            case ast.Name(name, ast.Load()):
                return _has_unit(name)
        return False


def _has_unit(name: str) -> bool:
    return name.rpartition("_")[2] in ("nano", "usd")


def _is_nano(annotation: ast.expr | None) -> bool:
    return last_name(annotation.left if isinstance(annotation, ast.BinOp) else annotation) == "NanoUsd"


def _in_template(path: str, node: jinja.Node, user: jinja.Node, money: _Money) -> Iterator[Item]:
    """A template may compare an amount, or hand it to the formatter, and do nothing else with it."""
    place, name = Place(path, node.lineno or 1), ""
    match node:
        case jinja.TemplateData(data=text) | jinja.Const(value=str(text)) if sign := _SIGN.search(text):
            yield Place(path, place.line + text.count("\n", 0, sign.start())), _OWN_SIGN
        # A constant is a name in `totals["measured_nano"]` and `map(attribute="measured_nano")`.
        case jinja.Const(value=str(text)) if "_" in text and text.isidentifier():
            name = text
        case jinja.Getattr() | jinja.Name(ctx="load"):
            name = node.attr if isinstance(node, jinja.Getattr) else node.name
    if name in money:
        match user:
            case jinja.Call(node=jinja.Getattr(node=jinja.Name(name="wording"), attr=function)):
                fine = not (function in _COUNTLESS and name in _SUMS)
            case _:
                fine = isinstance(user, jinja.Compare | jinja.Operand | jinja.Test | jinja.Not)
                fine = fine or getattr(user, "test", None) is node
        yield expect(fine, place, _RAW.format(name) + ", or without its count")
    for child in node.iter_child_nodes():
        yield from _in_template(path, child, node, money)


def _is_a_sign(module: Module, node: ast.AST) -> bool:
    """The text is filled in or joined to a value, which a pattern that ends in `$` is not."""
    user = module.parents[node]
    if isinstance(user, ast.JoinedStr):
        return text_of(node).rstrip().endswith("$") and node is not user.values[-1]
    built = isinstance(user, ast.BinOp) or last_name(user) == "format"
    return bool(_SIGN.search(text_of(node))) and (built or (_prints(module) and not isinstance(user, ast.Expr)))


def _prints(module: Module) -> bool:
    return module.name.startswith(("reports/exports/", "cli/"))


def _is_kept_from_print(module: Module, amount: ast.AST, name: str, money: _Money) -> bool:
    """Nowhere is an amount put into text. In an export or a command it is only compared, renamed or handed on."""
    node, user = amount, module.parents[amount]
    while _passes_on(user, node):
        if last_name(user) == "to_wire" and _is_under_a_count(module, user):
            return True  # A number for a program, such as Prometheus.
        node, user = user, module.parents[user]
    call = module.parents[user] if isinstance(user, ast.keyword) else user
    if isinstance(call, ast.Call) and last_name(call) in _COUNTLESS:
        return name not in _SUMS or _is_under_a_count(module, call)
    if not _prints(module) and ast.unparse(module.parents[user]) == f"f'{{{last_name(amount)}:f}}'":
        return True  # A Decimal's digits and nothing else, which is how a rate goes on the wire.
    if isinstance(user, ast.FormattedValue | ast.BinOp) or last_name(call) in _PRINTERS:
        return False
    if not _prints(module) or isinstance(user, ast.Compare | ast.If | ast.IfExp | ast.While):
        return True
    if isinstance(call, ast.Call):
        return last_name(call) in money.takers or last_name(getattr(call.func, "value", None)) == "wording"
    return isinstance(user, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr)


def _passes_on(user: ast.AST, node: ast.AST) -> bool:
    """The value of `user` is still the amount, or holds it."""
    match user:
        case ast.Call():
            return last_name(user) in _ARITHMETIC
        case ast.IfExp(test):
            return node is not test
        case ast.BinOp(left):
            return not text_of(left)
    return isinstance(user, ast.BoolOp | ast.UnaryOp | ast.Tuple | ast.GeneratorExp)


def _is_under_a_count(module: Module, node: ast.AST) -> bool:
    above = module.parents.get(node)
    if isinstance(above, ast.If | ast.IfExp) and "count" in words_in(above.test):
        return True
    return above is not None and _is_under_a_count(module, above)


def formatter_consults_count(source: Source) -> Iterator[Item]:
    """Run every function that takes a count, on an amount whose count is zero, and the reverse."""
    from aisoc_cost.cost import wording
    from aisoc_cost.cost.totals import Average, Totals

    nano = 770_000_000
    for name, function in inspect.getmembers(wording, inspect.isfunction):
        parameters = [one for one in inspect.signature(function).parameters.values() if one.default is one.empty]
        kinds = [one.name if one.name in ("nano", "count") else one.annotation for one in parameters]
        takes_a_count = {Totals, Average} & {*kinds} or {"nano", "count"} <= {*kinds}
        # Between two sums, an amount can move while its count does not.
        is_change = any(one.name == "change" for one in parameters)
        if function.__module__ != wording.__name__ or not takes_a_count or is_change:
            continue
        for totals in (
            Totals(measured_nano=nano, estimated_nano=nano, unpriced_count=1),
            Totals(measured_count=1, estimated_nano=nano),
            Totals(measured_nano=nano, estimated_count=1),
        ):
            given: dict[Any, Any] = {Totals: totals, Average: Average(nano, 0), "nano": nano, "count": 0, str: ""}
            shown = str(function(*(given.get(kind, False) for kind in kinds)))
            counted = Totals in kinds and not totals.unpriced_count
            fine = "0.77" not in shown and (counted or "$" not in shown)
            yield expect(fine, source.place_of(function), f"{name} gives {shown!r} for an amount with a count of 0")
    for totals, right in (
        (Totals(unpriced_count=1), "—"),
        (Totals(measured_count=1), "$0.00"),
        (Totals(estimated_nano=nano, estimated_count=1), "~$0.77"),
    ):
        shown = wording.display(totals).amount
        yield expect(shown == right, source.place_of(wording.display), f"display gives {shown} where {right} is right")
