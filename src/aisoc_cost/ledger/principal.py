"""The principal: who is asking, in which tenant, and so what of the ledger they may reach.

A door hands one to a service, and the service opens its transaction through it.
"""

from contextlib import AbstractContextManager

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from aisoc_cost.cost.dimensions import Filters
from aisoc_cost.cost.period import Period
from aisoc_cost.errors import Forbidden, UserError
from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.keys import OPERATOR_SCOPES, Key, Scope
from aisoc_cost.ledger.people import Person
from aisoc_cost.ledger.read.query import Query
from aisoc_cost.ledger.tenants import EVERY_TENANT, NO_TENANT, Reach


class Principal(Struct, frozen=True, kw_only=True):
    database: Database
    title: str
    """What the audit log calls them."""
    scopes: frozenset[Scope]
    reach: Reach
    tenant_name: str = ""
    """Empty while the operator looks at every tenant."""
    user: str | None = None
    key: Key | None = None
    """The key that was presented, or signed in with."""
    person: Person | None = None
    """Set if they signed in through the identity provider."""

    @classmethod
    def of_key(cls, database: Database, key: Key) -> "Principal":
        return cls(
            database=database,
            # An operator key's name is no tenant's business.
            title=f"operator key {key.id}" if key.is_operator else f"key {key.title}",
            scopes=key.scopes,
            reach=EVERY_TENANT if key.is_operator else key.tenant_id,
            tenant_name=key.tenant_name,
            user=key.user,
            key=key,
        )

    @classmethod
    def operator(cls, database: Database, title: str) -> "Principal":
        """Whoever can open the ledger is the operator: the command line, or the server itself."""
        return cls(database=database, title=title, scopes=frozenset(OPERATOR_SCOPES), reach=EVERY_TENANT)

    @property
    def is_operator(self) -> bool:
        return Scope.OPERATOR in self.scopes

    @property
    def key_id(self) -> str | None:
        return self.key.id if self.key else None

    @property
    def tenant_id(self) -> int:
        return self.in_one_tenant().owner_id

    @property
    def owner_id(self) -> int:
        """The tenant that owns what they make. What the operator makes outside any tenant has NO_TENANT."""
        return NO_TENANT if self.reach is EVERY_TENANT else self.reach

    @property
    def only_user(self) -> str | None:
        """The one user whose calls they may see, or None if they may see everyone's."""
        if Scope.READ in self.scopes:
            return None
        if Scope.OWN not in self.scopes or not self.user:
            raise Forbidden("This needs a key with the scope read or own.")
        return self.user

    def require(self, *any_of: Scope) -> None:
        if self.person and self.scopes.isdisjoint(any_of):
            raise Forbidden("Your role does not allow this. An admin can give you another.")
        require(self.scopes, *any_of)

    def as_member(self) -> "Principal":
        """Narrowed to their own calls, whatever else they may see."""
        self.require(Scope.OWN, Scope.READ)
        return replace(self, scopes=frozenset({Scope.OWN}))

    def in_one_tenant(self) -> "Principal":
        if self.reach is EVERY_TENANT:
            raise UserError("An operator key must name a tenant here. Add tenant=NAME to the query.")
        return self

    def enter(self, name: str | None) -> "Principal":
        """As they act in the tenant that a request names. Only the operator can name another's."""
        if name is None or name == self.tenant_name:
            return self
        if not self.is_operator:
            # The answer is the same whether or not there is such a tenant.
            raise Forbidden("Only an operator key can name another tenant. Leave out `tenant`.")
        with self.read() as db:
            return replace(self, reach=tenants.named(db, name).id, tenant_name=name)

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction for a service that reads the whole tenant. Someone who may see only their own is refused."""
        self.require(Scope.READ, Scope.ADMIN)
        return self.database.read()

    def read_own(self) -> AbstractContextManager[Connection]:
        """A transaction for a service that narrows all that it reads, by `query` or `only_user`."""
        return self.database.read()

    def write(self, scope: Scope = Scope.ADMIN) -> AbstractContextManager[Connection]:
        self.require(scope)
        return self.database.write()

    def query(self, period: Period | None = None, filters: Filters | None = None) -> Query:
        """The calls that they may see, of those that were asked for. With no period, of all time."""
        query = Query.over(self.reach, period, filters) if period else Query(self.reach, filters=filters or {})
        return query if (user := self.only_user) is None else query.where("user", [user])

    def time_zone(self) -> str:
        with self.read_own() as db:
            return tenants.time_zone_of(db, self.reach)


def require(scopes: frozenset[Scope], *any_of: Scope) -> None:
    if scopes.isdisjoint(any_of):
        raise Forbidden(f"This needs a key with the scope {' or '.join(any_of)}.")
