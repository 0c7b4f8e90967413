"""A month's end, for one tenant or for all: what to check first, closing it, and the files to send."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

from aisoc_cost.admin import tenants
from aisoc_cost.bills import accounts
from aisoc_cost.bills.reconcile import of_billed_days
from aisoc_cost.cost import wording
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.period import Period
from aisoc_cost.cost.terms import USD, Rates, Terms
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import UserError
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import EVERY_TENANT
from aisoc_cost.reports.statements import charge_documents, charges, documents, months
from aisoc_cost.reports.statements.charges import Charge
from aisoc_cost.reports.statements.documents import File
from aisoc_cost.reports.statements.months import Statement, month_title
from aisoc_cost.settings import Settings


class Check(Struct, frozen=True):
    """Something to look at before the month is closed, and the console's page that shows it."""

    whose: str
    words: str
    path: str | None = None
    parameters: dict[str, str] = {}


class Row(Struct, frozen=True):
    statement: Statement
    terms: Terms | None
    """None for anyone but the operator."""
    charge: Charge | None
    """None with no terms, or no exchange rate yet."""
    margin_totals: Totals | None

    @property
    def is_open(self) -> bool:
        return not self.statement.month.closed_at

    @property
    def cost(self) -> documents.Row:
        return documents.Row(self.statement.tenant.name, self.statement.shown_total, "net")


class MonthEnd(Struct, frozen=True):
    month: str
    rows: list[Row]
    checks: list[Check]
    obstacle: str | None
    """Why it cannot be closed as things stand."""

    @property
    def still_open(self) -> list[Row]:
        return [row for row in self.rows if row.is_open]

    @property
    def currencies(self) -> list[str]:
        """Those that need an exchange rate."""
        return sorted({row.terms.currency for row in self.still_open if row.terms} - {USD})

    @property
    def cost(self) -> documents.Row:
        return documents.Row("Total", Totals.sum(row.statement.shown_total for row in self.rows), "net")

    @property
    def margin_totals(self) -> Totals:
        return Totals.sum(row.margin_totals for row in self.rows if row.margin_totals)

    @property
    def due(self) -> list[str]:
        """The sum of the charges in each currency. There is none while one lacks its rate."""
        sums: dict[str, Decimal] = defaultdict(Decimal)
        for row in self.rows:
            if row.charge:
                sums[row.charge.currency] += Decimal(row.charge.amount_due)
            elif row.terms:
                return []
        return [wording.charge(amount, currency) for currency, amount in sorted(sums.items())]

    @property
    def whom(self) -> str:
        """The tenants that closing it would affect."""
        rows = self.still_open or self.rows
        return rows[0].statement.tenant.name if len(rows) == 1 else wording.counted(len(rows), "tenant")

    @property
    def answer(self) -> str:
        state = f"{month_title(self.month)} is {'open' if self.still_open else 'closed'} for {self.whom}"
        return f"{state}, with {' and '.join(self.due)} due in all." if self.due else f"{state}."


def review(who: Principal, month: str, rates: Rates, settings: Settings) -> MonthEnd:
    """Of the tenant that they are in, or else of every tenant."""
    month = months.month_name(Period.month(month))
    rows, obstacle = [], None
    checks: list[Check] = []
    for one in _in_each_tenant(who):
        found = months.read(one, month, "state", None)
        terms = charges.terms_of(found, rates) if who.is_operator else None
        charge = charges.charge(one, found, rates, None, None) if terms and terms.rate else None
        rows.append(Row(found, terms, charge, charges.margin(found, terms) if terms else None))
        if not found.month.closed_at:
            checks += _checks(one, rows[-1], settings)
            try:
                months.check_can_close(who, found.tenant, found.month, rates)
            except UserError as error:
                obstacle = obstacle or str(error)
    names = {row.statement.tenant.name for row in rows if row.is_open}
    for account in accounts.listed(who) if who.is_operator and names else ():
        if not account.tenants or names.intersection(account.tenants):
            checks += _bill_checks(who, account.name, month, settings)
    if not settings.operator_name and any(row.terms and row.is_open for row in rows):
        checks.append(
            Check("All charges", "They will not say who they are from. Set `AISOC_OPERATOR_NAME` to your name.")
        )
    rows.sort(key=lambda row: row.statement.total.most_expensive_first)
    return MonthEnd(month, rows, checks, obstacle)


def close(who: Principal, month: str, rates: Rates, settings: Settings) -> None:
    """If any tenant's month cannot be closed, none is. Over all tenants, those that are closed already are left."""
    each = [(one, months.calendar(one)) for one in _in_each_tenant(who)]
    if who.reach is EVERY_TENANT:
        each = [(one, calendar) for one, calendar in each if not calendar.month(month).closed_at]
    for _, calendar in each:
        months.check_can_close(who, calendar.tenant, calendar.month(month), rates)
    for one, _ in each:
        months.close(one, month, rates, settings.operator_name)


def files(who: Principal, month: str, dimension: str, rates: Rates, settings: Settings) -> Iterator[File]:
    """Each tenant's charge as PDF and CSV, or its statement if the month has no terms."""
    for one in _in_each_tenant(who):
        has_terms = months.calendar(one).month(month).terms is not None
        for kind in ("pdf", "csv"):
            if has_terms:
                yield charge_documents.file(one, month, dimension, kind, rates, settings.operator_name)
            else:
                yield documents.file(one, month, dimension, kind)


def _in_each_tenant(who: Principal) -> list[Principal]:
    return [who.enter(tenant.name) for tenant in tenants.listed(who)]


def _checks(who: Principal, row: Row, settings: Settings) -> Iterator[Check]:
    found, name = row.statement, who.tenant_name
    own, month = found.own.total, found.month.month
    # No price can give a failed call an amount.
    if (unknown := own.unpriced_count - months.subscription_calls(who, found)) > own.failed_count:
        failed = f", of which {own.failed_count:,} failed" if own.failed_count else ""
        words = f"No cost is known for {wording.counted(unknown)}{failed}."
        yield Check(name, words, "/calls", {"tenant": name, "month": month, "state": "not_measured"})
    if row.terms and not row.terms.charge_estimates and own.estimated_count:
        words = f"Its terms do not charge {wording.estimated(own).amount} of estimates."
        yield Check(name, words, "/admin", {"tenant": name})
    yield from _bill_checks(who, None, month, settings)
    if earlier := months.open_before(who, month):
        words = f"Still open: {wording.first_few(list(map(month_title, earlier)), 3)}."
        yield Check(name, words, "/costs/statements", {"tenant": name, "month": earlier[0]})


def _bill_checks(who: Principal, account: str | None, month: str, settings: Settings) -> Iterator[Check]:
    found = of_billed_days(who, account, Period.month(month), SelfHosted(settings.self_hosted_models))
    if found and found.gaps:
        whose = {"account": account} if account else {"tenant": who.tenant_name}
        name = f"The account {account}" if account else who.tenant_name
        yield Check(name, f"{found.answer} {found.summary}", "/costs/reconciliation", {**whose, "month": month})
