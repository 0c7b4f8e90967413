"""What pages call each dimension's values."""

from collections.abc import Mapping

from aisoc_cost.cost.dimensions import HOURS
from aisoc_cost.cost.states import Reason, State

SOURCES = {
    "reply": "the proxy",
    "callback": "the gateway's callback",
    "batch": "the SDK or the reporting route",
    "trace": "a trace",
    "import": "an import",
}
CHOICES = {"state": list(State), "reason": list(Reason), "source": list(SOURCES.items()), "hour": HOURS}


def label(dimension: str, value: str | None, key_names: Mapping[str, str]) -> str:
    if value is None:
        return "(standard)" if dimension == "service_tier" else "(none)"
    if dimension == "hour":
        return f"{value}:00"
    if dimension in ("state", "reason", "basis"):
        return value.replace("_", " ")
    return {"key": key_names, "source": SOURCES}.get(dimension, {}).get(value, value)
