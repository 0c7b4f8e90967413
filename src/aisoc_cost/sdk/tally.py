"""A run's totals in process. Calls are classified when the totals are read, since the price list is slow to load."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from aisoc_cost.cost.classify import classify
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.totals import Totals
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.published import bundled

# A run that nobody reads is added up in the background at this size, so that its memory does not grow.
MOST_UNREAD_CALLS = 5_000

_summing = threading.Lock()
if sys.platform != "win32":
    # A child must not inherit a half-made sum, or a half-imported price list.
    os.register_at_fork(before=_summing.acquire, after_in_parent=_summing.release, after_in_child=_summing.release)


class Tally:
    def __init__(self, self_hosted: Iterable[str] | None) -> None:
        globs = os.environ.get("AISOC_SELF_HOSTED_MODELS", "") if self_hosted is None else self_hosted
        self._self_hosted = SelfHosted(re.findall(r"[^,\s]+", globs) if isinstance(globs, str) else globs)
        self._unread: deque[Evidence] = deque()
        self._totals = Totals()
        self.models: set[str] = set()
        self.sources: set[str] = set()

    def add(self, call: Evidence) -> None:
        """It waits on no lock, since the garbage collector may call it at any point to settle an abandoned stream."""
        self._unread.append(call)
        if call.resolved_model:
            self.models.add(call.resolved_model)
            self.sources.add("reply" if call.named_by_reply else "gateway" if call.via_gateway else "request")
        if len(self._unread) % MOST_UNREAD_CALLS == 0:
            with suppress(RuntimeError):
                threading.Thread(target=self.totals, name="aisoc-cost-totals", daemon=True).start()

    def totals(self) -> Totals:
        with _summing:
            for _ in range(len(self._unread)):
                call = self._unread.popleft()
                self._totals += Totals.of(classify(call, _book(), self._self_hosted), call)
            return self._totals


@cache
def _book() -> PriceBook:
    return PriceBook(bundled())
