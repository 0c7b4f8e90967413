"""A stored call, as the totals see it."""

from operator import itemgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from aisoc_cost.cost.clock import Micros
from aisoc_cost.cost.evidence import Evidence, Source
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.cost.states import Cost
from aisoc_cost.cost.totals import Comparison, Totals
from aisoc_cost.ledger import rows
from aisoc_cost.ledger.measures import PRICE
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.totals import MISSING_RATES_KEPT

# The columns that filing writes.
ROW = [column.name for column in calls.c if column is not calls.c.id]
STORED = select(*calls.c[tuple(ROW)], calls.c.id, PRICE)
_IMPORT = int(Source.IMPORT)


class Counted(Struct, frozen=True, gc=False):
    totals: Totals
    # The rest are columns of its row.
    tenant_id: int
    started_at: Micros
    origin: int
    hosted: bool
    model: str
    resolved_model: str | None
    provider: str | None
    state: str
    basis: str
    missing_rates: str | None
    key_id: str | None
    user: str | None
    tags: str | None
    run_id: str | None
    case_id: str | None
    step: str | None
    cost_nano: NanoUsd | None
    list_nano: NanoUsd | None
    input_tokens: int | None

    @classmethod
    def of(cls, row: Any, call: Evidence, cost: Cost) -> "Counted":
        """The row has the columns of ROW, and holds this evidence and this cost."""
        return cls(Totals.of(cost, call), *_own_columns(row))

    @classmethod
    def stored(cls, row: Any) -> "Counted":
        """From a row of STORED."""
        return cls.of(row, rows.to_evidence(row), rows.to_cost(row))

    @property
    def budgeted(self) -> int:
        return 1 if self.hosted and self.origin > _IMPORT else 0

    @property
    def model_labels(self) -> tuple[str, ...]:
        missing = self.missing_rates if self.missing_rates and len(self.missing_rates) <= MISSING_RATES_KEPT else ""
        return self.model, self.resolved_model or "", self.provider or "", self.state, self.basis, missing

    @property
    def comparison(self) -> Comparison:
        totals, listed = self.totals, self.list_nano is not None
        return Comparison(
            run_measured_nano=totals.measured_nano if self.run_id else 0,
            counted_calls=0 if self.input_tokens is None else totals.calls,
            list_nano=self.list_nano or 0,
            listed_count=totals.calls if listed else 0,
            listed_paid_nano=self.cost_nano or 0 if listed else 0,
            listed_tokens=totals.tokens if listed else 0,
        )


_own_columns = itemgetter(*map(ROW.index, Counted.__struct_fields__[1:]))
