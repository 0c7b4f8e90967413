"""Downloads that the API and the console share. They are named after text that a caller chose."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import Depends, Query, Response

from aisoc_cost.cost.terms import Rates, parse_rates
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports import document, summary
from aisoc_cost.reports.statements.documents import File

_MEDIA_TYPES = {"pdf": "application/pdf", "csv": "text/csv", "md": "text/markdown", "zip": "application/zip"}
_RATE = Query(description="For an open month: what one dollar buys in the tenant's currency, such as `EUR=0.92`.")


def _rates(rate: Annotated[list[str] | None, _RATE] = None) -> Rates:
    return parse_rates(rate or ())


ExchangeRates = Annotated[Rates, Depends(_rates)]


def gives(media_type: str) -> dict[str, Any]:
    """Describes a route that answers with a file."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def attachment(file_name: str) -> dict[str, str]:
    safe = re.sub(r"[^\w.-]", "_", file_name)
    plain = re.sub(r"[^\w.-]", "_", safe, flags=re.ASCII)
    return {"content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe)}"}


def run_summary(who: Principal, run_id: str, kind: Literal["md", "pdf"]) -> Response:
    found = summary.of(who, run_id)
    content = document.pdf(found) if kind == "pdf" else document.markdown(found).encode()
    return download(File(f"investigation-{run_id}.{kind}", content))


def download(file: File) -> Response:
    return Response(file.content, headers=attachment(file.name), media_type=_MEDIA_TYPES[file.name.rpartition(".")[2]])
