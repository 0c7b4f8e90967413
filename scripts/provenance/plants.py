"""The self-test: each fault is added to a copy of the real source, and its check must name that file and line."""

import ast
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from provenance.rules import CHECKS, faults
from provenance.source import PACKAGE, Module, Source


class Plant(NamedTuple):
    file: str
    code: str
    inside: str = ""
    """The function or class whose body it opens. By default it goes last."""

    @property
    def path(self) -> str:
        return f"{PACKAGE}/{self.file}"

    def added_to(self, text: str) -> tuple[str, range] | None:
        """The faulty file and the lines at which the fault may be reported, or None if its place has gone."""
        lines, indent = text.splitlines(keepends=True), 0
        first = after = len(lines)
        if self.inside:
            owner = Module(self.file, text).find(self.inside)
            if not isinstance(owner, ast.FunctionDef | ast.ClassDef):
                return None
            first, after, indent = owner.lineno - 1, owner.body[0].lineno - 1, owner.body[0].col_offset
        lines.insert(after, textwrap.indent(self.code, " " * indent) + "\n")
        return "".join(lines), range(first + 1, after + self.code.count("\n") + 2)


_PAGE, _BOOK, _CHARGES = "server/console/templates/dashboard.html", "prices/book.py", "dialects/charges.py"
_MIGRATION = "ledger/migrations/versions/0001_first_schema.py"

_BY_CHECK = {
    "wire/money-has-qualifier": [
        Plant("reports/shapes/dashboard.py", "wasted_usd: float", "Headline"),
        Plant("reports/shapes/dashboard.py", "overspend: float | None", "Headline"),
        Plant("cost/figures.py", "avg_cost_per_day_usd: float | None", "PeriodShape"),
    ],
    "wire/qualifier-has-money": [
        Plant("cost/figures.py", "estimated_call_count: int", "PeriodShape"),
        Plant("reports/shapes/dashboard.py", "rebate_is_estimable: bool", "ByokSavings"),
    ],
    "columns/written-is-migrated": [
        Plant("ledger/runs.py", "def planted():\n    return update(runs).values(guess_nano=1)"),
        Plant("ledger/schema/calls.py", 'guesses = Table("guesses", metadata, Column("guess_nano", BigInteger))'),
    ],
    "columns/migrated-is-written": [
        Plant(_MIGRATION, 'op.create_table("guesses", sa.Column("guess_nano", sa.BigInteger()))', "upgrade"),
        Plant(_MIGRATION, 'op.create_table("guesses", sa.Column("measured_count", sa.BigInteger()))', "upgrade"),
    ],
    "prices/no-fallback-rate": [
        Plant("prices/card.py", 'self.rates.get("input", Decimal("0.001"))', "Card.charge"),
        Plant(_BOOK, "card = self.card(call) or DEFAULT_CARD", "PriceBook.estimate"),
        Plant(_BOOK, "def planted(table, model):\n    return table.get(model, (0.001, 0.002))"),
        Plant(_BOOK, "def planted(known, name):\n    if name not in known:\n        return Decimal('0.002')"),
        Plant("budgets/holds.py", "def planted(table, model):\n    return table.get(model, (0.001, 0.002))"),
        Plant("budgets/holds.py", "def planted(rates, kind):\n    return rates[kind] if kind in rates else 0"),
    ],
    "prices/unknown-gets-none": [
        Plant(_BOOK, 'call = replace(call, resolved_model="openai/gpt-4o")', "PriceBook.estimate"),
        Plant(_BOOK, "return 1", "PriceBook.floor"),
        Plant("prices/card.py", "used = {kind: used[kind] for kind in used if kind in self.rates}", "Card.charge"),
        Plant("budgets/holds.py", 'hosted = (Deployment("openai/gpt-4o"),)', "Holds.of"),
    ],
    "aliases/none-is-a-key": [
        Plant(_BOOK, 'PLANTED = {"aisoc-triage": (0.001, 0.002)}'),
        Plant("prices/published.py", 'return PriceList("", {"openai/aisoc-hunt": []}, {})', "bundled"),
    ],
    "aliases/each-is-refused": [
        Plant(_BOOK, 'if model == "aisoc-nl":\n    return (model,)', "price_keys"),
        Plant("prices/own.py", "return Card(OPERATOR, self.model, {})", "NewPrice.card"),
    ],
    "headers/totals-are-read": [
        Plant(_CHARGES, "return gateway_report(headers.get(COST_HEADERS[0]))", "header_report"),
        Plant(_CHARGES, "return gateway_report(headers.get(COST_HEADERS[1]))", "header_report"),
    ],
    "headers/others-are-not": [
        Plant(_CHARGES, "if any(h.startswith(COST_HEADERS) for h in headers): return Report(1)", "header_report"),
        Plant("server/proxy/app.py", 'def planted(headers):\n    return headers.get("x-litellm-response-cost-input")'),
    ],
    "printing/only-through-formatter": [
        Plant(_PAGE, '{{ "%.2f" | format(overall.totals.measured_nano / 1e9) }}'),
        Plant(_PAGE, "<td>${{ amount }}</td>"),
        Plant(_PAGE, "{{ wording.dollars(overall.totals.measured_nano) }}"),
        Plant("reports/exports/calls.py", "def planted(call):\n    return [call.totals.measured_nano / 1e9]"),
        Plant("reports/exports/metrics.py", "def planted(totals):\n    return to_wire(totals.estimated_nano)"),
        Plant("reports/exports/summary.py", "def planted(run):\n    return wording.dollars(run.totals.measured_nano)"),
        Plant("ledger/runs.py", 'def planted(run):\n    x = run.measured_nano / 1e9\n    return f"{x:.2f}"'),
        Plant("ledger/runs.py", "def planted(run):\n    x, y = 1, run.estimated_nano\n    z = y\n    return str(z)"),
        Plant("cli/reports.py", 'def planted(amount):\n    typer.echo(f"${amount:.2f}")'),
        Plant("budgets/watch.py", 'def planted(caps):\n    return f"{caps.soft_usd} dollars"'),
    ],
    "printing/formatter-consults-count": [
        Plant("cost/wording.py", 'return Display(dollars(totals.measured_nano), "")', "measured"),
        Plant("cost/wording.py", "count = 1", "exact"),
        Plant("cost/wording.py", "if not totals.measured_nano:\n    return unpriced(totals)", "display"),
        Plant("cost/wording.py", "def planted(totals: Totals) -> str:\n    return roughly(totals.estimated_nano)"),
    ],
}
PLANTS = [(name, plant) for name, plants in _BY_CHECK.items() for plant in plants]


def missed(root: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copytree(root / PACKAGE, copy / PACKAGE)
        source = Source(copy)
        before = {name: set(check(source)) for name, check in CHECKS.items()}
        for name, items in before.items():
            if not items:
                yield from faults(name, [])
            if not _BY_CHECK.get(name):
                yield f"{name}: no fault is planted for it"
        # Bytecode of a faulty file could outlive the fault.
        sys.dont_write_bytecode = True
        for name, plant in PLANTS:
            file = copy / plant.path
            if not (faulty := file.exists() and plant.added_to(file.read_text("utf-8"))):
                yield f"{plant.path}: {name}: nowhere to plant {plant.code!r}, since {plant.inside or 'it'} has gone"
                continue
            text, lines = faulty
            file.write_text(text, "utf-8")
            known = {(place.path, fault) for place, fault in before[name]}
            new = [place for place, fault in CHECKS[name](Source(copy)) if fault and (place.path, fault) not in known]
            if not any(place.path == plant.path and place.line in lines for place in new):
                yield f"{plant.path}:{lines[0]}: {name}: missed {plant.code!r}"
            shutil.copy2(root / plant.path, file)
