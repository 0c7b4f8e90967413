"""What a form is told in return: which field is wrong, or what was done."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError

from aisoc_cost.errors import UserError
from aisoc_cost.settings import first_problem

OUTCOME_COOKIE = "aisoc_outcome"
# Encoded, two texts of this length still fit in a cookie unless they are mostly in another script.
_LONGEST_OUTCOME = 400

_Model = TypeVar("_Model", bound=BaseModel)


class FieldError(UserError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def parse(model: type[_Model], values: Mapping[str, object], labels: Mapping[str, str]) -> _Model:
    """A mistake is named by the label that its field has on the form."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        field, problem = first_problem(error)
        problem = problem.replace("Input should", "it should").replace("String should", "it should")
        raise FieldError(field, f"{labels.get(field, field)}: {problem}.") from None


def done(address: str, text: str, warning: str | None = None) -> Response:
    """Go on to a page, which says once what was done. Reloading it does not send the form again."""
    response = RedirectResponse(address, 303)
    texts = {"done": text[:_LONGEST_OUTCOME], "warning": (warning or "")[:_LONGEST_OUTCOME]}
    response.set_cookie(OUTCOME_COOKIE, urlencode(texts), max_age=30, httponly=True, samesite="strict")
    return response


def outcome(request: Request) -> dict[str, str]:
    """What `done` left for this page."""
    return dict(parse_qsl(request.cookies.get(OUTCOME_COOKIE, "")))
