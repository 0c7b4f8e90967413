"""The one formatter. Every surface gets its currency amounts, and the words beside them, from here."""

from collections.abc import Sequence
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

from msgspec import Struct

from aisoc_cost.cost import clock
from aisoc_cost.cost.money import NanoUsd, to_decimal
from aisoc_cost.cost.states import Doubt, Reason, Rule
from aisoc_cost.cost.totals import Average, Totals
from aisoc_cost.cost.usage import Unit

DASH = "—"


class Display(Struct, frozen=True):
    amount: str
    note: str

    def __str__(self) -> str:
        return f"{self.amount} ({self.note})"


def dollars(nano: NanoUsd) -> str:
    """An amount that needs no count, such as a cap or a bill: two decimals, or what two significant digits need."""
    amount = to_decimal(abs(nano))
    places = min(9, max(2, 1 - amount.adjusted())) if nano else 2
    rounded = amount.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)
    if places > 2 and rounded.adjusted() > amount.adjusted():
        places -= 1
    return f"{'-' if nano < 0 else ''}${rounded:,.{places}f}"


def roughly(nano: NanoUsd) -> str:
    return f"{'-' if nano < 0 else ''}~{dollars(abs(nano))}"


def unrounded(nano: NanoUsd) -> str:
    """An estimate with every digit, so that the lines of its sum can be seen to add up."""
    return f"~{_in_full(to_decimal(nano))}"


def _in_full(usd: Decimal) -> str:
    return f"${usd:,.{max(2, -int(usd.normalize().as_tuple().exponent))}f}"


def at_least(floor: NanoUsd | None) -> str | None:
    return None if floor is None else f"at least {dollars(floor)}"


def stated(nano: NanoUsd | None) -> str | None:
    """Every digit of an amount that another program stated, shown as evidence and not as a cost."""
    return None if nano is None else f"{exact(nano, 1)} USD"


def exact(nano: NanoUsd, count: int) -> str:
    """A cell for a spreadsheet: every digit, or empty when no call stands behind the amount."""
    return f"{to_decimal(nano).normalize():f}" if count else ""


def counted(count: int, noun: str = "call") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:,.0%}"


def day(of: date) -> str:
    """With its year only if that is not the present one."""
    return f"{of:%b} {of.day}" + ("" if of.year == clock.to_date(clock.today()).year else f", {of.year}")


def moment(instant: clock.Micros, time_zone: str) -> str:
    """Such as "tomorrow at 00:00 UTC". It is true only today, so it is not for text that is stored."""
    then, now = (clock.to_datetime(one).astimezone(ZoneInfo(time_zone)) for one in (instant, clock.now()))
    near = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((then.date() - now.date()).days)
    return f"{near or f'on {day(then.date())}'} at {then:%H:%M %Z}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def tokens(totals: Totals) -> str:
    """Calls whose tokens nobody counted did not use none."""
    return f"{totals.tokens:,}" if totals.tokens else DASH


def measured(totals: Totals) -> Display:
    if not totals.measured_count:
        return Display(DASH, "no call was measured")
    return Display(dollars(totals.measured_nano), f"measured over {counted(totals.measured_count)}")


def estimated(totals: Totals) -> Display:
    if not totals.estimated_count:
        return Display(DASH, "no call was estimated")
    if not totals.own_priced_count:
        kind = "list-price estimate"
    elif totals.own_priced_count == totals.estimated_count:
        kind = "estimate at the operator's price"
    else:
        kind = "estimate at list and operator's prices"
    return Display(roughly(totals.estimated_nano), f"{kind} over {counted(totals.estimated_count)}, not billed")


def floors(totals: Totals) -> Display:
    if not totals.floor_count:
        return Display(DASH, "no unpriced call has a known least cost")
    return Display(f"at least {dollars(totals.floor_nano)}", f"for {counted(totals.floor_count)} not measured")


def unpriced(totals: Totals) -> Display:
    if not totals.unpriced_count:
        return Display(DASH, "every call has a price" if totals.calls else "no calls in this window")
    by_gateway = totals.gateway_unpriced_count
    notes = [f"{counted(by_gateway)} the gateway did not price"] if by_gateway else []
    return Display(DASH, " · ".join(["not measured", *notes, *_not_priced(totals.unpriced_count - by_gateway, totals)]))


def not_measured(totals: Totals) -> Display:
    """For under the heading "Not measured": how many calls, and then of which kinds."""
    if not totals.unpriced_count:
        return unpriced(totals)
    by_gateway, failed = totals.gateway_unpriced_count, totals.failed_count
    kinds = {
        "that the gateway did not price": by_gateway,
        "more with no price" if by_gateway else "with no price": totals.unpriced_count - by_gateway - failed,
        "failed": failed,
    }
    note = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    return Display(f"{DASH} {counted(totals.unpriced_count)}", note)


def _not_priced(count: int, totals: Totals) -> list[str]:
    """Words for `count` unpriced calls, among which are all that failed."""
    kinds = ((count - totals.failed_count, "not priced"), (totals.failed_count, "failed"))
    return [f"{counted(number)} {what}" for number, what in kinds if number]


def display(totals: Totals) -> Display:
    """The best-founded part of a sum as its amount, with the other parts in the note."""
    if not totals.measured_count and not totals.estimated_count:
        return unpriced(totals)
    lead = measured(totals) if totals.measured_count else estimated(totals)
    notes = [lead.note]
    if totals.measured_count and totals.estimated_count:
        estimate = estimated(totals)
        notes.append(f"{estimate.amount} {estimate.note}")
    return Display(lead.amount, " · ".join([*notes, *_not_priced(totals.unpriced_count, totals)]))


def inline(totals: Totals) -> str:
    shown = display(totals)
    return shown.note if shown.amount == DASH else f"{shown.amount} {shown.note}"


def spent(totals: Totals, *, named: bool = False) -> str:
    """A sum for the middle of a sentence, such as "$7.64 and ~$1.20". Give its `counts` on a line of their own.

    With `named`, it is "$7.64 and an estimated ~$1.20", for a page's first sentence.
    """
    amounts = [measured(totals).amount] if totals.measured_count else []
    if totals.estimated_count:
        amounts.append(("an estimated " if named else "") + estimated(totals).amount)
    return " and ".join(amounts) or ("an unknown amount" if totals.calls else "nothing")


def counts(totals: Totals) -> str:
    states = {"measured": totals.measured_count, "estimated": totals.estimated_count}
    states["not measured"] = totals.unpriced_count
    return " · ".join(f"{counted(count)} {state}" for state, count in states.items() if count) or "no calls"


def _moved(nano: NanoUsd, *, is_estimate: bool = False) -> str:
    """A rise or a fall, such as "▲ ~$0.55". Nothing if there was none."""
    return f"{'▲' if nano > 0 else '▼'} {(roughly if is_estimate else dollars)(abs(nano))}" if nano else ""


def changes(change: Totals) -> tuple[Display, Display, Display]:
    """One sum less another, for each state: how its money moved, and its calls. What did not move is left empty."""

    def calls(count: int) -> str:
        return f"{abs(count):,} {'more' if count > 0 else 'fewer'} call{'s' * (abs(count) > 1)}" if count else ""

    return (
        Display(_moved(change.measured_nano), calls(change.measured_count)),
        Display(_moved(change.estimated_nano, is_estimate=True), calls(change.estimated_count)),
        Display("", calls(change.unpriced_count)),
    )


def columns(totals: Totals, *, signed: bool = False) -> tuple[str, str, str, str, str]:
    """Measured money and calls, estimated money and calls, and unpriced calls. With `signed`, the sum is a change."""

    def count(calls: int) -> str:
        return f"{calls:{'+' if signed else ''},}" if calls else DASH

    def amount(shown: str, nano: NanoUsd, calls: int) -> str:
        if signed and nano:
            # An estimate's mark is hard to read right after a sign.
            return (("+" if nano > 0 else "") + shown).replace("~", " ~")
        return shown if calls else DASH

    return (
        amount(dollars(totals.measured_nano), totals.measured_nano, totals.measured_count),
        count(totals.measured_count),
        amount(roughly(totals.estimated_nano), totals.estimated_nano, totals.estimated_count),
        count(totals.estimated_count),
        count(totals.unpriced_count),
    )


def difference(change: Totals) -> Display:
    """One sum less another. Its amounts and counts may be negative, and an amount can move while its count does not."""
    money, _, estimate, _, _ = columns(change, signed=True)

    def calls(count: int) -> str:
        return f"{'-' if count < 0 else '+'}{counted(abs(count))}" if count else "as many calls"

    notes = [f"measured, {calls(change.measured_count)}"] if money != DASH else []
    if estimate != DASH:
        notes.append(f"{f'{estimate} ' if notes else ''}estimated and not billed, {calls(change.estimated_count)}")
    if change.unpriced_count:
        notes.append(f"{calls(change.unpriced_count)} not priced")
    return Display(estimate if money == DASH else money, " · ".join(notes) or "no change")


def repriced(before: Totals, after: Totals, dry_run: bool) -> str:
    if not after.calls:
        return "No call would change." if dry_run else "No call changed."
    verb = "would change" if dry_run else "changed"
    return f"{counted(after.calls)} {verb}, from {display(before)} to {display(after)}."


def charge(amount: Decimal | str, currency: str) -> str:
    """It is no cost, so it has a currency's code, even in dollars, and never the sign of a measured amount."""
    return f"{Decimal(amount):,f} {currency}"


def of_margin(totals: Totals) -> Display:
    """A margin on estimates is an estimate too, so it stays apart."""
    nano = totals.estimated_nano if totals.estimated_count else 0
    note = f"{'less' if nano < 0 else 'plus'} {roughly(abs(nano))} on estimates" if nano else ""
    return Display(measured(totals).amount, note)


def per_run(average: Average, in_runs: Totals | None = None, runs: int = 0) -> Display:
    """Given all the calls of the `runs`, it leads with the state that has most of their money."""
    means, calls = [], in_runs or Totals()
    if average.nano is not None:
        means.append(Display(dollars(average.nano), f"measured, mean of {counted(average.runs, 'run')}"))
    if calls.estimated_count and runs:
        mean = Display(roughly(-(-calls.estimated_nano // runs)), f"estimated, mean of {counted(runs, 'run')}")
        means.insert(0 if calls.estimated_nano > calls.measured_nano else 1, mean)
    if not means:
        return Display(DASH, "no run has a measured call")
    notes = [means[0].note, *(f"plus {other.amount} {other.note.partition(',')[0]}" for other in means[1:])]
    unseen = [f"{counted(calls.unpriced_count)} not measured"] if calls.unpriced_count else []
    return Display(means[0].amount, " · ".join([*notes, *unseen]))


def imputed(nano: NanoUsd, count: int) -> Display:
    """A what-if at list price, such as a saving."""
    if not count:
        return Display(DASH, "not estimable")
    return Display(roughly(nano), f"list-price estimate over {counted(count)}, not billed")


def forecast(nano: NanoUsd, low: NanoUsd, high: NanoUsd) -> Display:
    return Display(roughly(nano), f"estimate, likely between {roughly(low)} and {roughly(high)}")


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def time_to_resolve(mean_seconds: float | None, runs: int) -> Display:
    if mean_seconds is None:
        return Display(DASH, "no run from this period has been completed")
    return Display(duration(mean_seconds), f"mean of {counted(runs, 'run')}")


def rate(kind: str, usd: Decimal, unit: Unit) -> str:
    return f"{kind.replace('_', ' ')}: {_in_full(usd)} {unit.rate}"


WHY: dict[Rule | Reason | Doubt, str] = {
    Doubt.GUESSED_COUNTS: "The gateway never got the provider's token counts, so its figure rests on a guess.",
    Doubt.IMPOSSIBLE_COUNTS: "The gateway's figure rests on token counts that cannot be true.",
    Doubt.EXTRA_CHARGES: "The gateway's figure omits or misprices a tool, a tier, a step, a cache or an upstream fee.",
    Doubt.OLD_PRICE: "The gateway's figure is the list price of an earlier date.",
    Rule.CACHE_HIT: "The gateway answered from its own cache, so no provider was called.",
    Rule.DECLARED_SELF_HOSTED: "The gateway used a model that the operator has declared self-hosted.",
    Rule.REPORTED: "The gateway or the provider reported what the call cost.",
    Rule.NOT_BILLED: "The provider stated a charge of zero, or documents such a call as free.",
    Rule.CANCELLED_STREAM: "The stream was cut short, so the gateway priced its own guess at the tokens.",
    Rule.SELF_HOSTED: "The gateway resolved the call to a self-hosted provider.",
    Rule.LIST_PRICE: "No believable cost was reported, so the usage is priced at the model's published rates.",
    Rule.OWN_PRICE: "No believable cost was reported, so the usage is priced at the operator's own rates.",
    Reason.NO_PUBLISHED_PRICE: "No believable cost was reported, and no price covers all that was used.",
    Reason.MODEL_UNKNOWN: "Nothing says which model answered, and an alias has no price.",
    Reason.NO_USAGE: "The reply did not count all that the call used, or the stream ended before it had.",
    Reason.BYPASSED_GATEWAY: "The call went straight to a self-hosted model, so no gateway saw it.",
    Reason.FAILED: "The call failed, and nothing says whether the provider charged for it.",
    Reason.SUBSCRIPTION: "A subscription covers the call, so it has no cost of its own.",
    Reason.IN_FLIGHT: "The call has not finished.",
    Reason.OUTCOME_UNKNOWN: "The call was sent, but its reply never reached the ledger.",
    Reason.RECORDED_BEFORE_PROVENANCE: "The call was imported from a time when costs were guessed.",
}
