"""Calls with tools, steps, old rates and missing counts, what each should cost, and the provider's reply to each.

A case's `reply` has the `model` and `usage` to state (none: no usage block), and perhaps `output` (Responses items
before the text), `top` (more top-level keys), `ends_early` (a stream closes cleanly after its text) or `error`.
"""

import json

import standin
from harness import ROOT
from standin import Reply, named_events, sse

CASES = [json.loads(line) for line in (ROOT / "tests/data/billing.jsonl").read_text().splitlines()]


def request(route, model, prompt, **more):
    if route.endswith(("responses", "embeddings")):
        return {"model": model, "input": prompt, **more}
    limit = {"max_tokens": 1_000} if route.endswith("messages") else {}
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **limit, **more}


def reply(route, script, body):
    if "error" in script:
        return Reply({"error": script["error"]}, status=400)
    make = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/messages": _messages}[route]
    plain, text, end = make(script, body)
    # The pause lets concurrent streams interleave.
    return Reply([text, 0.05, *([] if script.get("ends_early") else [end])] if body.get("stream") else plain)


def _chat(script, _):
    head = {"model": script["model"], **script.get("top", {})}
    plain = standin.chat(head, script.get("usage")) | head
    counts = [standin.chunk(choices=[], usage=script["usage"], **head)] if "usage" in script else []
    return plain, sse(standin.chunk("benign", **head)), sse(standin.chunk(finish="stop", **head), *counts, "[DONE]")


def _responses(script, body):
    plain = standin.responses({"model": script["model"]})
    plain |= {"tools": body.get("tools", []), "output": script.get("output", []) + plain["output"]}
    plain |= {"usage": script.get("usage"), **script.get("top", {})}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    text = named_events(
        {"type": "response.created", "response": plain | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_text.delta", **place, "delta": "benign"},
    )
    return plain, text, named_events({"type": "response.completed", "response": plain})


def _messages(script, _):
    usage = script["usage"]
    plain = standin.messages({"model": script["model"]}) | {"usage": usage}
    # Anthropic gives the cache split, tier and region first, and tools and steps last.
    first = {key: usage[key] for key in usage.keys() - {"server_tool_use", "iterations"}} | {"output_tokens": 1}
    last = {key: usage[key] for key in usage.keys() - {"cache_creation", "service_tier", "inference_geo", "speed"}}
    text = named_events(
        {"type": "message_start", "message": plain | {"content": [], "stop_reason": None, "usage": first}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "benign"}},
    )
    end = named_events(
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": last},
        {"type": "message_stop"},
    )
    return plain, text, end
