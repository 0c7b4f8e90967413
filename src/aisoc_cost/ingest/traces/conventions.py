"""What each convention calls the facts about a call. Where several attributes give one fact, the first listed wins."""

import re
from typing import Any

from msgspec import Struct

from aisoc_cost.dialects.protocol import RECORDED_ATTRIBUTE

# From a field of `Facts` to the attributes that may hold it.
Table = dict[str, str]


class Facts(Struct, gc=False):
    """What a span or an event says. Nothing has been checked, so any value may be of any type."""

    operation: Any = None
    model: Any = None
    reply_model: Any = None
    response_id: Any = None
    provider: Any = None
    host: Any = None
    port: Any = None
    url: Any = None
    input: Any = None
    uncached_input: Any = None
    cache_read: Any = None
    cache_write: Any = None
    cache_write_1h: Any = None
    input_audio: Any = None
    input_image: Any = None
    tool_input: Any = None
    """What the provider's tools fetched, which is billed as input and which `input` leaves out."""
    output: Any = None
    output_audio: Any = None
    output_image: Any = None
    web_searches: Any = None
    total: Any = None
    thoughts: Any = None
    """Reasoning that `output` leaves out."""
    tier: Any = None
    asked_tier: Any = None
    finish_reason: Any = None
    status: Any = None
    error: Any = None
    usage_block: Any = None
    """The provider's own, as JSON or as Python writes a dictionary."""
    reply: Any = None
    """The whole reply as JSON, of which only the id and the usage are read."""
    gateway_details: Any = None
    gateway_call_id: Any = None
    recorded: Any = None
    stated_provider: Any = None
    conversations_provider: Any = None
    user: Any = None
    conversation: Any = None
    step: Any = None
    service: Any = None
    environment: Any = None
    duration_ms: Any = None
    sequence: Any = None
    timestamp: Any = None
    login: Any = None
    """How a coding agent signed in."""


# These are read from a resource too.
LABELS: Table = {
    "stated_provider": "aisoc.provider",
    "user": "user.email user.id enduser.id",
    "conversation": "gen_ai.conversation.id session.id conversation.id",
    "service": "service.name",
    "environment": "deployment.environment.name deployment.environment env",
}
OPENINFERENCE: Table = {
    "operation": "openinference.span.kind",
    "provider": "llm.provider llm.system",
    "model": "llm.request.model_name",
    "reply_model": "llm.response.model_name llm.model_name embedding.model_name",
    "input": "llm.token_count.prompt",
    "cache_read": "llm.token_count.prompt_details.cache_read",
    "cache_write": "llm.token_count.prompt_details.cache_write",
    "input_audio": "llm.token_count.prompt_details.audio",
    "output": "llm.token_count.completion",
    "output_audio": "llm.token_count.completion_details.audio",
    "total": "llm.token_count.total",
    "finish_reason": "llm.finish_reason",
    "reply": "output.value",
}
VERCEL: Table = {
    "operation": "ai.operationId",
    "provider": "ai.model.provider",
    "model": "ai.model.id",
    "reply_model": "ai.response.model",
    "response_id": "ai.response.id",
    "input": "ai.usage.inputTokens ai.usage.promptTokens ai.usage.tokens",
    "cache_read": "ai.usage.inputTokenDetails.cacheReadTokens ai.usage.cachedInputTokens",
    "cache_write": "ai.usage.inputTokenDetails.cacheWriteTokens",
    "output": "ai.usage.outputTokens ai.usage.completionTokens",
    "total": "ai.usage.totalTokens",
    "finish_reason": "ai.response.finishReason",
    "user": "ai.telemetry.metadata.userId",
    "conversation": "ai.telemetry.metadata.sessionId",
    "step": "ai.telemetry.functionId",
}
GENAI: Table = {
    "operation": "gen_ai.operation.name",
    "provider": "gen_ai.provider.name gen_ai.system",
    "host": "server.address",
    "port": "server.port",
    "model": "gen_ai.request.model",
    "reply_model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "input": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens",
    "cache_write_1h": "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
    "output": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens",
    "input_audio": "gen_ai.usage.audio.input_tokens",
    "input_image": "gen_ai.usage.image.input_tokens",
    "output_audio": "gen_ai.usage.audio.output_tokens",
    "output_image": "gen_ai.usage.image.output_tokens",
    "web_searches": "anthropic.usage.server_tool_use.web_search_requests",
    "total": "gen_ai.usage.total_tokens llm.usage.total_tokens",
    "tier": "openai.response.service_tier gen_ai.openai.response.service_tier anthropic.response.service_tier",
    "asked_tier": "openai.request.service_tier gen_ai.openai.request.service_tier",
    "status": "http.response.status_code",
    "error": "error.type",
    "finish_reason": "gen_ai.response.finish_reasons anthropic.message.stop_reason",
    "step": "gen_ai.agent.name",
    "recorded": RECORDED_ATTRIBUTE,
}
OPENLLMETRY: Table = {
    "operation": "llm.request.type",
    "url": "gen_ai.openai.api_base",
    "cache_read": "gen_ai.usage.cache_read_input_tokens",
    "cache_write": "gen_ai.usage.cache_creation_input_tokens",
    "finish_reason": "gen_ai.completion.0.finish_reason",
    "user": "traceloop.association.properties.user_id gen_ai.user",
    "conversation": "traceloop.association.properties.session_id",
}
# pydantic-ai uses these too.
LOGFIRE: Table = {
    "usage_block": "gen_ai.usage.raw",
    "cache_read": "gen_ai.usage.details.cache_read_tokens",
    "cache_write": "gen_ai.usage.details.cache_write_tokens",
    "input_audio": "gen_ai.usage.details.input_audio_tokens gen_ai.usage.details.audio_prompt_tokens",
    "input_image": "gen_ai.usage.details.image_prompt_tokens",
    "web_searches": "gen_ai.usage.details.web_search_requests",
    "output_audio": "gen_ai.usage.details.output_audio_tokens",
}
LITELLM: Table = {
    "usage_block": "metadata.usage_object",
    "gateway_details": "hidden_params",
    "gateway_call_id": "litellm.call_id",
    "user": "llm.user metadata.user_api_key_end_user_id",
}
# Codex's span names neither the model nor the conversation, so its log event stands for the call.
CODEX_SPAN: Table = {"recorded": "codex.usage.total_tokens"}
SPANS = (LABELS, OPENINFERENCE, VERCEL, GENAI, OPENLLMETRY, LOGFIRE, LITELLM, CODEX_SPAN)

# Any other attribute with one of these starts is a count that we do not know, unless it restates a part of another.
USAGE_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "anthropic.usage.")
RESTATED_COUNT = re.compile(
    r"reason|thought|think|cost|text|document|prediction|cache(?!.*_1h_)|details\.(in|out)put_tokens"
)

# Any other operation is an agent, a chain or a tool. Those may repeat the usage of the calls inside them.
CALL_OPERATION = re.compile(
    r"llm|a?(chat|(text_)?completion|generate_content(_stream)?|embeddings?|responses|anthropic_messages)"
    r"|ai\.\w+\.do(generate|stream|embed)",
    re.IGNORECASE,
)
# Instrumentations that leave out cached counts, by the name of their scope.
DROP_CACHED_COUNTS = frozenset({"opentelemetry.instrumentation.openai_v2", "opentelemetry.util.genai.handler"})

CLAUDE_CODE: Table = {
    "provider": "anthropic.provider",
    "url": "anthropic.custom_base_url",
    "model": "model",
    "uncached_input": "input_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_creation_tokens",
    "cache_write_1h": "cache_creation_1h_tokens",
    "output": "output_tokens",
    "tier": "speed",
    "duration_ms": "duration_ms",
    "sequence": "event.sequence",
}
CODEX: Table = {
    "model": "model",
    "input": "input_token_count",
    "cache_read": "cached_token_count",
    "cache_write": "cache_write_token_count",
    "output": "output_token_count",
    "tier": "service_tier",
    "login": "auth_mode",
}
GEMINI_CLI: Table = {
    "model": "model",
    "input": "input_token_count",
    "cache_read": "cached_content_token_count",
    "output": "output_token_count",
    "thoughts": "thoughts_token_count",
    "tool_input": "tool_token_count",
    "total": "total_token_count",
    "duration_ms": "duration_ms",
    "timestamp": "event.timestamp",
    "login": "auth_type",
}
# Gemini CLI gives a call's response id in a second event, which has the same timestamp and lacks the cached counts.
GEMINI_CLI_REPLY: Table = {
    "model": "gen_ai.request.model",
    "response_id": "gen_ai.response.id",
    "input": "gen_ai.usage.input_tokens",
    "timestamp": "event.timestamp",
}
# Codex names its provider only here.
CODEX_START: Table = {"conversations_provider": "provider_name"}
EVENT_NAME = "event.name"
EVENTS = {
    "api_request": CLAUDE_CODE,
    "codex.conversation_starts": CODEX_START,
    "codex.sse_event": CODEX,
    "gemini_cli.api_response": GEMINI_CLI,
    "gen_ai.client.inference.operation.details": GEMINI_CLI_REPLY,
}
# Codex with a ChatGPT account, and Gemini CLI with a Google one. Claude Code's events do not say.
PLAN_LOGINS = ("Chatgpt", "oauth-personal")

# Any other name is used up to its first dot, so `openai.chat` is `openai`.
PROVIDERS = {
    "amazon-bedrock": "bedrock",
    "aws": "bedrock",
    "az": "azure",
    "firstparty": "anthropic",
    "gcp": "gemini",
    "gcp.vertex_ai": "vertex_ai",
    "google": "gemini",
    "google.vertex": "vertex_ai",
    "mistral_ai": "mistral",
    "mistralai": "mistral",
    "vertex": "vertex_ai",
    "vertexai": "vertex_ai",
    "x_ai": "xai",
}


class Names:
    """The reverse of some tables: from an attribute to its field."""

    def __init__(self, *tables: Table) -> None:
        self.fields = {key: field for table in tables for field, keys in table.items() for key in keys.split()}
        self._rank = {key: -place for place, key in enumerate(self.fields)}

    def read(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Of several attributes for one field, the first listed that is not zero or empty is taken."""
        found: dict[str, Any] = {}
        for key in sorted(attributes.keys() & self.fields.keys(), key=self._rank.__getitem__):
            if (value := attributes[key]) or self.fields[key] not in found:
                found[self.fields[key]] = value
        return found
