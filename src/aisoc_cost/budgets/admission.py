"""What the proxy calls: work out a call's hold, and wait until the budgets admit it."""

from contextlib import suppress

from msgspec.structs import replace

from aisoc_cost.budgets.breaker import Breaker, NeedsSize
from aisoc_cost.budgets.holds import Holds
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.dialects.request import Request
from aisoc_cost.ledger.write.open_calls import Hold, OpenCall
from aisoc_cost.ledger.write.writer import Writer
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.routing.catalog import Deployment

_UNSIZED = Hold(hosted=True, sized=False)


class Admission:
    def __init__(self, writer: Writer, breaker: Breaker, self_hosted: SelfHosted) -> None:
        self._writer, self._breaker, self._self_hosted = writer, breaker, self_hosted
        self._holds = Holds()
        self.learn = self._holds.learn

    async def open(
        self, tenant_id: int, call: Evidence, deployments: tuple[Deployment, ...], request: Request, book: PriceBook
    ) -> Hold:
        """Returns once the call is on disk and may be sent. `deployments` are all that could answer it."""
        hosted = tuple(one for one in deployments if one.model not in self._self_hosted)
        if not hosted:
            return await self._open(tenant_id, call, Hold())
        if not self._breaker.may_refuse(tenant_id):
            with suppress(NeedsSize):
                return await self._open(tenant_id, call, _UNSIZED)
        hold = await self._open(tenant_id, call, self._holds.of(tenant_id, call.model, hosted, request.size, book))
        return replace(hold, capped=True) if request.stream and self._breaker.is_capped(tenant_id, call) else hold

    async def _open(self, tenant_id: int, call: Evidence, hold: Hold) -> Hold:
        await self._writer.open(OpenCall(tenant_id, call, hold))
        return hold
