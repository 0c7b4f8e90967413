"""The tools that a provider ran for a call and bills by use. One that we do not recognise has no rate."""

from collections import Counter

from aisoc_cost.dialects.usage import Json, kind_name, objects, part

_RESPONSES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_sessions",
    "shell_call": "code_sessions",
    "image_generation_call": "generated_images",
}
# The caller runs these, or they cost only their tokens.
_FREE_CALLS = frozenset(
    {"function_call", "custom_tool_call", "local_shell_call", "apply_patch_call", "computer_call"}
    | {"mcp_call", "tool_search_call"}
)
# The usage block counts Anthropic's searches and advisor.
_FREE_BLOCKS = ("web_search", "web_fetch", "advisor", "tool_search")


def in_responses(output: object, offered: object) -> Counter[str]:
    preview = any(str(tool.get("type")).startswith("web_search_preview") for tool in objects(offered))
    kinds = filter(None, map(_billed_as, objects(output)))
    return Counter("web_search_previews" if preview and kind == "web_searches" else kind for kind in kinds)


def _billed_as(item: Json) -> str | None:
    kind = str(item.get("type"))
    if kind in _FREE_CALLS or not kind.endswith("_call"):
        return None
    if kind == "web_search_call" and part(item, "action").get("type") in ("open_page", "find_in_page", "find"):
        return None
    if kind == "shell_call" and not str(part(item, "environment").get("type")).startswith("container"):
        return None
    return _RESPONSES.get(kind) or kind_name(f"{kind}s")


def in_messages(blocks: list[Json]) -> Counter[str]:
    names = [str(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    billed = (one for one in names if not one.startswith(_FREE_BLOCKS))
    return Counter("code_sessions" if one.endswith("code_execution") else kind_name(f"{one}_calls") for one in billed)


def is_grounded(candidate: Json) -> bool:
    """Gemini gives sources for a page that the prompt named too, which costs only its tokens."""
    grounding = part(candidate, "groundingMetadata")
    searched = any(value for key, value in grounding.items() if key.endswith("Queries") or key == "searchEntryPoint")
    return searched or any("maps" in chunk for chunk in objects(grounding.get("groundingChunks")))
