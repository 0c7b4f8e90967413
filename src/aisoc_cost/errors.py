"""Failures that are the user's to fix. Each message is one line that names the cause and the fix."""

from collections.abc import Mapping


class UserError(Exception):
    status = 422
    details: Mapping[str, object] = {}
    """What the proxy's error body says beside the message."""
    headers: Mapping[str, str] = {}
    """What every door's reply says about trying again."""


class BadRequest(UserError):
    status = 400


class Unauthorized(UserError):
    status = 401


class NotFound(UserError):
    status = 404


class Forbidden(UserError):
    status = 403


class Conflict(UserError):
    status = 409


class TooLarge(UserError):
    status = 413


class Busy(UserError):
    status = 429
    headers: Mapping[str, str] = {"retry-after": "1"}


class BadGateway(UserError):
    status = 502


class Unavailable(UserError):
    status = 503
    headers: Mapping[str, str] = {"retry-after": "2"}


def first_line(error: object) -> str:
    """Of a library's message. The lines after it may quote a statement, a file or a secret."""
    return str(error).partition("\n")[0]
