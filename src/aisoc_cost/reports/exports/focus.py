"""Calls as FOCUS 1.2 cost and usage rows.

FOCUS has no way to say "unknown" or "estimated", so an unpriced call has no row, and an estimate has one only if asked.
"""

from collections.abc import Iterator

import msgspec

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.cost.states import Estimated, Measured
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.statements import Month
from aisoc_cost.reports.calls import select
from aisoc_cost.reports.exports.sheets import lines, text_cell
from aisoc_cost.reports.statements.months import Calendar

COLUMNS = (
    *("BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingCurrency"),
    *("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("BillingAccountId", "BillingAccountName", "ProviderName", "PublisherName", "InvoiceIssuerName", "InvoiceId"),
    *("ServiceName", "ServiceCategory", "ServiceSubcategory"),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription", "CommitmentDiscountStatus"),
    *("PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit", "Tags"),
    *("x_CostProvenance", "x_CallId", "x_CallCount", "x_KeyId", "x_KeyName", "x_User", "x_Source", "x_ServiceTier"),
)
_LABELS = ("run_id", "case_id", "step")


class Focus:
    def __init__(self, who: Principal, asked: PeriodRequest, *, with_estimates: bool) -> None:
        self._database, self._only, self._with_estimates = who.database, select(who, asked, {}), with_estimates
        self._unpriced = self._traced = self._estimated = 0
        with who.read() as db:
            self._key_names = key_names(db, who.tenant_id)
            self._calendar = Calendar(db, who.tenant_id)
        self._tenant = self._calendar.tenant

    def __iter__(self) -> Iterator[str]:
        yield lines([COLUMNS])
        month = None
        for page in calls.every(self._database, self._only):
            rows = []
            for call in page:
                known, cost = call.evidence, call.cost
                # The oldest call comes first.
                if month is None or known.started_at >= month.until:
                    month = self._calendar.month_at(known.started_at)
                if known.origin == Source.TRACE:
                    self._traced += known.call_count
                elif not isinstance(cost, Measured | Estimated):
                    self._unpriced += known.call_count
                elif isinstance(cost, Measured) or self._with_estimates:
                    rows.append(self._row(call, cost, month))
                else:
                    self._estimated += known.call_count
            yield lines(rows)

    @property
    def left_out(self) -> list[str]:
        """A sentence for each kind of call that has been passed over."""
        kinds = (
            (self._estimated, "estimated call", "BilledCost is for billed money. --estimates adds them"),
            (self._unpriced, "unpriced call", "FOCUS has no row for an unknown cost"),
            (self._traced, "traced call", "a trace is no basis for a charge"),
        )
        return [f"Left out {wording.counted(count, noun)}: {why}." for count, noun, why in kinds if count]

    def _row(self, call: Call, cost: Measured | Estimated, month: Month) -> tuple[object, ...]:
        known = call.evidence
        amount = _decimal(wording.exact(cost.reported if isinstance(cost, Measured) else cost.priced, known.call_count))
        listed = amount if call.list_nano is None else _decimal(wording.exact(call.list_nano, known.call_count))
        provider = text_cell(known.provider or "LLM gateway")
        tokens = call.totals.tokens
        quantity = (_decimal(str(tokens or known.call_count)), "Tokens" if tokens else "Requests")
        tags = {name: value for name in _LABELS if (value := getattr(known, name))}
        tags |= {f"tag:{name}" if name in _LABELS else name: value for name, value in (known.tags or {}).items()}
        return (
            *(amount, amount, amount, listed, "USD"),
            *map(_time, (month.since, month.until, known.started_at, known.started_at + SECOND)),
            *(self._tenant.uuid, text_cell(self._tenant.name), provider, provider, provider, None),
            *(text_cell(known.resolved_model or known.model), "AI and Machine Learning", "Generative AI"),
            *("Usage", None, "Usage-Based", text_cell(known.model), None),
            *(*quantity, *quantity, msgspec.json.encode(tags).decode().replace(";", r"\u003b") if tags else None),
            *(cost.state, text_cell(known.call_id), known.call_count),
            *(known.key_id, text_cell(self._key_names.get(known.key_id or "")), text_cell(known.user)),
            *(Source(known.origin).name.lower(), text_cell(known.service_tier)),
        )


def _decimal(number: str) -> str:
    """A reader that infers types takes a column with no point for integers, and FOCUS asks for decimals."""
    return number if "." in number else f"{number}.0"


def _time(instant: Micros) -> str:
    return f"{clock.to_datetime(instant).isoformat()[:19]}Z"
