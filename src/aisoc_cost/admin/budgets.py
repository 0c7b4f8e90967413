"""A tenant's budgets, their history and its webhook, as a principal sees and changes them."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from aisoc_cost.budgets import changes, status, webhook
from aisoc_cost.budgets.caps import Caps
from aisoc_cost.budgets.policy import Budget, Policy
from aisoc_cost.budgets.status import BudgetCheck, Summary
from aisoc_cost.errors import Conflict
from aisoc_cost.ledger import events, tenants
from aisoc_cost.ledger.keys import Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.reports.cursors import Page, newest_first

_SENTENCES = 10


class Detail(NamedTuple):
    summary: Summary
    sentences: list[str]
    """Where each of its fullest allowances stands."""
    loophole: str | None


def covers_of(
    who: Principal, key: str | None = None, user: str | None = None, tag: str | None = None, each: str | None = None
) -> str:
    with who.read() as db:
        return changes.covers_of(db, who.tenant_id, key, user, tag, each)


def check(
    who: Principal, user: str | None = None, tags: Mapping[str, str] | None = None, run_id: str | None = None
) -> BudgetCheck:
    """Whether their next hosted call would be admitted. Their key's own labels outrank those that are given."""
    tags = {**(tags or {}), **(who.key.tags if who.key else {})}
    with who.read_own() as db:
        return status.ask(db, who.tenant_id, who.key_id, who.user or user, tags, run_id)


def check_tenant(who: Principal) -> BudgetCheck:
    with who.read() as db:
        return status.ask(db, who.tenant_id)


def listed(who: Principal) -> list[Summary]:
    """The tenant's own comes first."""
    with who.read() as db:
        return status.overview(db, who.tenant_id)


def get(who: Principal, covers: str) -> Budget:
    with who.read() as db:
        return Policy.read(db, tenants.get(db, who.tenant_id)).get(covers)


def detail(who: Principal, covers: str) -> Detail:
    with who.read() as db:
        (summary,) = status.overview(db, who.tenant_id, covers)
        sentences = [one.sentence(one.lifts_at(db)) for one in summary.standings[:_SENTENCES]]
        return Detail(summary, sentences, changes.loophole(db, summary.budget))


def refusing(who: Principal) -> str | None:
    """Words for a banner. They name other people, so someone who sees only their own calls gets none."""
    if who.scopes.isdisjoint({Scope.READ, Scope.ADMIN}):
        return None
    with who.read() as db:
        return status.refusing(db, who.tenant_id)


def save(who: Principal, covers: str, caps: Caps, locked: bool | None = None, *, is_new: bool = False) -> Budget:
    with who.write() as db:
        if is_new and covers in (policy := Policy.read(db, tenants.get_locked(db, who.tenant_id))).budgets:
            raise Conflict(f"There is a budget for {policy.get(covers).name} already. Change it from the list.")
        return changes.set_budget(db, who, who.tenant_id, covers, caps, locked)


def remove(who: Principal, covers: str) -> None:
    with who.write() as db:
        changes.remove_budget(db, who, who.tenant_id, covers)


def history(who: Principal, limit: int, cursor: str | None = None) -> Page[events.Event]:
    with who.read() as db:
        return newest_first(partial(events.history, db, who.tenant_id), limit, cursor)


def webhook_host(who: Principal) -> str | None:
    with who.read() as db:
        return webhook.host(db, who.tenant_id)


def set_webhook(who: Principal, url: str | None) -> None:
    with who.write(Scope.OPERATOR) as db:
        webhook.set_url(db, who, who.tenant_id, url)
