"""A webhook for each tenant, and events that fire once."""

import subprocess
import threading

from harness import COMMAND, eventually
from standin import Reply

from aisoc_cost.ledger import events, tenants


def add_event(tenant, message, **options):
    with tenant.server.database.write() as db:
        return events.add_event(db, tenants.named(db, tenant.name).id, "spike", message, **options)


def test_only_the_operator_sets_one_and_its_address_is_never_shown(server, tenant):
    operator, named, url = server.operator(), {"tenant": tenant.name}, f"{server.url}/hook-s3cret"
    for method in ("GET", "PUT", "DELETE"):
        assert tenant.request(method, "/api/v1/webhook", json={"url": url}).status_code == 403
    assert tenant.post("/budgets/webhook", data={"url": url}).status_code == 403
    assert "http://" in operator.put("/api/v1/webhook", params=named, json={"url": "ftp://a"}).json()["detail"]
    assert operator.put("/api/v1/webhook", params=named, json={"url": url}).json()["host"] == "127.0.0.1"
    shown = [operator.get(path, params=named).text for path in ("/budgets", "/api/v1/audit")]
    assert "a webhook at" in shown[0]
    assert "Set the webhook" in shown[1]
    assert "s3cret" not in "".join(shown)
    assert "webhook" not in tenant.get("/budgets").text
    assert operator.delete("/api/v1/webhook", params=named).json()["host"] is None


def test_a_failing_one_shows_and_can_be_tested(server, tenant, upstream):
    operator, named = server.operator(), {"tenant": tenant.name}
    assert "no webhook is set" in operator.post("/api/v1/webhook/test", params=named).json()["detail"]
    upstream.scripts["/failing"] = Reply(status=404)
    operator.put("/api/v1/webhook", params=named, json={"url": f"{upstream.url}/failing"})
    assert "not reaching" not in tenant.get("/budgets").text
    add_event(tenant, "Lost.")
    eventually(lambda: "not reaching the webhook: it answered with status 404" in tenant.get("/budgets").text)
    assert "status 404" in operator.post("/budgets/webhook", params=named, data={"test": "yes"}).text
    upstream.scripts["/failing"] = Reply()
    assert "It took the test." in tenant.cli("budget", "webhook", "--test")
    assert operator.read("/webhook", **named)["problem"] is None


def test_each_tenants_events_go_once_to_its_own_and_a_slow_one_holds_up_no_other(server, upstream):
    slow, quick, taken, answer = server.tenant(), server.tenant(), [], threading.Event()
    add_event(quick, "Before it had a webhook.", notify=False)
    upstream.scripts["/slow"] = Reply(delay=answer)
    upstream.scripts["/quick"] = lambda body: taken.append(body) or Reply()
    server.operator().put("/api/v1/webhook", params={"tenant": slow.name}, json={"url": f"{upstream.url}/slow"})
    piped = [*COMMAND, "budget", "webhook", "-", "--tenant", quick.name]
    printed = subprocess.check_output(piped, input=f"{upstream.url}/quick\n", env=server.env, text=True)
    assert "a webhook at 127.0.0.1" in printed
    add_event(slow, "Slow.", key="k")
    eventually(lambda: any(seen.path == "/slow" for seen in upstream.seen))
    assert [add_event(quick, "First.", key="k", link="/calls?user=a%26b") for _ in range(2)] == [True, False]
    add_event(quick, "Second.")
    eventually(lambda: len(taken) == 2, seconds=8)
    answer.set()
    assert taken[0]["link"] == f"{server.url}/calls?user=a%26b&tenant={quick.name}"
    assert taken[1]["text"] == f"aisoc-cost, tenant {quick.name}: Second."
    first = quick.read("/events", limit=2)
    assert [one["message"] for one in first["items"]] == ["Second.", "First."]
    assert len(quick.read("/events", cursor=first["next_cursor"])["items"]) == 1
