"""`bills fetch`, against a loopback stand-in for the two admin APIs."""

import json
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from harness import ROOT

OPENAI, ANTHROPIC = "/v1/organization/costs", "/v1/organizations/cost_report"
PAGE_1, PAGE_2, REPORT = (
    (200, {}, (ROOT / "tests/data/bills" / name).read_text())
    for name in ("openai-costs-page1.json", "openai-costs-page2.json", "anthropic-cost-report.json")
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.seen.append((dict(parse_qsl(url.query)), self.headers, time.monotonic()))
        replies = self.server.replies[url.path]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            with suppress(OSError):
                reply(self)
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def hang(handler):
    handler.rfile.read()


def trickle(handler):
    handler.send_response(200)
    handler.end_headers()
    while True:
        handler.wfile.write(b" ")
        time.sleep(0.05)


@pytest.fixture
def admin(tenant):
    """Gives each path's `replies` in turn, and the last for ever."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        url = f"http://127.0.0.1:{mock.server_port}"
        env = {"AISOC_PROVIDER_URL_OPENAI": f"{url}/v1", "AISOC_PROVIDER_URL_ANTHROPIC": url, "no_proxy": "*"}
        env |= {"OPENAI_ADMIN_KEY": "sk-admin-secret", "ANTHROPIC_ADMIN_KEY": "sk-ant-admin-secret"}
        mock.seen, mock.replies = [], {OPENAI: [PAGE_1, PAGE_2], ANTHROPIC: [REPORT]}
        mock.fetch = lambda *more, ok=True, **changes: tenant.cli("bills", "fetch", *more, ok=ok, env=env | changes)
        threading.Thread(target=mock.serve_forever, args=(0.02,), daemon=True).start()
        yield mock
        mock.shutdown()


def billed(tenant):
    return [row["billed_usd"] for row in tenant.read("/costs/reconciliation")["days"]]


def test_both_reports_are_read_through_pages_and_rate_limits(admin, tenant):
    admin.replies[OPENAI].insert(1, (429, {"retry-after": "0.3"}, ""))
    admin.replies[ANTHROPIC].insert(0, (529, {"retry-after": "0"}, ""))
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    admin.fetch("--days", 7)
    assert billed(tenant) == [13.229357, 1.840405, 4.812695, 1.597135]

    queries, headers, times = zip(*admin.seen, strict=True)
    start = datetime.fromtimestamp(int(queries[0]["start_time"]), UTC)
    assert today - start in (timedelta(6), timedelta(5))  # Midnight may pass during the test.
    assert queries[1] == queries[2] == queries[0] | {"page": "page_madeup0002", "group_by[]": "line_item"}
    assert times[2] - times[1] >= 0.3
    assert queries[4] == {"starting_at": f"{start.date()}T00:00:00Z", "limit": "31", "group_by[]": "description"}
    assert (headers[2]["authorization"], headers[2]["x-api-key"]) == ("Bearer sk-admin-secret", None)
    assert (headers[4]["authorization"], headers[4]["x-api-key"]) == (None, "sk-ant-admin-secret")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {}, "Incorrect API key: sk-ant-admin-secret"), "refused ANTHROPIC_ADMIN_KEY"),
        ((429, {"retry-after": "0"}, ""), "status 429"),
        ((302, {"location": OPENAI}, ""), "status 302"),
        ((200, {}, json.dumps({"data": [], "has_more": True, "next_page": "again"})), "do not come to an end"),
    ],
)
def test_a_fetch_that_fails_part_way_stores_nothing(admin, tenant, reply, cause):
    admin.replies[ANTHROPIC] = [reply]
    error = admin.fetch(ok=False)
    assert cause in error
    assert "secret" not in error
    assert billed(tenant) == []


def test_only_a_provider_with_a_key_is_asked(admin, tenant):
    assert "Set OPENAI_ADMIN_KEY." in admin.fetch("--provider", "openai", ok=False, OPENAI_ADMIN_KEY="")
    admin.fetch(OPENAI_ADMIN_KEY="")
    assert len(admin.seen) == 1
    assert billed(tenant) == [13.229357, 4.812695]


@pytest.mark.parametrize(("path", "stall"), [(OPENAI, hang), (ANTHROPIC, trickle)])
def test_a_provider_that_stalls_twice_is_given_up(admin, tenant, path, stall):
    admin.replies[path] = [stall]
    assert "no whole reply in 1.5 seconds" in admin.fetch("--timeout", 1.5, ok=False)
    assert billed(tenant) == []


def test_anthropic_s_pages_are_followed_through_a_stall_and_a_rate_limit(admin, tenant):
    first, *others = json.loads(REPORT[2])["data"]
    pages = [{"data": [first], "has_more": True, "next_page": "two"}, {"data": others, "has_more": False}]
    one, two = ((200, {}, json.dumps(page)) for page in pages)
    admin.replies[ANTHROPIC] = [one, hang, (429, {"retry-after": "0"}, ""), two]
    admin.fetch("--provider", "anthropic", "--timeout", 2)
    assert [query.get("page") for query, _, _ in admin.seen] == [None, "two", "two", "two"]
    assert billed(tenant) == [13.229357, 4.812695]
