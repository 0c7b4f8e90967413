"""Browser sessions and sign-in links. Their tokens are random, and only their hashes are stored."""

import secrets

from sqlalchemy import Connection, delete, insert, select

from aisoc_cost.cost import clock
from aisoc_cost.cost.clock import HOUR
from aisoc_cost.ledger import keys
from aisoc_cost.ledger.keys import Key, digest
from aisoc_cost.ledger.schema.access import sessions

SESSION_LIFE = 12 * HOUR
LINK_LIFE = HOUR


def start(db: Connection, key_id: str, *, is_link: bool = False) -> str:
    """A token that stands for the key in a browser. A link's token can only be exchanged, once, for a session's."""
    token, now = secrets.token_urlsafe(32), clock.now()
    db.execute(delete(sessions).where(sessions.c.expires_at < now))
    expires_at = now + (LINK_LIFE if is_link else SESSION_LIFE)
    db.execute(insert(sessions).values(digest=digest(token), key_id=key_id, is_link=is_link, expires_at=expires_at))
    return token


def key_of(db: Connection, token: str, *, is_link: bool = False) -> Key | None:
    s = sessions.c
    found = select(s.key_id, s.expires_at).where(s.digest == digest(token), s.is_link == is_link)
    session = db.execute(found.where(s.expires_at > clock.now())).first()
    if session is None or (key := keys.get(db, session.key_id)) is None or not key.is_live:
        return None
    # A session that an old secret could have started ends with that secret.
    started_at = session.expires_at - (LINK_LIFE if is_link else SESSION_LIFE)
    return None if started_at < (key.old_until or 0) <= clock.now() else key


def end(db: Connection, token: str) -> bool:
    return db.execute(delete(sessions).where(sessions.c.digest == digest(token))).rowcount == 1
