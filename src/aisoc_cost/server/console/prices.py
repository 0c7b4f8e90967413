"""The operator's own prices, and the form that sets them."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import prices
from aisoc_cost.ledger.keys import Key
from aisoc_cost.ledger.upkeep import repricing
from aisoc_cost.prices.own import ModelName, NewPrice
from aisoc_cost.server.console.access import Editor, Viewer
from aisoc_cost.server.console.pages import render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.state import AppState
from aisoc_cost.settings import first_problem

router = APIRouter()


def _page(request: Request, key: Key, app: AppState, status: int = 200, **values: Any) -> Response:
    with app.database.read() as db:
        cards = prices.own(db, key.tenant_id)
    blank: dict[str, Any] = {"typed": {}, "problem": None, "change": None, "dry_run": False}
    return render(request, "prices.html", status, cards=cards, **blank | values)


@router.get("/prices")
def list_prices(request: Request, key: Viewer, app: CurrentApp, model: str = "") -> Response:
    return _page(request, key, app, typed={"model": model})


@router.post("/prices")
async def set_price(request: Request, key: Editor, app: CurrentApp) -> Response:
    typed = {
        name: text.strip() for name, text in (await request.form()).items() if isinstance(text, str) and text.strip()
    }
    return await run_in_threadpool(_set, request, key, app, typed, typed.pop("preview", None) is not None)


def _set(request: Request, key: Key, app: AppState, typed: dict[str, str], dry_run: bool) -> Response:
    try:
        change = repricing.set_price(app.database, key.tenant_id, NewPrice.model_validate(typed), dry_run=dry_run)
    except ValidationError as error:
        return _page(request, key, app, 422, typed=typed, problem="{}: {}.".format(*first_problem(error)))
    except UserError as error:
        return _page(request, key, app, error.status, typed=typed, problem=str(error))
    return _page(request, key, app, change=change, dry_run=dry_run, typed=typed if dry_run else {})


@router.post("/prices/remove")
def remove_price(
    request: Request,
    key: Editor,
    app: CurrentApp,
    model: Annotated[ModelName, Form()],
    since: Annotated[date, Form()],
    service_tier: Annotated[str, Form()] = "",
) -> Response:
    change = repricing.remove_price(app.database, key.tenant_id, model, clock.to_day(since), service_tier)
    return _page(request, key, app, change=change)
