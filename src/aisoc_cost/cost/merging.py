"""How several accounts of one call become one piece of evidence. Their order and any repeats make no difference."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from aisoc_cost.cost import traced
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.labels import CALLERS_LABELS
from aisoc_cost.cost.states import Cost, Estimated, Measured

_TRUST = {Source.TRACE: 0, Source.BATCH: 1, Source.IMPORT: 2, Source.REPLY: 3, Source.CALLBACK: 3}
# Whose labels win, in order. A gateway takes them from the body, where the caller chooses them.
_ORDER_FOR_LABELS = (Source.REPLY, Source.CALLBACK, Source.BATCH, Source.IMPORT, Source.TRACE)


def add(accounts: Sequence[Evidence], new: Evidence) -> list[Evidence] | None:
    """A call keeps one account from each source. None if `new` conflicts with a success from its own, which stands."""
    old = next((account for account in accounts if _sender(account) == _sender(new)), None)
    if old and new.source == Source.TRACE:
        return [traced.combine(old, new) if account is old else account for account in accounts]
    if old and old.outcome == new.outcome == Outcome.SUCCESS:
        return list(accounts) if old.sources or replace(new, key_id=old.key_id) == old else None
    kept = max(old, new, key=_completeness) if old else new
    return sorted((kept, *(account for account in accounts if account is not old)), key=_sender)


def resolve(accounts: Sequence[Evidence], price: Callable[[Evidence], Cost]) -> tuple[Evidence, Cost]:
    """What the accounts come to. A less trusted one fills gaps, unless that would lower the cost."""
    if len(accounts) == 1:
        return accounts[0], price(accounts[0])
    levels = sorted({_trust(account) for account in accounts})
    # Try believing every account, and then only the more trusted ones. The highest cost stands.
    candidates = [[account for account in accounts if _trust(account) >= level] for level in levels]
    if levels[-1] == _TRUST[Source.BATCH]:
        # An `ingest` key can send both a batch and a gateway's record, and must not lower one with the other.
        candidates += [[account] for account in candidates[-1]]
    combined = [_combined(accounts, believed) for believed in candidates]
    return max(((evidence, price(evidence)) for evidence in combined), key=lambda pair: _amount(pair[1]))


def _sender(account: Evidence) -> tuple[Source, bool]:
    return account.source, account.unvouched


def _trust(account: Evidence) -> int:
    """It goes by the scope of the sender's key, not by the route."""
    return _TRUST[Source.BATCH if account.unvouched else account.source]


def _completeness(account: Evidence) -> tuple[int, int, bytes]:
    return account.outcome, account.reported_nano or 0, msgspec.json.encode(account, order="deterministic")


def _amount(cost: Cost) -> tuple[bool, int]:
    if isinstance(cost, Measured):
        return True, cost.reported
    return (True, cost.priced) if isinstance(cost, Estimated) else (False, cost.floor or 0)


def _combined(accounts: Sequence[Evidence], believed: list[Evidence]) -> Evidence:
    """The request as all of the accounts have it, and its result as those that are believed have it."""
    believed = sorted(believed, key=lambda one: (_trust(one), one.source), reverse=True)
    outcome = max(one.outcome for one in believed)
    # A failed attempt's model and tokens must not fill the gaps in a success.
    answered = [one for one in believed if one.outcome == outcome]
    trusted = [one for one in believed if _trust(one) == _trust(believed[0])]
    # The proxy can see that a stream lacked its last events, where the gateway's record says that all went well.
    checked = [one for one in trusted if one.outcome == outcome or one.source == Source.REPLY] or answered
    guessed = any(one.guessed for one in checked)
    miscounted = any(one.miscounted for one in checked)
    named = next((one for one in answered if one.resolved_model), answered[0])
    # The proxy saw both the request and the reply, so a gateway's record adds nothing to what it could not count.
    seen = [one for one in answered if one.source == Source.REPLY and one.usage] or answered
    counted = None if guessed or miscounted else _most_detailed(answered)
    reports = [one for one in answered if one.report]
    reporter = max(reports, key=lambda one: (_trust(one), bool(one.report and one.report.by_provider)), default=None)
    request = _request(accounts)
    claims = {"model": named, "usage": counted, "report": reporter}
    return replace(
        request,
        source=max(one.source for one in accounts),
        outcome=outcome,
        response_id=next((one.response_id for one in (request, *answered) if one.response_id), None),
        latency_ms=next((one.latency_ms for one in answered if one.latency_ms is not None), None),
        resolved_model=named.resolved_model,
        via_gateway=named.via_gateway,
        named_by_reply=named.named_by_reply,
        cache_hit=any(one.cache_hit for one in trusted if one.outcome == outcome) or None,
        usage=counted.usage if counted else None,
        report=reporter.report if reporter else None,
        guessed=guessed,
        miscounted=miscounted,
        uncounted=tuple(sorted({what for one in seen for what in one.uncounted})),
        unvouched=False,
        api=next((one.api for one in (request, *accounts) if one.api), None),
        error=next((one.error for one in (request, *answered) if one.error and one.outcome == outcome), None),
        subscription=all(one.subscription for one in accounts),
        truncated=any(one.truncated for one in answered),
        at_least=None if counted else next((one.at_least for one in (request, *believed) if one.at_least), None),
        sources={"labels": request.origin} | {claim: one.source for claim, one in claims.items() if one},
    )


def _most_detailed(accounts: list[Evidence]) -> Evidence | None:
    """A less trusted account may add detail to the most trusted one's counts, but may not change them."""
    counted = [(one, one.usage) for one in accounts if one.usage]
    if not counted:
        return None
    first, counts = counted[0]
    rivals = [pair for pair in counted if _trust(pair[0]) == _trust(first) or pair[1].tokens == counts.tokens]
    return max(rivals, key=lambda pair: (pair[1].detail, pair[0].source == Source.REPLY))[0]


def _request(accounts: Sequence[Evidence]) -> Evidence:
    """Who asked for what, and when. The proxy's account wins, since budgets admitted the call under its labels."""
    ordered = sorted(accounts, key=lambda one: (one.unvouched, _ORDER_FOR_LABELS.index(one.origin), -one.source))
    first = ordered[0]
    if first.origin == Source.REPLY:
        return first
    timed = max(ordered, key=lambda one: _trust(one))
    labels = {name: next(filter(None, (getattr(one, name) for one in ordered)), None) for name in CALLERS_LABELS}
    # A gateway's key only passed the record on.
    reporter = next((one for one in ordered if one.origin == Source.BATCH), first)
    return replace(first, started_at=timed.started_at, key_id=reporter.key_id, **labels)
