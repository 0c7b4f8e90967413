"""`savings`."""

from typing import Annotated, Any

import typer

from aisoc_cost.cli.common import (
    AsJson,
    CallFilters,
    CurrentSettings,
    Days,
    InTenant,
    print_json,
    print_table,
    printable,
)
from aisoc_cost.cost import wording
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.savings import report, what_if
from aisoc_cost.savings.shapes import CostSavings, Finding, WhatIf


def savings(
    who: InTenant,
    settings: CurrentSettings,
    asked: Days,
    filters: CallFilters,
    as_model: Annotated[str | None, typer.Option(help="Price the same tokens on this model instead.")] = None,
    as_tier: Annotated[str | None, typer.Option(help="Price the same tokens at this tier instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the waste in a period's calls, and the change that would end each. The period is 30 days by default."""
    if as_model or as_tier:
        (print_json if as_json else _what_if)(what_if.of(who, asked, filters, PriceBooks(), as_model, as_tier))
    else:
        (print_json if as_json else _savings)(report.of(who, asked, filters, PriceBooks(), settings))


def _say(*lines: str) -> None:
    typer.echo("\n".join(map(printable, lines)))


def _savings(found: CostSavings) -> None:
    _say(f"Savings, {found.period.label}", found.summary, "")
    for number, finding in enumerate(found.findings, 1):
        _finding(number, finding)
    if found.list_price.is_known:
        parts = [(name, wording.percent(share), one.display.amount) for name, share, one in found.list_price.parts()]
        print_table(("Where the list price goes", "Share", "List price"), parts)
        _say(f"Caching has saved {found.saved_by_caching.display.amount}, net of its writes.")
    _say(*found.blind_spots)


def _finding(number: int, finding: Finding) -> None:
    _say(f"{number}. {finding.title}: {finding.whose}", f"{finding.saving.display.amount}, {finding.how_sure}.")
    _say(finding.fix)
    lines = [
        (line.what, f"{line.tokens:,}" if line.tokens else "", line.rate or "", line.amount.display.amount)
        for line in finding.arithmetic
    ]
    print_table((f"Over {wording.counted(finding.saving.estimated_call_count)}", "Tokens", "Rate", "Saving"), lines)
    weeks = (f"{wording.day(week.first)} {week.per_call.amount}" for week in finding.weeks)
    _say(f"Waste for each call, by week: {' · '.join(weeks)}", "")


def _what_if(found: WhatIf) -> None:
    _say(f"What if, {found.period.label}", found.summary)
    rows: list[tuple[str, Any]] = [
        ("Would have cost", found.would_cost.display),
        ("Did cost", wording.display(found.actual)),
    ]
    rows += [(f"Counted apart. {part.explanation}", part.display) for part in found.left_out]
    print_table(("", "Amount", "Basis"), [(name, one.amount, one.note) for name, one in rows])
    _say(*found.warnings)
