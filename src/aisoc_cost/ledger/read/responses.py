"""Whose call made a response."""

from sqlalchemy import Connection, select

from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.ledger.schema.calls import calls


def makers(db: Connection, response_id: str) -> dict[int, str]:
    """The model that each tenant asked for. Only proxied calls count, since anyone can report a call with any id."""
    made = (calls.c.response_id == response_id) & calls.c.call_id.startswith(MINTED_PREFIX, autoescape=True)
    return dict(db.execute(select(calls.c.tenant_id, calls.c.model).where(made).distinct()).tuples().all())
