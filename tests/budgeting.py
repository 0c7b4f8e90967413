"""Setting budgets and calling under them. A call to `aisoc-report` costs $0.003, and uses 1,500 tokens."""


def budget(client, caps, **covers):
    reply = client.put("/api/v1/budgets", params=covers, json=caps)
    assert reply.status_code == 200, reply.text
    return reply.json()


def call(client, user=None, tags=None, run=None, model="aisoc-report"):
    labels = {"x-aisoc-user": user, "x-aisoc-tags": tags, "x-aisoc-run-id": run}
    return client.chat(model, {name: value for name, value in labels.items() if value}, max_tokens=300)


def refuser(reply):
    return None if reply.status_code == 200 else reply.json()["error"]["covers"]


def events(client):
    return [(one["event"], one["message"]) for one in reversed(client.read("/events")["items"])]


def hard_caps(client):
    return {(one["covers"], one["window"]): one["caps"]["hard_usd"] for one in client.read("/budgets")["items"]}
