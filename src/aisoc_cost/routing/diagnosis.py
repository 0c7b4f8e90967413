"""Which state each alias's calls will get, found by giving the classifier a call such as each would make."""

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Report
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.states import Cost
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.routing.catalog import Catalog, Deployment
from aisoc_cost.routing.pins import Pin


class Diagnosis(Struct, frozen=True):
    alias: str
    model: str | None
    route: str
    cost: Cost
    """Only its state means anything."""


def of(catalog: Catalog, pins: dict[str, Pin], book: PriceBook, self_hosted: SelfHosted) -> list[Diagnosis]:
    """One for each model that an alias can reach."""
    found = []
    for alias in dict.fromkeys([*catalog.names, *pins]):
        pin = pins.get(alias)
        for deployment in (Deployment(pin.model),) if pin else catalog.reach(alias):
            report = Report(1) if deployment.is_priced or deployment.states_its_charge else None
            call = replace(sample_call(deployment.model), via_gateway=not pin, named_by_reply=bool(pin), report=report)
            cost = classify(call, book, self_hosted)
            found.append(Diagnosis(alias, deployment.model, pin.variable if pin else "the gateway", cost))
    return found
