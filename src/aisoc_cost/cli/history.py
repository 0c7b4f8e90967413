"""`import`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from aisoc_cost.cli.common import CurrentSettings, InTenant
from aisoc_cost.cli.dependencies import Depends
from aisoc_cost.cost import clock
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.errors import UserError
from aisoc_cost.ingest.history import spend_log
from aisoc_cost.ingest.history.intake import Intake
from aisoc_cost.ingest.history.litellm import import_calls
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.settings import url_from

app = typer.Typer()

_TIME = "2026-09-14 or 2026-09-14T08:30, in UTC unless it has an offset"
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"Leave out what started from here on: {_TIME}.")]
Overlap = Annotated[bool, typer.Option("--overlap", help="Also take calls that the ledger may have by another way.")]


def _intake(who: InTenant, settings: CurrentSettings, overlap: Overlap = False) -> Intake:
    return Intake(who.database, Filer(SelfHosted(settings.self_hosted_models)), who.tenant_id, overlap=overlap)


Importing = Annotated[Intake, Depends(_intake)]


@app.command()
def aisoc(
    database_url: Annotated[str, typer.Argument(help="AiSOC's PostgreSQL database. It is only read.")],
    intake: Importing,
    from_tenant: Annotated[str | None, typer.Option(help="AiSOC's tenant, by slug or id, if it has several.")] = None,
    until: Until = None,
) -> None:
    """Import AiSOC's runs and their costs. Importing again replaces what has grown."""
    from aisoc_cost.ingest.history.aisoc import import_database

    end = _moment("--until", until)
    import_database(intake, database_url, from_tenant, end)
    typer.echo(intake.account())


@app.command()
def litellm(
    settings: CurrentSettings,
    intake: Importing,
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="URL | FILE", help="A gateway, or saved replies.  [default: LLM_GATEWAY_URL]"),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Leave out what started before this.")] = None,
    until: Until = None,
) -> None:
    """Import a gateway's /spend/logs/v2, with LITELLM_MASTER_KEY. Calls that are already held are not doubled."""
    start, end = _moment("--since", since) or 0, _moment("--until", until)
    if end is not None and start >= end:
        raise UserError("--since must be earlier than --until.")
    if sources and not any("://" in source for source in sources):
        calls = spend_log.from_files(intake, [Path(source) for source in sources])
    else:
        url = url_from("The gateway's URL", sources[0]) if sources else settings.gateway_url
        if url is None or len(sources or ()) > 1:
            raise UserError("Give either one gateway's URL (or set LLM_GATEWAY_URL), or files saved from its log.")
        calls = spend_log.from_gateway(intake, url, settings.gateway_key, start, end or clock.now())
    import_calls(intake, calls, start, end)
    typer.echo(intake.account())


def _moment(option: str, text: str | None) -> clock.Micros | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        if not 2000 <= moment.year < 9999:
            raise ValueError
    except ValueError:
        raise UserError(f"{option} is malformed: {text!r}. Write it as {_TIME}.") from None
    return clock.to_micros(moment)
