"""The providers' bills beside the ledger."""

from fastapi import APIRouter

from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.shapes import CostReconciliation
from aisoc_cost.server.api.access import Reader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import LongPeriodParameters

router = APIRouter(tags=["costs"])


@router.get("/costs/reconciliation")
def get_reconciliation(key: Reader, app: CurrentApp, asked: LongPeriodParameters) -> CostReconciliation:
    """Days are UTC, as providers bill. By default the period reaches back over the latest year of bills."""
    with app.database.read() as db:
        return CostReconciliation.of(reconcile(db, key.tenant_id, asked, app.filer.self_hosted))
