"""Each provider's bill beside the ledger, day by day."""

from collections import Counter, defaultdict
from datetime import date
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.bills import accounts
from aisoc_cost.bills.verdicts import Calls, Compared, DayRow, Verdict, family, judge
from aisoc_cost.cost import clock, wording
from aisoc_cost.cost.clock import Day
from aisoc_cost.cost.models import SelfHosted, split
from aisoc_cost.cost.period import DEFAULT_DAYS, Period, PeriodRequest
from aisoc_cost.cost.states import Reason, Rule
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import bills
from aisoc_cost.ledger.bills import Bill, Owner
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, breakdown, by_value
from aisoc_cost.ledger.tenants import Reach

_ON_NO_BILL = (Rule.SELF_HOSTED, Rule.DECLARED_SELF_HOSTED, Reason.BYPASSED_GATEWAY, Reason.SUBSCRIPTION)
_HOSTED = {"basis": [basis for basis in (*Rule, *Reason) if basis not in _ON_NO_BILL]}


class _Ledger(NamedTuple):
    """The hosted calls, by provider and day and then by model."""

    metered: dict[tuple[str, Day], dict[str, Totals]]
    traced: dict[tuple[str, Day], dict[str, Totals]]
    above_list: dict[tuple[str, Day], Counter[str]]


class Reconciliation(Struct, frozen=True):
    period: Period
    days: list[DayRow]
    """Newest first."""

    @property
    def gaps(self) -> list[DayRow]:
        """The largest first. Bills from before a provider was metered are no surprise, so they come last."""

        def order(day: DayRow) -> tuple[bool, int]:
            return day.verdict is Verdict.BEFORE_LEDGER, -max(row.gap_nano for row in day.gaps)

        return sorted((day for day in self.days if day.verdict.is_gap), key=order)

    @property
    def billed_days(self) -> list[DayRow]:
        return [row for row in self.days if row.billed is not None]

    @property
    def total(self) -> Compared:
        """Of the providers and days that have a bill."""
        days = self.billed_days
        totals, billed = Totals.sum(row.totals for row in days), sum(row.billed or 0 for row in days)
        if not days:
            return Compared(billed=None, unexplained=None, totals=totals)
        return Compared(billed=billed, unexplained=billed - totals.measured_nano, totals=totals)

    @property
    def answer(self) -> str:
        total = self.total
        if total.billed is None:
            return "No bill covers this period."
        if not total.totals.measured_count:
            return f"The bills come to {total.shown_billed}, and the ledger measured none of it."
        return f"The bills come to {total.shown_billed}, against {wording.measured(total.totals).amount} measured."

    @property
    def summary(self) -> str:
        if not (billed := len(self.billed_days)):
            return "No bill covers this period. Widen it, or add one with `aisoc-cost bills import` or `bills fetch`."
        gaps = len(self.gaps)
        return f"{wording.counted(gaps, 'gap') if gaps else 'No gap'} in {wording.counted(billed, 'daily bill')}."


def reconcile(who: Principal, account: str | None, asked: PeriodRequest, self_hosted: SelfHosted) -> Reconciliation:
    owner = accounts.owner_for(who, account)
    with who.read() as db:
        return _reconcile(db, owner, asked, self_hosted)


def of_billed_days(
    who: Principal, account: str | None, period: Period, self_hosted: SelfHosted
) -> Reconciliation | None:
    """None, without reading any calls, if the period has no bill."""
    owner = accounts.owner_for(who, account)
    with who.read() as db:
        if not bills.between(db, owner, clock.to_day(period.first), clock.to_day(period.last)):
            return None
        return _reconcile(db, owner, PeriodRequest(first=period.first, last=period.last), self_hosted)


def _reconcile(db: Connection, owner: Owner, asked: PeriodRequest, self_hosted: SelfHosted) -> Reconciliation:
    if asked.time_zone not in (None, "UTC"):
        raise UserError("Providers bill by UTC day, so a bill cannot be checked in another time zone.")
    period = asked.given("UTC") or _default_period(bills.billed_days(db, owner))
    billed = bills.between(db, owner, clock.to_day(period.first), clock.to_day(period.last))
    tenant_ids = accounts.tenant_ids(db, owner)
    metered, traced, above_list = _calls(db, tenant_ids, period, self_hosted)
    first_called = dict(sorted([*metered, *traced], reverse=True))
    if any(day < first_called.get(provider, day + 1) for provider, day in billed):
        for tenant_id in tenant_ids:
            earlier = by_value(db, Query(tenant_id, until=period.start, filters=_HOSTED), "resolved_model")
            first_called |= {split(model or "")[0]: 0 for model in earlier}
    rows = []
    for provider, day in sorted({*billed, *metered, *traced}, key=lambda key: (-key[1], key[0])):
        if provider:
            calls = Calls(
                metered=metered.get((provider, day), {}),
                traced=traced.get((provider, day), {}),
                unattributed=metered.get(("", day), {}),
                above_list=above_list.get((provider, day), {}),
            )
            in_ledger = day >= first_called.get(provider, day + 1) or bool(calls.unattributed)
            rows.append(judge(billed.get((provider, day), Bill(provider, day, {})), calls, in_ledger))
    return Reconciliation(period, rows)


def _default_period(billed_days: list[Day]) -> Period:
    """Bills come late, so the default period reaches back over the latest year of them, however old that is."""
    first = next((day for day in billed_days if day > billed_days[-1] - 365), clock.today())
    return Period.last_days(max(DEFAULT_DAYS, clock.today() - first + 1))


def _calls(db: Connection, tenant_ids: list[Reach], period: Period, own: SelfHosted) -> _Ledger:
    found = _Ledger(defaultdict(dict), defaultdict(dict), defaultdict(Counter))
    for tenant_id in tenant_ids:
        hosted = Query.over(tenant_id, period, _HOSTED)
        for group in breakdown(db, hosted, ("day", "resolved_model", "source"), None, compare=True).groups:
            if (model := group.by["resolved_model"]) not in own:
                provider, name = split(model or "")
                day = clock.to_day(date.fromisoformat(group.by["day"] or ""))
                is_traced, listed = group.by["source"] == "trace", group.comparison
                models = (found.traced if is_traced else found.metered)[provider, day]
                models[family(name)] = models.get(family(name), Totals()) + group.totals
                if listed.listed_count and not is_traced:
                    found.above_list[provider, day][family(name)] += listed.listed_paid_nano - listed.list_nano
    return found
