"""`bills` and `reconcile`."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from aisoc_cost.bills import accounts
from aisoc_cost.bills.causes import causes, summary
from aisoc_cost.bills.files import read_file
from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.shapes import CostReconciliation
from aisoc_cost.bills.storing import store
from aisoc_cost.bills.verdicts import Row, billed_amount
from aisoc_cost.cli.common import (
    AsJson,
    DataDir,
    Days,
    From,
    Month,
    To,
    open_ledger,
    period_request,
    print_json,
    print_table,
    printable,
)
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.settings import Settings

GAPS_EXPLAINED = 3

ForTenant = Annotated[str | None, typer.Option("--tenant", help="The tenant whose bill it is.")]
ForAccount = Annotated[str | None, typer.Option("--account", help="Or the shared account whose bill it is.")]

app = typer.Typer()


def _open(data_dir: Path | None, tenant: str | None, account: str | None) -> Principal:
    if (tenant is None) == (account is None):
        raise UserError("Say whose bill it is, with either --tenant or --account.")
    return open_ledger(data_dir, tenant)


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(help="Cost exports, as CSV, .xlsx or JSON.", readable=False)],
    tenant: ForTenant = None,
    account: ForAccount = None,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="For dates such as 03/04/2026.")] = None,
    data_dir: DataDir = None,
) -> None:
    """Store all of the files, or none. A day that is already held is replaced."""
    found = ((repr(str(path)), bill) for path in files for bill in read_file(path, date_order))
    _store(data_dir, tenant, account, found)


@app.command("fetch")
def fetch_bills(
    tenant: ForTenant = None,
    account: ForAccount = None,
    provider: Annotated[Literal["openai", "anthropic"] | None, typer.Option(help="Only this one.")] = None,
    days: Days = None,
    month: Month = None,
    first: From = None,
    last: To = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for each page.")] = 60,
    data_dir: DataDir = None,
) -> None:
    """Read the admin APIs, with OPENAI_ADMIN_KEY and ANTHROPIC_ADMIN_KEY, whichever are set."""
    from aisoc_cost.bills.fetch import fetch

    period = period_request(days, month, first, last, None).resolve("UTC")
    _store(data_dir, tenant, account, fetch(provider, period, timeout))


def _store(data_dir: Path | None, tenant: str | None, account: str | None, sourced: Iterable[tuple[str, Bill]]) -> None:
    stored = store(_open(data_dir, tenant, account), account, sourced)
    rows = [
        (bill.provider, clock.to_date(bill.day), billed_amount(bill.nano), billed_amount(old.nano) if old else "")
        for bill, old in stored.days
    ]
    if rows:
        print_table(("Provider", "Day", "Billed", "Replaces"), rows)
    typer.echo("\n".join(stored.notes))
    if period := stored.period:
        words = ["--tenant", tenant] if tenant else ["--account", str(account)]
        words += ["--data-dir", str(data_dir)] if data_dir else []
        options = f"{shlex.join(words)} --from {period.first} --to {period.last}"
        typer.echo(f"To compare with the ledger: aisoc-cost reconcile {options}")


@app.command()
def share(
    account: Annotated[str, typer.Argument(help="A name for the provider account.")],
    names: Annotated[list[str] | None, typer.Option("--tenant", help="Repeat it.  [default: every tenant]")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the account, and its bills.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Say which tenants share a provider account. Its bills are checked against all their calls."""
    who = open_ledger(data_dir)
    if remove:
        accounts.remove(who, account)
    else:
        accounts.share(who, account, names or ())
    print_table(("Account", "Shared by"), [(one.name, one.shared_by) for one in accounts.listed(who)])


def reconcile_bills(
    tenant: ForTenant = None,
    account: ForAccount = None,
    days: Days = None,
    month: Month = None,
    first: From = None,
    last: To = None,
    as_json: AsJson = False,
    data_dir: DataDir = None,
) -> None:
    """Set the providers' bills beside the ledger, the largest gap first. By default, the latest year of bills."""
    who, asked = _open(data_dir, tenant, account), period_request(days, month, first, last, None)
    found = reconcile(who, account, asked, SelfHosted(Settings.load(data_dir=data_dir).self_hosted_models))
    if as_json:
        return print_json(CostReconciliation.of(found))
    any_traced = any(day.traced.calls for day in found.days)

    def beside(row: Row) -> tuple[object, ...]:
        ledger = (wording.measured(row.totals).amount, wording.estimated(row.totals).amount)
        traced = [wording.display(row.traced).amount] * any_traced
        return row.shown_billed, *ledger, f"{row.totals.unpriced_count:,}", row.shown_unexplained, *traced

    header = ("Billed", "Measured", "Estimated", "Not priced", "Unexplained", *["Traced"] * any_traced, "Verdict")
    typer.echo(f"{found.period.heading}: {found.summary}\n")
    for gap in found.gaps[:GAPS_EXPLAINED]:
        typer.echo(f"{printable(summary(gap))}\nWhat could account for it:")
        typer.echo("".join(f"  - {printable(cause)}\n" for cause in causes(gap)), nl=not gap.models)
        if gap.models:
            rows = [(row.model or "no model", *beside(row), row.verdict.label) for row in gap.models]
            print_table(("Model", *header), rows)
    if found.days:
        every_day = [(clock.to_date(row.day), row.provider, *beside(row), row.verdict.label) for row in found.days]
        print_table(("Day", "Provider", *header), every_day, "Every day")
    return None
