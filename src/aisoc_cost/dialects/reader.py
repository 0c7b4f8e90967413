"""The one reader of replies. It splits a reply into events, has its API read them, and gives the call's evidence."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost.evidence import Evidence, Outcome, Report
from aisoc_cost.cost.models import concrete, hidden_charges, split
from aisoc_cost.cost.usage import REFUSAL, Usage
from aisoc_cost.dialects import blocks, charges, framing, protocol
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.raw_json import Fields
from aisoc_cost.dialects.reply import Event, error_code
from aisoc_cost.dialects.usage import MAX_KINDS, Json, kind_name, name, region, service_tier

# Ordinary text has about four, so a count made with this is too low.
MOST_CHARACTERS_PER_TOKEN = 6

_NO_FIELDS: Fields = {}
_FREE = Report(0, by_provider=True)


class ReplyReader:
    def __init__(
        self,
        api: Api,
        status: int,
        headers: Mapping[str, str],
        asked: Fields = _NO_FIELDS,
        *,
        tools: Collection[str] | None = None,
        hide_usage: bool = False,
        whole_events: bool = False,
    ) -> None:
        """`asked` is the request's body, and `tools` the provider's tools that it turns on, if those are known already.

        `hide_usage` keeps a stream's usage event out of what `feed` returns, and `whole_events` a part of any event.
        """
        self._api, self._status, self._headers = api, status, headers
        self._tools, self._hide_usage = tools, hide_usage
        framed = framing.of(headers.get("content-type", ""), api.framing) if status < 300 else framing.Body
        self.framing = framed(whole_events=hide_usage or whole_events)
        self.streamed = framed.streamed
        self.reply = api.reply(asked, streamed=self.streamed)
        self._decode = _decoder(self.reply.event)
        self._error = str(status) if status >= 300 else None

    def feed(self, chunk: bytes) -> bytes:
        """Read the next bytes, and return those that the caller should get."""
        return self.framing.feed(chunk, self)

    def finish(self) -> bytes:
        """Mark the end of the input, and return any bytes that were held back."""
        return self.framing.finish(self)

    def event(self, data: bytes) -> bool:
        try:
            if self._status >= 300:
                code = self._api.error_code(msgspec.json.decode(data, type=Json), self._headers)
                self._error = f"{self._status} {code}" if code else self._error
                return True
            event = self._decode(data)
        except (ValueError, RecursionError):
            return True
        if event.error:
            self.reply.error = error_code({"error": event.error}) or "error"
        return not (self.reply.read(event) and self._hide_usage)

    def done(self) -> None:
        self.reply.answered = self.reply.counted = True

    @property
    def receipt(self) -> Evidence | None:
        return protocol.read_receipt(self.framing.receipt) if self.framing.receipt else None

    @property
    def usage(self) -> Usage | None:
        """None until the counts are final: a stream's running counts would price only part of the call."""
        return self._so_far() if self.reply.counted else None

    @property
    def input_is_counted(self) -> bool:
        """A gateway that translates a stream opens it with counts of zero, which say nothing."""
        return (so_far := self._so_far()) is not None and so_far.input > 0

    def evidence(
        self,
        call: Evidence,
        latency_ms: int,
        *,
        provider: str | None = None,
        url: str | None = None,
        cut: Outcome | None = None,
    ) -> Evidence:
        """`call` with what its reply showed. `provider` and `url` name whoever was called, if that was no gateway.

        `cut` is the outcome to give a reply that was broken off before its counts came.
        """
        reply, via_gateway = self.reply, provider is None
        notes = charges.hook_notes(self._headers, reply.block) if via_gateway else {}
        report = self._report(notes, via_gateway) if reply.counted else None
        if via_gateway:
            routed = concrete(name(self._headers.get("x-litellm-model-name")))
            resolved, report = charges.behind_alias(routed, notes.get("model") or reply.model, report)
            named = False
        else:
            resolved = concrete(reply.model, provider)
            resolved, named = resolved or call.resolved_model, resolved is not None
        try:
            usage, miscounted = self._final_usage(notes, resolved, url, via_gateway), False
        except ValueError:
            usage, miscounted = None, True
        outcome = self._outcome(usage is not None or miscounted, cut)
        guessed = via_gateway and self._is_guessed(notes, usage, outcome, cut)
        has_floor = miscounted or (self.streamed and (guessed or usage is None))
        is_billed = reply.is_billed(resolved or "", usage) if outcome == Outcome.SUCCESS else True
        uncounted = self._uncounted(resolved or "", usage, notes, via_gateway) if usage else set()
        if named:
            uncounted.update(hidden_charges(call.model, call.resolved_model))
        elif via_gateway and self.streamed:
            uncounted.update(charges.unseen_charges(report, resolved))
        if is_billed is None:
            uncounted.add(REFUSAL)
        return replace(
            call,
            outcome=outcome,
            api=self._api.name,
            error=self._error or reply.error,
            truncated=reply.truncated,
            response_id=reply.response_id,
            latency_ms=latency_ms,
            resolved_model=resolved,
            via_gateway=via_gateway,
            named_by_reply=named,
            cache_hit=(via_gateway and "x-litellm-cache-key" in self._headers) or None,
            usage=None if guessed else usage,
            report=_FREE if is_billed is False else report,
            guessed=guessed,
            miscounted=miscounted and not guessed,
            uncounted=tuple(sorted(uncounted)[:MAX_KINDS]) if uncounted else (),
            stores=tuple(sorted(reply.stores)),
            at_least=self._at_least(guessed) if has_floor and (reply.characters or outcome != Outcome.FAILED) else None,
        )

    def priced(self, call: Evidence, *amounts: float, own_rates: bool) -> Evidence:
        """A direct call with the calculator's answer: its total, that before any discount or margin, and its fees."""
        if call.report == _FREE:
            return call
        report, notes = charges.gateway_report(*amounts), {"own_rates": own_rates}
        return replace(call, report=charges.best_report(report, self.reply.block, notes, from_provider=True))

    def _outcome(self, has_counts: bool, cut: Outcome | None) -> Outcome:
        if self._error or self.reply.error:
            return Outcome.FAILED
        if has_counts:
            return Outcome.SUCCESS
        return cut or (Outcome.UNKNOWN if self.streamed and not self.reply.answered else Outcome.SUCCESS)

    def _is_guessed(self, notes: Json, usage: Usage | None, outcome: Outcome, cut: Outcome | None) -> bool:
        """Whether the gateway makes up this call's counts, as it does for a stream that ended before they came."""
        ended_early = self.streamed and usage is None and outcome != Outcome.SUCCESS
        if self._api.is_relayed:  # The reply has the provider's own counts, whatever the gateway puts in its record.
            return ended_early
        return charges.is_guess(notes, streamed=self.streamed) or (ended_early and cut is None)

    def _final_usage(self, notes: Json, model: str | None, url: str | None, via_gateway: bool) -> Usage | None:
        """Raises ValueError for counts that cannot be true."""
        reply = self.reply
        if not reply.counted or self._status >= 300:
            return None
        usage = blocks.from_hook(notes, model) if notes else None
        usage = usage or reply.usage(blocks.model_for_totals(model) if via_gateway else model)
        if usage is None:
            return None
        if not usage.output and reply.has_text:
            raise ValueError("text with no output count")
        if reply.tools:
            usage.other = dict(reply.tools) | usage.other
        host = region(url or self._headers.get("x-litellm-model-api-base"), self._headers.get("x-litellm-model-name"))
        if reply.tier or host:
            usage.service_tier = service_tier(reply.tier, host, usage.service_tier)
        return usage

    def _uncounted(self, model: str, usage: Usage, notes: Json, via_gateway: bool) -> set[str]:
        """What the request turned on that the provider bills, and that this reply gives no way to count."""
        api, asked = self._api, self.reply.asked
        try:
            found = set(api.tools(asked) if self._tools is None else self._tools)
            if found:
                countable = api.countable_tools(split(model)[0], via_gateway=via_gateway)
                found -= {*usage.other, *countable, *blocks.counted_by_hook(notes)}
            is_tier_stated = self.reply.tier or usage.service_tier or (notes and blocks.states_tier(notes))
            if not is_tier_stated and (tier := api.tier(asked)):
                found.add(kind_name(f"{tier}_tier"))
        except (ValueError, RecursionError):
            return {"tools"}
        if via_gateway and usage.cache_read and charges.makes_stored_cache(model, asked):
            found.add("cache_storage")
        return found.union(charges.added_by_deployment(notes))

    def _report(self, notes: Json, via_gateway: bool) -> Report | None:
        block = self.reply.block
        # A stream's headers are sent before its cost is known.
        report = None if self.streamed else charges.header_report(self._headers)
        report = report or charges.gateway_report(None if block.get("is_byok") else block.get("cost"))
        return charges.best_report(report, block, notes, from_provider=not (via_gateway and self.streamed))

    def _so_far(self) -> Usage | None:
        with suppress(ValueError):
            return self.reply.usage(self.reply.model)
        return None

    def _at_least(self, guessed: bool) -> Usage:
        so_far = (None if guessed and self.reply.counted else self._so_far()) or Usage(0, 0)
        output = max(self.reply.characters // MOST_CHARACTERS_PER_TOKEN, so_far.output or 0)
        return replace(so_far, output=output, other=dict(self.reply.tools) | so_far.other, steps=())


@cache
def _decoder(event: type[Event]) -> Any:
    return msgspec.json.Decoder(event).decode
