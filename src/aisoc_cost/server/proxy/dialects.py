"""The APIs that the proxy speaks: which body keys each may carry, and what its errors look like."""

from typing import Any

import msgspec

from aisoc_cost.budgets.breaker import Refusal
from aisoc_cost.cost import clock
from aisoc_cost.errors import UserError
from aisoc_cost.routing.pins import CHAT, EMBEDDINGS, MESSAGES, RESPONSES

# Any other top-level key could steer the gateway: switch off its log, pick a fallback or a host, or set a price.
_OPENAI = """model stream stream_options metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier store temperature tool_choice tools top_logprobs top_p user"""
_SELF_HOSTED = """top_k min_p typical_p repetition_penalty repeat_penalty length_penalty min_tokens ignore_eos
    stop_token_ids skip_special_tokens guided_json guided_regex guided_choice guided_grammar structured_outputs grammar
    json_schema chat_template_kwargs add_generation_prompt continue_final_message num_ctx num_predict keep_alive think
    format options mirostat mirostat_tau mirostat_eta cache_prompt"""
_KEYS = {
    CHAT: f"""{_OPENAI} {_SELF_HOSTED} messages audio frequency_penalty function_call functions logit_bias logprobs
        max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning reasoning_effort
        response_format seed stop thinking verbosity web_search_options""",
    RESPONSES: f"""{_OPENAI} {_SELF_HOSTED} access_programs background background_options context_management
        conversation image include input instructions max_output_tokens max_tool_calls previous_response_id prompt
        reasoning storage_routing text truncation""",
    MESSAGES: """model stream max_tokens messages billing_policy cache_control compaction container context_management
        diagnostics inference_geo mcp_servers metadata output_config output_format resumption server_timeout_minutes
        service_tier speed stop_sequences system temperature thinking thread tool_choice tools top_k top_p""",
    EMBEDDINGS: "model input dimensions encoding_format user input_type truncate truncate_prompt_tokens keep_alive",
}
BODY_KEYS = {route: frozenset(keys.split()) for route, keys in _KEYS.items()}

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class BadRequest(UserError):
    status = 400


class BadGateway(UserError):
    status = 502


def error_body(route: str, error: UserError) -> bytes:
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    detail: dict[str, Any] = {"type": kind, "message": str(error)}
    if route != MESSAGES:
        detail |= {"param": None, "code": None}
    if isinstance(error, Refusal):
        lifts_at = error.lifts_at and clock.to_datetime(error.lifts_at)
        detail |= {"code": "deterministic_only", "budget": error.cause, "lifts_at": lifts_at}
    return msgspec.json.encode({"type": "error", "error": detail} if route == MESSAGES else {"error": detail})


def error_event(route: str, error: UserError) -> bytes:
    """For a stream that has begun, so that the client raises instead of taking a part for the whole."""
    return b"\n\n%sdata: %s\n\n" % (b"event: error\n" if route == MESSAGES else b"", error_body(route, error))
