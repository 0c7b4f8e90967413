"""What a form posts."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from fastapi import Depends, Form, Request

from aisoc_cost.errors import UserError
from aisoc_cost.server.console.links import current_request
from aisoc_cost.server.keyring import cookie_name

MAX_FIELDS = 100


async def _typed(request: Request) -> dict[str, str]:
    form = await request.form(max_fields=MAX_FIELDS)
    return {name: text.strip() for name, text in form.items() if isinstance(text, str)}


def to_edit(values: Mapping[str, str]) -> dict[str, str]:
    """A form's fields as it first shows them. The form sends them back in the hidden field `was`."""
    return {**values, "was": msgspec.json.encode(values).decode()}


def first_shown(typed: Mapping[str, str]) -> dict[str, str]:
    try:
        return msgspec.json.decode(typed.get("was") or "{}", type=dict[str, str])
    except msgspec.DecodeError:
        raise UserError("This form is damaged. Open its page again.") from None


def edited(typed: Mapping[str, str]) -> dict[str, str]:
    """The fields that were changed in this form. Saving only those keeps what someone else has changed meanwhile."""
    was = {name: text.strip().splitlines() for name, text in first_shown(typed).items()}
    return {name: text for name, text in typed.items() if text.splitlines() != was.get(name)}


def seed_of(request_id: str | None, *sent: object) -> str | None:
    """For a form that makes a secret. It is the same if this browser sends the form again, and nobody else knows it."""
    request = current_request.get()
    session = request.cookies.get(cookie_name(request))
    return repr((session, request_id, request.url.path, request.url.query, sent)) if session and request_id else None


def tags_in(text: str, unchanged: str = "") -> list[str]:
    """One a line. `team=red, env=prod` is two, but `dn=cn=ada,ou=sec` and any line of `unchanged` is one."""
    found: list[str] = []
    for line in text.splitlines():
        pairs = re.split(r",(?=[^,=]{1,64}=)", line)
        is_several = line not in unchanged.splitlines() and all(pair.count("=") == 1 for pair in pairs)
        found += pairs if is_several else [line]
    return found


def models_in(text: str) -> list[str]:
    return text.replace(",", " ").split()


# Every field, for a form whose fields vary.
Typed = Annotated[dict[str, str], Depends(_typed)]
Text = Annotated[str, Form()]
# See `pages.confirm`.
Confirmed = Annotated[bool, Form()]
