"""Failures that are the user's to mend. Each message is one line that names the cause and the cure."""


class UserError(Exception):
    status = 422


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


class Unavailable(UserError):
    status = 503
