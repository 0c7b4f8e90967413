"""No budget from version 0.2.0 allows more after the upgrade."""

import gzip
import json
import sqlite3
from contextlib import closing

from budgeting import budget, call, hard_caps, refuser
from harness import ROOT, form_on, measured

OLD = {
    "tenant": {"window": "month", "soft_usd": "20"},
    "each:user": {"hard_usd": "5", "window": "day"},
    "user:ada": {"hard_usd": "50", "window": "day"},
    "user:bo": {"hard_usd": "50", "window": "day"},
}


def test_old_budgets_keep_their_effect_until_their_caps_are_set_again(own_server):
    server = own_server(AISOC_DATABASE_URL=None, AISOC_BUDGET_HARD_USD=100)
    server.data_dir.mkdir()
    path = server.data_dir / "ledger.db"
    path.write_bytes(gzip.decompress((ROOT / "tests/data/ledgers/0007.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as old, old:
        for covers, caps in OLD.items():
            old.execute(
                "INSERT INTO budgets SELECT id, ?, ?, 0 FROM tenants WHERE name = 'idle'", (covers, json.dumps(caps))
            )
    tenant = server.start().tenant("idle")
    assert {name: cap for name, cap in hard_caps(tenant).items() if name[0] == "tenant"} == {("tenant", "month"): 100}
    tenant.report(measured(5, user="ada"), measured(5, user="bo"))
    assert "Set the cap again to replace it" in budget(tenant, {"soft_usd": 40}, user="ada")["change"]
    action, fields = form_on(tenant.get("/budgets/edit?covers=user:bo"), "Save")
    tenant.post(action, data=fields)
    assert [refuser(call(tenant, user)) for user in ("ada", "bo")] == ["each:user"] * 2
    budget(tenant, {"hard_usd": 50}, user="ada")
    tenant.post(action, data=fields | {"replace": "hard_usd"})
    assert [refuser(call(tenant, user)) for user in ("ada", "bo")] == [None] * 2
