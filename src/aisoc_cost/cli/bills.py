"""`bills` and `reconcile`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from aisoc_cost.bills import MAX_WINDOW_DAYS
from aisoc_cost.cli.common import (
    AsJson,
    DataDir,
    Opened,
    TenantName,
    WindowDays,
    group,
    open_tenant,
    print_table,
    printable,
)

if TYPE_CHECKING:
    from aisoc_cost.ledger.bills import Bill

GAPS_EXPLAINED = 3

app = typer.Typer()
bills = group("bills", "Bring in what OpenAI and Anthropic billed.")
app.add_typer(bills)


@bills.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(help="Cost exports, as CSV or JSON.", readable=False)],
    tenant: TenantName,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="For dates such as 03/04/2026.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Store all of the files, or none. A day that is already held is replaced."""
    from aisoc_cost.bills.files import read_file

    found = ((repr(str(path)), bill) for path in files for bill in read_file(path, date_order))
    _store(open_tenant(data_dir, tenant), found)


@bills.command("fetch")
def fetch_bills(
    tenant: TenantName,
    provider: Annotated[Literal["openai", "anthropic"] | None, typer.Option(help="Only this one.")] = None,
    days: WindowDays = 30,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for each page.")] = 60,
    data_dir: DataDir = None,
) -> None:
    """Read the admin APIs, with OPENAI_ADMIN_KEY and ANTHROPIC_ADMIN_KEY, whichever are set."""
    from aisoc_cost.bills.fetch import fetch
    from aisoc_cost.ledger.read.dashboard import Window

    _store(open_tenant(data_dir, tenant), fetch(provider, Window.last(days), timeout))


def _store(opened: Opened, sourced: "Iterable[tuple[str, Bill]]") -> None:
    import shlex

    from aisoc_cost.bills.lines import each_day_once
    from aisoc_cost.bills.reconcile import billed_amount
    from aisoc_cost.cost import clock, wording
    from aisoc_cost.ledger.bills import replace

    found, notes = each_day_once(sourced)
    with opened.database.write() as db:
        before = replace(db, opened.tenant.id, found)
    rows = [
        (bill.provider, clock.to_date(bill.day), billed_amount(bill.nano), billed_amount(old.nano) if old else "")
        for bill in found
        if (old := before.get((bill.provider, bill.day))) or bill.lines
    ]
    if rows:
        print_table(("Provider", "Day", "Billed", "Replaces"), rows)
    days = [bill.day for bill in found if bill.lines]
    notes.append(f"Stored {wording.counted(len(days), 'daily bill')}{'' if days else ': there was no spend'}.")
    if days:
        options = f"--tenant {shlex.quote(opened.tenant.name)} --days {max(1, clock.today() - min(days) + 1)}"
        notes.append(f"To compare with the ledger: aisoc-cost reconcile {options}")
    typer.echo("\n".join(notes))


@app.command("reconcile")
def reconcile_bills(
    tenant: TenantName,
    days: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_WINDOW_DAYS, help="Whole UTC days, ending today.  [default: back to the bills]"),
    ] = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
) -> None:
    """Set the providers' bills beside the ledger, the largest gap first."""
    from aisoc_cost.bills.reconcile import Pair, reconcile
    from aisoc_cost.cost import clock, wording

    opened = open_tenant(data_dir, tenant)
    with opened.database.read() as db:
        found = reconcile(db, opened.tenant.id, days, opened.filer.self_hosted)
    if as_json:
        from aisoc_cost.server.api.reconciliation import CostReconciliation

        return typer.echo(CostReconciliation.of(found).model_dump_json(indent=2))

    def beside(pair: Pair) -> tuple[object, ...]:
        ledger = (wording.measured(pair.totals).amount, wording.estimated(pair.totals).amount)
        return pair.shown_billed, *ledger, f"{pair.totals.unpriced_count:,}", pair.shown_unexplained

    header = ("Billed", "Measured", "Estimated", "Not priced", "Unexplained")
    typer.echo(f"{found.window.label}: {found.summary}\n")
    for gap in found.gaps[:GAPS_EXPLAINED]:
        typer.echo(f"{gap.summary}\nWhat could account for it:")
        typer.echo("".join(f"  - {printable(cause)}\n" for cause in gap.causes), nl=not gap.models)
        if gap.models:
            print_table(("Model", *header), [(part.model or "no model", *beside(part)) for part in gap.models])
    if found.days:
        rows = [(clock.to_date(row.day), row.provider, *beside(row), row.verdict.label) for row in found.days]
        print_table(("Day", "Provider", *header, "Verdict"), rows, "Every day")
    return None
