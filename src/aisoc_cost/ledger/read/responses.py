"""Whose call made a response, or used a container or a conversation."""

from sqlalchemy import Connection, select

from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.cost.sightings import store
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.traces import spans


def makers(db: Connection, response_id: str) -> dict[int, str]:
    """The model that each tenant asked for. Only proxied calls count, since anyone can report a call with any id."""
    made = (calls.c.response_id == response_id) & calls.c.call_id.startswith(MINTED_PREFIX, autoescape=True)
    return dict(db.execute(select(calls.c.tenant_id, calls.c.model).where(made).distinct()).tuples().all())


def owners(db: Connection, own_id: str) -> set[int]:
    """The tenants that a response, a container or a conversation belongs to."""
    return {*makers(db, own_id), *db.scalars(select(spans.c.tenant_id).where(spans.c.span == store(own_id)))}
