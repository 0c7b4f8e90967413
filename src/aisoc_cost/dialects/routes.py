"""Which API a path belongs to. Azure's paths and the unversioned ones of some clients lead to the same routes."""

import re
from typing import Literal

from msgspec import Struct

from aisoc_cost.dialects import chat, embeddings, gemini, messages, responses
from aisoc_cost.dialects.api import Api

PREFIXES = ("/v1/", "/v1beta/", "/openai/")
APIS: tuple[Api, ...] = (chat.API, responses.API, messages.API, embeddings.API, gemini.API)

_PREFIX = re.compile(r"/v1beta|/v1|/openai(?:/v1|/deployments/(.+?)(?=/(?:chat/completions|embeddings|responses)$))?")


class Route(Struct, frozen=True):
    api: Api
    kind: Literal["metered", "free", "stored", "models"]
    path: str
    """Below the API's version. For Gemini, what follows the model's name."""
    method: str = "POST"
    model: str | None = None
    """The model that the path names."""
    response_id: str | None = None


_POSTS = {path: Route(api, "metered" if billed else "free", path) for api in APIS for path, billed in api.paths.items()}
_USUAL = {f"/v1{path}": route for path, route in _POSTS.items() if route.api is not gemini.API}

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
        if named := gemini.MODEL_PATH.fullmatch(path):
            model, path = named.groups()
        route = _POSTS.get(path)
        return route and Route(route.api, route.kind, path, model=model)
    if method == "GET" and (path == "/models" or path.startswith("/models/")):
        api = gemini.API if prefix[0] == gemini.API.version else chat.API
        return Route(api, "models", path, method, path.removeprefix("/models").removeprefix("/") or None)
    stored = responses.STORED_PATH.fullmatch(path)
    if stored and (method == "GET" or (method == "DELETE" and not stored[2])):
        return Route(responses.API, "stored", path, method, response_id=stored[1])
    return None
