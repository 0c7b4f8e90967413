"""What one budget allows, and over which window of time."""

from datetime import date, timedelta
from functools import cached_property
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from aisoc_cost.cost import period, wording
from aisoc_cost.cost.amounts import WHOLE, Dollars, length
from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros
from aisoc_cost.cost.money import NanoUsd, to_nano
from aisoc_cost.cost.period import Period
from aisoc_cost.errors import UserError
from aisoc_cost.settings import TokenCap, WindowSeconds

Window = Literal["day", "week", "month", "rolling"]
WINDOWS: tuple[Window, ...] = get_args(Window)
Unpriced = Literal["allow", "refuse"]
Rate = Annotated[int, Field(ge=1, le=10**12), WHOLE]

# The fields that limit something, and what people call them.
LIMITS = {
    "hard_usd": "Hard cap",
    "soft_usd": "Soft cap",
    "run_usd": "Cap for one run",
    "hard_tokens": "Cap on hosted tokens",
    "rpm": "Calls a minute",
    "tpm": "Tokens a minute",
}
MAX_CONTACT_LENGTH = 300

# The start of a rolling window is rounded down to the totals that the ledger keeps at that age.
_STEPS = ((HOUR, SECOND), (32 * DAY, MINUTE))
_UNPRICED = {"allow": "allowed", "refuse": "refused", None: "allowed, unless only a wildcard serves them"}
_ADJECTIVES = {"day": "daily", "week": "weekly", "month": "monthly"}


def _zone(name: str) -> str:
    try:
        return period.check_zone(name)
    except UserError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _line(text: str) -> str:
    if not text.strip().isprintable() or not 0 < len(text.strip()) <= MAX_CONTACT_LENGTH:
        raise ValueError(f"write one line of at most {MAX_CONTACT_LENGTH} characters")
    return text.strip()


class Caps(BaseModel):
    """A null cap is no cap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    hard_usd: Dollars | None = None
    soft_usd: Dollars | None = None
    run_usd: Dollars | None = Field(None, description="For a single run, over its whole life.")
    hard_tokens: TokenCap | None = Field(None, description="Hosted tokens, priced or not.")
    rpm: Rate | None = Field(None, description="Calls in any minute, self-hosted ones included.")
    tpm: Rate | None = Field(None, description="Tokens in any minute, self-hosted ones included.")
    window: Window = Field(
        "rolling", description="With what it covers, this names the budget. A week starts on Monday."
    )
    window_seconds: WindowSeconds = Field(86_400, description="The length of a rolling window.")
    time_zone: Annotated[str, AfterValidator(_zone)] | None = Field(
        None, description="For a calendar window. Null follows the tenant's."
    )
    unpriced: Unpriced | None = Field(
        None, description="For hosted models with no price. If null, a cap on money refuses those behind a wildcard."
    )
    expires: date | None = Field(None, lt=period.LATEST, description="Its last day. After that, it is removed.")
    contact: Annotated[str, AfterValidator(_line)] | None = Field(
        None, description="The last sentence of a refusal, which says whom to ask. Null follows the tenant's budget."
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
    def rules(self) -> frozenset[str]:
        """The names of the limits that it sets, and `unpriced` if it sets that."""
        return frozenset(name for name in (*LIMITS, "unpriced") if getattr(self, name) is not None)

    @cached_property
    def can_refuse(self) -> bool:
        return bool(self.rules - {"soft_usd", "unpriced"}) or self.unpriced == "refuse"

    @property
    def is_empty(self) -> bool:
        return not self.can_refuse and self.soft_usd is None

    @cached_property
    def ends_at(self) -> Micros | None:
        return Period(self.expires, self.expires, self.time_zone or "UTC").end if self.expires else None

    @property
    def label(self) -> str:
        if self.window != "rolling":
            return f"calendar {self.window} in {self.time_zone}"
        return f"rolling {length(self.window_seconds).removeprefix('1 ')}"

    @property
    def adjective(self) -> str:
        """Such as "daily", or for a rolling window "7-day"."""
        rolling = "24-hour" if self.window_seconds == 86_400 else length(self.window_seconds).replace(" ", "-")
        return _ADJECTIVES.get(self.window) or rolling.removesuffix("s")

    def has_window_of(self, other: "Caps") -> bool:
        return self.adjective == other.adjective

    @property
    def limits(self) -> list[tuple[str, str]]:
        """The name and size of each limit that is set."""
        sizes = ((name, getattr(self, name)) for name in LIMITS if name in self.rules)
        return [
            (LIMITS[name], f"{size:,}" if isinstance(size, int) else wording.dollars(to_nano(size)))
            for name, size in sizes
        ]

    @property
    def described(self) -> list[tuple[str, str]]:
        on_money = self.hard_usd is not None or self.run_usd is not None
        unpriced = _UNPRICED[self.unpriced or (None if on_money else "allow")]
        optional = [
            (name, str(value)) for name, value in (("Last day", self.expires), ("Contact", self.contact)) if value
        ]
        return [("Window", self.label), *self.limits, ("Hosted models with no price", unpriced), *optional]

    @property
    def step(self) -> Micros:
        """How far the start of a rolling window moves at a time."""
        return next((step for longest, step in _STEPS if self.window_seconds * SECOND <= longest), HOUR)

    def span(self, now: Micros) -> tuple[Micros, Micros | None]:
        """The start of the current window, and its end if it follows the calendar."""
        if self.window == "rolling":
            return (now - self.window_seconds * SECOND) // self.step * self.step, None
        days = self.days_around(period.local_date(now, self.time_zone or "UTC"))
        return days.start, days.end

    def days_around(self, day: date) -> Period:
        """The calendar window that a day is in."""
        zone, monday = self.time_zone or "UTC", day - timedelta(days=day.weekday())
        if self.window == "week":
            return Period(monday, monday + timedelta(days=6), zone)
        return Period.month_of(day, zone) if self.window == "month" else Period(day, day, zone)
