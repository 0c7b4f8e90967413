"""The providers' bills beside the ledger."""

from typing import Annotated

from fastapi import APIRouter, Query

from aisoc_cost.bills.reconcile import reconcile
from aisoc_cost.bills.shapes import CostReconciliation
from aisoc_cost.server.api.access import WideReader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.parameters import LongPeriodParameters

router = APIRouter(tags=["costs"])

SharedAccount = Annotated[str | None, Query(description="For the operator: a provider account that tenants share.")]


@router.get("/costs/reconciliation")
def get_reconciliation(
    who: WideReader, app: CurrentApp, asked: LongPeriodParameters, account: SharedAccount = None
) -> CostReconciliation:
    """Days are UTC, as providers bill. By default the period reaches back over the latest year of bills."""
    return CostReconciliation.of(reconcile(who, account, asked, app.filer.self_hosted))
