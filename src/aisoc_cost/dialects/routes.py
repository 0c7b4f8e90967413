"""The table of APIs, and which one a path belongs to. Azure's paths lead to the same routes."""

import re
from typing import Literal

from msgspec import Struct

from aisoc_cost.dialects import chat, embeddings, gemini, messages, responses
from aisoc_cost.dialects.api import Api

PREFIXES = ("/v1/", "/v1beta/", "/openai/")
APIS: tuple[Api, ...] = (chat.API, responses.API, messages.API, embeddings.API, gemini.API)

_ENDINGS = "|".join(path for api in APIS if not api.model_in_path for path in api.paths)
_PREFIX = re.compile(rf"/v1beta|/v1|/openai(?:/v1|/deployments/(.+?)(?=(?:{_ENDINGS})$))?")


class Route(Struct, frozen=True):
    api: Api
    kind: Literal["metered", "free", "stored", "models"]
    path: str
    """Below the API's version. If the path names a model, what follows that."""
    method: str = "POST"
    model: str | None = None
    """The model that the path names."""
    response_id: str | None = None


def _post(api: Api, path: str, model: str | None = None) -> Route:
    return Route(api, "metered" if api.paths[path] else "free", path, model=model)


_USUAL = {api.version + path: _post(api, path) for api in APIS if not api.model_in_path for path in api.paths}

SERVED = (
    f"POST {', '.join(_USUAL)}; POST /v1beta/models/NAME{', '.join(gemini.API.paths)};"
    " POST /openai/deployments/NAME/chat/completions and /embeddings; GET and DELETE /v1/responses/ID;"
    " GET /v1/models and /v1/models/NAME"
)


def find(method: str, path: str) -> Route | None:
    if method == "POST" and (usual := _USUAL.get(path)):
        return usual
    if (prefix := _PREFIX.match(path)) is None:
        return None
    path, model = path[prefix.end() :], prefix[1]
    if method == "POST":
        return next((_post(api, found[0], found[1] or model) for api in APIS if (found := api.match(path))), None)
    if method == "GET" and (path == "/models" or path.startswith("/models/")):
        api = gemini.API if prefix[0] == gemini.API.version else chat.API
        return Route(api, "models", path, method, path.removeprefix("/models").removeprefix("/") or None)
    stored = responses.STORED_PATH.fullmatch(path)
    if stored and (method == "GET" or (method == "DELETE" and not stored[2])):
        return Route(responses.API, "stored", path, method, response_id=stored[1])
    return None
