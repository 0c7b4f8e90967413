"""One request of an instrumented client, from labelling it to settling it. It does no I/O."""

import atexit
import logging
import os
import re
import sys
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.evidence import MAX_LATENCY_MS, MINTED_PREFIX, Evidence, Outcome, Source
from aisoc_cost.cost.money import to_wire
from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import chat, hosts, messages, protocol, raw_json, routes
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.dialects.usage import name
from aisoc_cost.ingest.batch import ReportedCall, ReportedStep
from aisoc_cost.sdk.outbox import Outbox
from aisoc_cost.sdk.reports import checked, label, new_id
from aisoc_cost.sdk.tracker import current_tracking

if TYPE_CHECKING:
    from httpx2 import Request, Response

# A host may serve an API below any path, so its billed paths are known by their ends.
_APIS: dict[str, Api] = dict.fromkeys((":rawPredict", ":streamRawPredict", "/invoke"), messages.API)
_APIS |= {path: api for api in routes.APIS for path, billed in api.paths.items() if billed and path != "/messages"}
_APIS["/v1/messages"] = messages.API
# These cost money too, but no API of ours reads their replies. They are counted, and never estimated.
_UNREAD_PATHS = r"/images/variations|/v[12]/(chat|embed)|/videos|/interactions"
_UNREAD_PATHS += r"|:(predict|predictLongRunning)|/invoke-with-response-stream"
_BILLED = re.compile(rf"(?<!count-tokens)(?:(?P<path>{'|'.join(_APIS)})|{_UNREAD_PATHS})$")
_MODEL_IN_PATH = re.compile(r"/(?:models|model|deployments)/([^/]+?)(/|:[a-zA-Z]+$)")
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")

log = logging.getLogger("aisoc_cost")
_open: set["Call"] = set()
_decode_fields = msgspec.json.Decoder(raw_json.Fields).decode


def begin(request: "Request", provider: str | None, outbox: Outbox | None) -> "Call | None":
    """None for a request that costs nothing, such as listing models. `outbox` serves calls outside any run."""
    try:
        route = request.method == "POST" and _BILLED.search(request.url.path)
        return Call(request, _APIS.get(route["path"]), provider, outbox) if route else None
    except Exception:
        log.exception("A call is not being metered.")
        return None


class Call:
    def __init__(self, request: "Request", api: Api | None, provider: str | None, outbox: Outbox | None) -> None:
        url, headers, tracking, now = request.url, request.headers, current_tracking.get(), clock.now()
        self._asked = _fields(request)
        model, stream, options = (
            raw_json.setting(self._asked.get(key)) for key in ("model", "stream", "stream_options")
        )
        in_path = None if model else _MODEL_IN_PATH.search(url.path)
        self.model = label(in_path[1] if in_path else model or (api and api.default_model)) or "unknown"
        self._tally = tracking.tracker.tally if tracking else None
        self._outbox = tracking.tracker.outbox if tracking else outbox
        run_id = case_id = step = user = tags = None
        if tracking:
            tracker, step = tracking.tracker, tracking.step
            run_id, case_id, user, tags = tracker.run_id, tracker.case_id, tracker.user, tracker.tags
        known = hosts.known(url.host)
        self._provider = known or provider or hosts.unknown(url.scheme, url.host, url.port)
        self._proxied = not known and _is_for_proxy(request, self._outbox)
        self._host = url.host
        self._api, self._began = api, time.monotonic()
        self._reader: ReplyReader | None = None
        self._receipt: Evidence | None = None
        self._via_gateway = False
        self.asking_for_usage: Request | None = None
        """To send in place of the request, whose stream would otherwise end without its token counts."""
        call_id = new_id(now)
        if self._proxied:
            if tracking:
                headers[protocol.RECEIPT_HEADER] = "1"
            names = (*protocol.LABEL_HEADERS, protocol.USER_HEADER)
            for header, text in zip(names, (run_id, case_id, step, user), strict=True):
                if text and header not in headers:
                    headers[header] = protocol.write_label(text)
            if tags:
                headers.setdefault(protocol.TAGS_HEADER, protocol.write_tags(tags))
        else:
            if not known:
                # If this is a gateway, its callback then merges with the call even when the reply is lost.
                call_id = _usable(headers.setdefault("x-litellm-call-id", call_id)) or call_id
            options = options if isinstance(options, dict) else {}
            # Bedrock's signature covers the body.
            if stream and api and api.usage_is_optional and known != "bedrock" and not options.get("include_usage"):
                changed = self._asked | {"stream_options": options | {"include_usage": True}}
                self.asking_for_usage = _with_body(request, msgspec.json.encode(changed))
        self._call = Evidence(
            call_id, Source.BATCH, Outcome.PENDING, now, self.model, run_id, case_id, step, user=user, tags=tags
        )
        if self._proxied or self._outbox:
            _mark_span()
        _open.add(self)

    def answered(self, response: "Response") -> bool:
        """Take the head of the reply. True if its body must pass through `feed`."""
        try:
            headers = dict(response.headers.items())
            if protocol.CALL_ID_HEADER in headers:
                self._proxied = True
                self._receipt = protocol.read_receipt(headers.get(protocol.RECEIPT_HEADER, ""))
            elif self._proxied and response.is_error:
                _open.discard(self)  # The proxy refused it, so it was never made.
                return False
            else:
                self._proxied = False
                self._via_gateway = any(header.startswith("x-litellm-") for header in headers)
                if call_id := _usable(headers.get("x-litellm-call-id")):
                    self._call = replace(self._call, call_id=call_id)
            hidden, self.asking_for_usage = self.asking_for_usage is not None, None
            self._reader = ReplyReader(
                self._api or chat.API, response.status_code, headers, self._asked, hide_usage=hidden
            )
            if self._api and self._receipt is None:
                return True
        except Exception:
            log.exception("A reply is not being read.")
        self.settle()
        return False

    def feed(self, chunk: bytes) -> bytes:
        """Returns the bytes that the client should get."""
        try:
            return self._reader.feed(chunk) if self._reader else chunk
        except Exception:
            log.exception("A reply is not being read.")
            self._reader = None
            return chunk

    def broke(self, error: BaseException) -> None:
        if type(error).__name__ not in _NEVER_SENT:
            self.settle(Outcome.UNKNOWN if isinstance(error, Exception) else Outcome.CANCELLED)
        elif self._proxied:
            _open.discard(self)
        else:
            self.settle(Outcome.FAILED)

    def settle(self, cut: Outcome = Outcome.UNKNOWN) -> bytes:
        """Record the call, once. `cut` is its outcome if the reply has not ended. Returns any bytes held back."""
        try:
            _open.remove(self)
        except KeyError:
            return b""
        rest = b""
        try:
            rest = self._reader.finish() if self._reader else b""
            seen = self._seen(cut)
            if self._proxied:
                receipt = self._receipt or (self._reader and self._reader.receipt)
                # Only the proxy knows which model answered, and so whether a stated cost is a real one.
                evidence = receipt or replace(seen, report=None)
            else:
                line, evidence = checked(self._reported(seen))
                if self._outbox:
                    self._outbox.put(line)
            if self._tally:
                self._tally.add(evidence)
        except Exception:
            log.exception("A call could not be recorded.")
        return rest

    def _seen(self, cut: Outcome) -> Evidence:
        latency_ms = min(round((time.monotonic() - self._began) * 1000), MAX_LATENCY_MS)
        if self._reader is None:
            return replace(self._call, outcome=cut, latency_ms=latency_ms)
        direct = not (self._via_gateway or self._proxied)
        seen = self._reader.evidence(
            self._call, latency_ms, provider=self._provider if direct else None, url=self._host if direct else None
        )
        seen = seen if self._api else replace(seen, api=None)
        # Clients close a stream at its last event, which is not cutting it short.
        return replace(seen, outcome=cut) if seen.outcome == Outcome.UNKNOWN else seen

    def _reported(self, seen: Evidence) -> ReportedCall:
        gateway, usage = self._via_gateway, seen.usage
        # The ledger must not take a guess for a report.
        report = seen.report
        if report and not report.by_provider and (seen.guessed or seen.miscounted):
            report = None
        return ReportedCall(
            seen.call_id,
            clock.to_datetime(seen.started_at),
            seen.model,
            provider=None if gateway else self._provider,
            resolved_model=seen.resolved_model if gateway else None,
            reply_model=self._reader.reply.model if self._reader and not gateway else None,
            status=seen.outcome.name.lower(),  # type: ignore[arg-type]
            run_id=seen.run_id,
            case_id=seen.case_id,
            step=seen.step,
            user=seen.user,
            tags=seen.tags,
            latency_ms=seen.latency_ms,
            response_id=seen.response_id,
            **(_counts(usage) if usage else {}),
            service_tier=usage.service_tier if usage else None,
            steps=[ReportedStep(**_counts(step), model=step.model) for step in usage.steps] or None if usage else None,
            cache_hit=seen.cache_hit,
            api=seen.api,
            error=seen.error,
            truncated=seen.truncated,
            uncounted=list(seen.uncounted) or None,
            # A zero says only that a gateway answered.
            reported_cost_usd=to_wire(report.nano) if report else 0 if gateway else None,
            reported_original_cost_usd=to_wire(report.original_nano) if report and report.original_nano else None,
            reported_tool_cost_usd=to_wire(report.tools_nano) if report and report.tools_nano else None,
            reported_by_provider=bool(report and report.by_provider),
        )


def _counts(usage: Usage) -> dict[str, Any]:
    counts = {f"{kind}_tokens": getattr(usage, kind) for kind in ("input", "output", "cache_read", "cache_write")}
    return counts | {"other_usage": usage.other or None}


def _is_for_proxy(request: "Request", outbox: Outbox | None) -> bool:
    """Labels go only where one of our keys is going, or to the server that the SDK reports to."""
    key = request.headers.get("authorization") or request.headers.get("x-api-key", "")
    return protocol.KEY_PREFIX in key or (
        outbox is not None and str(request.url).startswith(f"{outbox.remote.url}/v1/")
    )


def _mark_span() -> None:
    """If the agent's traces reach the ledger too, this shows that a call with no response id is already there."""
    if (trace := sys.modules.get("opentelemetry.trace")) and (span := trace.get_current_span()).is_recording():
        span.set_attribute(protocol.RECORDED_ATTRIBUTE, True)


def _usable(call_id: str | None) -> str | None:
    return None if call_id is None or call_id.startswith(MINTED_PREFIX) else name(call_id)


def _fields(request: "Request") -> raw_json.Fields:
    """An upload is a form, which is not in memory. Only its model is read."""
    named = (getattr(field, "value", None) for field in getattr(request.stream, "fields", ()) if field.name == "model")
    if isinstance(model := next(named, None), str):
        return {"model": msgspec.Raw(msgspec.json.encode(model))}
    try:
        return _decode_fields(request.content)
    except (ValueError, RuntimeError):
        return {}


def _with_body(request: "Request", body: bytes) -> "Request":
    headers = [header for header in request.headers.raw if header[0].lower() != b"content-length"]
    return type(request)("POST", request.url, headers=headers, content=body, extensions=request.extensions)


@atexit.register
def _settle_open() -> None:
    """Registered after the outboxes' last flush, so it runs before it."""
    for call in list(_open):
        call.settle(Outcome.CANCELLED)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_open.clear)
