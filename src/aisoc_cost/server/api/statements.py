"""A tenant's statement for a month, and closing the month."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from aisoc_cost.ledger.read.query import DEFAULT_LIMIT
from aisoc_cost.reports.breakdown import MAX_LIMIT
from aisoc_cost.reports.statements import months
from aisoc_cost.reports.statements.months import DEFAULT_DIMENSION
from aisoc_cost.reports.statements.shapes import MonthStatement
from aisoc_cost.server import downloads
from aisoc_cost.server.api.access import Admin, Reader

router = APIRouter(prefix="/statements/{month}", tags=["statements"])

Month = Annotated[str, Path(description="In the tenant's time zone.", examples=["2026-12"])]
Dimension = Annotated[str, Query(description="One dimension, such as `user` or `tag:team`.")]
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT, description="The most lines, and the most adjustments.")]


@router.get("")
def get_statement(
    who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION, limit: Limit = DEFAULT_LIMIT
) -> MonthStatement:
    with who.read() as db:
        return MonthStatement.of(months.read(db, who.tenant_id, month, group_by, limit))


@router.get("/statement.pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}})
def get_statement_pdf(who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION) -> Response:
    return downloads.statement(who, month, group_by, "pdf")


@router.get("/statement.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def get_statement_csv(who: Reader, month: Month, group_by: Dimension = DEFAULT_DIMENSION) -> Response:
    return downloads.statement(who, month, group_by, "csv")


@router.post("/close")
def close_statement(who: Admin, month: Month) -> MonthStatement:
    """Keep a past month's figures for good."""
    months.close(who.database, who, who.tenant_id, month)
    return get_statement(who, month)
