"""Whose call made a response, or made or used something else that a provider keeps."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from aisoc_cost.cost.evidence import MINTED_PREFIX
from aisoc_cost.cost.sightings import store
from aisoc_cost.ledger.schema.calls import calls
from aisoc_cost.ledger.schema.traces import spans
from aisoc_cost.ledger.sql import among, as_list

_c, _s = calls.c, spans.c
# Only proxied calls count, since anyone can report a call with any id.
_PROXIED = _c.call_id.startswith(MINTED_PREFIX, autoescape=True)


def makers(db: Connection, response_id: str) -> dict[int, str]:
    """The model that each tenant asked for."""
    made = select(_c.tenant_id, _c.model).where(_c.response_id == response_id, _PROXIED).distinct()
    return dict(db.execute(made).all())


def owners(db: Connection, own_ids: Collection[str]) -> set[tuple[str, int]]:
    """Each of these ids with each tenant that it belongs to."""
    marks = {store(own_id): own_id for own_id in own_ids}
    made = select(_c.response_id, _c.tenant_id).where(among(db.dialect, "ids", _c.response_id), _PROXIED).distinct()
    marked = select(_s.span, _s.tenant_id).where(among(db.dialect, "ids", _s.span))
    found = {(own_id, tenant_id) for own_id, tenant_id in db.execute(made, {"ids": as_list(own_ids)})}
    return found | {(marks[mark], tenant_id) for mark, tenant_id in db.execute(marked, {"ids": as_list(marks)})}
