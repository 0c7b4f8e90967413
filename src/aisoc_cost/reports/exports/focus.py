"""Calls as FOCUS 1.2 cost and usage rows. FOCUS has no way to say "unknown", so an unpriced call has no row."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.models import split
from aisoc_cost.cost.states import Estimated, Measured
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call, CallFilter
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.reports.exports.sheets import lines, text_cell

COLUMNS = (
    *("BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingCurrency"),
    *("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("BillingAccountId", "BillingAccountName", "ProviderName", "PublisherName", "InvoiceIssuerName"),
    *("ServiceName", "ServiceCategory", "ServiceSubcategory"),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription"),
    *("PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit", "Tags"),
    *("x_CostProvenance", "x_CallId", "x_CallCount"),
)


class Focus:
    def __init__(self, database: Database, tenant: Tenant, only: CallFilter) -> None:
        self._database, self._tenant, self._only = database, tenant, only
        self.left_out = 0
        """The unpriced calls passed over so far."""

    def __iter__(self) -> Iterator[str]:
        yield lines([COLUMNS])
        for page in calls.every(self._database, self._tenant.id, self._only):
            rows = []
            for call in page:
                if isinstance(call.cost, Measured | Estimated):
                    rows.append(self._row(call, call.cost))
                else:
                    self.left_out += call.evidence.call_count
            yield lines(rows)

    def _row(self, call: Call, cost: Measured | Estimated) -> tuple[object, ...]:
        known = call.evidence
        amount = wording.exact(cost.reported if isinstance(cost, Measured) else cost.priced, known.call_count)
        listed = amount if call.list_nano is None else wording.exact(call.list_nano, known.call_count)
        start = clock.to_datetime(known.started_at).replace(microsecond=0)
        month = start.replace(day=1, hour=0, minute=0, second=0)
        next_month = (month + timedelta(days=32)).replace(day=1)
        provider = text_cell(split(known.resolved_model or "")[0] or "LLM gateway")
        tokens = call.totals.tokens
        quantity = (tokens, "Tokens") if tokens else (known.call_count, "Requests")
        tags = {name: value for name in ("run_id", "case_id", "step") if (value := getattr(known, name))}
        return (
            *(amount, amount, amount, listed, "USD"),
            *map(_time, (month, next_month, start, start + timedelta(seconds=1))),
            *(self._tenant.uuid, text_cell(self._tenant.name), provider, provider, provider),
            *(text_cell(known.resolved_model or known.model), "AI and Machine Learning", "Generative AI"),
            *("Usage", None, "Usage-Based", text_cell(known.model)),
            *(*quantity, *quantity, msgspec.json.encode(tags).decode().replace(";", r"\u003b") if tags else None),
            *(cost.state, text_cell(known.call_id), known.call_count),
        )


def _time(moment: datetime) -> str:
    return f"{moment.isoformat()[:19]}Z"
