"""What the proxy calls: work out a call's hold, and wait until the budgets admit it."""

from collections.abc import Collection
from contextlib import suppress

from aisoc_cost.budgets.breaker import Breaker, NeedsSize
from aisoc_cost.budgets.holds import Holds
from aisoc_cost.budgets.refusals import Refusal, may_see
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.dialects.request import Request
from aisoc_cost.dialects.size import Size
from aisoc_cost.ledger.keys import Key
from aisoc_cost.ledger.write.open_calls import Hold, OpenCall
from aisoc_cost.ledger.write.writer import Writer
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.routing.catalog import Deployment

_UNSIZED = Hold(sized=False)


class Admission:
    def __init__(self, writer: Writer, breaker: Breaker, self_hosted: SelfHosted) -> None:
        self._writer, self._breaker, self._self_hosted = writer, breaker, self_hosted
        self._holds = Holds()
        self.learn = self._holds.learn

    async def open(
        self, key: Key, call: Evidence, deployments: tuple[Deployment, ...], request: Request, book: PriceBook
    ) -> OpenCall:
        """Returns once the call is on disk and may be sent. Go on with the evidence that it returns."""
        if not self._breaker.may_refuse(key.tenant_id):
            with suppress(NeedsSize):
                return await self._writer.open(OpenCall(key.tenant_id, call, _UNSIZED))
        return await self._open(key, call, self.hold_of(key.tenant_id, call.model, deployments, request.size, book))

    async def open_batch(self, key: Key, batch: Evidence, lines: Collection[tuple[Hold, int]]) -> OpenCall:
        """One hold for a provider's batch. It lasts, through restarts, until `Writer.file` releases it.

        `lines` has each hold, with the number of lines that have it.
        """
        hosted = [(line, count) for line, count in lines if line.hosted]
        hold = Hold(
            nano=sum(line.nano * count for line, count in hosted),
            tokens=sum(line.tokens * count for line, count in hosted),
            hosted=bool(hosted),
            priced=all(line.priced for line, _ in hosted),
            unpriced_wildcard=any(line.unpriced_wildcard for line, _ in hosted),
            lasting=True,
        )
        return await self._open(key, batch, hold)

    def hold_of(
        self, tenant_id: int, model: str, deployments: tuple[Deployment, ...], size: Size, book: PriceBook
    ) -> Hold:
        """`deployments` are all that could answer. A self-hosted call holds only tokens, for rate limits."""
        if hosted := tuple(one for one in deployments if one.model not in self._self_hosted):
            return self._holds.of(tenant_id, model, hosted, size, book)
        return Hold(tokens=self._holds.of(tenant_id, model, deployments, size, book).tokens)

    async def _open(self, key: Key, call: Evidence, hold: Hold) -> OpenCall:
        try:
            return await self._writer.open(OpenCall(key.tenant_id, call, hold))
        except Refusal as refusal:
            if may_see(refusal.allowance, key.scopes, key.user):
                refusal.with_amounts()
            raise
