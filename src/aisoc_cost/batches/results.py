"""A batch's results as calls. Each line's id follows from its `custom_id`, so booking it again changes nothing."""

from collections.abc import Iterator

from msgspec.structs import replace

from aisoc_cost.batches.contents import Group, line_digest
from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.dialects import routes
from aisoc_cost.dialects.batches import TIER, BatchApi
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.dialects.usage import service_tier


class Results:
    def __init__(self, api: BatchApi, batch: Evidence, groups: list[Group], url: str) -> None:
        """`batch` is the call that holds it, and `url` the provider's address."""
        self._api, self._batch, self._url = api, batch, url
        self._left = {digest: group for group in groups for digest in group.lines}
        self._apis = {group.url: route.api for group in groups if (route := routes.find("POST", group.url))}
        self.answered = 0
        self.is_damaged = False

    def read(self, lines: list[bytes]) -> list[Evidence]:
        return list(filter(None, map(self._read, lines)))

    def rest(self, error: str | None) -> Iterator[Evidence]:
        """The lines that had no result: as failed with this error, or with none, as calls of unknown outcome."""
        for digest, group in self._left.items():
            yield self._call(digest, group, Outcome.FAILED if error else Outcome.UNKNOWN, error)

    def _read(self, line: bytes) -> Evidence | None:
        try:
            result = self._api.read_result(line)
        except (ValueError, RecursionError):
            self.is_damaged = True
            return None
        if (group := self._left.pop(digest := line_digest(result.custom_id), None)) is None:
            return None
        if result.status is None:
            return self._call(digest, group, Outcome.FAILED, result.error)
        self.answered += result.status < 300
        reader = ReplyReader(self._apis[group.url], result.status, {}, tools=group.size.tools)
        reader.feed(result.body)
        reader.finish()
        call = reader.evidence(self._call(digest, group), 0, provider=self._api.provider, url=self._url)
        if call.usage:
            # OpenAI's lines say that the standard tier served them, and are billed at the batch rates all the same.
            call.usage.service_tier = service_tier(TIER, *(call.usage.service_tier or "").split("+"))
        return replace(call, latency_ms=None)

    def _call(
        self, digest: str, group: Group, outcome: Outcome = Outcome.PENDING, error: str | None = None
    ) -> Evidence:
        return replace(
            self._batch,
            call_id=f"{self._batch.call_id}_{digest}",
            outcome=outcome,
            model=group.name,
            resolved_model=group.model,
            api=self._apis[group.url].name,
            error=error,
        )
