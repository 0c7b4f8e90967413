"""`forecast` and `alerts`."""

import typer

from aisoc_cost.cli.common import AsJson, DataDir, TenantName, TimeZone, open_ledger, print_json, print_table
from aisoc_cost.cost import clock, wording
from aisoc_cost.trends import alerts, forecast


def show_forecast(
    tenant: TenantName, time_zone: TimeZone = None, as_json: AsJson = False, data_dir: DataDir = None
) -> None:
    """Estimate this month's cost at its end, and the day on which each cap would be reached."""
    found = forecast.of(open_ledger(data_dir, tenant), time_zone)
    if as_json:
        from aisoc_cost.trends.shapes import CostForecast

        return print_json(CostForecast.of(found))
    outlooks = {"Measured calls": found.measured, "Estimated calls": found.estimated}
    lines = [found.month.heading, f"So far: {wording.display(found.so_far)}"]
    lines += [f"{name} at the month's end: {outlook.display}" for name, outlook in outlooks.items() if outlook]
    typer.echo("\n".join([*lines, found.explanation]))
    if found.caps:
        print_table(
            ("Budget", "Cap would be reached"), [(cap.standing.allowance.title, cap.when) for cap in found.caps]
        )
    return None


def list_alerts(tenant: TenantName, data_dir: DataDir = None) -> None:
    """Show the alerts that the server has raised, the newest first."""
    found = alerts.raised(open_ledger(data_dir, tenant))
    if not found:
        return typer.echo("No alert has been raised.")
    rows = [(clock.written(alert.at), alerts.KINDS[alert.kind], alert.message, alert.link) for alert in found]
    return print_table(("Raised", "Alert", "What happened", "Page"), rows)
