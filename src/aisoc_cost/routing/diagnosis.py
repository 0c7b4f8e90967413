"""Which state each alias's calls will get, found by giving the classifier a call such as each would make."""

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Report
from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES, SelfHosted
from aisoc_cost.cost.states import Cost
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, totals
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.routing.catalog import Catalog, Deployment
from aisoc_cost.routing.direct import predicted_route
from aisoc_cost.routing.providers import Target


class Diagnosis(Struct, frozen=True):
    alias: str
    model: str | None
    route: str
    cost: Cost
    """Only its state means anything."""


def of(catalog: Catalog, pins: dict[str, Target], book: PriceBook, self_hosted: SelfHosted) -> list[Diagnosis]:
    """One for each model that an alias can reach."""
    found = []
    for alias in dict.fromkeys([*catalog.names, *pins]):
        pin = pins.get(alias)
        for deployment in (Deployment(pin.model),) if pin else catalog.deployments(alias):
            report = Report(1) if deployment.is_priced or deployment.states_its_charge else None
            call = replace(sample_call(deployment.model), via_gateway=not pin, named_by_reply=bool(pin), report=report)
            cost = classify(call, book, self_hosted)
            route = (pin and pin.pinned_by) or (predicted_route(catalog, alias) if catalog.config else "the gateway")
            found.append(Diagnosis(alias, deployment.model, route, cost))
    return found


def without_unused_roles(who: Principal, found: list[Diagnosis], pins: dict[str, Target]) -> list[Diagnosis]:
    """A first start sets up AiSOC's roles. They are left out if there have been calls, and none was to a role."""
    roles, everything = [ALIAS_PREFIX + role for role in ROLES], Query(who.reach)
    with who.read() as db:
        is_unused = not pins and totals(db, everything).calls and not totals(db, everything.where("model", roles)).calls
    return [one for one in found if not (is_unused and one.alias in roles)]


def absent_roles(found: list[Diagnosis]) -> list[str]:
    """The roles that no alias serves. A gateway that serves none of them is not meant for AiSOC, and lacks none."""
    absent = [ALIAS_PREFIX + role for role in ROLES if all(one.alias != ALIAS_PREFIX + role for one in found)]
    return absent if len(absent) < len(ROLES) else []


def notes(catalog: Catalog) -> list[str]:
    """What an operator should know of a gateway, beside its aliases."""
    found = []
    if catalog.wildcards:
        found.append(f"These wildcards serve models by their own names: {', '.join(catalog.wildcards)}.")
    if (catalog.names or catalog.wildcards) and not catalog.has_hook:
        found.append(
            "The gateway lacks the aisoc-cost hook, so a cost that rests on token counts which it guessed can pass for"
            " measured. Save the output of `aisoc-cost gateway hook` as aisoc_cost_hook.py beside its config, and add"
            " aisoc_cost_hook.hook to `litellm_settings.callbacks`."
        )
    if catalog.unwatched:
        found.append(
            f"The hook cannot watch {', '.join(catalog.unwatched)} in this version of LiteLLM. It cannot tell which"
            " counts were guessed, so streams through the gateway are not measured."
            " Use the version that `aisoc-cost gateway install` pins."
        )
    return found
