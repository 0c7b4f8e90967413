import html
import re
from urllib.parse import quote

import pytest
from harness import ago, estimated, local, measured, pdf_text, unpriced


def test_a_run_that_only_calls_have_named(tenant):
    first = ago(minutes=5)
    tenant.report(
        measured(run_id="r"), estimated(run_id="r", case_id="k", started_at=first), measured(run_id="r", latency_ms=7)
    )
    run = tenant.read("/investigations/r")
    assert (run["status"], run["case_id"], run["started_at"][:19], run["model_used"]) == (
        "running",
        "k",
        first[:19],
        "aisoc-summary",
    )
    costs = [
        (cost["model"], cost["call_count"], cost["display"]["amount"], cost["total_latency_ms"])
        for cost in run["model_costs"]
    ]
    assert costs == [("aisoc-summary", 2, "$0.84", 7), ("gpt-4o-mini", 1, "~$0.00036", 0)]
    aggregate = tenant.read("/investigations/costs/aggregate")
    assert [
        (row["model"], row["runs"], row["avg_cost_per_run"]) for row in (aggregate["totals"], *aggregate["by_model"])
    ] == [
        ("__total__", 1, 0.84),
        ("aisoc-summary", 1, 0.84),
        ("gpt-4o-mini", 1, None),
    ]


@pytest.mark.parametrize("run_id", ["plain", "costs/aggregate", "a/events", "100% ?#調査", "%2F"])
def test_a_run_from_start_to_close_under_any_id(tenant, run_id):
    path = f"/investigations/{quote(run_id, safe='')}"
    tenant.write("/investigations", {"run_id": run_id, "case_id": "k", "alert_summary": "Odd sign-in"})
    tenant.write(f"{path}/events", {"events": [{"kind": "tool_call", "payload": {"n": n}} for n in range(5)]})
    page = tenant.read(f"{path}/events", since=1, limit=2)
    assert [event["payload"] for event in page["items"]] == [{"n": 1}, {"n": 2}]
    assert page["total"] == 4
    assert page["next_seq"] == 3
    assert tenant.read(f"{path}/events", since=5)["next_seq"] is None
    finished = tenant.write(f"{path}/finish", {"verdict": "benign", "iterations": 3})
    closed = tenant.write(f"{path}/close", {"analyst_note": "Agreed."})
    assert finished["status"] == "completed"
    assert closed["status"] == "closed"
    assert "| Note | Agreed. |" in closed["summary_markdown"]
    run = tenant.read(path)
    assert (run["id"], run["verdict"], run["event_count"], run["completed_at"]) == (
        run_id,
        "benign",
        5,
        finished["completed_at"],
    )
    assert tenant.post(f"/api/v1{path}/finish", json={}).status_code == 409


def test_runs_are_filtered_and_paged_by_cursor(tenant):
    moment = ago()
    tenant.report(*(local(run_id=f"r{n}", case_id="kl"[n % 2], started_at=moment) for n in range(9)))
    tenant.write("/investigations/r2/finish", {"verdict": "benign"})
    ids, cursor = [], ""
    while cursor is not None:
        reply = tenant.get(
            "/api/v1/investigations", params={"case_id": "k", "status": "running", "limit": 3, "cursor": cursor}
        )
        ids, cursor = ids + [run["id"] for run in reply.json()], reply.headers.get("x-next-cursor")
    assert ids == ["r8", "r6", "r4", "r0"]
    assert [run["id"] for run in tenant.read("/investigations", verdict="benign")] == ["r2"]


def test_the_timeline_pages_through_every_event_and_call_in_order(tenant):
    tenant.report(*(local(call_id=f"item-{n}", run_id="r", started_at=ago(seconds=999 - n)) for n in range(0, 250, 2)))
    events = [{"kind": "note", "summary": f"item-{n}", "ts": ago(seconds=999 - n)} for n in range(249, 0, -2)]
    tenant.write("/investigations/r/events", {"events": events})
    shown, pages = [], ["/investigations/r"]
    for path in pages:
        page = tenant.get(path).text
        shown += map(int, re.findall(r"item-(\d+)", page))
        pages += map(html.unescape, re.findall(r'rel="next" href="(.*?)"', page))
        assert len(pages) <= 3
    assert shown == list(range(250))
    assert len(pages) == 3


def test_an_open_mixed_runs_summary_shows_all_three_parts(tenant):
    tenant.report(measured(run_id="r"), estimated(run_id="r"), unpriced(run_id="r"))
    for text in (tenant.get("/api/v1/investigations/r/summary.md").text.replace(" | ", " "), pdf_text(tenant, "r")):
        assert "$0.42 measured over 1 call" in text
        assert "~$0.00036 list-price estimate over 1 call, not billed" in text
        assert "1 call the gateway did not price" in text


def test_a_callers_text_stays_text_in_a_summary(tenant):
    hostile = '<b>|[x](http://x) #panic("x")\r\n# Тревога'
    tenant.write("/investigations", {"run_id": hostile, "alert_summary": hostile})
    reply = tenant.get(f"/api/v1/investigations/{quote(hostile, safe='')}/summary.md")
    assert r'| Alert | &lt;b>\|\[x\](http\://x) \#panic("x") \# Тревога |' in reply.text
    assert re.fullmatch(
        r"""attachment; filename="[\w.-]+"; filename\*=UTF-8''[\w.%-]+""", reply.headers["content-disposition"]
    )
    assert '#panic("x") # Тревога' in pdf_text(tenant, hostile)


def test_the_funnel_and_mttr(tenant):
    empty = tenant.read("/metrics/funnel")
    assert (empty["mttr_seconds"], empty["mttr_sample_count"], empty["mttr_display"]["amount"]) == (None, 0, "—")
    assert empty["avg_cost_per_investigation_usd"] is None
    for run_id, minutes in {"a": 59, "b": 30, "c": 2, "outside": 61}.items():
        tenant.write("/investigations", {"run_id": run_id, "started_at": ago(minutes=minutes)})
    tenant.write("/investigations/a/finish", {"verdict": "benign", "completed_at": ago(minutes=49)})
    tenant.write(
        "/investigations/b/finish",
        {"verdict": "malicious", "completed_at": ago(minutes=10), "deterministic_only": True},
    )
    tenant.write("/investigations/c/finish", {"status": "failed", "error": "timeout"})
    tenant.report(
        measured(3, run_id="a"), unpriced(run_id="b"), measured(1, run_id="c"), measured(50, run_id="outside")
    )
    funnel = tenant.read("/metrics/funnel", period="1h")
    stages = [funnel[name] for name in ("started", "completed", "deterministic_only")] + funnel["by_verdict"]
    assert [(stage["runs"], stage["display"]["amount"]) for stage in stages] == [
        (3, "$4.00"),
        (2, "$3.00"),
        (1, "—"),
        (1, "$3.00"),
        (1, "—"),
    ]
    assert (funnel["avg_cost_per_investigation_usd"], funnel["mttr_sample_count"]) == (2, 2)
    assert funnel["mttr_seconds"] == pytest.approx(15 * 60, abs=5)
    assert tenant.read("/metrics/funnel")["started"]["total_cost_usd"] == 54


def test_a_run_that_serves_two_cases_shows_under_both_with_its_share(tenant):
    tenant.report(measured(1, run_id="both", case_id="k"), measured(20, run_id="both", case_id="l"))
    tenant.report(measured(3, run_id="one", case_id="k"), measured(4, run_id="one"))
    tenant.write("/investigations", {"run_id": "named", "case_id": "k"})
    tenant.report(measured(5, run_id="named"))

    def listed(**only):
        return [
            (run["id"], run["case_id"], run["total_cost_usd"])
            for run in tenant.read("/investigations", sort="cost", **only)
        ]

    assert listed(case_id="k") == [("one", "k", 7), ("named", "k", 5), ("both", "k", 1)]
    assert listed(case_id="l") == [("both", "l", 20)]
    assert listed() == [("both", "k", 21), ("one", "k", 7), ("named", "k", 5)]


def test_a_fallbacks_money_is_in_the_row_of_the_model_that_answered(tenant):
    fallback = measured(4.5, model="aisoc-triage", resolved_model="openai/gpt-4o", run_id="r")
    tenant.report(local(run_id="r"), local(run_id="r"), fallback)
    rows = [(one["resolved_model"], one["total_cost_usd"]) for one in tenant.read("/investigations/r")["model_costs"]]
    assert rows == [("openai/gpt-4o", 4.5), ("ollama/qwen2:1.5b", 0)]
    for text in (tenant.get("/api/v1/investigations/r/summary.md").text, tenant.cli("report")):
        assert "$4.50" in next(line for line in text.splitlines() if "openai/gpt-4o" in line)
        assert "$0.00" in next(line for line in text.splitlines() if "ollama/" in line)


def test_a_key_that_may_not_read_learns_nothing_by_writing_to_a_run(server, tenant):
    tenant.report(measured(123.45, run_id="r", case_id="secret case"))
    tenant.write("/investigations/r/finish", {"note": "secret note", "verdict": "secret verdict"})
    with server.tenant(tenant.name, ["ingest"]) as sender:
        assert sender.write("/investigations", {"run_id": "r"}) == {"id": "r"}
        assert sender.write("/investigations/r/finish", {}) == {"id": "r"}
        assert sender.write("/investigations/r/close", {})["summary_markdown"] == ""
    assert tenant.read("/investigations/r")["status"] == "closed"


def test_the_funnel_takes_any_period(tenant):
    tenant.report(measured(2, run_id="r", started_at="2025-11-30T23:30:00Z"), measured(1, run_id="r"))
    assert tenant.read("/metrics/funnel", month="2025-12")["started"]["runs"] == 0
    found = tenant.read("/metrics/funnel", month="2025-12", time_zone="Europe/Berlin")
    assert found["started"]["total_cost_usd"] == 3
    assert found["days"]["time_zone"] == "Europe/Berlin"


def test_the_list_takes_a_period(tenant):
    tenant.report(measured(run_id="old", started_at="2026-09-30T22:30:00Z"), measured(run_id="new"))
    for zone, month in (("UTC", "2026-09"), ("Europe/Berlin", "2026-10")):
        assert [run["id"] for run in tenant.read("/investigations", month=month, time_zone=zone)] == ["old"]
    assert len(tenant.read("/investigations")) == 2
