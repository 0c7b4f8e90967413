"""Downloads that the API and the console share, named after text that a caller chose."""

import re
from typing import Literal
from urllib.parse import quote

from fastapi import Response

from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.exports import document, summary
from aisoc_cost.reports.statements import documents


def attachment(file_name: str) -> dict[str, str]:
    safe = re.sub(r"[^\w.-]", "_", file_name)
    plain = re.sub(r"[^\w.-]", "_", safe, flags=re.ASCII)
    return {"content-disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe)}"}


def run_summary(who: Principal, run_id: str, kind: Literal["md", "pdf"]) -> Response:
    found = summary.of(who, run_id)
    headers = attachment(f"investigation-{run_id}.{kind}")
    if kind == "pdf":
        return Response(document.pdf(found), media_type="application/pdf", headers=headers)
    return Response(document.markdown(found), media_type="text/markdown", headers=headers)


def statement(who: Principal, month: str, dimension: str, kind: Literal["pdf", "csv"]) -> Response:
    file = documents.file(who, month, dimension, kind)
    return Response(file.content, headers=attachment(file.name), media_type=file.media_type)
