"""Commands as pages print them: pasted into a shell, they act on this server's ledger and on no other."""

import os
import re
import shlex

from markupsafe import Markup, escape

from aisoc_cost.server.console.links import current_request

# Only the start is matched, since a caller's text further on may look like a command too.
_START = re.compile(r"((?:[A-Z_]+=\w+ )*)(aisoc-cost(?: [a-z][a-z-]*(?= |$)){1,2})")


def command(line: str) -> str:
    """Text that is not one of our commands is left as it is."""
    if not (found := _START.match(line)):
        return line
    request = current_request.get()
    settings = request.app.state.app.settings
    variables, words, rest = found[1], found[2], line[found.end() :]
    if settings.database_url:
        # The URL holds a password. With `:?`, a shell that lacks it stops, and does not open some other ledger.
        return f'AISOC_DATABASE_URL="${{AISOC_DATABASE_URL:?}}" {line}'
    if os.environ.get("AISOC_DATABASE_URL") == "":
        # The demo has blanked it, and the reader's shell still names the real database.
        variables += "AISOC_DATABASE_URL= "
    is_stranger = not hasattr(request.state, "who") and getattr(request.client, "host", None) not in (
        "127.0.0.1",
        "::1",
    )
    folder = "DATA_FOLDER" if is_stranger else shlex.quote(str(settings.data_dir.absolute()))
    return f"{variables}{words} --data-dir {folder}{rest}"


def prose(text: object) -> Markup:
    """A message from a service, with what it has in backticks set as code."""
    parts = re.split(r"`([^`]+)`", str(text))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(command(part)) if index % 2 else escape(part) for index, part in enumerate(parts))
