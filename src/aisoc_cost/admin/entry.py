"""A server's start: the first tenant and key, and the operator's one-time links for the console."""

from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from aisoc_cost.admin import keys, tenants
from aisoc_cost.admin.keys import KeyLabels
from aisoc_cost.budgets import changes
from aisoc_cost.errors import UserError
from aisoc_cost.folders import private_folder
from aisoc_cost.ledger import audit, sessions
from aisoc_cost.ledger import keys as stored_keys
from aisoc_cost.ledger import tenants as stored_tenants
from aisoc_cost.ledger.keys import DEFAULT_SCOPES, Scope
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.tenants import NO_TENANT, Tenant
from aisoc_cost.settings import Settings

DEFAULT_TENANT = "default"
_LINK_KEY = "sign-in links"
_URL_FILE, _DEFAULT_URL = "server.url", "http://127.0.0.1:8400"


def start(who: Principal, url: str, settings: Settings) -> tuple[Tenant, str | None, str | None]:
    """The default tenant, with a key for it and the operator's link if no server has run on this ledger before."""
    # For the links that the command line prints. A replica's data folder may be read-only.
    with suppress(OSError, UserError):
        (private_folder(settings.data_dir) / _URL_FILE).write_text(url)
    with who.write(Scope.OPERATOR) as db:
        tenant = _default_tenant(db, who)
        # Of replicas that start together, only one is the first.
        stored_tenants.lock(db, [tenant.id])
        changes.save_defaults(db, settings)
        if audit.has_started(db):
            return tenant, None, None
        audit.record(db, who, NO_TENANT, "ledger", "Started for the first time.")
        first = keys.add(db, who, tenant.id, KeyLabels(name="first key"), (*DEFAULT_SCOPES, Scope.ADMIN))
        return tenant, first.secret, _link(db, who, url)


def _default_tenant(db: Connection, who: Principal) -> Tenant:
    """Once it has been renamed or removed, the oldest tenant stands in for it."""
    if tenant := stored_tenants.alike(stored_tenants.every(db), DEFAULT_TENANT):
        return tenant
    if audit.has_started(db):
        return min(stored_tenants.every(db), key=lambda tenant: tenant.id)
    return tenants.ensure(db, who, DEFAULT_TENANT)


def sign_in_link(who: Principal, url: str) -> str:
    with who.write(Scope.OPERATOR) as db:
        return _link(db, who, url)


def _link(db: Connection, who: Principal, url: str) -> str:
    """Links stand for an operator key whose secret nobody is given. Revoking it ends their sessions."""
    live = [key.id for key in stored_keys.listed(db, NO_TENANT) if key.name == _LINK_KEY and key.is_live]
    key_id = live[0] if live else keys.add(db, who, NO_TENANT, KeyLabels(name=_LINK_KEY), [Scope.OPERATOR]).key.id
    audit.record(db, who, NO_TENANT, "key", f"Made a sign-in link for operator key {key_id}.")
    return f"{url.rstrip('/')}/sign-in?token={sessions.start(db, key_id, is_link=True)}"


def last_url(data_dir: Path) -> str:
    with suppress(OSError):
        return (data_dir / _URL_FILE).read_text()
    return _DEFAULT_URL
