"""The demo, and every link in it."""

import html
import re
from collections import deque
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from harness import Tenant, eventually

from aisoc_cost.cost.models import ROLES

AMOUNT = re.compile(r'class="amount">([^<]*)<')
# A page's answer and its tiles, or the sums that it compares.
HEAD = re.compile(r'class="(?:tile"|answer).*?</(?:a|div|p)>|aria-label="The two periods".*?</table>', re.DOTALL)
CALLS = re.compile(r"([\d,]+) (?:failed )?calls?")
LEDGER = re.compile(r"--data-dir \S*aisoc-cost-demo-")
PERIOD = {"window_days", "month", "from", "to", "time_zone"}


@pytest.fixture(scope="module")
def demo(new_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    server = new_server("--demo", TMPDIR=folder, AISOC_BUDGET_HARD_USD=0)
    try:
        server.start()
        operator = httpx2.Client(base_url=server.url, follow_redirects=True, timeout=60)
        # The link waits for the samples, and is not used up meanwhile.
        eventually(lambda: operator.get(re.search(r"http\S+token=\S+", server.output)[0]).status_code != 503, 120)
        assert "kestrel-health" in operator.get("/tenants").text
        agent = Tenant(server, "default", re.search(r"sk-aisoc-\S+", server.output)[0])
        eventually(
            lambda: sum(call["status"] == "success" for call in agent.calls(run_id="live-demo")) == len(ROLES), 120
        )
        yield agent, operator
    finally:
        status = server.stop()
    assert status == 0
    assert list(folder.glob("aisoc-cost-demo*")) == []
    assert not server.data_dir.exists()
    assert "Traceback" not in server.output


def test_it_has_something_to_find_on_every_page_and_marks_each(demo):
    agent, operator = demo
    board = agent.read("/costs/dashboard", window_days=90)
    assert all(board["headline"][f"{state}_call_count"] > 100 for state in ("measured", "estimated", "unpriced"))
    assert len(board["daily_costs"]) == 90
    finds = {
        "/tenants": "kestrel-health",
        "/costs/dashboard?tenant=default": "Measured, but not at the list price",
        "/costs/explore?tenant=default&group_by=tag:team": "hunting",
        "/calls?tenant=default&reason=no_usage": "at least",
        "/investigations/live-demo?tenant=default": "CASE-LIVE",
        "/costs/reconciliation?tenant=default": "1 gap in 30 daily bills",
        "/costs/statements?tenant=default": "+1 call",
        "/admin/keys?tenant=default": "staging-ci",
        "/admin/audit?tenant=harbour-bank": "America/New_York",
        "/costs/dashboard?tenant=kestrel-health": "Every hosted call is being refused",
        "/costs/dashboard?tenant=default&window_days=30": "You could have saved",
        "/costs/savings?tenant=default&step=report": "Cache writes cost more than their reads save",
        "/costs/savings?tenant=default": "The priority tier adds to the cost",
        "/costs/change?tenant=default": "moving calls from",
        "/budgets?tenant=default": "env=staging",
        "/prices?tenant=default": "web searches: $8.00",
        "/x": "Not Found",
    }
    eventually(lambda: {"spike", "runaway_run"} <= set(re.findall(r"\w+", agent.get("/api/v1/alerts").text)), 60)
    for path, words in finds.items():
        text = operator.get(path, headers={"accept": "text/html"}).text
        assert words in text, path
        assert "<strong>Demo.</strong>" in text, path


def test_the_operator_can_borrow_a_members_view_and_come_back(demo):
    _, operator = demo
    page = operator.post("/admin/people/view?tenant=default", data={"name": "ada@example.com"})
    assert page.url.path == "/me"
    assert "chen@" not in operator.get("/costs/dashboard").text
    assert operator.post("/sign-out").url.path == "/tenants"


def test_the_gap_in_its_bill_is_put_down_to_the_model_that_has_it(demo):
    found = demo[0].read("/costs/reconciliation")
    [day] = [day for day in found["days"] if day["verdict"] == "bill_higher"]
    gaps = [row for row in day["models"] if not row["verdict"].startswith(("matches", "no_bill"))]
    assert {row["model"]: row["unexplained_usd"] for row in gaps} == {"gpt-4.1": 9}
    assert day["causes"]
    assert all("to gpt-4.1 " in cause for cause in day["causes"]), day["causes"]


def links(text):
    """Each link's address, with the amounts and counts of calls that it stands for."""
    for row in re.split(r"(?=<tr>)|(?<=</tr>)", text):
        for attributes, inside in re.findall(r"<a ([^>]*)>(.*?)</a>", row, re.DOTALL):
            if not (href := re.search(r'href="(/[^"#]*)', attributes)):
                continue
            if inside.startswith("<title>"):
                amount, note = re.search(r": (\S+) \((.*)\)</title>", inside).groups()
                figures = [amount], CALLS.findall(note)[:1]
            elif 'class="name"' in attributes and 'class="number cost"' in row:
                figures = AMOUNT.findall(row), []
            else:
                figures = AMOUNT.findall(inside), CALLS.findall(inside)[:1]
            yield html.unescape(href[1]), *figures


def kind(source, url):
    """The two pages, and the parameters that the link adds."""
    paths = (re.sub(r"^/(calls|investigations)/[^/]+", r"/\1/ID", urlsplit(one).path) for one in (source, url))
    had, has = (parse_qs(urlsplit(one).query).keys() for one in (source, url))
    return *paths, *sorted(has - had - PERIOD)


def test_every_link_opens_a_page_headed_by_its_figure(demo):
    """All of the dashboard's links, and from there on one of each kind on each kind of page, three clicks deep."""
    _, operator = demo
    start = "/costs/dashboard?tenant=default&window_days=7"
    queue, seen, pages, figures = deque([(start, 0), ("/tenants", 1)]), set(), {}, 0
    wrong = []
    while queue:
        source, depth = queue.popleft()
        for url, amounts, counts in links(pages.get(source) or operator.get(source).text):
            mark = url if depth == 0 else kind(source, url)
            if (mark, bool(amounts)) in seen:
                continue
            seen.add((mark, bool(amounts)))
            if url not in pages:
                reply = operator.get(url)
                assert reply.status_code == 200, (source, url)
                pages[url] = reply.text if "html" in reply.headers["content-type"] else " "
                assert "`" not in pages[url], url
                assert all(map(LEDGER.search, re.findall(r"<(?:pre|code)>([^<]*aisoc-cost [a-z][^<]*)", pages[url]))), (
                    url
                )
                if depth < 2:
                    queue.append((url, depth + 1))
            head = " ".join(HEAD.findall(pages[url]))
            figures += len(priced := set(amounts) - {"—"})
            missing = [amount for amount in priced if not re.search(rf"[> ]{re.escape(amount)}\.?[< ]", head)]
            missing += [count for count in counts if count not in CALLS.findall(head) and f">{count}<" not in head]
            wrong += [(source, url, figure) for figure in missing]
    assert not wrong, "\n".join(map(str, wrong))
    assert figures > 150
