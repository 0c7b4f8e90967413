"""Bedrock's two APIs: Converse, which is the same for every model, and Invoke, which takes a model's own body."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
from msgspec import Raw

from aisoc_cost.cost.usage import Usage
from aisoc_cost.dialects import framing, messages, openai_usage, tools
from aisoc_cost.dialects.api import JSON, Api
from aisoc_cost.dialects.raw_json import Fields, setting
from aisoc_cost.dialects.reply import Event, Reply, error_code, text_length
from aisoc_cost.dialects.size import Size, members, parts, positive, word
from aisoc_cost.dialects.usage import (
    UNLISTED,
    Json,
    checked,
    count,
    kind_name,
    kinds,
    objects,
    part,
    read_by_name,
    service_tier,
)
from aisoc_cost.errors import BadRequest, UserError

_BLOCK = read_by_name(
    """inputTokens outputTokens totalTokens cacheDetails cacheReadInputTokens cacheWriteInputTokens
    cacheReadInputTokenCount cacheWriteInputTokenCount"""
)
_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    502: "InternalServerException",
    503: "ServiceUnavailableException",
}
# The gateway would drop these, and the call would be made without its guardrail or at another tier.
_DROPPED_HEADER = re.compile(rb"x-amzn-bedrock-(guardrail|service-tier|performanceconfig)")


def read_usage(block: Json) -> Usage | None:
    """`inputTokens` leaves the cache out. Raises ValueError for counts that cannot be true."""
    read = count(block, "cacheReadInputTokens") or count(block, "cacheReadInputTokenCount")
    written = count(block, "cacheWriteInputTokens") or count(block, "cacheWriteInputTokenCount")
    usage = Usage(count(block, "inputTokens") + read + written, count(block, "outputTokens"), read, written)
    other = kinds(block, _BLOCK) | {UNLISTED: max(0, count(block, "totalTokens") - usage.tokens)}
    for detail in objects(block.get("cacheDetails")):
        if detail.get("ttl") != "5m":
            other[kind_name(f"cache_write_{detail.get('ttl')}")] = count(detail, "inputTokens")
    usage.other = {kind: n for kind, n in other.items() if n}
    return checked(usage)


class _Conversation(Event):
    """A whole reply, or one event of a stream under the name of its type."""

    contentBlockDelta: Any = None
    messageStop: Any = None
    metadata: Any = None
    output: Any = None
    stopReason: Any = None
    usage: Any = None
    serviceTier: Any = None
    performanceConfig: Any = None
    trace: Any = None


class ConverseReply(Reply):
    event = _Conversation

    def read(self, event: _Conversation) -> None:
        self.characters += text_length(event.contentBlockDelta)
        self.content = event.output or self.content
        for inner in objects([event.messageStop, event.metadata]):
            self.read(msgspec.convert(inner, _Conversation))
        if event.stopReason:
            self.answered, self.truncated = True, event.stopReason == "max_tokens"
        if isinstance(event.usage, dict):
            self.block, self.counted = event.usage, True
            said = msgspec.structs.asdict(event)
            self.tier = part(said, "serviceTier").get("type") or part(said, "performanceConfig").get("latency")
            if part(said, "trace").get("guardrail"):
                self.tools["guardrail"] = 1

    def usage(self, model: str | None) -> Usage | None:
        return read_usage(self.block)


class _Invocation(messages.Message, rename={"metrics": "amazon-bedrock-invocationMetrics"}):
    """Claude's reply or event, or the counts in another model's."""

    chunk: Any = None
    metrics: Any = None
    embedding: Any = None
    inputTextTokenCount: Any = None
    prompt_token_count: Any = None
    generation_token_count: Any = None


class InvokeReply(messages.MessagesReply):
    event = _Invocation

    def read(self, event: _Invocation) -> None:
        if isinstance(event.chunk, dict):
            with suppress(ValueError, RecursionError):
                self.read(msgspec.json.decode(base64.b64decode(str(event.chunk.get("bytes"))), type=_Invocation))
            return
        super().read(event)
        if isinstance(metrics := event.metrics, dict) and not self.counted:
            cached = {key: value for key, value in metrics.items() if key.startswith("cache")}
            self._count(metrics.get("inputTokenCount"), metrics.get("outputTokenCount"), **cached)
        elif event.embedding:
            self._count(event.inputTextTokenCount, 0)
        elif event.generation_token_count and not self.streamed:
            self._count(event.prompt_token_count, event.generation_token_count)

    def usage(self, model: str | None) -> Usage | None:
        if "inputTokens" in self.block:
            return read_usage(self.block)
        return openai_usage.read_usage(self.block, model) if "prompt_tokens" in self.block else super().usage(model)

    def _count(self, asked: object, answered: object, **cached: object) -> None:
        self.block = {"inputTokens": asked, "outputTokens": answered, **cached}
        self.answered = self.counted = True


class _Bedrock(Api):
    version, cloud = "/bedrock", "bedrock"
    keys = frozenset[str]()
    model_path = re.compile(r"/model/(.+)(/[\w-]+)")
    is_relayed = True

    def upstream_path(self, path: str, model: str) -> str:
        return f"/model/{quote(model, safe='')}{path}"

    def streams(self, path: str, query: str, settings: Json) -> bool:
        return path.endswith("-stream")

    def check_headers(self, headers: Mapping[bytes, bytes]) -> None:
        for header in filter(_DROPPED_HEADER.match, headers):
            raise BadRequest(f"The gateway cannot pass on {header.decode('latin-1')}. Use Converse, which has a field.")

    def model_changes(self, body: Fields, model: str) -> dict[str, Any]:
        return {}

    def error(self, error: UserError) -> dict[str, Any]:
        return {**error.details, "message": str(error)}

    def error_reply(self, error: UserError) -> tuple[dict[str, str], bytes]:
        kind = _ERROR_TYPES.get(error.status, "ValidationException")
        return {"content-type": JSON, "x-amzn-errortype": kind, **error.headers}, self.error_body(error)

    def error_event(self, error: UserError) -> bytes:
        return framing.AwsEventStream.exception("internalServerException", self.error_body(error))

    def error_code(self, body: Json, headers: Mapping[str, str]) -> str | None:
        return error_code({"code": headers.get("x-amzn-errortype", "").partition(":")[0]}) or error_code(body)


class Converse(_Bedrock):
    name, title = "converse", "Converse"
    paths: ClassVar = {"/converse": True, "/converse-stream": True}
    reply = ConverseReply

    def tier(self, body: Fields) -> str | None:
        tier, speed = members(body.get("serviceTier")), members(body.get("performanceConfig"))
        return service_tier(word(tier.get("type")), word(speed.get("latency")))

    def measure_tools(self, body: Fields, size: Size) -> None:
        for tool in parts(members(body.get("toolConfig")).get("tools")):
            if "systemTool" in tool:
                size.add_tool(kind_name(word(members(tool["systemTool"]).get("name"))))
        if members(body.get("guardrailConfig")):
            size.add_tool("guardrail")
        tools.measure(members(body.get("additionalModelRequestFields")).get("tools"), size)

    def measure(self, body: Fields, size: Size) -> None:
        size.output_tokens = positive(setting(members(body.get("inferenceConfig")).get("maxTokens")))
        size.service_tier = self.tier(body)
        for message in parts(body.get("messages")):
            _measure_content(message.get("content"), size)
        self.measure_tools(body, size)


def _measure_content(content: Raw | None, size: Size, *, nested: bool = False) -> None:
    for block in parts(content):
        for kind in block.keys() & {"image", "document", "video", "audio"}:
            source = members(members(block[kind]).get("source"))
            size.add_inline(source.get("bytes"), image=kind == "image")
            size.outside |= "s3Location" in source
        if not nested:
            _measure_content(members(block.get("toolResult")).get("content"), size, nested=True)


class Invoke(_Bedrock):
    name, title = "invoke", "Invoke"
    paths: ClassVar = {"/invoke": True, "/invoke-with-response-stream": True}
    keys = frozenset({"max_tokens"})
    reply = InvokeReply
    counted_tools: ClassVar = messages.Messages.counted_tools

    def measure(self, body: Fields, size: Size) -> None:
        # Nova's body is Converse's. Any other is sized as Claude's, or else by its bytes.
        (CONVERSE if "inferenceConfig" in body else messages.API).measure(body, size)


CONVERSE, INVOKE = Converse(), Invoke()
