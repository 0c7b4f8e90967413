"""The own prices that apply in a tenant, and the forms that set them."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import ValidationError

from aisoc_cost.admin import prices
from aisoc_cost.admin.prices import Repriced
from aisoc_cost.cost import clock
from aisoc_cost.cost.models import split
from aisoc_cost.cost.usage import KINDS, MAIN_KINDS, Unit
from aisoc_cost.errors import NotFound, UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.prices.card import Card
from aisoc_cost.prices.own import ModelName, NewPrice
from aisoc_cost.routing import price_lists
from aisoc_cost.server.console import feedback
from aisoc_cost.server.console.access import Admin, ReaderOrAdmin
from aisoc_cost.server.console.feedback import FieldError
from aisoc_cost.server.console.forms import Confirmed, Text, Typed, edited, first_shown, to_edit
from aisoc_cost.server.console.links import link
from aisoc_cost.server.console.pages import confirm, render
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.state import AppState

_RARE_KINDS = [kind for kind in KINDS if kind not in MAIN_KINDS]
_SLOT = ("model", "since", "service_tier")
# The form's other fields are rates, each named for its kind, and the units of those that we do not know.
_NOT_RATES = (*_SLOT, "all_tenants", "percent_off", "kind", "rate", "unit", "was", "preview")
_UNIT_OF = "unit:"
_SUGGESTIONS = 200

router = APIRouter()


def _page(
    who: Principal,
    app: AppState,
    typed: dict[str, str],
    error: UserError | None = None,
    outcome: Repriced | None = None,
) -> Response:
    called, unpriced = prices.called(who), prices.unpriced(who)
    lacking = [kind for missing, _ in unpriced if missing.model == typed.get("model") for kind in missing.kinds]
    kinds = dict.fromkeys([*MAIN_KINDS, *lacking, *filter(_is_rate, typed)])
    return render(
        "prices.html",
        error,
        typed=typed,
        kinds=kinds,
        known_units=KINDS,
        units={unit.value: unit.rate for unit in Unit},
        more_kinds=[kind for kind in _RARE_KINDS if kind not in kinds],
        cards=[(one.card, one.standing, prices.unmatched(one.card, called)) for one in prices.listed(who)],
        slot_of=_slot_of,
        rates_of=prices.rates,
        why_read_only=prices.why_read_only(who),
        providers=sorted({split(resolved)[0] for _, resolved in called} - {""}),
        unpriced=unpriced,
        models=sorted({resolved for _, resolved in called[:_SUGGESTIONS]}),
        lists=price_lists.status(app.settings, prices.book(who, app.filer.books)),
        outcome=outcome,
    )


def _is_rate(field: str) -> bool:
    return field not in _NOT_RATES and not field.startswith(_UNIT_OF)


def _slot_of(card: Card) -> dict[str, str]:
    """The fields that tell one own price from another."""
    since = f"{clock.to_datetime(card.since):%F}" if card.since else ""
    whose = "yes" if card.all_tenants else ""
    return {"model": card.model, "since": since, "service_tier": card.service_tier or "", "all_tenants": whose}


@router.get("/prices")
def list_prices(
    who: ReaderOrAdmin,
    app: CurrentApp,
    model: str = "",
    since: str = "",
    service_tier: str = "",
    all_tenants: str = "",
    editing: bool = False,
) -> Response:
    """The parameters fill in the form: to price a model, or to edit a price."""
    slot = {"model": model, "since": since, "service_tier": service_tier, "all_tenants": all_tenants}
    if not editing:
        return _page(who, app, slot)
    cards = [one.card for one in prices.listed(who) if _slot_of(one.card) == slot]
    if not cards:
        raise NotFound("There is no such price. It may have been removed.")
    rates = {kind: f"{usd:f}" for kind, usd in cards[0].rates.items()}
    units = {_UNIT_OF + kind: unit.value for kind, unit in cards[0].units.items()}
    return _page(who, app, to_edit(rates) | units | slot)


@router.post("/prices")
def set_price(who: Admin, app: CurrentApp, typed: Typed) -> Response:
    dry_run = "preview" in typed
    # A rare kind that was left blank goes back out of sight.
    kept = {name: text for name, text in typed.items() if text or name not in _RARE_KINDS}
    try:
        outcome = prices.set_price(prices.owner(who, bool(typed.get("all_tenants"))), _price(typed), dry_run=dry_run)
    except ValidationError as error:
        return _page(who, app, kept, FieldError(*_in_plain_words(error, typed)))
    except UserError as error:
        return _page(who, app, kept, error)
    if dry_run:
        return _page(who, app, kept, outcome=outcome)
    return feedback.done(link("/prices"), f"The price is set. {outcome.words}", outcome.warning)


def _price(typed: dict[str, str]) -> NewPrice:
    """A blank rate is removed if the form first showed it. Any rate that was not edited is left as it is."""
    shown = first_shown(typed)
    rates = {kind: usd or None for kind, usd in edited(typed).items() if _is_rate(kind) and (usd or kind in shown)}
    units = {name.removeprefix(_UNIT_OF): unit for name, unit in typed.items() if name.startswith(_UNIT_OF) and unit}
    if bool(typed.get("kind")) != bool(typed.get("rate")):
        raise UserError("For another kind, give both its name and its rate.")
    if typed.get("kind"):
        rates[typed["kind"]] = typed["rate"]
        units |= {typed["kind"]: typed["unit"]} if typed.get("unit") else {}
    slot = {name: typed.get(name) or None for name in _SLOT}
    return NewPrice.model_validate(slot | {"other": rates, "units": units, "percent_off": typed.get("percent_off")})


def _in_plain_words(error: ValidationError, typed: dict[str, str]) -> tuple[str, str]:
    """The field at fault, and what to do about it."""
    first = error.errors()[0]
    field = str(first["loc"][-1])
    advice = {
        "model": "Model: write its name as provider/model.",
        "since": "From: write a date such as 2026-12-01, or leave it blank.",
        "service_tier": "Service tier: that name is too long.",
        "percent_off": "Percent off: write a number from 0 to under 100, such as 12.5.",
        "other": "That is more kinds of rate than one price can hold.",
    }
    if field == "[key]":
        return "kind", "Another kind: use small letters, digits and underscores, as in video_seconds."
    if field in advice:
        return field, advice[field]
    name = field.replace("_", " ").capitalize()
    return "rate" if field == typed.get("kind") else field, f"{name}: write dollars as a plain number, such as 2.50."


@router.post("/prices/remove")
def remove_price(
    who: Admin,
    model: Annotated[ModelName, Form()],
    since: Annotated[date | None, Form()] = None,
    service_tier: Text = "",
    all_tenants: Text = "",
    confirmed: Confirmed = False,
) -> Response:
    outcome = prices.remove_price(
        prices.owner(who, bool(all_tenants)), model, since, service_tier, dry_run=not confirmed
    )
    if confirmed:
        return feedback.done(link("/prices"), f"The price is removed. {outcome.words}")
    slot = {"model": model, "since": since, "service_tier": service_tier, "all_tenants": all_tenants}
    question = f"Remove this price of {model} for {'all tenants' if all_tenants else who.tenant_name}?"
    return confirm(question, outcome.words, "Remove the price", link("/prices"), **slot)
