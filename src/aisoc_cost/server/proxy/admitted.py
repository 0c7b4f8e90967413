"""An admitted call's place in the ledger. It is settled once, and its hold lasts until it has its price."""

import asyncio

from msgspec.structs import replace

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Evidence, Outcome, Source
from aisoc_cost.cost.states import Cost
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.ledger.write.open_calls import Hold
from aisoc_cost.routing.pricing import PriceRequest
from aisoc_cost.server.keyring import Caller
from aisoc_cost.server.state import AppState

# A call that only the gateway's callback can price keeps its hold for this long.
CALLBACK_SECONDS = 10


class AdmittedCall:
    def __init__(self, app: AppState, caller: Caller, call: Evidence, hold: Hold) -> None:
        self._app, self._caller, self.hold = app, caller, hold
        self.call = call
        """All that is known of it so far."""
        self.is_settled = False

    def must_finish(self, *, input_is_counted: bool) -> bool:
        """Whether a stream whose caller has left is read to its end, since a cap needs to know its cost."""
        return self.hold.must_finish(input_is_counted=input_is_counted)

    def watch(self, reader: ReplyReader) -> None:
        """A stream gives out its response id long before the ledger has it."""
        self._app.streams[self.call.call_id] = (self._caller.key.tenant_id, reader)

    def cost(self) -> Cost:
        return classify(self.call, self._caller.book, self._app.filer.self_hosted)

    def settle(self, call: Evidence, unanswered: PriceRequest | None = None) -> None:
        """`unanswered` is what the calculator has yet to answer about a direct call."""
        app, tenant_id = self._app, self._caller.key.tenant_id
        if self.call.resolved_model in app.filer.self_hosted:
            call = replace(call, resolved_model=self.call.resolved_model)
        self.call, self.is_settled = call, True
        app.admission.learn(tenant_id, self.hold, call)
        app.writer.settle(tenant_id, call)
        app.streams.pop(call.call_id, None)
        if unanswered:
            app.late_prices.add(task := asyncio.create_task(self._price_late(unanswered)))
            task.add_done_callback(app.late_prices.discard)
        elif self.hold.priced and self.hold.nano and self._awaits_callback():
            asyncio.get_running_loop().call_later(CALLBACK_SECONDS, app.writer.release, call.call_id)
        else:
            app.writer.release(call.call_id)

    def close(self) -> None:
        if not self.is_settled:
            self.settle(replace(self.call, outcome=Outcome.UNKNOWN))

    async def _price_late(self, question: PriceRequest) -> None:
        try:
            if (priced := await question.ask_until_answered(self._app.gateway)) and priced.report:
                # It is the gateway's word, and so adds to the proxy's account as a callback does.
                self._app.writer.settle(self._caller.key.tenant_id, replace(priced, source=Source.CALLBACK))
        finally:
            self._app.writer.release(self.call.call_id)

    def _awaits_callback(self) -> bool:
        """It used tokens of a model that the gateway has a price for, and nothing else gives it an amount."""
        call = self.call
        if call.report or call.cache_hit or call.usage is None or not (call.route or "").startswith("gateway"):
            return False
        return self._caller.book.estimate(call) is None
