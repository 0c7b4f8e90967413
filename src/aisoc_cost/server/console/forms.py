"""What a form posts."""

from typing import Annotated

from fastapi import Depends, Form, Request

MAX_FIELDS = 100


async def _typed(request: Request) -> dict[str, str]:
    form = await request.form(max_fields=MAX_FIELDS)
    return {name: text.strip() for name, text in form.items() if isinstance(text, str)}


# Every field, for a form whose fields vary.
Typed = Annotated[dict[str, str], Depends(_typed)]
Text = Annotated[str, Form()]
# See `pages.confirm`.
Confirmed = Annotated[bool, Form()]
