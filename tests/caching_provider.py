"""A provider that keeps a prompt cache as Anthropic and OpenAI document theirs, and a clock that a test can move."""

import json
import sys
import time
from hashlib import sha256
from itertools import accumulate

import standin

MINUTE, HOUR = 60, 3_600
SHORTEST_PREFIX, BLOCKS_SEARCHED = 1_024, 20
ANSWER_TOKENS = 300
_SERVER = """
import mmap, sys, time
from aisoc_cost.cost import clock
ahead = mmap.mmap((file := open(sys.argv.pop(1), "r+b")).fileno(), 0)
clock.now = lambda: time.time_ns() // 1000 + int(ahead[:]) * clock.SECOND
from aisoc_cost.cli import main
main()
"""


class Clock:
    """The time of the provider, and of a server that is started with `command`."""

    def __init__(self, path):
        self._file, self._ahead = path.open("wb", buffering=0), 0
        self.command = [sys.executable, "-c", _SERVER, str(path)]
        self.wait(0)

    def wait(self, seconds):
        self._ahead += seconds
        self._file.seek(0)
        self._file.write(b"%012d" % self._ahead)

    def now(self):
        return time.time() + self._ahead

    def close(self):
        self._file.close()


def text(tokens, word="alert"):
    """A token is a word."""
    return f"{word} " * tokens


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class CachingProvider:
    def __init__(self, clock):
        self._clock = clock
        self.entries = {}
        """For each cached prefix, when it was last used and how long it lives."""

    def messages(self, body):
        """Anthropic caches up to each marked block, and looks for a hit there and at the blocks before it."""
        turns = [block for message in body["messages"] for block in _blocks(message["content"])]
        blocks = [*body.get("tools", ()), *_blocks(body.get("system", [])), *turns]
        blocks = [block for block in blocks if not block.get("text", "").startswith("x-anthropic-billing-header")]
        prefixes, lengths = self._prefixes(body, blocks)
        marks = {place: block["cache_control"] for place, block in enumerate(blocks) if "cache_control" in block}
        marks = {place: mark for place, mark in marks.items() if lengths[place] >= SHORTEST_PREFIX}
        searched = {place for mark in marks for place in range(max(0, mark - BLOCKS_SEARCHED), mark + 1)}
        cached = read = max((lengths[place] for place in searched if self._use(prefixes[place])), default=0)
        written = {"5m": 0, "1h": 0}
        for place, mark in marks.items():
            life = mark.get("ttl", "5m")
            written[life] += max(0, lengths[place] - cached)
            cached = max(cached, lengths[place])
            self.entries[prefixes[place]] = (self._clock.now(), HOUR if life == "1h" else 5 * MINUTE)
        answer = min(ANSWER_TOKENS, body["max_tokens"])
        usage = {
            "input_tokens": lengths[-1] - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {f"ephemeral_{life}_input_tokens": tokens for life, tokens in written.items()},
            "output_tokens": answer,
            "speed": body.get("speed", "standard"),
        }
        end = "end_turn" if answer == ANSWER_TOKENS else "max_tokens"
        return standin.Reply(standin.messages(body) | {"usage": usage, "stop_reason": end})

    def chat(self, body):
        """OpenAI caches every prompt that is long enough, unasked."""
        prefixes, lengths = self._prefixes(body, [*body.get("tools", ()), *body["messages"]])
        long = {prefix: length for prefix, length in zip(prefixes, lengths, strict=True) if length >= SHORTEST_PREFIX}
        read = max((length for prefix, length in long.items() if self._use(prefix)), default=0) // 128 * 128
        life = (30 if body.get("prompt_cache_retention") == "24h" else 5) * MINUTE
        self.entries |= dict.fromkeys(long, (self._clock.now(), life))
        usage = {
            "prompt_tokens": lengths[-1],
            "completion_tokens": ANSWER_TOKENS,
            "total_tokens": lengths[-1] + ANSWER_TOKENS,
            "prompt_tokens_details": {"cached_tokens": read},
        }
        return standin.Reply(standin.chat(body, usage) | {"service_tier": body.get("service_tier", "default")})

    def _prefixes(self, body, blocks):
        """Each block's prefix, as a digest and as a number of tokens."""
        texts = [block.get("text") or block.get("content") or block.get("description") for block in blocks]
        start = json.dumps([body["model"], body.get("speed")]).encode()
        digests = accumulate(texts, lambda before, one: sha256(before + one.encode()).digest(), initial=start)
        return list(digests)[1:], list(accumulate(one.count(" ") for one in texts))

    def _use(self, prefix):
        """Whether it is in the cache. Its life then starts again."""
        used_at, life = self.entries.get(prefix, (0, 0))
        if is_alive := self._clock.now() - used_at <= life:
            self.entries[prefix] = (self._clock.now(), life)
        return is_alive
