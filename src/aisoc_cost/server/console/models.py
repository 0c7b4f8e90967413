"""Each model's route, state and price."""

from fastapi import APIRouter, Response

from aisoc_cost.admin import prices
from aisoc_cost.cost.states import basis
from aisoc_cost.prices.book import sample_call
from aisoc_cost.routing import diagnosis
from aisoc_cost.server.console.access import ReaderOrAdmin
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp

router = APIRouter()


@router.get("/admin/models")
def list_models(who: ReaderOrAdmin, app: CurrentApp) -> Response:
    book = prices.book(who, app.filer.books)
    gateway = app.gateway
    found = diagnosis.of(gateway.catalog, app.pins, book, app.filer.self_hosted)
    found = diagnosis.without_unused_roles(who, found, app.pins)
    rows = [(one, basis(one.cost), book.card(sample_call(one.model))) for one in found]
    problem = None if gateway.is_up else gateway.problem
    return render("models.html", rows=rows, notes=diagnosis.notes(gateway.catalog), problem=problem)
