"""The server, as an agent reaches it. It uses urllib, which loads quickly and keeps no socket for a fork to share."""

import os
import re
import ssl
import time
from datetime import datetime
from functools import cached_property
from http.client import HTTPException
from typing import Literal, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener

import msgspec

from aisoc_cost.dialects.protocol import KEY_PREFIX, SENT_AT_HEADER
from aisoc_cost.errors import Unavailable, UserError

SEND_SECONDS, ASK_SECONDS = 15, 2

Answer = TypeVar("Answer")


class Budget(msgspec.Struct, frozen=True):
    """Whether to use a hosted model. It is true when `use_llm` is."""

    state: Literal["ok", "soft", "deterministic_only", "unknown"]
    use_llm: bool
    message: str
    lifts_at: datetime | None = None

    def __bool__(self) -> bool:
        return self.use_llm


class _Stored(msgspec.Struct):
    stored: int


class Rejected(Unavailable):
    """The server found fault with what was sent, so sending the same again cannot help."""


class Remote(msgspec.Struct, frozen=True, dict=True):
    url: str
    key: str

    @classmethod
    def configured(cls, url: str | None = None, key: str | None = None) -> "Remote | None":
        url = (url or os.environ.get("AISOC_URL", "")).strip()
        key = (key or os.environ.get("AISOC_API_KEY", "")).strip()
        if not url:
            return None
        if not _is_url(url):
            raise UserError("AISOC_URL is malformed: it must be a URL such as http://127.0.0.1:8400.")
        if not re.fullmatch(r"[!-~]+", key):
            problem = "malformed" if key else "not set, though AISOC_URL is"
            raise UserError(f"AISOC_API_KEY is {problem}. Give it a key from `aisoc-cost keys create`.")
        return cls(url.rstrip("/").removesuffix("/v1"), key)

    def __repr__(self) -> str:
        return f"Remote({self.url!r})"

    @property
    def key_id(self) -> str:
        """The part of the key that is no secret."""
        found = re.match(rf"{KEY_PREFIX}([0-9a-f]{{10}})-", self.key)
        return found[1] if found else "unknown"

    def report(self, calls: list[bytes], revoked_key: str | None = None) -> None:
        """`revoked_key` is the id of the key that the calls were recorded under, if that is not this one."""
        path = f"/calls?revoked_key={revoked_key}" if revoked_key else "/calls"
        self._ask(path, _Stored, SEND_SECONDS, b'{"calls":[%s]}' % b",".join(calls))

    def budget(self, run_id: str, user: str | None, tags: dict[str, str]) -> Budget:
        labels = [("run_id", run_id), ("user", user), *(("tag", f"{name}={value}") for name, value in tags.items())]
        return self._ask(f"/budget?{urlencode([label for label in labels if label[1]])}", Budget, ASK_SECONDS)

    @cached_property
    def _opener(self) -> OpenerDirector:
        # Left to itself, urllib reads the machine's certificates again for each connection.
        secure = urlsplit(self.url).scheme == "https"
        return build_opener(HTTPSHandler(context=ssl.create_default_context())) if secure else build_opener()

    def _ask(self, path: str, answer: type[Answer], seconds: float, body: bytes | None = None) -> Answer:
        headers = {"content-type": "application/json", SENT_AT_HEADER: f"{time.time():.3f}"}
        request = Request(f"{self.url}/api/v1{path}", body, headers)
        request.add_unredirected_header("authorization", f"Bearer {self.key}")
        try:
            try:
                with self._opener.open(request, timeout=seconds) as response:
                    return msgspec.json.decode(response.read(), type=answer)
            except HTTPError as error:
                with error:
                    said = " ".join(error.read(300).decode(errors="replace").split())
                failure = Rejected if error.code in (413, 422) else Unavailable
                raise failure(f"{self.url} answered {error.code}: {said}") from None
        except (OSError, HTTPException) as error:
            raise Unavailable(f"{self.url} could not be reached: {getattr(error, 'reason', error)}") from None
        except ValueError:
            raise Unavailable(f"{self.url} does not answer as aisoc-cost does. Check AISOC_URL") from None


def _is_url(text: str) -> bool:
    try:
        return urlsplit(text).port != 0 and bool(re.fullmatch(r"(?i)https?://[^\s/?#@:][^\s?#@]*", text))
    except ValueError:
        return False
