"""The demo's people, as if each had signed in."""

import secrets

from aisoc_cost.admin import grants, own
from aisoc_cost.admin.grants import NewGrant
from aisoc_cost.admin.sessions import Sessions
from aisoc_cost.demo.traffic import DOMAIN, USERS
from aisoc_cost.ledger.grants import Role
from aisoc_cost.ledger.people import Identity
from aisoc_cost.ledger.principal import Principal

_GRANTS = (
    NewGrant(kind="domain", value=DOMAIN, tags={"team": "soc"}),
    NewGrant(kind="group", value="finance", role=Role.VIEWER),
    NewGrant(kind="group", value="soc-leads", role=Role.ADMIN, tags={"team": "soc"}),
)
_GROUPS = {"bo": ("soc-leads",), "emil": ("finance",)}


def add(operator: Principal, sessions: Sessions) -> None:
    """To the tenant that the operator has entered."""
    for grant in _GRANTS:
        grants.save(operator, grant)
    for email in dict.fromkeys(USERS):
        first = email.partition("@")[0]
        identity = Identity(issuer="demo", subject=first, email=email, domain=DOMAIN, groups=_GROUPS.get(first, ()))
        own.create_key(sessions.by_identity(identity, email, secrets.token_hex()).who, "laptop")
