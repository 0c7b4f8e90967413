"""Which tenant, and which user, owns each thing that a provider stores."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.cost.traced import short_id
from aisoc_cost.ledger.keys import Key, Scope
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.owners import owners
from aisoc_cost.ledger.sql import BulkInsert, among, as_list

_c, _o = calls.c, owners.c
# Only proxied calls count, since anyone can report a call with any id.
_PROXIED = _c.call_id.startswith(MINTED_PREFIX, autoescape=True)
_NEVER_BUILT_ON = "chatcmpl-"
# The user of a pruned response that had none. A null would leave it open to all of the tenant's users.
NOBODY = ""
_add = BulkInsert(owners)


def digest(own_id: str) -> int:
    return short_id("store", own_id)


def record(db: Connection, owned: Iterable[tuple[str, int, str | None]]) -> None:
    """Each is the provider's id for a thing, its tenant and its user. Within a tenant, the first user keeps it."""
    _add(db, [(digest(own_id), *owner) for own_id, *owner in owned if not own_id.startswith(_NEVER_BUILT_ON)])


def makers(db: Connection, response_id: str) -> dict[int, str]:
    """The model that each tenant asked for."""
    made = select(_c.tenant_id, _c.model).where(_c.response_id == response_id, _PROXIED).distinct()
    return dict(db.execute(made).all())


def of_other_users(db: Connection, key: Key, own_ids: Collection[str]) -> set[str]:
    """Those that the tenant's calls, pruned or not, made for anyone but the key's user."""
    if key.user is None or Scope.ADMIN in key.scopes:
        return set()
    these = among(db.dialect, "ids", _c.response_id)
    made = select(_c.response_id, _c.tenant_id, _c.user, _c.key_id).where(these, _PROXIED)
    ours = [row for row in db.execute(made, {"ids": as_list(own_ids)}) if row.tenant_id == key.tenant_id]
    own = {row.response_id for row in ours if row.user == key.user or row.key_id == key.id}
    by_digest = {digest(own_id): own_id for own_id in own_ids}
    listed = select(_o.digest).where(among(db.dialect, "ids", _o.digest), _o.tenant_id == key.tenant_id)
    theirs = db.scalars(listed.where(_o.user != key.user), {"ids": as_list(by_digest)})
    return {*(row.response_id for row in ours), *(by_digest[one] for one in theirs)} - own


def tenants(db: Connection, own_ids: Collection[str]) -> set[tuple[str, int]]:
    """Each of these ids with each tenant that it belongs to."""
    by_digest = {digest(own_id): own_id for own_id in own_ids}
    made = select(_c.response_id, _c.tenant_id).where(among(db.dialect, "ids", _c.response_id), _PROXIED).distinct()
    listed = select(_o.digest, _o.tenant_id).where(among(db.dialect, "ids", _o.digest))
    found = {(own_id, tenant_id) for own_id, tenant_id in db.execute(made, {"ids": as_list(own_ids)})}
    return found | {(by_digest[one], tenant_id) for one, tenant_id in db.execute(listed, {"ids": as_list(by_digest)})}
