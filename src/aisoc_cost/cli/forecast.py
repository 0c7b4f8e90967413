"""`forecast` and `alerts`."""

import typer

from aisoc_cost.cli.common import AsJson, InTenant, TimeZone, print_json, print_table, printable
from aisoc_cost.cost import clock, wording
from aisoc_cost.trends import alerts, forecast


def show_forecast(who: InTenant, time_zone: TimeZone = None, as_json: AsJson = False) -> None:
    """Estimate this month's cost at its end, and the day on which each cap would be reached."""
    found = forecast.of(who, time_zone)
    if as_json:
        return print_json(found)
    lines = [found.period.heading, f"{found.headline} {found.detail}"]
    lines += [found.explanation] if found.outlooks else []
    typer.echo("\n".join([*lines, f"So far: {wording.spent(found.so_far)}.", wording.counts(found.so_far)]))
    if found.cap_dates:
        rows = [(cap.standing.allowance.title, f"{cap.amount} {cap.kind}", cap.when) for cap in found.cap_dates]
        print_table(("Budget", "Cap", "Would be reached"), rows)
    return None


def list_alerts(who: InTenant) -> None:
    """Show the alerts that the server has raised, the newest first."""
    found = alerts.listed(who)
    if not found:
        return typer.echo("No alert has been raised.")
    for alert in found:
        heading = f"{clock.written(alert.at)}  {alerts.KINDS[alert.kind]}  {alert.link}"
        typer.echo("\n  ".join(map(printable, [heading, *alert.message.splitlines()])) + "\n")
    return None
