"""`report`."""

from collections.abc import Sequence
from typing import Annotated

import typer
from msgspec.structs import astuple

from aisoc_cost.cli.common import (
    AsJson,
    CallFilters,
    CurrentSettings,
    Days,
    Operator,
    TenantName,
    enter,
    print_json,
    print_table,
    printable,
)
from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import Filters, parse_group_by
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports import breakdown, change, dashboard


def report(
    operator: Operator,
    settings: CurrentSettings,
    tenant: TenantName,
    asked: Days,
    filters: CallFilters,
    by: Annotated[
        list[str] | None, typer.Option(help="A dimension to group by, such as user, tag:team or day.")
    ] = None,
    why: Annotated[bool, typer.Option("--why", help="Say why spend changed from the period before.")] = False,
    against_month: Annotated[str | None, typer.Option(help="With --why, the month to compare with.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most groups to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Print the dashboard's figures, or with --by or a filter, who spent what. The period is 30 days by default."""
    group_by = parse_group_by(by or ())
    compares_tenants = not tenant and "tenant" in group_by and not (why or against_month)
    who = operator if compares_tenants else enter(operator, tenant)
    if why or against_month:
        _change(who, asked, filters, against_month, as_json)
    elif group_by or filters:
        _breakdown(who, asked, filters, group_by, limit, as_json)
    else:
        _dashboard(who, asked, settings.byok_reference_model, limit, as_json)


def _breakdown(
    who: Principal, asked: PeriodRequest, filters: Filters, group_by: Sequence[str], limit: int, as_json: bool
) -> None:
    found = breakdown.of(who, asked, filters, group_by, limit)
    if as_json:
        return print_json(found)

    def label(group: breakdown.GroupSum, dimension: str) -> str:
        value = group.by[dimension]
        return f"{group.key_name} ({value})" if dimension == "key" and group.key_name else value or "(none)"

    def row(labels: list[str], totals: Totals) -> list[str]:
        cached = wording.DASH if totals.cached_share is None else f"{totals.cached_share:.0%}"
        padding = [""] * (len(group_by) - len(labels))
        return [*labels, *padding, f"{totals.calls:,}", f"{totals.tokens:,}", cached, *_cost(totals)]

    rows = [row([label(one, dimension) for dimension in group_by], one.totals) for one in found.groups]
    if more := found.group_count - len(found.groups):
        rows.append(row([f"({more:,} more)"], found.rest))
    header = [*(group_by or [""]), "Calls", "Tokens", "Input cached", "Cost", "Basis"]
    return print_table(header, [*rows, row(["Total"], found.total)], f"LLM cost, {found.period.heading}")


def _change(who: Principal, asked: PeriodRequest, filters: Filters, month: str | None, as_json: bool) -> None:
    found = change.of(who, asked, PeriodRequest(month=month), filters, PriceBooks())
    if as_json:
        return print_json(found)
    rows = [*((name, part) for name, _, part in found.shown_parts), ("In all", found.change.totals)]
    movers = [(f"{name} {value}", one.totals) for one in found.movers for name, value in one.by.items()]
    typer.echo(f"{found.period.heading}, against {found.against.label}\n{printable(found.summary)}")
    for heading, table in (("Cause", rows), ("Moved most", movers)):
        if table:
            cells = [(name, *(" ".join(astuple(one)).strip() for one in wording.changes(part))) for name, part in table]
            print_table((heading, "Measured", "Estimated", "Not measured"), cells)
    return None


def _dashboard(who: Principal, asked: PeriodRequest, reference: str | None, limit: int, as_json: bool) -> None:
    board = dashboard.of(who, asked, PriceBooks(), reference, limit)
    if as_json:
        from aisoc_cost.reports.shapes.dashboard import CostDashboard

        return print_json(CostDashboard.of(board))
    overall = board.overall
    headline = {
        "Measured": wording.measured(overall.totals),
        "Estimated": wording.estimated(overall.totals),
        "Not measured": wording.not_measured(overall.totals),
    }
    if overall.runs:
        headline["Cost per run"] = dashboard.cost_per_run(who, board.period, overall)
    if board.has_byok:
        headline["BYOK savings"] = wording.imputed(overall.imputed.savings_nano, overall.imputed.count)
    if (plans := board.subscriptions).count:
        headline["Subscriptions at list price"] = wording.imputed(plans.list_nano, plans.count)
    models = [
        (one.name, resolved or "", *_cost(totals))
        for one in board.models
        for resolved, totals in (*one.resolved, ("(others)", one.other_resolved))
        if totals.calls
    ]
    if more := board.model_count - len(board.models):
        models.append((f"({more:,} more)", "", *_cost(board.other_models)))
    tables: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
        f"LLM cost, {board.period.heading}": (
            ("Figure", "Amount", "Basis"),
            [(name, shown.amount, shown.note) for name, shown in headline.items()],
        ),
        "By model": (("Model", "Resolved to", "Cost", "Basis"), models),
        "Top cases": (
            ("Case", "Runs", "Cost", "Basis"),
            [(case.case_id, case.runs, *_cost(case.totals)) for case in board.cases],
        ),
        "Not measured": (
            ("Model", "Resolved to", "Calls", "Reason"),
            [(gap.model, gap.resolved_model or "", f"{gap.totals.calls:,}", gap.reason) for gap in board.gaps],
        ),
    }
    for title, (header, rows) in tables.items():
        if rows:
            print_table(header, rows, title)
    return None


def _cost(totals: Totals) -> tuple[str, str]:
    shown = wording.display(totals)
    return shown.amount, shown.note
