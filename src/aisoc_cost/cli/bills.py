"""`bills` and `reconcile`."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from aisoc_cost.bills import accounts, storing
from aisoc_cost.bills.causes import causes, summary
from aisoc_cost.bills.files import read_file
from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.shapes import CostReconciliation
from aisoc_cost.bills.verdicts import Compared, Row, billed_amount
from aisoc_cost.cli.common import (
    AsJson,
    CurrentSettings,
    DataDir,
    Operator,
    TenantName,
    UtcDays,
    enter,
    print_json,
    print_table,
    printable,
)
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.bills import Bill
from aisoc_cost.ledger.principal import Principal

GAPS_EXPLAINED = 3

Provider = Annotated[Literal["openai", "anthropic"] | None, typer.Option(help="Only this provider.")]

app = typer.Typer()


class _Owner(NamedTuple):
    """Whose bills they are: a tenant's, or a shared account's."""

    who: Principal
    account: str | None
    options: str
    """Those that name the same owner to another command."""


def _owner(
    operator: Operator,
    tenant: TenantName,
    account: Annotated[str | None, typer.Option(help="Or the shared account whose bill it is.")] = None,
    data_dir: DataDir = None,
) -> _Owner:
    if tenant and account:
        raise UserError("Say whose bill it is with either --tenant or --account, and not both.")
    who = enter(operator, tenant) if account is None else operator
    options = ["--account", account] if account else ["--tenant", who.tenant_name]
    return _Owner(who, account, shlex.join(options + (["--data-dir", str(data_dir)] if data_dir else [])))


Owner = Annotated[_Owner, Depends(_owner)]


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(help="Cost exports, as CSV, .xlsx or JSON.", readable=False)],
    owner: Owner,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="For dates such as 03/04/2026.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Allow it to change a day that is already held.")] = False,
) -> None:
    """Store all of the files, or none."""
    found = ((repr(str(path)), bill) for path in files for bill in read_file(path, date_order))
    try:
        _store(owner, found, replace)
    except storing.WouldReplace as error:
        raise UserError(f"{error} To allow that, pass --replace.") from None


@app.command("fetch")
def fetch_bills(
    owner: Owner,
    asked: UtcDays,
    provider: Provider = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for each page.")] = 60,
) -> None:
    """Read the admin APIs, with OPENAI_ADMIN_KEY and ANTHROPIC_ADMIN_KEY, whichever are set."""
    from aisoc_cost.bills.fetch import fetch

    _store(owner, fetch(provider, asked.resolve("UTC"), timeout), overwrite=True)


@app.command()
def remove(owner: Owner, asked: UtcDays, provider: Provider = None) -> None:
    """Remove the bills of some days. No call changes."""
    if not (period := asked.given("UTC")):
        raise UserError("Say which days, with --month, --days, or --from and --to.")
    typer.echo(storing.remove(owner.who, owner.account, period, provider))


def _store(owner: _Owner, sourced: Iterable[tuple[str, Bill]], overwrite: bool) -> None:
    stored = storing.store(owner.who, owner.account, sourced, overwrite=overwrite)
    rows = [
        (bill.provider, clock.to_date(bill.day), billed_amount(bill.nano), billed_amount(old.nano) if old else "")
        for bill, old in stored.days
    ]
    if rows:
        print_table(("Provider", "Day", "Billed", "Replaces"), rows)
    typer.echo("\n".join(stored.notes))
    if period := stored.period:
        options = f"{owner.options} --from {period.first} --to {period.last}"
        typer.echo(f"To compare with the ledger: aisoc-cost reconcile {options}")


@app.command()
def share(
    who: Operator,
    account: Annotated[str, typer.Argument(help="A name for the provider account.")],
    names: Annotated[list[str] | None, typer.Option("--tenant", help="Repeat it.  [default: every tenant]")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the account, and its bills.")] = False,
) -> None:
    """Say which tenants share a provider account. Its bills are checked against all their calls."""
    if remove:
        accounts.remove(who, account)
    else:
        accounts.share(who, account, names or ())
    print_table(("Account", "Shared by"), [(one.name, one.shared_by) for one in accounts.listed(who)])


def reconcile_bills(settings: CurrentSettings, owner: Owner, asked: UtcDays, as_json: AsJson = False) -> None:
    """Set the providers' bills beside the ledger, the largest gap first. By default, the latest year of bills."""
    found = reconcile(owner.who, owner.account, asked, SelfHosted(settings.self_hosted_models))
    if as_json:
        return print_json(CostReconciliation.of(found))
    any_traced = any(day.traced.calls for day in found.days)

    def beside(row: Compared) -> tuple[object, ...]:
        ledger = (wording.measured(row.totals).amount, wording.estimated(row.totals).amount)
        traced = [wording.display(row.traced).amount if isinstance(row, Row) else ""] * any_traced
        unpriced = f"{row.totals.unpriced_count:,}"
        return row.shown_billed, *ledger, unpriced, row.shown_unexplained, *traced

    header = ("Billed", "Measured", "Estimated", "Not priced", "Unexplained", *["Traced"] * any_traced, "Verdict")
    answer = f"{found.answer} {found.summary}" if found.billed_days else found.summary
    typer.echo(f"{found.period.heading}: {answer}\n")
    for gap in found.gaps[:GAPS_EXPLAINED]:
        typer.echo(f"{printable(summary(gap))}\nWhat could account for it:")
        typer.echo("".join(f"  - {printable(cause)}\n" for cause in causes(gap)), nl=not gap.models)
        if gap.models:
            rows = [(row.model or "no model", *beside(row), row.verdict.label) for row in gap.models]
            print_table(("Model", *header), rows)
    if found.days:
        every_day = [(clock.to_date(row.day), row.provider, *beside(row), row.verdict.label) for row in found.days]
        total = [("Total", "billed days", *beside(found.total), "")] if found.billed_days else []
        print_table(("Day", "Provider", *header), [*every_day, *total], "Every day")
    return None
