"""The period and filters that a page was asked for, which its links keep."""

from collections.abc import Collection
from datetime import date
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost.dimensions import LABELS, TAG, Filters
from aisoc_cost.cost.period import DEFAULT_DAYS, Period, PeriodRequest, local_today
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT, Reach
from aisoc_cost.reports import breakdown
from aisoc_cost.reports.filters import corrected, unmatched
from aisoc_cost.server.console.links import link

_WINDOWS = {1: "Today", 7: "7 days", 30: "30 days", 90: "90 days", 365: "Year"}


class View(Struct, frozen=True):
    """The calls that a page is about."""

    tenant_id: Reach
    tenant_zone: str
    asked: PeriodRequest
    """With no days named, it stands for all time."""
    filters: Filters = {}
    tenant: str | None = None
    """The name of one tenant, picked out of a view of them all."""

    @property
    def is_listable(self) -> bool:
        """Whether /calls can show its calls. That page is for one tenant, and has no filter on `basis`."""
        return (self.tenant_id is not EVERY_TENANT or self.tenant is not None) and "basis" not in self.filters

    @property
    def zone(self) -> str:
        return self.asked.zone(self.tenant_zone)

    @property
    def period(self) -> Period | None:
        return self.asked.given(self.tenant_zone)

    @property
    def days(self) -> Period:
        """The period, or the last 30 days if it stands for all time."""
        return self.asked.resolve(self.tenant_zone)

    @property
    def heading(self) -> str:
        return self.period.heading if self.period else f"All time ({self.zone})"

    @property
    def period_parameters(self) -> dict[str, Any]:
        asked = self.asked
        named = {"window_days": asked.window_days, "month": asked.month, "from": asked.first, "to": asked.last}
        return {name: value for name, value in (named | {"time_zone": asked.time_zone}).items() if value}

    @property
    def filter_parameters(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for dimension, values in self.filters.items():
            for value in values:
                if value is None:
                    found.setdefault("without", []).append(dimension)
                elif dimension.startswith(TAG):
                    found.setdefault("tag", []).append(f"{dimension.removeprefix(TAG)}={value}")
                else:
                    found.setdefault(dimension, []).append(value)
        return found

    @property
    def parameters(self) -> dict[str, Any]:
        return self.period_parameters | self.filter_parameters | ({"tenant": self.tenant} if self.tenant else {})

    def link(self, path: str, **more: object) -> str:
        return link(path, **self.parameters | more)

    def where(self, by: dict[str, str | None]) -> "View":
        """Narrowed to one group of a breakdown."""
        view = self
        for dimension, value in by.items():
            if dimension == "day":
                view = view.during(Period(day := date.fromisoformat(str(value)), day))
            elif dimension == "month":
                view = view.during(Period.month(str(value)))
            elif dimension == "tenant":
                view = replace(view, tenant=value, asked=replace(view.asked, time_zone=view.zone))
            else:
                view = replace(view, filters={**view.filters, dimension: (value,)})
        return view

    def during(self, days: Period) -> "View":
        """Narrowed to those of these days that it covers."""
        own = self.period or days
        first, last = max(days.first, own.first), min(days.last, own.last)
        return replace(self, asked=PeriodRequest(first=first, last=last, time_zone=self.asked.time_zone))

    def without(self, dimension: str, value: str | None) -> "View":
        """With one value taken out of its filters."""
        filters = {**self.filters, dimension: [one for one in self.filters[dimension] if one != value]}
        return replace(self, filters={name: values for name, values in filters.items() if values})

    def next_dimension(self, group_by: Collection[str]) -> str:
        """What to split one group of a breakdown by."""
        return next((name for name in ("model", "user", "step") if name not in (*group_by, *self.filters)), "day")

    def choices(self, all_time: bool = False) -> list[tuple[str, "View"]]:
        """What the period picker offers."""
        month = Period.month_of(local_today(self.zone))
        named = {name: PeriodRequest(window_days=days) for days, name in _WINDOWS.items()}
        named["This month"] = PeriodRequest(month=f"{month.first:%Y-%m}")
        named["Last month"] = PeriodRequest(month=f"{month.previous.first:%Y-%m}")
        named |= {"All time": PeriodRequest()} if all_time else {}
        zone = self.asked.time_zone
        return [(name, replace(self, asked=replace(asked, time_zone=zone))) for name, asked in named.items()]


def view_of(
    who: Principal, asked: PeriodRequest, typed: Filters | None = None, default_days: int | None = DEFAULT_DAYS
) -> View:
    """With no `default_days`, a page for which no period was chosen covers all time."""
    view = View(who.reach, who.time_zone(), asked)
    if view.period is None:
        view = replace(view, asked=replace(asked, window_days=default_days))
    return replace(view, filters=corrected(who, view.period, typed)) if typed else view


def why_empty(who: Principal, view: View) -> str:
    """What to tell someone whose view has no calls."""
    if not breakdown.has_any_call(who):
        return "There are no calls yet. Connect a client to make the first."
    labels = [(name, value) for name, values in view.filters.items() for value in values if value]
    for name, value in labels:
        if (name in LABELS or name.startswith(TAG)) and (warning := unmatched(who, name, value)):
            return warning
    return "Remove a filter, or choose another period." if view.filters else "Choose another period."
