"""The pages that say where to save, and what the same calls would have cost elsewhere."""

from fastapi import APIRouter, Response

from aisoc_cost.errors import UserError
from aisoc_cost.reports.breakdown import key_names
from aisoc_cost.reports.filters import suggestions
from aisoc_cost.savings import report, what_if
from aisoc_cost.server.console.access import Member
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.console.views import view_of
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import FilterParameters, PeriodParameters

# The dashboard shows this in a frame where there are so many calls that it would have to wait.
FRAME = "/costs/savings/largest"

router = APIRouter()


@router.get("/costs/savings")
def show_savings(who: Member, app: CurrentApp, asked: PeriodParameters, filters: FilterParameters) -> Response:
    view = view_of(who, asked, filters)
    found = report.of(who, view.asked, view.filters, app.filer.books, app.settings)
    known = suggestions(who, view.days)
    return render("savings.html", view=view, savings=found, known=known, key_names=key_names(who))


@router.get(FRAME)
def show_largest_finding(who: Member, app: CurrentApp, asked: PeriodParameters) -> Response:
    found = report.of(who, asked, {}, app.filer.books, app.settings)
    return render("largest_finding.html", view=view_of(who, asked), savings=found)


@router.get("/costs/what-if")
def show_what_if(
    who: Member,
    app: CurrentApp,
    asked: PeriodParameters,
    filters: FilterParameters,
    as_model: str | None = None,
    as_tier: str | None = None,
) -> Response:
    view, found, problem = view_of(who, asked, filters), None, None
    try:
        if as_model or as_tier:
            found = what_if.of(who, view.asked, view.filters, app.filer.books, as_model, as_tier)
    except UserError as error:
        problem = error
    return render(
        "what_if.html",
        problem,
        view=view,
        what_if=found,
        choice={"as_model": as_model, "as_tier": as_tier},
        tiers=what_if.TIERS,
        known=suggestions(who, view.days),
        key_names=key_names(who),
    )
