"""Three made-up months of calls, in all three states. The real classifier gives each call its state."""

import random
from collections.abc import Iterator
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND, Micros
from aisoc_cost.cost.evidence import Evidence, Outcome, Report, Source
from aisoc_cost.cost.usage import Usage
from aisoc_cost.ledger.keys import Key
from aisoc_cost.prices.book import PriceBook
from aisoc_cost.prices.published import bundled

DAYS = 100
MODELS = {
    "triage": "hosted_vllm/Qwen2.5-32B-Instruct",
    "recon": "openai/gpt-4o-mini",
    "investigation": "openai/gpt-4.1",
    "copilot": "openai/gpt-4o",
    "summary": "openai/gpt-4o-mini",
    "report": "openai/gpt-4o",
    "nl": "hosted_vllm/Qwen2.5-32B-Instruct",
    "hunt": "openai/acme-hunter-1",
    "detection": "openai/gpt-4.1-mini",
}
DOMAIN = "example.com"
USERS = [f"{name}@{DOMAIN}" for name in ("ada", "ada", "ada", "bo", "bo", "chen", "dara", "emil")]
# What there is to find: a move to a more expensive model, one user's busy day, a run in a loop, and a wrong rate.
MOVED_DAYS_AGO, MODEL_BEFORE = 28, "openai/gpt-4.1-mini"
BUSY_DAYS_AGO, BUSY_USER = 1, f"chen@{DOMAIN}"
LOOP_DAYS_AGO, LOOP_CALLS = 4, 150
OVERPRICED_ROLE = "detection"
# And waste: one user on the priority tier, and reports that wrote a cache for nothing until that was fixed.
PRIORITY_USER, PRIORITY_DAYS = f"dara@{DOMAIN}", 21
UNREAD_CACHE_DAYS_AGO = range(9, 45)
_PINNED_REPORT = "anthropic/claude-sonnet-4-5"
_OCCASIONAL_ROLES = {"hunt": 0.3, "detection": 0.2, "summary": 1, "report": 0.4}


class Traffic(Struct):
    chance: random.Random
    book: PriceBook
    numbers: Iterator[int]

    @classmethod
    def seeded(cls) -> "Traffic":
        return cls(random.Random(7), PriceBook(bundled()), count(4100))

    def runs(self, keys: list[Key], a_day: int, *, has_loop: bool) -> Iterator[list[Evidence]]:
        """The calls of each run, with about `a_day` runs on a weekday."""
        latest = clock.now() - 30 * MINUTE
        for days_ago in reversed(range(DAYS)):
            day = clock.today() - days_ago
            mean = a_day * (0.4 if clock.to_date(day).weekday() > 4 else 1)
            # The weekday decides only how many runs a day has, so that there is the same to find whenever it starts.
            self.chance.seed(f"{a_day} {days_ago}")
            users = [BUSY_USER] * (3 * a_day if days_ago == BUSY_DAYS_AGO else 0)
            runs = max(1, round(mean * self.chance.uniform(0.7, 1.3)))
            for index, user in enumerate(users + self.chance.choices(USERS, k=runs)):
                self.chance.seed(f"{a_day} {days_ago} {index}")
                loops = LOOP_CALLS if has_loop and (days_ago, index) == (LOOP_DAYS_AGO, 0) else 0
                start = min(day * DAY + self.chance.randrange(max(1, min(20 * HOUR, latest - day * DAY))), latest)
                yield list(self._run(self.chance.choice(keys), user, start, days_ago, loops))

    def _run(self, key: Key, user: str, at: Micros, days_ago: int, loops: int) -> Iterator[Evidence]:
        chance, number = self.chance, next(self.numbers)
        roles = ["triage", *["recon"] * chance.randint(1, 2), *["investigation"] * (loops or chance.randint(0, 5))]
        roles += [role for role, share in _OCCASIONAL_ROLES.items() if chance.random() < share]
        case_id = f"CASE-{number // 3 + chance.randrange(3)}"
        # Now and then a run waits overnight for someone's answer.
        pause = DAY if days_ago > LOOP_DAYS_AGO and chance.random() < 0.04 else 0
        for index, role in enumerate(roles):
            at += chance.randint(5, 90) * SECOND + (pause if role == "summary" else 0)
            call = Evidence(
                call_id=f"run-{number}-{index}",
                source=Source.BATCH,
                outcome=Outcome.SUCCESS,
                started_at=at,
                model=f"aisoc-{role}",
                run_id=f"run-{number}",
                case_id=case_id,
                step=role,
                user=user,
                latency_ms=chance.randint(400, 6_000),
                resolved_model=MODEL_BEFORE if role == "investigation" and days_ago > MOVED_DAYS_AGO else MODELS[role],
                via_gateway=True,
                api="messages" if role == "report" else "chat",
            )
            yield key.label(self._answered(call, days_ago))

    def _answered(self, call: Evidence, days_ago: int) -> Evidence:
        roll, tokens = self.chance.random(), self.chance.randint(2_000, 60_000)
        usage = Usage(tokens, self.chance.randint(150, 2_500))
        if call.step == "report":
            if days_ago in UNREAD_CACHE_DAYS_AGO:
                usage = replace(usage, cache_write=tokens - 500, other={"cache_write_1h": tokens - 500})
            return replace(call, usage=usage, resolved_model=_PINNED_REPORT, via_gateway=False)
        if roll < 0.01:
            return replace(call, outcome=Outcome.FAILED, error="429 rate_limit_error" if roll < 0.007 else "500")
        if call.step == "investigation":
            if roll < 0.02:
                return replace(call, outcome=Outcome.CANCELLED, guessed=True, at_least=Usage(tokens, None))
            is_priority = call.user == PRIORITY_USER and days_ago < PRIORITY_DAYS
            usage = replace(usage, cache_read=tokens // 4, service_tier="priority" if is_priority else None)
        call = replace(call, usage=usage)
        if (charged := self.book.estimate(call)) is None:
            return call
        if call.step == "recon" and roll > 0.97:
            # The gateway prices the tokens, and leaves out the tool's fee.
            call = replace(call, usage=replace(usage, other={"web_searches": 2}))
        return replace(call, report=Report(charged.priced * (5 if call.step == OVERPRICED_ROLE else 4) // 4))
