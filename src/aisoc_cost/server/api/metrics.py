"""`/metrics`, for Prometheus."""

from fastapi import APIRouter, Response

from aisoc_cost.admin import budgets
from aisoc_cost.budgets.standing import STATES
from aisoc_cost.reports.exports import metrics
from aisoc_cost.reports.exports.metrics import gauge
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp

router = APIRouter(tags=["costs"])


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(who: Reader, app: CurrentApp) -> Response:
    """The key's tenant only."""
    budget = budgets.check_tenant(who)
    states = {(str(state),): float(state == budget.state) for state in STATES}
    plain = {
        "budget_refused_calls": ("Calls refused in the budget's window.", budget.refused_calls),
        "budget_open_holds": ("Calls in flight that hold a part of the budget.", budget.open_holds),
        "ledger_writable": ("0 if this server's last write failed.", app.writer.failure is None),
        "gateway_up": ("0 if this server has no gateway that answers.", app.gateway.is_up),
    }
    families = [
        *metrics.of_ledger(who),
        gauge("budget_state", "1 for the state that the breaker is in.", ("state",), {**states}),
        *(gauge(name, meaning, (), {(): value}) for name, (meaning, value) in plain.items()),
    ]
    return Response(metrics.exposition(families), media_type="text/plain; version=0.0.4")
