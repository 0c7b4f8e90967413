"""The table of APIs, and which one a path belongs to, at any of the addresses that LiteLLM and Azure have for it."""

import re
from typing import Literal

from msgspec import Struct

from aisoc_cost.dialects import (
    batches,
    bedrock,
    chat,
    completions,
    embeddings,
    gemini,
    images,
    messages,
    moderations,
    rerank,
    responses,
    speech,
    transcriptions,
    vertex,
)
from aisoc_cost.dialects.api import Api

APIS: tuple[Api, ...] = (
    *(chat.API, responses.API, messages.API, embeddings.API, gemini.API, completions.API),
    *(images.API, transcriptions.API, speech.API, moderations.API, rerank.V1, rerank.V2),
)
CLOUD_APIS: tuple[Api, ...] = (bedrock.CONVERSE, bedrock.INVOKE, vertex.GEMINI, vertex.MESSAGES)

_ENDINGS = "|".join(path for api in APIS if not api.model_path for path in api.paths)
_PROVIDERS = "anthropic|azure|bedrock|cohere|gemini|mistral|openai_passthrough|openrouter|vertex_ai|vertex-ai|vllm"
_PREFIX = re.compile(
    rf"(?:/(?:{_PROVIDERS}))?(?:/openai)?"
    rf"(?:/(?:deployments|engines)/(?P<model>.+?)(?=(?:{_ENDINGS})$)|/(?P<version>v1beta1?|v1|v2))?(?=/)"
)
_REFUSED = {
    "realtime": "A realtime session is billed while it stays open, so no hold could cover it",
    "videos": "A video is billed by a job whose reply does not give what it used",
    "fine_tuning": "Fine-tuning is billed for training, which is no call",
    "assistants": "An Assistant's runs go on at the provider, where they can be neither held nor read",
}
_REFUSED["threads"] = _REFUSED["assistants"]
# What a path starts with, if it is the proxy's to answer.
FIRST_SEGMENTS = frozenset(
    {*_PROVIDERS.split("|"), *_REFUSED, *(ending.split("/")[1] for ending in _ENDINGS.split("|"))}
    | {"v1", "v1beta", "v1beta1", "v2", "openai", "engines", "models", "files", "batches"}
    | {"model", "inference-profiles", "projects", "publishers"}
)


class Route(Struct, frozen=True):
    api: Api
    kind: Literal["metered", "free", "stored", "models", "batch"]
    path: str
    """Below the API's version. If the path names a model, what follows that."""
    method: str = "POST"
    model: str | None = None
    """The model that the path names."""
    response_id: str | None = None


def _post(api: Api, path: str, model: str | None = None) -> Route:
    return Route(api, "metered" if api.paths[path] else "free", path, model=model)


_USUAL = {api.version + path: _post(api, path) for api in APIS if not api.model_path for path in api.paths}

SERVED = (
    f"POST {', '.join(_USUAL)}; POST /v1beta/models/NAME{', '.join(gemini.API.paths)};"
    " POST /openai/deployments/NAME/chat/completions and /embeddings; Bedrock's and Vertex's own;"
    " /v1/files, /v1/batches and /v1/messages/batches; GET and DELETE /v1/responses/ID;"
    " GET /v1/models and /v1/models/NAME"
)


def find(method: str, path: str) -> Route | None:
    if method == "POST" and (usual := _USUAL.get(path)):
        return usual
    if (prefix := _PREFIX.match(path)) is None:
        return None
    path, model = path[prefix.end() :], prefix["model"]
    if batch := batches.serving(method, path):
        return Route(batch.api, "batch", path, method)
    if method == "POST":
        # Rerank has the same path in two versions.
        ordered = sorted((*APIS, *CLOUD_APIS), key=lambda api: (api.version == "/v2") != (prefix["version"] == "v2"))
        matches = ((api, api.match(path)) for api in ordered)
        return next((_post(api, found[0], found[1] or model) for api, found in matches if found), None)
    if method == "GET" and (path == "/models" or path.startswith("/models/")):
        api = gemini.API if prefix["version"] == "v1beta" else chat.API
        return Route(api, "models", path, method, path.removeprefix("/models").removeprefix("/") or None)
    stored = responses.STORED_PATH.fullmatch(path)
    if stored and (method == "GET" or (method == "DELETE" and not stored[2])):
        return Route(responses.API, "stored", path, method, response_id=stored[1])
    return None


def why_not_served(path: str) -> str:
    reasons = "".join(f"{why}. " for segment, why in _REFUSED.items() if segment in path.split("/"))
    return f"{reasons}Only these routes are served: {SERVED}."
