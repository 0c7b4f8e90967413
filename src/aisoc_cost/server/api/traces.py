"""OTLP over HTTP: spans and log events from agents that cannot use the proxy."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from aisoc_cost.cost import clock
from aisoc_cost.errors import Busy, UserError
from aisoc_cost.ingest.traces.reader import read_export
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.server.api.large_bodies import posted_body
from aisoc_cost.server.bodies import MIB, UnknownEncoding, off_loop
from aisoc_cost.server.dependencies import CurrentApp
from aisoc_cost.server.keyring import presented
from aisoc_cost.server.state import AppState

MAX_BODY = 64 * MIB
TRACES, LOGS, METRICS = PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics")
PROTOBUF, JSON = "application/x-protobuf", "application/json"

router = APIRouter(include_in_schema=False)


@router.post(TRACES)
@router.post(LOGS)
@router.post(METRICS)
async def take_export(request: Request, app: CurrentApp) -> Response:
    """The reply is in the request's format, errors included."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    logs = request.scope["path"] == LOGS
    try:
        rejected, why = await _store(request, app, kind, logs)
    except UserError as error:
        # OTLP has 400 for a body that cannot be read.
        code = 400 if error.status == 422 else error.status
        if kind == JSON:
            return JSONResponse({"message": str(error)}, code, error.headers)
        # `google.rpc.Status` has its message in the same field, and would take another dependency.
        status = ExportTracePartialSuccess(error_message=str(error))
        return Response(status.SerializeToString(), code, error.headers, PROTOBUF)
    if kind == JSON:
        partly: dict[str, Any] = {"rejectedLogRecords" if logs else "rejectedSpans": str(rejected), "errorMessage": why}
        return JSONResponse({"partialSuccess": partly} if rejected else {})
    # The reply about logs has the same bytes.
    part = ExportTracePartialSuccess(rejected_spans=rejected, error_message=why) if rejected else None
    return Response(ExportTraceServiceResponse(partial_success=part).SerializeToString(), media_type=PROTOBUF)


async def _store(request: Request, app: AppState, kind: str, logs: bool) -> tuple[int, str]:
    """How many calls were left out, and why."""
    key = (await app.keyring.caller(presented(dict(request.scope["headers"])), Scope.INGEST)).key
    if kind not in (PROTOBUF, JSON):
        raise UnknownEncoding(f"Send OTLP over HTTP with a Content-Type of {PROTOBUF} or {JSON}.")
    if request.scope["path"] == METRICS:
        return 0, ""  # Metrics are sums of the same calls, so they are dropped unread.
    read = partial(read_export, logs=logs, json=kind == JSON, own_address=request.headers.get("host", ""))

    async with request.app.state.batch_queue.take(key.tenant_id, Busy):
        async with posted_body(request, MAX_BODY, key.tenant_id, Busy) as body:
            traced = await off_loop(partial(read, body, now=clock.now()))
        del body
        return await app.receiver.file_traced(key, traced) if traced else (0, "")
