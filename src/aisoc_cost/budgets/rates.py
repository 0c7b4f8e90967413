"""The last minute of a tenant's calls, for its rate limits.

Each transaction that admits or files such calls adds one row to a log, with the tenant locked. Every replica follows
the log before it judges, so all of them count the same minute, and a transaction that fails counts for nothing.
"""

from collections import deque
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from aisoc_cost.budgets.rule import Minute, RateLimit
from aisoc_cost.cost.clock import MINUTE, SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Outcome
from aisoc_cost.ledger import budgets
from aisoc_cost.ledger.write.open_calls import OpenCall

_SWEEP_EVERY = 10 * SECOND


class _Row(Struct, omit_defaults=True):
    calls: list[str] = []
    """A limit's account, once for each call."""
    holds: list[tuple[str, int, list[str]]] = []
    """A call's id, the most tokens that it could use, and its accounts."""
    ended: list[tuple[str, int]] = []
    """A call's id, and the tokens that it used."""


class _Use(Struct, gc=False):
    at: Micros
    amount: int
    accounts: list[str]
    held_by: str | None = None


class _Account(Minute):
    uses: deque[_Use] = msgspec.field(default_factory=deque)


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Row).decode


class Rates:
    def __init__(self, tenant_id: int) -> None:
        self.minutes: dict[str, _Account] = {}
        self._tenant_id, self._last_row, self._swept_at = tenant_id, 0, 0
        self._uses: deque[_Use] = deque()
        self._holds: dict[str, _Use] = {}

    def follow(self, db: Connection, now: Micros) -> None:
        for row_id, at, text in budgets.rate_log(db, self._tenant_id, self._last_row, now - MINUTE):
            self._last_row, row = row_id, _decode(text)
            for account in row.calls:
                self._add(_Use(at, 1, [account]))
            for call_id, tokens, accounts in row.holds:
                self._holds[call_id] = self._add(_Use(at, tokens, accounts, call_id))
            for call_id, tokens in row.ended:
                if use := self._holds.pop(call_id, None):
                    self._count(use, -1)
                    use.amount, use.held_by = tokens, None
                    self._count(use, 1)
        while self._uses and self._uses[0].at <= now - MINUTE:
            self._drop(self._uses.popleft())

    def admit(self, db: Connection, calls: Iterable[tuple[OpenCall, Sequence[RateLimit]]], now: Micros) -> None:
        row = _Row()
        for call, limits in calls:
            row.calls += [limit.account for limit in limits if limit.cause == "call_rate"]
            if on_tokens := [limit for limit in limits if limit.cause == "token_rate"]:
                tokens = on_tokens[0].weight(call.hold)
                row.holds.append((call.evidence.call_id, tokens, [limit.account for limit in on_tokens]))
        self._log(db, row, now)

    def end(self, db: Connection, calls: Iterable[Evidence], now: Micros) -> None:
        """A call's tokens count from when it was admitted. If nobody counted them, its hold stands for them."""
        self.follow(db, now)
        row = _Row()
        for call in calls:
            if use := self._holds.get(call.call_id):
                usage, unknown = call.usage or call.at_least, 0 if call.outcome == Outcome.FAILED else use.amount
                row.ended.append((call.call_id, usage.tokens if usage else unknown))
        self._log(db, row, now)

    def lifts_at(self, limit: RateLimit, now: Micros) -> Micros:
        """When enough of the minute's calls will have left it. Some may have been admitted only just now."""
        account = self.minutes.get(limit.account) or _Account()
        left = account.used + account.held
        for use in account.uses:
            if (left := left - use.amount) < limit.size:
                return use.at + MINUTE
        return now + MINUTE

    def _log(self, db: Connection, row: _Row, now: Micros) -> None:
        if row.calls or row.holds or row.ended:
            budgets.add_to_rate_log(db, self._tenant_id, now, _encode(row).decode())
            if now - self._swept_at > _SWEEP_EVERY:
                budgets.sweep_rate_log(db, self._tenant_id, now - 2 * MINUTE)
                self._swept_at = now

    def _add(self, use: _Use) -> _Use:
        self._uses.append(use)
        for name in use.accounts:
            if name not in self.minutes:
                self.minutes[name] = _Account()
            self.minutes[name].uses.append(use)
        self._count(use, 1)
        return use

    def _drop(self, use: _Use) -> None:
        self._count(use, -1)
        self._holds.pop(use.held_by or "", None)
        for name in use.accounts:
            (uses := self.minutes[name].uses).popleft()
            if not uses:
                del self.minutes[name]

    def _count(self, use: _Use, sign: int) -> None:
        for name in use.accounts:
            if use.held_by:
                self.minutes[name].held += sign * use.amount
            else:
                self.minutes[name].used += sign * use.amount
