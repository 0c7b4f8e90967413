"""OpenAI's and Anthropic's batch APIs: their paths, the lines that go in, their states, and the lines that come out."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from aisoc_cost.dialects import batch_lines, chat, messages, raw_json
from aisoc_cost.dialects.api import Api
from aisoc_cost.dialects.reply import error_code
from aisoc_cost.dialects.usage import Json, name, part

FILES, TIER = "/files", "batch"
ID = re.compile(r"[\w-]{1,200}", re.ASCII)
_PATH = re.compile(rf"(/files|/batches|/messages/batches)(?:/({ID.pattern})(/\w+)?)?", re.ASCII)
_SERVED = frozenset(
    {"DELETE /files/ID", "GET /files/ID/content", "POST /batches/ID/cancel"}
    | {"DELETE /messages/batches/ID", "GET /messages/batches/ID/results", "POST /messages/batches/ID/cancel"}
    | {
        form.format(path)
        for form in ("POST {}", "GET {}", "GET {}/ID")
        for path in (FILES, "/batches", "/messages/batches")
    }
)

_NULL = Raw(b"null")
_custom_id = msgspec.json.Decoder(Annotated[str, Meta(min_length=1, max_length=1_024)]).decode


class Line(NamedTuple):
    custom_id: str
    url: str
    body: Raw


class Result(NamedTuple):
    custom_id: str
    status: int | None
    """None if the line was never sent to the model."""
    body: bytes = b""
    error: str | None = None


class Ending(NamedTuple):
    results: list[str]
    """The paths of its results."""
    answered: int
    """How many lines the provider says that it answered."""
    reason: str
    """The error of a line that has no result."""


class BatchApi:
    provider: str
    title: str
    api: Api
    """The one whose headers and errors it shares."""
    path: str
    most_lines: int
    most_bytes: int
    after: str
    """The parameter that asks for the next page of a list."""
    separator: bytes
    splitter: type[batch_lines.Splitter]

    def read_line(self, text: bytes) -> Line:
        """Raises ValueError, or KeyError with the key that is missing."""
        raise NotImplementedError

    def write_line(self, line: Line) -> bytes:
        raise NotImplementedError

    def ending(self, batch: Json) -> Ending | None:
        """None while the batch is in progress."""
        raise NotImplementedError

    def read_result(self, text: bytes) -> Result:
        """Raises ValueError if the text is not a result."""
        raise NotImplementedError

    def made_at(self, batch: Json) -> float:
        """In seconds since 1970."""
        raise NotImplementedError

    def could_be(self, batch: Json, file_id: str | None, lines: int) -> bool:
        """Whether a batch could be the one that was made from this file, or from this many lines."""
        raise NotImplementedError


class _Response(Struct):
    status_code: int
    body: Raw = _NULL


class _OpenAiResult(Struct):
    custom_id: str
    response: _Response | None = None
    error: Any = None


class OpenAi(BatchApi):
    provider, title, api, path, after = "openai", "OpenAI", chat.API, "/batches", "after"
    most_lines, most_bytes = 50_000, 200 * batch_lines.MIB
    separator, splitter = b"\n", batch_lines.JsonLines
    _decode = msgspec.json.Decoder(_OpenAiResult).decode

    def read_line(self, text: bytes) -> Line:
        given = raw_json.fields(text)
        msgspec.json.decode(given["method"], type=Literal["POST"])
        return Line(_custom_id(given["custom_id"]), str(raw_json.setting(given["url"])), given["body"])

    def write_line(self, line: Line) -> bytes:
        return msgspec.json.encode({"custom_id": line.custom_id, "method": "POST", "url": line.url, "body": line.body})

    def ending(self, batch: Json) -> Ending | None:
        if (status := batch.get("status")) not in ("completed", "failed", "expired", "cancelled"):
            return None
        answered = part(batch, "request_counts").get("completed") or status == "completed"
        return Ending([f"{FILES}/{one}/content" for one in output_files(batch)], int(answered), f"batch_{status}")

    def read_result(self, text: bytes) -> Result:
        line = self._decode(text)
        if line.response is None:
            return Result(line.custom_id, None, error=error_code({"error": line.error}))
        return Result(line.custom_id, line.response.status_code, bytes(line.response.body))

    def made_at(self, batch: Json) -> float:
        return float(batch["created_at"])

    def could_be(self, batch: Json, file_id: str | None, lines: int) -> bool:
        return batch.get("input_file_id") == file_id


class _Outcome(Struct):
    type: str
    message: Raw = _NULL
    error: Json | None = None


class _AnthropicResult(Struct):
    custom_id: str
    result: _Outcome


class Anthropic(BatchApi):
    provider, title, api, path, after = "anthropic", "Anthropic", messages.API, "/messages/batches", "after_id"
    most_lines, most_bytes = 100_000, 256 * batch_lines.MIB
    separator, splitter = b",", batch_lines.Requests
    _decode = msgspec.json.Decoder(_AnthropicResult).decode

    def read_line(self, text: bytes) -> Line:
        given = raw_json.fields(text)
        return Line(_custom_id(given["custom_id"]), "/v1/messages", given["params"])

    def write_line(self, line: Line) -> bytes:
        return msgspec.json.encode({"custom_id": line.custom_id, "params": line.body})

    def ending(self, batch: Json) -> Ending | None:
        if batch.get("processing_status") != "ended":
            return None
        answered = int(part(batch, "request_counts").get("succeeded") or 0)
        return Ending([f"{self.path}/{batch['id']}/results"], answered, "batch_ended")

    def read_result(self, text: bytes) -> Result:
        line = self._decode(text)
        if (outcome := line.result).type == "succeeded":
            return Result(line.custom_id, 200, bytes(outcome.message))
        return Result(line.custom_id, None, error=error_code(outcome.error or {}) or name(f"batch_{outcome.type}"))

    def made_at(self, batch: Json) -> float:
        return datetime.fromisoformat(batch["created_at"]).timestamp()

    def could_be(self, batch: Json, file_id: str | None, lines: int) -> bool:
        return bool(sum(part(batch, "request_counts").values()) == lines)


def split(path: str) -> tuple[str, str | None, str]:
    """A path's collection, id and action, such as `/batches`, `batch_1` and `/cancel`. All empty for another path."""
    return (found[1], found[2], found[3] or "") if (found := _PATH.fullmatch(path)) else ("", None, "")


def serving(method: str, path: str) -> BatchApi | None:
    collection, own_id, action = split(path)
    return BY_PATH[collection] if f"{method} {collection}{'/ID' * bool(own_id)}{action}" in _SERVED else None


def output_files(batch: Json) -> list[str]:
    named = (batch.get(key) for key in ("output_file_id", "error_file_id"))
    return [one for one in named if isinstance(one, str) and ID.fullmatch(one)]


OPENAI, ANTHROPIC = OpenAi(), Anthropic()
BY_PATH: dict[str, BatchApi] = {FILES: OPENAI, OPENAI.path: OPENAI, ANTHROPIC.path: ANTHROPIC}
