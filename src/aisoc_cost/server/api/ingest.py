"""The two ways to report calls: the reporting route, and a gateway's callback."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request
from msgspec.structs import replace
from pydantic import BaseModel, Field

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MINTED_PREFIX, Evidence, Source
from aisoc_cost.dialects.protocol import SENT_AT_HEADER
from aisoc_cost.errors import Busy, Forbidden, Unavailable
from aisoc_cost.ingest.batch import Batch, clock_error, read_batch
from aisoc_cost.ingest.callback import read_callback
from aisoc_cost.ingest.receiver import may_report
from aisoc_cost.ingest.runs import Id
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.server.api.access import key_with
from aisoc_cost.server.api.large_bodies import RECORDS_AT_ONCE, posted_body
from aisoc_cost.server.bodies import MIB, off_loop
from aisoc_cost.server.dependencies import CurrentApp

MAX_BATCH_BODY, MAX_CALLBACK_BODY = 32 * MIB, 128 * MIB

router = APIRouter(tags=["calls"])


async def _sender(who: Annotated[Principal, Depends(key_with(Scope.INGEST, Scope.GATEWAY, catch_up=False))]) -> Key:
    assert who.key
    return who.key


Sender = Annotated[Key, Depends(_sender)]
SentAt = Annotated[
    float | None, Header(alias=SENT_AT_HEADER, ge=0, le=1e11, description="The sender's clock, in seconds since 1970.")
]
RevokedKey = Annotated[
    Id | None, Query(description="Store the calls only if the key with this id is revoked, and was this tenant's.")
]
(_BATCH,), BATCH_SCHEMAS = msgspec.json.schema_components([Batch], ref_template="#/components/schemas/{name}")


class Stored(BaseModel):
    stored: int = Field(description="Calls that are now on disk, whether new or merged with what was known.")
    rejected: int = Field(description="Callback records that were malformed, or about a call not the key's to settle.")
    conflicts: list[str] = Field(description="Calls that were already stored with other figures, which stand.")


def _takes(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post("/calls", openapi_extra=_takes(_BATCH))
async def report_calls(
    request: Request, key: Sender, app: CurrentApp, sent_at: SentAt = None, revoked_key: RevokedKey = None
) -> Stored:
    """Store a batch whole, or refuse it whole. Sending a call again changes nothing."""
    # The calls that were left under an earlier secret of the same key need no check.
    if revoked_key and revoked_key != key.id:
        await app.receiver.check_revoked(key, revoked_key)
    source = Source.CALLBACK if Scope.GATEWAY in key.scopes else Source.BATCH
    ahead = clock_error(sent_at, clock.now())

    def read(body: bytes) -> list[Evidence]:
        return [key.label(call) for call in read_batch(body, clock.now(), source, ahead)]

    async with request.app.state.batch_queue.take(key.tenant_id, Busy):
        async with posted_body(request, MAX_BATCH_BODY, key.tenant_id, Busy) as body:
            calls = await off_loop(read, body)
        del body
        if refused := [index for index, call in enumerate(calls) if not may_report(key, call)]:
            raise Forbidden(
                f"calls[{refused[0]}].call_id starts with {MINTED_PREFIX}, as do the ids of calls that the proxy has"
                " already recorded. Leave those calls out. Nothing was stored."
            )
        return Stored(stored=len(calls), rejected=0, conflicts=await app.receiver.file(key, calls))


@router.post("/ingest/litellm", openapi_extra=_takes({"type": "array", "items": {}}))
async def take_callback(request: Request, key: Sender, app: CurrentApp) -> Stored:
    """LiteLLM's `generic_api` callback. The good records are kept, and the rest counted."""
    unvouched = Scope.GATEWAY not in key.scopes

    def read(body: bytes) -> tuple[list[Evidence], int]:
        calls, malformed = read_callback(body, clock.now())
        return [key.label(replace(call, unvouched=unvouched), trim=True) for call in calls], malformed

    # A 503, since LiteLLM never retries a 4xx. A gateway reports for every tenant, so it has memory of its own.
    async with request.app.state.batch_queue.take(key.tenant_id, Unavailable):
        async with posted_body(request, MAX_CALLBACK_BODY, key.tenant_id if unvouched else key.id, Unavailable) as body:
            calls, malformed = await off_loop(read, body)
        del body
        allowed, conflicts = [call for call in calls if may_report(key, call)], []
        for start in range(0, len(allowed), RECORDS_AT_ONCE):
            conflicts += await app.receiver.file(key, allowed[start : start + RECORDS_AT_ONCE])
    return Stored(stored=len(allowed), rejected=malformed + len(calls) - len(allowed), conflicts=conflicts)
