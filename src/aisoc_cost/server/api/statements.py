"""A tenant's statement and charge for a month, and closing the month."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.statements import charge_documents, charges, documents, months
from aisoc_cost.reports.statements.charges import Charge
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION
from aisoc_cost.reports.statements.shapes import MonthStatement
from aisoc_cost.server.api.access import Admin, Reader
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.downloads import ExchangeRates, download, gives

router = APIRouter(prefix="/statements/{month}", tags=["statements"])

Month = Annotated[str, Path(description="In the tenant's time zone.", examples=["2026-12"])]
Dimension = Annotated[str, Query(description="One dimension, such as `user` or `tag:team`.")]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT, description="The most lines, and the most adjustments.")]


@router.get("")
def get_statement(
    who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION, limit: Limit = DEFAULT_LIMIT
) -> MonthStatement:
    return MonthStatement.of(months.read(who, month, group_by, limit))


@router.get("/statement.pdf", **gives("application/pdf"))
def get_statement_pdf(who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION) -> Response:
    return download(documents.file(who, month, group_by, "pdf"))


@router.get("/statement.csv", **gives("text/csv"))
def get_statement_csv(who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION) -> Response:
    return download(documents.file(who, month, group_by, "csv"))


@router.get("/charge")
def get_charge(
    who: Reader,
    app: CurrentApp,
    month: Month,
    rates: ExchangeRates,
    group_by: Dimension = DEFAULT_DIMENSION,
    limit: Limit = DEFAULT_LIMIT,
) -> Charge:
    """The amount due under the tenant's terms. Until the month is closed it is a draft, for the operator alone."""
    return charges.read(who, month, group_by, limit, rates, app.settings.operator_name)


@router.get("/charge.pdf", **gives("application/pdf"))
def get_charge_pdf(
    who: Reader, app: CurrentApp, month: Month, rates: ExchangeRates, group_by: Dimension = DEFAULT_DIMENSION
) -> Response:
    return download(charge_documents.file(who, month, group_by, "pdf", rates, app.settings.operator_name))


@router.get("/charge.csv", **gives("text/csv"))
def get_charge_csv(
    who: Reader, app: CurrentApp, month: Month, rates: ExchangeRates, group_by: Dimension = DEFAULT_DIMENSION
) -> Response:
    return download(charge_documents.file(who, month, group_by, "csv", rates, app.settings.operator_name))


@router.post("/close")
def close_statement(who: Admin, app: CurrentApp, month: Month, rates: ExchangeRates) -> MonthStatement:
    """Keep a past month's figures for good. Where the tenant has terms, only the operator can."""
    months.close(who, month, rates, app.settings.operator_name)
    return get_statement(who, month)
