"""What one budget allows, and over which window of time."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from aisoc_cost.cost import period, wording
from aisoc_cost.cost.amounts import Dollars
from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros
from aisoc_cost.cost.money import NanoUsd, to_nano
from aisoc_cost.errors import UserError
from aisoc_cost.settings import TokenCap, WindowSeconds

Window = Literal["rolling", "day", "month"]
Unpriced = Literal["allow", "refuse"]

# The start of a rolling window is rounded down to the totals that the ledger keeps at that age.
_STEPS = ((HOUR, SECOND), (32 * DAY, MINUTE))
_UNPRICED = {"allow": "allowed", "refuse": "refused", None: "allowed, unless only a wildcard serves them"}


def _zone(name: str) -> str:
    try:
        return period.check_zone(name)
    except UserError as error:
        raise ValueError(str(error).removesuffix(".")) from None


class Caps(BaseModel):
    """A null cap is no cap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    hard_usd: Dollars | None = None
    soft_usd: Dollars | None = None
    run_usd: Dollars | None = Field(None, description="For a single run, over its whole life.")
    hard_tokens: TokenCap | None = Field(None, description="Hosted tokens, priced or not.")
    window: Window = "rolling"
    window_seconds: WindowSeconds = Field(86_400, description="The length of a rolling window.")
    time_zone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description="For a calendar day or month. Null follows the tenant's."
    )
    unpriced: Unpriced | None = Field(
        None, description="For hosted models with no price. If null, a cap on money refuses those behind a wildcard."
    )

    def overlaid(self, changes: "Caps") -> "Caps":
        return Caps(**self.model_dump(exclude_unset=True) | changes.model_dump(exclude_unset=True))

    @cached_property
    def hard_nano(self) -> NanoUsd | None:
        return None if self.hard_usd is None else to_nano(self.hard_usd)

    @cached_property
    def soft_nano(self) -> NanoUsd | None:
        return None if self.soft_usd is None else to_nano(self.soft_usd)

    @cached_property
    def run_nano(self) -> NanoUsd | None:
        return None if self.run_usd is None else to_nano(self.run_usd)

    @cached_property
    def has_hard_cap(self) -> bool:
        """On money or on tokens, over the window."""
        return self.hard_usd is not None or self.hard_tokens is not None

    @cached_property
    def can_refuse(self) -> bool:
        return self.has_hard_cap or self.run_usd is not None or self.unpriced == "refuse"

    @property
    def is_empty(self) -> bool:
        return not self.can_refuse and self.soft_usd is None

    @property
    def label(self) -> str:
        if self.window != "rolling":
            return f"calendar {self.window} in {self.time_zone}"
        units = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))
        size, unit = next(pair for pair in units if self.window_seconds % pair[0] == 0)
        count = self.window_seconds // size
        return f"rolling {unit}" if count == 1 else f"rolling {count} {unit}s"

    @property
    def limits(self) -> list[tuple[str, str]]:
        """The name and size of each cap that is set."""
        amounts = {"Hard cap": self.hard_nano, "Soft cap": self.soft_nano, "Cap for one run": self.run_nano}
        money = [(name, wording.dollars(nano)) for name, nano in amounts.items() if nano is not None]
        return money if self.hard_tokens is None else [*money, ("Cap on hosted tokens", f"{self.hard_tokens:,}")]

    @property
    def described(self) -> list[tuple[str, str]]:
        on_money = self.hard_usd is not None or self.run_usd is not None
        unpriced = _UNPRICED[self.unpriced or (None if on_money else "allow")]
        return [("Window", self.label), *self.limits, ("Hosted models with no price", unpriced)]

    @property
    def step(self) -> Micros:
        """How far the start of a rolling window moves at a time."""
        return next((step for length, step in _STEPS if self.window_seconds * SECOND <= length), HOUR)

    def span(self, now: Micros) -> tuple[Micros, Micros | None]:
        """The start of the current window, and its end if it follows the calendar."""
        if self.window == "rolling":
            return (now - self.window_seconds * SECOND) // self.step * self.step, None
        zone = self.time_zone or "UTC"
        today = period.local_date(now, zone)
        days = period.Period(today, today, zone) if self.window == "day" else period.Period.month_of(today, zone)
        return days.start, days.end
