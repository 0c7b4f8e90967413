"""What is one person's own: their spend, their allowances, and the keys that they make."""

from msgspec import Struct

from aisoc_cost.admin import roles
from aisoc_cost.admin.keys import NewSecret, described, with_secret
from aisoc_cost.admin.roles import Access
from aisoc_cost.budgets import standing, status
from aisoc_cost.budgets.policy import Allowance
from aisoc_cost.budgets.rule import Amount
from aisoc_cost.budgets.standing import Standing
from aisoc_cost.budgets.status import Labels
from aisoc_cost.cost import clock
from aisoc_cost.cost.period import Period, local_today
from aisoc_cost.cost.totals import Totals
from aisoc_cost.errors import Conflict, Forbidden, NotFound
from aisoc_cost.ledger import audit, budgets, keys, people, tenants
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.read.query import totals
from aisoc_cost.ledger.read.ranking import most_expensive

MAX_KEYS, TOP_RUNS = 20, 5


class Overview(Struct, frozen=True, kw_only=True):
    user: str
    month: Period
    spent_today: Totals
    spent_this_month: Totals
    runs: list[tuple[str, Totals]]
    """This month's most expensive."""
    allowances: list[Standing]
    """The fullest first."""
    held: dict[Allowance, Amount]
    """By their calls and batches in progress."""
    refusal: str | None
    """Why their next hosted call would be refused. It gives no amount, since the budget may be shared."""
    keys: list[Key]
    """Those that have them as their user, and are not revoked."""
    access: Access | None
    """Set for a person who can make keys here."""
    other_tenants: list[str]


def overview(who: Principal, wait_seconds: float) -> Overview:
    if (user := who.user) is None:
        raise NotFound("This page is about one person, and you are signed in with a key that has no user.")
    today, own = local_today(zone := who.time_zone()), who.as_member()
    month = Period.month_of(today, zone)
    with own.read_own() as db:
        access = roles.in_force(db, who.person) if who.person else {}
        here = access.get(who.tenant_id)
        theirs = [key for key in keys.of_user(db, user) if key.tenant_id == who.tenant_id and not key.revoked_at]
        key = who.key or next((key for key in theirs if key.is_personal), None)
        labels = Labels(key.id if key else None, user, key.tags if key else here.grant.tags if here else {}, None)
        check = status.ask(db, who.tenant_id, labels, may_see=lambda _: False, wait=round(wait_seconds * clock.SECOND))
        allowances = [one for one in status.of_users(db, who.tenant_id, [user])[user] if one.has_a_share]
        return Overview(
            user=user,
            month=month,
            spent_today=totals(db, own.query(Period(today, today, zone))),
            spent_this_month=totals(db, own.query(month)),
            runs=most_expensive(db, own.query(month), "run_id", TOP_RUNS),
            allowances=allowances,
            held=standing.held(db, [one.allowance for one in allowances], clock.now(), clock.NEVER),
            refusal=None if check.use_llm else check.message,
            keys=theirs,
            access=here,
            other_tenants=sorted({one.grant.tenant_name for one in access.values()} - {who.tenant_name, ""}),
        )


def create_key(who: Principal, name: str | None, seed: str | None = None) -> NewSecret:
    """Its user, tags, models and scopes are not theirs to choose, so no locked budget stands in the way."""
    if who.person is None:
        raise Conflict("A key cannot make keys here. Sign in with your company account, or ask an admin for one.")
    with who.write(Scope.OWN) as db:
        tenants.lock(db, [who.tenant_id])
        if (access := roles.in_force(db, who.person).get(who.tenant_id)) is None:
            raise Forbidden("No grant in this tenant covers you, so you cannot make a key of your own in it.")
        secret, user = keys.new_secret(seed), who.person.name
        key = Key(keys.id_of(secret), who.tenant_id, "", frozenset(), name=name, user=user, is_personal=True)
        if keys.store(db, secret, key := roles.under_grant(key, who.person, access)):
            theirs = [one for one in keys.of_user(db, user) if one.is_personal and one.tenant_id == who.tenant_id]
            if sum(not one.revoked_at for one in theirs) > MAX_KEYS:
                raise Conflict(f"You have {MAX_KEYS} keys, which is the most. Revoke one first.")
            people.enter(db, user, who.tenant_id)
            # It joins the allowance that their keys share.
            budgets.revise(db, who.tenant_id)
            audit.record(db, who, who.tenant_id, "key", f"Made their own key {key.title}, with {described(key)}.")
        return with_secret(db, secret)


def get_key(who: Principal, key_id: str) -> Key:
    """One that they made themselves."""
    with who.read_own() as db:
        key = keys.get(db, key_id)
    if not (key and key.is_personal and who.person and (key.user, key.tenant_id) == (who.person.name, who.tenant_id)):
        raise NotFound("You have made no key with that id.")
    return key


def revoke_key(who: Principal, key_id: str) -> Key:
    key = get_key(who, key_id)
    with who.write(Scope.OWN) as db:
        if keys.revoke(db, key.id):
            audit.record(db, who, key.tenant_id, "key", f"Revoked their own key {key.title}.")
    return key
