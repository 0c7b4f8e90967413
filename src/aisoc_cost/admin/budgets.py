"""A tenant's budgets, their history and its webhook, as a principal sees and changes them."""

import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import Field

from aisoc_cost.budgets import changes, neighbours, status
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.changes import Saved
from aisoc_cost.budgets.policy import Budget, Policy
from aisoc_cost.budgets.refusals import may_see
from aisoc_cost.budgets.status import BudgetCheck, Labels, Summary
from aisoc_cost.cost.clock import SECOND
from aisoc_cost.cost.evidence import Evidence
from aisoc_cost.cost.figures import Shape
from aisoc_cost.cost.money import NanoUsd
from aisoc_cost.errors import UserError
from aisoc_cost.ledger import audit, batches, events, tenants
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.cursors import Page, newest_first
from aisoc_cost.settings import url_from

MAX_URL_LENGTH = 2_000
# Longer than the server gives a webhook to answer.
TEST_SECONDS = 13
_SENTENCES = 10


class Detail(NamedTuple):
    summary: Summary
    sentences: list[str]
    """Where each of its fullest allowances stands."""
    relations: list[str]
    """What it replaces, and what applies beside it."""
    loophole: str | None


def covers_of(
    who: Principal, key: str | None = None, user: str | None = None, tag: str | None = None, each: str | None = None
) -> str:
    with who.read() as db:
        return changes.covers_of(db, who.tenant_id, key, user, tag, each)


def check(
    who: Principal,
    user: str | None = None,
    tags: Mapping[str, str] | None = None,
    run_id: str | None = None,
    *,
    wait_seconds: float,
    window: str | None = None,
) -> BudgetCheck:
    """Whether their next hosted call would be admitted. Their key's own labels outrank those that are given."""
    labels = Labels(who.key_id, who.user or user, {**(tags or {}), **(who.key.tags if who.key else {})}, run_id)
    visible = partial(may_see, scopes=who.scopes, user=who.user)
    with who.read_own() as db:
        return status.ask(db, who.tenant_id, labels, visible, round(wait_seconds * SECOND), window)


def check_tenant(who: Principal, window: str | None = None) -> BudgetCheck:
    with who.read() as db:
        return status.ask(db, who.tenant_id, window=window)


def listed(who: Principal) -> list[Summary]:
    """The tenant's own come first."""
    with who.read() as db:
        return status.overview(db, who.tenant_id)


def open_batches(who: Principal) -> list[tuple[Evidence, NanoUsd]]:
    with who.read() as db:
        return batches.in_progress(db, who.tenant_id)


def policy(who: Principal) -> Policy:
    with who.read() as db:
        return Policy.read(db, tenants.get(db, who.tenant_id))


def get(who: Principal, covers: str, window: str | None = None) -> Budget:
    return policy(who).get(covers, window)


def detail(who: Principal, covers: str, window: str | None = None) -> Detail:
    with who.read() as db:
        found = Policy.read(db, tenants.get(db, who.tenant_id))
        (summary,) = status.overview(db, who.tenant_id, (budget := found.get(covers, window)).id)
        sentences = [one.sentence(one.lifts_at(db)) for one in summary.standings[:_SENTENCES]]
        return Detail(summary, sentences, neighbours.relations(db, found, budget), neighbours.loophole(db, budget))


def refusing(who: Principal) -> str | None:
    """Words for a banner. They name other people, so someone who sees only their own calls gets none."""
    if who.scopes.isdisjoint({Scope.READ, Scope.ADMIN}):
        return None
    with who.read() as db:
        return status.refusing(db, who.tenant_id)


def save(
    who: Principal, covers: str, caps: Caps, locked: bool | None = None, *, must_exist: bool | None = None
) -> Saved:
    """A form says by `must_exist` whether it edits a budget or adds one."""
    with who.write() as db:
        return changes.set_budget(db, who, who.tenant_id, covers, caps, locked, must_exist=must_exist)


def remove(who: Principal, covers: str, window: str | None = None) -> Saved:
    with who.write() as db:
        return changes.remove_budget(db, who, who.tenant_id, covers, window)


def history(who: Principal, limit: int, cursor: str | None = None) -> Page[events.Event]:
    with who.read() as db:
        return newest_first(partial(events.history, db, who.tenant_id), limit, cursor)


class Webhook(Shape):
    host: str | None = Field(description="Null if the tenant has none. The rest of the address is never shown.")
    problem: str | None = Field(description="Why the last event did not get through, or null.")


def webhook(who: Principal) -> Webhook:
    with who.read() as db:
        url, last = events.webhook(db, who.tenant_id), events.last_tried(db, who.tenant_id)
    return Webhook(host=urlsplit(url).hostname if url and who.is_operator else None, problem=last and last.problem)


def set_webhook(who: Principal, url: str | None) -> None:
    """Only the operator may, since it makes the server send requests to any address."""
    with who.write(Scope.OPERATOR) as db:
        if url is not None:
            url_from("The webhook's address", url := url.strip())
            if len(url) > MAX_URL_LENGTH or not url.isprintable():
                raise UserError(f"The webhook's address has at most {MAX_URL_LENGTH:,} characters, all printable.")
        events.save_webhook(db, who.tenant_id, url)
        audit.record(db, who, who.tenant_id, "tenant", "Set the webhook." if url else "Removed the webhook.")


def test_webhook(who: Principal) -> None:
    """Have a server send an event, as it sends any other. Raises UserError unless the webhook takes it."""
    with who.write(Scope.OPERATOR) as db:
        events.add_event(db, who.tenant_id, events.TEST, "This is a test of the webhook.")
        (test,) = events.history(db, who.tenant_id, 1, kinds=[events.TEST])
    deadline = time.monotonic() + TEST_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with who.read() as db:
            if sent := events.last_tried(db, who.tenant_id, test.id):
                if sent.problem:
                    raise UserError(f"The test did not get through: {sent.problem}.")
                return
    raise UserError(f"No server has sent the test after {TEST_SECONDS} seconds. Check that one is running.")
