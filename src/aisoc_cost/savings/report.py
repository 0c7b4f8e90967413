"""A period's savings: its findings, what caching has already saved, and how its list price divides."""

from collections import Counter
from functools import cache

from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost import wording
from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.money import NANO_PER_USD, NanoUsd
from aisoc_cost.cost.period import Period, PeriodRequest, midnight
from aisoc_cost.cost.totals import Totals
from aisoc_cost.cost.usage import MAIN_KINDS, PART_OF
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.columns.scan import Scan
from aisoc_cost.ledger.prices import PriceBooks
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import Query, by_value
from aisoc_cost.ledger.read.ranking import most_expensive
from aisoc_cost.ledger.read.waste import caching, lots, tallies
from aisoc_cost.ledger.read.waste.lots import Lot
from aisoc_cost.ledger.read.waste.tallies import Owner
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.reports.breakdown import read_key_names, select
from aisoc_cost.routing.price_lists import cache_minimums
from aisoc_cost.savings import findings, rates, showing
from aisoc_cost.savings.arithmetic import NEVER_REPAID, PricedTally
from aisoc_cost.savings.caches import cache_of
from aisoc_cost.savings.findings import Finding
from aisoc_cost.savings.shapes import CostSavings, Estimate, ListPrice
from aisoc_cost.settings import Settings
from aisoc_cost.trends import unusual

# A finding is left out if it is under this much, or under this percentage of the period's spend.
LEAST_NANO, LEAST_PERCENT = NANO_PER_USD, 1
# Among fewer paid runs than this, one long conversation would look as if it had run away.
_FEWEST_RUNS = 20


def of(who: Principal, asked: PeriodRequest, filters: Filters, books: PriceBooks, settings: Settings) -> CostSavings:
    with who.read_own() as db:
        book, minimums = books.of(db, tenants.get(db, who.tenant_id)), cache_minimums(settings)
        period, query = select(db, who, asked, filters)
        by_source = by_value(db, query, "source")
        spend = Totals.sum(by_source.values())
        least = max(LEAST_NANO, -(-spend.rank_nano * LEAST_PERCENT // 100))
        fates, first_week = _wasted_runs(db, who.tenant_id, period), midnight(showing.monday(period), period.time_zone)
        with Scan(db, query) as calls:
            models, owners = tallies.spenders(calls, least)
            cuts = rates.cuts(book, models, period)
            caching.examine(calls, {model: one for model in models if (one := cache_of(model, book, minimums))})
            found, summed = tallies.read(calls, cuts, owners, first_week, fates), lots.read(calls, cuts)
        priced = [PricedTally(tally, book) for tally in found if tally.lot.totals.rank_nano]
        chosen = _choose(db, query, priced, owners, least)
        key_names = read_key_names(db, who)
    unseen = _unseen(found, priced, chosen)
    shown = [showing.finding(one, priced, unseen, period, key_names) for one in chosen]
    saving = Estimate.of(sum(one.nano for one in chosen), sum(one.totals.calls for one in chosen), unseen.total())
    list_price, saved_by_caching = _list_price(summed, book)
    return CostSavings(
        period=period,
        summary=_summary(len(chosen), saving, spend),
        spend=spend,
        saving=saving,
        findings=shown,
        saved_by_caching=saved_by_caching,
        list_price=list_price,
        blind_spots=_blind_spots(unseen.total(), spend.calls - by_source.get("reply", Totals()).calls),
    )


def _wasted_runs(db: Connection, tenant_id: int, period: Period) -> dict[str, list[str]]:
    """The runs that went wrong. One is judged against all of the tenant's, whichever calls were asked about."""
    everyone = Query.over(tenant_id, period)
    runaways = [run_id for run_id, _ in unusual.runaways(db, everyone)]
    runaways += tallies.runs_told_of(db, tenant_id, "runaway_run", period.start)
    largest = most_expensive(db, everyone, "run_id", _FEWEST_RUNS) if runaways else []
    is_unusual = sum(spent.rank_nano > 0 for _, spent in largest) == _FEWEST_RUNS
    return {
        "stopped_run": tallies.runs_told_of(db, tenant_id, "run_stopped", period.start),
        "failed_run": tallies.failed_runs(db, tenant_id, period.start, period.end),
        "runaway_run": runaways if is_unusual else [],
    }


def _choose(
    db: Connection, query: Query, priced: list[PricedTally], owners: list[tuple[str, str]], least: NanoUsd
) -> list[Finding]:
    @cache
    def read_by_others(model: str) -> dict[Owner, int]:
        with Scan(db, replace(query, filters={"resolved_model": [model]})) as calls:
            return tallies.read_by_others(calls, query.filters, owners)

    def is_valid(finding: Finding) -> bool:
        """Writes that others read are not unread, even if those calls are outside the filters."""
        if finding.waste != NEVER_REPAID:
            return True
        shared_reads = sum(read_by_others(finding.model).get(owner, 0) for owner in finding.owners)
        return 100 * shared_reads <= finding.totals.cache_write_tokens

    return findings.choose(priced, least, is_valid)


def _unseen(found: list[tallies.Tally], priced: list[PricedTally], chosen: list[Finding]) -> Counter[tuple[str, Owner]]:
    """By model and owner, the calls that have no cost, or a cost that no rates divide among their tokens."""
    unseen: Counter[tuple[str, Owner]] = Counter()
    for tally in found:
        unseen[tally.lot.model or "", tally.owner] += tally.lot.totals.unpriced_count
    for calls in {one for one in priced if not one.card}.difference(*(one.parts for one in chosen)):
        unseen[calls.lot.model or "", calls.tally.owner] += calls.lot.totals.calls - calls.lot.totals.unpriced_count
    return unseen


def _list_price(summed: list[Lot], book: PriceBook) -> tuple[ListPrice, Estimate]:
    """How it divides, and how much less it is than with nothing cached."""
    parts: Counter[str] = Counter()
    listed = cached = saved_nano = 0
    for lot in summed:
        call, usage, count = rates.typical_call(lot, lot.model, lot.service_tier), lot.usage, lot.totals.calls
        if not (lot.is_counted and lot.totals.rank_nano and (charges := rates.charges(book, call, usage, count))):
            continue
        listed += count
        for kind, nano in charges.items():
            parts[PART_OF.get(kind, kind if kind in MAIN_KINDS else "tools")] += nano
        other = {kind: n for kind, n in usage.other.items() if not kind.startswith("cache_")}
        if uncached := rates.charges(book, call, replace(usage, cache_read=0, cache_write=0, other=other), count):
            cached += count
            saved_nano += sum(uncached.values()) - sum(charges.values())
    everything = sum(lot.totals.calls for lot in summed)
    divided = {kind: Estimate.of(parts[kind], listed, everything - listed) for kind in ListPrice.model_fields}
    return ListPrice(**divided), Estimate.of(saved_nano, cached, everything - cached)


def _summary(count: int, saving: Estimate, spend: Totals) -> str:
    if count:
        return f"{wording.counted(count, 'change')} would have saved {saving.display.amount}."
    if spend.calls and spend.calls == saving.unpriced_call_count:
        return "None of these calls has a price to judge it by."
    return "Nothing to save was found." if spend.calls else "There were no calls in this period."


def _blind_spots(unseen: int, not_proxied: int) -> list[str]:
    spots = {
        "with no cost, or with no rates for the tokens, could not be examined.": unseen,
        "did not come through the proxy, which alone can see that a prompt was sent again.": not_proxied,
    }
    return [f"{wording.counted(count)} {words}" for words, count in spots.items() if count]
