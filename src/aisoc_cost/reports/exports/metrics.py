"""One tenant's figures, and the server's health, for Prometheus. Every label comes from a fixed set."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aisoc_cost.cost.models import ALIAS_PREFIX, ROLES
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.states import Reason, State
from aisoc_cost.cost.totals import Totals
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import by_value

_ROLE_OF = {ALIAS_PREFIX + role: role for role in ROLES}


def gauge(name: str, meaning: str, labels: Iterable[str], samples: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"aisoc_{name}", meaning, labels=list(labels))
    for values, value in samples.items():
        family.add_metric(values, value)
    return family


def of_ledger(who: Principal) -> Iterator[Metric]:
    """Gauges, not counters: a callback or a new price moves a call from one state to another."""
    with who.read() as db:
        of_roles = by_value(db, who.query().where("model", _ROLE_OF), "model")
        by_reason = by_value(db, who.query(), "reason")
    by_role = {_ROLE_OF[str(model)]: totals for model, totals in of_roles.items()}
    if (others := Totals.sum(by_reason.values()) - Totals.sum(by_role.values())).calls:
        by_role["other"] = others
    unpriced: dict[tuple[str, ...], float] = {(str(why),): by_reason.get(why, Totals()).calls for why in Reason}
    money: dict[tuple[str, ...], float] = {}
    counts: dict[tuple[str, ...], float] = {}
    for role, totals in sorted(by_role.items()):
        if totals.measured_count:
            money[role, State.MEASURED] = to_wire(totals.measured_nano)
        if totals.estimated_count:
            money[role, State.ESTIMATED] = to_wire(totals.estimated_nano)
        counts[role, State.MEASURED], counts[role, State.ESTIMATED] = totals.measured_count, totals.estimated_count
        counts[role, State.NOT_MEASURED] = totals.unpriced_count
    yield gauge("cost_usd", "Money so far; absent when no call stands behind it.", ("role", "state"), money)
    yield gauge("calls", "Calls so far.", ("role", "state"), counts)
    yield gauge("unpriced_calls", "Calls so far that are not measured.", ("reason",), unpriced)


class _Families(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def exposition(families: Iterable[Metric]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Families(families))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
