"""What the commands share: their options, opening the ledger, and printing tables."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from msgspec.structs import replace
from pydantic import BaseModel, ValidationError
from rich import box
from rich.console import Console
from rich.table import Column, Table

from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost.dimensions import Filters, parse_filters
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.wording import first_few
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.settings import Settings, first_problem

DataDir = Annotated[Path | None, typer.Option(help="The data folder.  [default: AISOC_DATA_DIR, or the user's]")]
_TENANT_HELP = "The tenant's name. It is not needed if there is only one."
# No tenant has an empty name, so that stands for the ledger's only one.
TenantName = Annotated[str, typer.Option("--tenant", default_factory=lambda: "", show_default=False, help=_TENANT_HELP)]
OnlyTenant = Annotated[str | None, typer.Option("--tenant", help="Only this tenant.  [default: all]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the API gives it.")]

TimeZone = Annotated[str | None, typer.Option("--time-zone", help="Such as Europe/Berlin.  [default: the tenant's]")]
Only = Annotated[list[str] | None, typer.Option(help="Only calls with this value. Repeat it for any of several.")]

Model = TypeVar("Model", bound=BaseModel)


def _utc_days(
    days: Annotated[int | None, typer.Option("--days", min=1, max=36_500, help="Whole days, ending today.")] = None,
    month: Annotated[str | None, typer.Option("--month", help="One month, such as 2026-12.")] = None,
    first: Annotated[datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The first day.")] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="The last day.  [default: today]")
    ] = None,
) -> PeriodRequest:
    return PeriodRequest(days, month, first.date() if first else None, last.date() if last else None)


UtcDays = Annotated[PeriodRequest, Depends(_utc_days)]


def _days(asked: UtcDays, time_zone: TimeZone = None) -> PeriodRequest:
    return replace(asked, time_zone=time_zone)


def _filters(
    key: Only = None,
    user: Only = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only calls with this tag, written name=value.")] = None,
    provider: Only = None,
    model: Only = None,
    resolved_model: Only = None,
    step: Only = None,
    case_id: Only = None,
    run_id: Only = None,
    state: Only = None,
    source: Only = None,
    reason: Only = None,
    api: Only = None,
    service_tier: Only = None,
    error: Only = None,
    hour: Annotated[list[str] | None, typer.Option(help="Only calls in this hour of the day, 00 to 23.")] = None,
    without: Annotated[list[str] | None, typer.Option(help="Only calls that lack this label.")] = None,
) -> Filters:
    return parse_filters(locals())


def _settings(data_dir: DataDir = None) -> Settings:
    return Settings.load(data_dir=data_dir)


Days = Annotated[PeriodRequest, Depends(_days)]
CallFilters = Annotated[Filters, Depends(_filters)]
CurrentSettings = Annotated[Settings, Depends(_settings)]


def open_ledger(settings: CurrentSettings) -> Principal:
    return Principal.operator(Database.open(settings), "the command line")


def _open_existing(settings: CurrentSettings) -> Principal:
    Database.existing(settings).close()
    return open_ledger(settings)


Operator = Annotated[Principal, Depends(open_ledger)]
# For a command that must not take a mistyped folder for an empty ledger.
OperatorOfExisting = Annotated[Principal, Depends(_open_existing)]


def enter(who: Operator, tenant: TenantName) -> Principal:
    return who.enter(tenant or sole_tenant(who))


def _enter_if_named(who: Operator, tenant: OnlyTenant = None) -> Principal:
    return who.enter(tenant)


InTenant = Annotated[Principal, Depends(enter)]
InTenantOrAll = Annotated[Principal, Depends(_enter_if_named)]


def enter_unless_all(who: Principal, tenant: str, all_tenants: bool) -> Principal:
    if tenant and all_tenants:
        raise UserError("Give --tenant or --all, and not both.")
    return who if all_tenants else enter(who, tenant)


def sole_tenant(who: Principal) -> str:
    from aisoc_cost.admin import tenants

    names = tenants.names(who)
    if not names:
        raise UserError("This ledger has no tenant yet. `aisoc-cost up` makes the first, or check --data-dir.")
    if len(names) > 1:
        listed = first_few(names, 10)
        raise UserError(f"Say which tenant, with --tenant. There are: {listed}. `report --by tenant` compares them.")
    return names[0]


def validated(model: type[Model], given: dict[str, Any], **options: str) -> Model:
    """`options` names the option of each field that is not called after it."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        field, problem = first_problem(error)
        raise UserError(f"--{options.get(field, field).replace('_', '-')} is malformed: {problem}.") from None


def print_json(shape: BaseModel) -> None:
    typer.echo(shape.model_dump_json(indent=2))


def printable(text: object) -> str:
    """Callers choose ids and model names, and those must not be able to drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1_000  # One line a row, for grep.
    console.print(table)
