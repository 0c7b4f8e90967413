"""Makes a LiteLLM gateway tell aisoc-cost what its own reports leave out. It needs nothing but LiteLLM.

Put this file beside the gateway's config, and add `aisoc_cost_hook.hook` to `litellm_settings.callbacks`. Replies and
callback records then carry an `aisoc_cost` object, where there is something to say:

    guessed    The gateway made the token counts up.
    unwatched  The hook cannot tell whether it did, since a patch does not hold on this version of LiteLLM.
    own_rates  The deployment has rates that the operator set.
    guardrail  The deployment has Bedrock apply a guardrail, which is billed beside the tokens.
    usage      The provider's own usage block, of which the gateway's may lose a part.
    model      The model that Gemini says answered.
    grounding  How many distinct queries Gemini made, and which of its tools it used.
    attempts   The model of each earlier attempt that failed after the provider may have billed it.
"""

import functools
import inspect
import json
import pkgutil
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any

import litellm
from fastapi import Depends
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.litellm_logging import Logging, use_custom_pricing_for_model
from litellm.proxy import proxy_server
from openai.types.chat import ChatCompletionChunk

Json = dict[str, Any]

KEY, HEADER, MODEL_HEADER = "aisoc_cost", b"x-aisoc-hook", b"x-litellm-model-name"
LEDGER_PATH = "/api/v1/ingest/litellm"
MAX_FIELD_BYTES = 8_192

_BULK = ("messages", "response", "error_str", "model_map_information")
_NEVER_SENT = re.compile(r"Connect(Error|Timeout)|ClientConnector")
# The other functions that count a reply's tokens themselves when its provider gives no counts.
_COUNTS_ITS_OWN = re.compile(
    r"litellm\.llms\.(bedrock\.chat\.(invoke_|agentcore)|sagemaker|replicate|predibase|huggingface|langgraph|langflow"
    r"|a2a|databricks\.agent|azure_ai\.agents|vertex_ai\.(agent_engine|gemini_embeddings))"
    r"|.*\.stream_chunk_builder_text_completion"
)


class Notes:
    """What has been seen of one request. Each request has its own, so concurrent calls cannot mark one another."""

    def __init__(self) -> None:
        self.earlier_attempts: list[str | None] = []
        self.report_failure: Callable[[], Awaitable[None]] | None = None
        self.begin_attempt({})

    def begin_attempt(self, parameters: Json) -> None:
        self.model, self.own_rates = parameters.get("model"), use_custom_pricing_for_model(parameters)
        self.guardrail = bool(parameters.get("guardrailConfig"))
        self.usage: Json = {}
        self.gemini_finished: bool | None = None
        self.gemini_model: str | None = None
        self.queries: set[str] = set()
        self.gemini_tools: dict[str, bool] = {}
        self.guessed = self.failed_after_billing = False

    def told(self) -> Json:
        facts = {
            "guessed": self.guessed,
            "unwatched": bool(unwatched),
            "own_rates": self.own_rates,
            "guardrail": self.guardrail,
            "usage": self.usage,
            "model": self.gemini_model,
            "grounding": self.gemini_tools and self.gemini_tools | {"queries": len(self.queries)},
        }
        return {name: fact for name, fact in facts.items() if fact}


current: ContextVar[Notes | None] = ContextVar("aisoc_cost_notes", default=None)
unwatched: list[str] = []
"""The functions that this version of LiteLLM does not have where the hook looks for them, or has changed."""


def was_refused(error: BaseException) -> bool:
    """The provider never got the call, or turned it down without running it."""
    cause: BaseException | None = error
    for _ in range(10):
        if cause and _NEVER_SENT.match(type(cause).__name__):
            return True
        cause = cause and (cause.__cause__ or cause.__context__)
    status = getattr(error, "status_code", None) or 500
    if status == 500 and "overloaded_error" in str(error):  # Anthropic's 529 loses its status on the way.
        return True
    return status in (503, 529) or (400 <= status < 500 and status not in (408, 499))


class Hook(CustomLogger):  # type: ignore[misc]
    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: object) -> None:
        if notes := current.get():
            notes.earlier_attempts += [notes.model] if notes.failed_after_billing else []
            notes.begin_attempt(kwargs)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Json, exception: Exception, call_type: object, fallback_depth: int | None = None
    ) -> None:
        if notes := current.get():
            notes.failed_after_billing = not was_refused(exception)


def wrap(place: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper(original, ...)` in the place of one of LiteLLM's functions, named as `module:Class.function`."""
    module, _, path = place.partition(":")
    holder, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"litellm.{module}:{holder}")
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        return unwatched.append(path)
    wrapped = functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapped) if is_static else wrapped)


def _watch(place: str, see: Callable[[Notes, Any, list[Any]], None]) -> None:
    """Show `see` the result and the arguments of each call to a function."""

    def watched(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if notes := current.get():
            try:
                see(notes, result, [*args, *kwargs.values()])
            except Exception:  # The call goes on, but nothing vouches for its counts.
                notes.guessed = True
        return result

    wrap(place, watched)


def _watch_for_guess(place: str, is_guess: Callable[[Any], bool] = lambda _: True) -> None:
    # A mark is never taken back: a translated stream is counted twice, the second time from the first one's guess.
    _watch(place, lambda notes, result, _: setattr(notes, "guessed", notes.guessed or is_guess(result)))


def _watch_for_missing_counts() -> None:
    """LiteLLM counts a stream's tokens itself where this found none, which a version writes as None or as 0."""
    module, place = "litellm_core_utils.streaming_chunk_builder_utils", "ChunkProcessor._calculate_usage_per_chunk"
    keys, chunks = ("prompt_tokens", "completion_tokens"), [{"id": "no-usage"}]
    try:
        counts = pkgutil.resolve_name(f"litellm.{module}:ChunkProcessor")(chunks)._calculate_usage_per_chunk(chunks)
        (missing,) = {counts[key] for key in keys}
    except Exception:
        return unwatched.append(place)
    _watch_for_guess(f"{module}:{place}", lambda counts: any(counts[key] == missing for key in keys))


def _see_counting(notes: Notes, *_: object) -> None:
    # Past `watched`, the wrapper and `token_counter`, to whatever asked for the count.
    caller = sys._getframe(4)
    if _COUNTS_ITS_OWN.match(f"{caller.f_globals['__name__']}.{caller.f_code.co_name}"):
        notes.guessed = True


def _see_end_of_stream(notes: Notes, _: object, arguments: list[Any]) -> None:
    """LiteLLM gives a stream that ended early an ending of its own, and takes its running counts for the final ones."""
    stream = arguments[0]
    if notes.gemini_finished is False or not (stream.received_finish_reason or stream.intermittent_finish_reason):
        notes.guessed = True


def _see_gemini(notes: Notes, _: object, arguments: list[Any]) -> None:
    """LiteLLM gives each of Gemini's chunks a finish reason, whether or not it has one."""
    candidates = arguments[1].get("candidates") or ()
    is_last = "blockReason" in (arguments[1].get("promptFeedback") or ()) or any(
        "finishReason" in one for one in candidates
    )
    notes.gemini_finished = notes.gemini_finished or is_last
    _see_gemini_reply(notes, arguments[1])


def _see_gemini_reply(notes: Notes, reply: Json) -> None:
    notes.usage = reply.get("usageMetadata") or notes.usage
    notes.gemini_model = reply.get("modelVersion") or notes.gemini_model
    for candidate in reply.get("candidates") or ():
        grounding = candidate.get("groundingMetadata") or {}
        notes.queries.update(
            filter(None, chain(*(grounding.get(f"{of}SearchQueries") or () for of in ("web", "image"))))
        )
        used = {
            "searched": notes.queries or grounding.get("searchEntryPoint"),
            "fetched": candidate.get("urlContextMetadata"),
            "used_maps": any("maps" in chunk for chunk in grounding.get("groundingChunks") or ()),
        }
        notes.gemini_tools |= {tool: True for tool, is_used in used.items() if is_used}


def _see_openai_chunk(notes: Notes, _: object, arguments: list[Any]) -> None:
    """Any other type of chunk has been translated already."""
    if isinstance(chunk := arguments[1], ChatCompletionChunk) and chunk.usage:
        _see_usage(notes, chunk.usage.model_dump(warnings=False))


def _see_usage(notes: Notes, usage: object) -> None:
    if isinstance(usage, dict):
        notes.usage |= {name: value for name, value in usage.items() if value is not None}


def _marked(events: bytes, told: Json) -> bytes:
    lines = events.split(b"\n")
    for index, line in enumerate(lines):
        if line.startswith(b"data:") and b'"usage' in line:
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                event = json.loads(line[5:])
                reply = event.get("response") or event.get("message") or event
                (reply.get("usageMetadata") or reply["usage"])[KEY] = told
                lines[index] = b"data: " + json.dumps(event).encode()
    return b"\n".join(lines)


async def _serve(app: Callable[..., Awaitable[None]], scope: Json, receive: object, send: Callable[..., Any]) -> None:
    if scope["type"] != "http":
        return await app(scope, receive, send)
    notes, streamed = Notes(), False
    current.set(notes)

    async def send_marked(message: Json) -> None:
        nonlocal streamed
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            streamed = any(value.startswith(b"text/event-stream") for _, value in headers)
            if not streamed and (told := notes.told()):
                headers.append((HEADER, json.dumps(told).encode()))
            # LiteLLM leaves this out when it translates a call to Gemini's API.
            if notes.model and not dict(headers).get(MODEL_HEADER):
                headers.append((MODEL_HEADER, notes.model.encode()))
            message = message | {"headers": headers}
        elif streamed and b'"usage' in message.get("body", b"") and (told := notes.told()):
            message = message | {"body": _marked(message["body"], told)}
        await send(message)

    try:
        await app(scope, receive, send_marked)
    finally:
        # LiteLLM reports only the first failure of a request, before it knows how many more will follow.
        if notes.report_failure and notes.earlier_attempts:
            await notes.report_failure()


def _lean(fields: Json) -> Json:
    """A caller's large `metadata` would otherwise make the ledger refuse a batch that holds other callers' records."""
    return {name: value for name, value in fields.items() if len(json.dumps(value, default=str)) <= MAX_FIELD_BYTES}


async def _report(original: Callable[..., Any], logger: Any, kwargs: Json, *more: Any, **named: Any) -> None:
    notes, record = current.get() or Notes(), kwargs.get("standard_logging_object")
    if not record or not logger.endpoint.endswith(LEDGER_PATH):
        return await original(logger, kwargs, *more, **named)  # type: ignore[no-any-return]
    nested = {name: _lean(record.get(name) or {}) for name in ("metadata", "model_parameters")}
    lean = _lean({name: value for name, value in record.items() if name not in (*_BULK, *nested)}) | nested

    async def report() -> None:
        told = notes.told() | ({"attempts": list(notes.earlier_attempts)} if notes.earlier_attempts else {})
        await original(logger, {"standard_logging_object": lean | {KEY: told}}, *more, **named)

    notes.report_failure = report if record.get("status") == "failure" else None
    await report()


def _rates(model: str) -> Json:
    with suppress(Exception):
        return dict(litellm.get_model_info(model))
    return {}


def catalog() -> Json:
    """What `/model/info` and `/fallback` tell, in one answer, with each wildcard as it was written and the margins."""
    router = proxy_server.llm_router
    rows, behind_wildcards = [], set()
    for deployment in router.get_model_list() if router else ():
        given, info = deployment["litellm_params"], deployment.get("model_info") or {}
        model, provider = given["model"], given.get("custom_llm_provider")
        own = {name: value for name, value in (info | given).items() if value and re.search("cost|^max_.*tokens", name)}
        shown = {"model": model, "custom_llm_provider": provider}
        shown |= {name: True for name, value in given.items() if name.endswith("fallbacks") and value}
        if "*" in model:
            behind_wildcards.add(provider or model.partition("/")[0])
        listed = {} if "*" in model else _rates(info.get("base_model") or given.get("base_model") or model)
        rows.append({"model_name": deployment["model_name"], "litellm_params": shown, "model_info": listed | own})
    prices = {
        f"{provider}/{name.removeprefix(f'{provider}/')}": rates
        for name, rates in litellm.model_cost.items()
        if (provider := rates.get("litellm_provider")) in behind_wildcards
    }
    kinds = ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
    fallbacks = [entry for kind in kinds for entry in getattr(router, kind, None) or ()]
    margins = getattr(litellm, "cost_margin_config", {})
    return {"data": rows, "fallbacks": fallbacks, "prices": prices, "margins": margins, "unwatched": unwatched}


def _install() -> Hook:
    if sys.version_info < (3, 12):
        # A stream's finalizer calls this to tidy the ids in LiteLLM's log. It sets context variables, which crashes
        # Python if the collector has interrupted another change to them.
        # https://github.com/python/cpython/issues/148891
        Logging._restore_correlation_context_if_unclaimed = lambda _: None
    _watch_for_missing_counts()
    _watch_for_guess("responses.streaming_iterator:_estimate_usage_from_text")
    _watch_for_guess("llms.openai.common_utils:_output_token_limit_completion")
    _watch_for_guess(
        "proxy.pass_through_endpoints.llm_provider_handlers.anthropic_passthrough_logging_handler"
        ":AnthropicPassthroughLoggingHandler._stream_was_interrupted",
        bool,
    )
    _watch("litellm_core_utils.streaming_handler:CustomStreamWrapper.finish_reason_handler", _see_end_of_stream)
    _watch("litellm_core_utils.streaming_handler:CustomStreamWrapper.chunk_creator", _see_openai_chunk)
    gemini = "llms.vertex_ai.gemini.vertex_and_google_ai_studio_gemini"
    _watch(f"{gemini}:ModelResponseIterator.chunk_parser", _see_gemini)
    _watch(
        f"{gemini}:VertexGeminiConfig._calculate_usage",
        lambda notes, _, arguments: _see_gemini_reply(notes, arguments[0]),
    )
    _watch("utils:get_token_counter_new", _see_counting)
    for parser in (
        "llms.openrouter.chat.transformation:OpenRouterChatCompletionStreamingHandler",
        "llms.openai.chat.gpt_transformation:OpenAIChatCompletionStreamingHandler",
    ):
        _watch(f"{parser}.chunk_parser", lambda notes, _, arguments: _see_usage(notes, arguments[1].get("usage")))
    _watch(
        "llms.anthropic.chat.transformation:AnthropicConfig.calculate_usage",
        lambda notes, _, arguments: _see_usage(notes, arguments[1]),
    )
    _watch("exceptions:MidStreamFallbackError.__init__", lambda notes, *_: setattr(notes, "failed_after_billing", True))
    for name in ("async_log_success_event", "async_log_failure_event"):
        wrap(f"integrations.generic_api.generic_api_callback:GenericAPILogger.{name}", _report)
    app = proxy_server.app
    app.add_api_route("/aisoc-cost/catalog", catalog, dependencies=[Depends(proxy_server.user_api_key_auth)])
    app.middleware_stack = functools.partial(_serve, app.middleware_stack or app.build_middleware_stack())
    return Hook()


# LiteLLM runs this file again each time that it reads its config.
hook = litellm.aisoc_cost_hook = vars(litellm).get("aisoc_cost_hook") or _install()
