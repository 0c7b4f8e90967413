"""The tools that a request offers, some of which the provider executes and may bill."""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw

from aisoc_cost.dialects.raw_json import SMALL, Fields, setting
from aisoc_cost.dialects.size import Size, members, parts, word
from aisoc_cost.dialects.usage import kind_name

# The caller executes these, so they cost only their tokens.
_CALLERS_TOOLS = re.compile(
    "$|function|custom|namespace|local_shell|apply_patch|computer|browser(?!_search)|bash|text_editor"
)
_FREE = ("memory", "tool_search")
# From the start of a tool's type, to the kind of usage that counts it.
_KINDS = {
    "web_search": "web_searches",
    "browser_search": "web_searches",
    "file_search": "storage_searches",
    "code_interpreter": "code_sessions",
    "code_execution": "code_sessions",
    "shell": "code_sessions",
    "image_generation": "generated_images",
}
_GEMINI_KINDS = {
    "googlesearch": "grounded_prompts",
    "googlesearchretrieval": "grounded_prompts",
    "googlemaps": "maps_prompts",
}
_DATE = re.compile(r"_20\d{6}$")


class _Outline(msgspec.Struct, gc=False):
    type: str = ""
    name: Raw = Raw()


_decode_outlines = msgspec.json.Decoder(list[_Outline]).decode


def measure(tools: Raw | None, size: Size) -> None:
    if tools is None or _are_all_functions(tools):
        return
    for tool in parts(tools):
        kind = word(tool.get("type"))
        size.add_model(tool.get("model"))
        # Gemini's tools have no type, and a gateway takes them in any request.
        if not kind and "name" not in tool and "function" not in tool:
            measure_geminis(tool, size)
        elif not (_CALLERS_TOOLS.match(kind) or kind.startswith(_FREE) or _is_local_shell(kind, tool)):
            known = next((usage for prefix, usage in _KINDS.items() if kind.startswith(prefix)), None)
            size.add_tool(known or kind_name(_DATE.sub("", kind)), setting(tool.get("max_uses")))


def measure_geminis(tool: Fields, size: Size) -> None:
    for key in tool:
        if (plain := key.replace("_", "").lower()) not in ("functiondeclarations", "computeruse"):
            size.add_tool(_GEMINI_KINDS.get(plain) or kind_name(plain))


def _are_all_functions(tools: Raw) -> bool:
    """Most agents offer dozens of functions on every call, which this rules out in one pass."""
    with suppress(ValueError):
        outlines = _decode_outlines(tools) if len(tools) <= SMALL else [_Outline()]
        return all(one.type in ("function", "custom") or (one.name and not one.type) for one in outlines)
    return False


def _is_local_shell(kind: str, tool: Fields) -> bool:
    return kind == "shell" and word(members(tool.get("environment")).get("type")) in ("", "local")
