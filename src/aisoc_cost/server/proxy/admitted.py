"""An admitted call's place in the ledger. It is settled once, and its hold lasts until it has its price."""

import asyncio
from collections.abc import Callable, Coroutine

from msgspec.structs import replace

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.states import Cost
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.ledger.write.open_calls import Hold
from aisoc_cost.routing import direct
from aisoc_cost.routing.litellm.bundled import Bundled
from aisoc_cost.routing.pricing import Figure, Question
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.state import AppState

# A call that only the gateway's callback can price keeps its hold for this long.
CALLBACK_SECONDS = 10
# A call that the calculator did not price in time keeps its hold for up to this long.
LATE_SECONDS = 300


class AdmittedCall:
    def __init__(self, app: AppState, caller: Caller, call: Evidence, hold: Hold, bundled: Bundled | None) -> None:
        self._app, self._caller, self.hold, self._bundled = app, caller, hold, bundled
        self.call = call
        """All that is known of it so far."""
        self.is_settled = False

    def note_stream(self, reader: ReplyReader) -> None:
        """A stream shows its response id long before the ledger has it, and no other tenant may use that id."""
        self._app.streams[self.call.call_id] = (self._caller.key.tenant_id, reader)

    @property
    def open_streams(self) -> int:
        return len(self._app.streams)

    def cost(self) -> Cost:
        return classify(self.call, self._caller.book, self._app.filer.self_hosted)

    async def settle_direct(self, call: Evidence, question: Question, priced: Callable[[Figure], Evidence]) -> None:
        """`priced` adds the calculator's figure to the call. If the calculator is down, that is done later."""
        figure = None
        try:
            figure = self._bundled and await self._bundled.calculator.price(question)
        finally:
            self.settle(priced(figure) if figure else call, None if figure else self._price_late(question, priced))

    def settle(self, call: Evidence, pricing: Coroutine[None, None, None] | None = None) -> None:
        app, tenant_id = self._app, self._caller.key.tenant_id
        if self.call.resolved_model in app.filer.self_hosted:
            call = replace(call, resolved_model=self.call.resolved_model)
        self.call, self.is_settled = call, True
        app.admission.learn(tenant_id, self.hold, call)
        app.writer.settle(tenant_id, call)
        app.streams.pop(call.call_id, None)
        if pricing:
            app.late_prices.add(task := asyncio.create_task(pricing))
            task.add_done_callback(app.late_prices.discard)
        elif self.hold.priced and self.hold.nano and self._awaits_callback():
            asyncio.get_running_loop().call_later(CALLBACK_SECONDS, app.writer.release, call.call_id)
        else:
            app.writer.release(call.call_id)

    def end_hold(self, so_far: Evidence) -> None:
        """File it as unknown, with its floor. It can still be settled, and its cost then takes the floor's place."""
        known = replace(self.call, resolved_model=so_far.resolved_model, at_least=so_far.at_least or so_far.usage)
        self._app.writer.settle(self._caller.key.tenant_id, replace(known, outcome=Outcome.UNKNOWN))
        self._app.writer.release(self.call.call_id)

    def close(self) -> None:
        if not self.is_settled:
            self.settle(replace(self.call, outcome=Outcome.UNKNOWN))

    async def _price_late(self, question: Question, priced: Callable[[Figure], Evidence]) -> None:
        """A new gateway process may have taken over. It is asked only if the name still leads to the same model."""
        gateway = self._app.gateway
        try:
            for _ in range(LATE_SECONDS):
                now = direct.target(gateway.catalog, question.target.serves)
                if isinstance(now, str) or now.model != question.target.model or gateway.bundled is None:
                    return
                if gateway.is_up and (figure := await gateway.bundled.calculator.price(replace(question, target=now))):
                    # The call is filed already, so the figure is merged into it as a gateway's callback would be.
                    if (call := priced(figure)).report:
                        self._app.writer.settle(self._caller.key.tenant_id, replace(call, source=Source.CALLBACK))
                    return
                await asyncio.sleep(1)
        finally:
            self._app.writer.release(self.call.call_id)

    def _awaits_callback(self) -> bool:
        """It used tokens of a model that the gateway has a price for, and nothing else gives it an amount."""
        call = self.call
        if call.report or call.cache_hit or call.usage is None or not (call.route or "").startswith("gateway"):
            return False
        return self._caller.book.estimate(call) is None
