"""A tenant's caps: the environment's defaults, with the tenant's own laid over them."""

from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.amounts import Dollars
from aisoc_cost.cost.clock import SECOND, Micros
from aisoc_cost.cost.money import NanoUsd, to_nano
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import budgets, tenants
from aisoc_cost.settings import Settings, TokenCap, WindowSeconds

_zones = lru_cache(available_timezones)


def _zone(name: str) -> str:
    if name != "UTC" and name not in _zones():
        raise ValueError(f"{name!r} is not a time zone: use a name such as Europe/Paris")
    return name


class Caps(BaseModel):
    """A null cap is no cap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    hard_usd: Dollars | None = None
    soft_usd: Dollars | None = None
    run_usd: Dollars | None = Field(None, description="For a single run, over its whole life.")
    hard_tokens: TokenCap | None = Field(None, description="Hosted tokens, priced or not.")
    window: Literal["rolling", "day", "month"] = "rolling"
    window_seconds: WindowSeconds = Field(86_400, description="The length of a rolling window.")
    time_zone: Annotated[str, AfterValidator(_zone)] = Field("UTC", description="For a calendar day or month.")
    unpriced: Literal["allow", "refuse"] = Field("allow", description="What to do with hosted models with no price.")

    @classmethod
    def defaults(cls, settings: Settings) -> "Caps":
        return cls(**{name: getattr(settings, f"budget_{name}") for name in cls.model_fields if name not in _OWN_ONLY})

    def of(self, tenant: tenants.Tenant) -> "Caps":
        return self if tenant.budget is None else _overlaid(self, tenant.budget)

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
    def can_refuse(self) -> bool:
        return self.unpriced == "refuse" or (self.hard_usd, self.run_usd, self.hard_tokens) != (None, None, None)

    @property
    def label(self) -> str:
        if self.window != "rolling":
            return f"calendar {self.window} in {self.time_zone}"
        units = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))
        size, unit = next(pair for pair in units if self.window_seconds % pair[0] == 0)
        count = self.window_seconds // size
        return f"rolling {unit}" if count == 1 else f"rolling {count} {unit}s"

    @property
    def described(self) -> list[tuple[str, str]]:
        amounts = {"Hard cap": self.hard_nano, "Soft cap": self.soft_nano, "Cap for one run": self.run_nano}
        return [
            ("Window", self.label),
            *((name, "none" if nano is None else wording.dollars(nano)) for name, nano in amounts.items()),
            ("Cap on hosted tokens", "none" if self.hard_tokens is None else f"{self.hard_tokens:,}"),
            ("Hosted models with no price", "refused" if self.unpriced == "refuse" else "allowed"),
        ]

    def span(self, now: Micros) -> tuple[Micros, Micros | None]:
        """The start of the current window, and its end if it follows the calendar."""
        if self.window == "rolling":
            return now - self.window_seconds * SECOND, None
        local = clock.to_datetime(now).astimezone(ZoneInfo(self.time_zone))
        start = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        end = start + timedelta(days=1)
        if self.window == "month":
            start = start.replace(day=1)
            end = (start + timedelta(days=32)).replace(day=1)
        return clock.to_micros(start), clock.to_micros(end)


_OWN_ONLY = ("window", "time_zone")


@lru_cache(maxsize=4096)
def _overlaid(defaults: Caps, stored: str) -> Caps:
    return Caps(**defaults.model_dump() | Caps.model_validate_json(stored).model_dump(exclude_unset=True))


def change(db: Connection, tenant_id: int, defaults: Caps, changes: Caps) -> None:
    """Set the fields that `changes` was given. A hard cap may always be lowered, to stop spending at once."""
    own = Caps.model_validate_json(tenants.lock(db, [tenant_id])[tenant_id].budget or "{}")
    fields = own.model_dump(exclude_unset=True) | changes.model_dump(exclude_unset=True)
    stored = Caps(**fields).model_dump_json(exclude_unset=True)
    hard = _overlaid(defaults, stored).hard_usd
    if changes.soft_usd is not None and hard is not None and changes.soft_usd > hard:
        raise UserError("The soft cap is above the hard cap, so it could never warn. Lower it, or raise the hard cap.")
    budgets.save(db, tenant_id, stored)


def reset(db: Connection, tenant_id: int) -> None:
    budgets.save(db, tenant_id, None)
