"""Calls with tools, steps, old rates and missing counts, what each should cost, and the provider's reply to each.

A case's `reply` has the `model` and `usage` to state (none: no usage block), and perhaps `output` (Responses items
before the text), `top` (more top-level keys), `message` or `candidate` (more keys of those), `headers`, `ends_early` (a
stream closes cleanly after its text) or `error`.
"""

import json
import re

import standin
from harness import ROOT
from standin import Reply, named_events, sse

CASES = [json.loads(line) for line in (ROOT / "tests/data/billing.jsonl").read_text().splitlines()]


def sent(case, model, name, stream):
    """The path and body of a case's call. Its prompt names it, so that the provider can tell which one it is."""
    path, asked = case["route"].replace("{model}", model), case["request"]
    if "{model}" in case["route"]:
        path = path.replace(":generateContent", ":streamGenerateContent") + "?alt=sse" if stream else path
        content = {"role": "user", "parts": [{"text": f"CASE:{name}"}]}
        return path, {"requests": [{"content": content}]} if "Embed" in path else {"contents": [content], **asked}
    body = request(path, model, f"CASE:{name}", **({"stream": True} if stream else {}), **asked)
    if words := case.get("cached_system_words"):
        cached = {"type": "text", "text": "word " * words, "cache_control": {"type": "ephemeral"}}
        body["messages"].insert(0, {"role": "system", "content": [cached]})
    return path, body


def case_of(body):
    return next(iter(re.findall(r"CASE:([\w.-]+)", json.dumps(body))), None)


class Scripts:
    """For the stand-in, so that `answer(path, body)` gives every reply."""

    def __init__(self, answer):
        self.get = lambda path: lambda body: answer(path, body)


def request(route, model, prompt, **more):
    if route.endswith(("responses", "embeddings")):
        return {"model": model, "input": prompt, **more}
    limit = {"max_tokens": 1_000} if route.endswith("messages") else {}
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **limit, **more}


def reply(route, script, body):
    if "error" in script:
        return Reply({"error": script["error"]}, status=400)
    if "enerateContent" in route:
        return Reply(sse(_gemini(script)) if "stream" in route else _gemini(script), script.get("headers", {}))
    make = {"completions": _chat, "responses": _responses, "messages": _messages}[route.rpartition("/")[2]]
    plain, text, end = make(script, body)
    # The pause lets concurrent streams interleave.
    return Reply([text, 0.05, *([] if script.get("ends_early") else [end])] if body.get("stream") else plain)


def _chat(script, _):
    head = {"model": script["model"], **script.get("top", {})}
    plain = standin.chat(head, script.get("usage")) | head
    plain["choices"][0]["message"] |= script.get("message", {})
    first = standin.chunk("benign", **head)
    first["choices"][0]["delta"] |= script.get("message", {})
    counts = [standin.chunk(choices=[], usage=script["usage"], **head)] if "usage" in script else []
    return plain, sse(first), sse(standin.chunk(finish="stop", **head), *counts, "[DONE]")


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
    plain = standin.messages({"model": script["model"]}) | {"usage": usage, **script.get("top", {})}
    ending = {key: value for key, value in plain.items() if key.startswith("stop_")}
    # Anthropic gives the cache split, tier and region first, and tools and steps last.
    first = {key: usage[key] for key in usage.keys() - {"server_tool_use", "iterations"}}
    first["output_tokens"] = min(1, usage["output_tokens"])
    last = {key: usage[key] for key in usage.keys() - {"cache_creation", "service_tier", "inference_geo", "speed"}}
    events = [{"type": "message_start", "message": plain | dict.fromkeys(ending) | {"content": [], "usage": first}}]
    for index, block in enumerate(plain["content"]):
        text = {"type": "text_delta", "text": block["text"]} if "text" in block else None
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | ({"text": ""} if text else {})}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": text}] if text else []
        events.append({"type": "content_block_stop", "index": index})
    stop = [events.pop()] if plain["content"] else []
    end = named_events(*stop, {"type": "message_delta", "delta": ending, "usage": last}, {"type": "message_stop"})
    return plain, named_events(*events), end


def _gemini(script):
    plain = standin.gemini({}) | {"modelVersion": script["model"], "usageMetadata": script["usage"]}
    plain["candidates"][0] |= script.get("candidate", {})
    return plain
