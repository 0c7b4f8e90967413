"""Calls as FOCUS 1.2 cost and usage rows. FOCUS has no way to say "unknown", so an unpriced call has no row."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.evidence import Source
from aisoc_cost.cost.states import Estimated, Measured
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import key_names
from aisoc_cost.ledger.read import calls
from aisoc_cost.ledger.read.calls import Call
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.tenants import Tenant
from aisoc_cost.reports.exports.sheets import lines, text_cell

COLUMNS = (
    *("BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingCurrency"),
    *("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("BillingAccountId", "BillingAccountName", "ProviderName", "PublisherName", "InvoiceIssuerName", "InvoiceId"),
    *("ServiceName", "ServiceCategory", "ServiceSubcategory"),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription", "CommitmentDiscountStatus"),
    *("PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit", "Tags"),
    *("x_CostProvenance", "x_CallId", "x_CallCount", "x_KeyId", "x_KeyName", "x_User", "x_Source"),
)
_LABELS = ("run_id", "case_id", "step")


class Focus:
    def __init__(self, database: Database, tenant: Tenant, only: Query) -> None:
        self._database, self._tenant, self._only = database, tenant, only
        self.unpriced = self.traced = 0
        """The calls passed over so far."""
        with database.read() as db:
            self._key_names = key_names(db, self._tenant.id)

    def __iter__(self) -> Iterator[str]:
        yield lines([COLUMNS])
        for page in calls.every(self._database, self._only):
            rows = []
            for call in page:
                if call.evidence.origin == Source.TRACE:
                    self.traced += 1
                elif isinstance(call.cost, Measured | Estimated):
                    rows.append(self._row(call, call.cost))
                else:
                    self.unpriced += call.evidence.call_count
            yield lines(rows)

    def _row(self, call: Call, cost: Measured | Estimated) -> tuple[object, ...]:
        known = call.evidence
        amount = _decimal(wording.exact(cost.reported if isinstance(cost, Measured) else cost.priced, known.call_count))
        listed = amount if call.list_nano is None else _decimal(wording.exact(call.list_nano, known.call_count))
        start = clock.to_datetime(known.started_at).replace(microsecond=0)
        month = start.replace(day=1, hour=0, minute=0, second=0)
        next_month = (month + timedelta(days=32)).replace(day=1)
        provider = text_cell(known.provider or "LLM gateway")
        tokens = call.totals.tokens
        quantity = (_decimal(str(tokens or known.call_count)), "Tokens" if tokens else "Requests")
        tags = {name: value for name in _LABELS if (value := getattr(known, name))}
        tags |= {f"tag:{name}" if name in _LABELS else name: value for name, value in (known.tags or {}).items()}
        return (
            *(amount, amount, amount, listed, "USD"),
            *map(_time, (month, next_month, start, start + timedelta(seconds=1))),
            *(self._tenant.uuid, text_cell(self._tenant.name), provider, provider, provider, None),
            *(text_cell(known.resolved_model or known.model), "AI and Machine Learning", "Generative AI"),
            *("Usage", None, "Usage-Based", text_cell(known.model), None),
            *(*quantity, *quantity, msgspec.json.encode(tags).decode().replace(";", r"\u003b") if tags else None),
            *(cost.state, text_cell(known.call_id), known.call_count),
            *(known.key_id, text_cell(self._key_names.get(known.key_id or "")), text_cell(known.user)),
            Source(known.origin).name.lower(),
        )


def _decimal(number: str) -> str:
    """A reader that infers types takes a column with no point for integers, and FOCUS asks for decimals."""
    return number if "." in number else f"{number}.0"


def _time(moment: datetime) -> str:
    return f"{moment.isoformat()[:19]}Z"
