"""Who spent what, for any period."""

import json
import re

import pytest
from harness import Tenant, estimated, local, measured, unpriced


def groups(tenant, **parameters):
    found = tenant.read("/costs/breakdown", **parameters)["groups"]
    return [(*group["by"].values(), group["display"]["amount"]) for group in found]


def test_a_month_is_that_of_the_time_zone(tenant):
    tenant.report(measured(1, started_at="2025-11-30T23:30:00Z"), measured(2, started_at="2025-12-31T18:20:00Z"))
    by_day = {"month": "2025-12", "group_by": "day"}
    assert groups(tenant, **by_day) == [("2025-12-31", "$2.00")]
    assert groups(tenant, **by_day, time_zone="Europe/Berlin") == [("2025-12-01", "$1.00"), ("2025-12-31", "$2.00")]
    assert groups(tenant, **by_day, time_zone="Asia/Kathmandu") == [("2025-12-01", "$1.00")]


def test_groups_beyond_the_limit_are_summed_in_rest(tenant):
    tenant.report(measured(1, step="a"), measured(2), estimated(step="c"), unpriced(step="d"))
    found = tenant.read("/costs/breakdown", group_by="step", limit=2)
    assert [group["by"] for group in found["groups"]] == [{"step": None}, {"step": "a"}]
    assert found["rest"]["display"]["note"].endswith("over 1 call, not billed · 1 call not priced")
    assert found["total"]["total_cost_usd"] == 3
    assert found["group_count"] == 4
    assert groups(tenant, group_by="source,state", without="step") == [("batch", "measured", "$2.00")]
    assert groups(tenant, group_by=["tag:env", "reason"], step="d") == [(None, "no_published_price", "—")]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/costs/breakdown?moth=2026-12", "'moth' is not a query parameter"),
        ("/prices?month=2026-12", "It takes: "),
        ("/costs/breakdown?month=2026-12&month=2026-11", "more than once"),
        ("/costs/breakdown?month=2026-13", "not a month"),
        ("/costs/breakdown?month=9999-12", "between the years"),
        ("/costs/breakdown?month=2026-12&window_days=7", "in one way"),
        ("/costs/breakdown?from=2026-12-02&to=2026-12-01", "is after"),
        ("/costs/breakdown?to=2026-12-01", "needs `from`"),
        ("/costs/breakdown?time_zone=../etc/passwd", "not a time zone"),
        ("/costs/breakdown?group_by=team", "tag:NAME"),
        ("/costs/breakdown?group_by=tag:a%22b", "not a dimension"),
        ("/costs/breakdown?tag=prod", "name=value"),
        ("/costs/breakdown?user=", "`without`"),
        ("/costs/breakdown?user=%00", "1 to 200 characters"),
        ("/costs/breakdown?without=day", "not a dimension"),
    ],
)
def test_a_mistaken_question_is_refused(tenant, path, cause):
    reply = tenant.get(f"/api/v1{path}")
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


def test_spend_by_key_user_and_tag_in_the_api_the_calls_list_and_the_command(server, tenant):
    secret = tenant.cli("keys", "create", "--name", "laptop", "--user", "ada", "--tag", "team=red")
    with Tenant(server, tenant.name, re.search(r"sk-aisoc-\w+-\w+", secret)[0]) as ada:
        ada.report(measured(2, tags={"env": "prod"}, cache_read_tokens=300), measured(1, cache_read_tokens=300))
    tenant.report(measured(4, user="bo", tags={"env": "prod"}), unpriced(), local())

    assert groups(tenant, group_by="user") == [("bo", "$4.00"), ("ada", "$3.00"), (None, "$0.00")]
    assert groups(tenant, group_by="tag:team", tag="env=prod") == [(None, "$4.00"), ("red", "$2.00")]
    (laptop,) = tenant.read("/costs/breakdown", group_by="key", key="laptop")["groups"]
    assert laptop["key_name"] == "laptop"
    assert laptop["cached_input_share"] == 0.25

    page = tenant.read("/calls", tag="env=prod", limit=1)
    assert page["total"]["total_cost_usd"] == 6
    by_cost, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = tenant.read("/calls", sort="cost", limit=2, cursor=page["next_cursor"])
        by_cost += [call["display"]["amount"] for call in page["items"]]
    assert by_cost == ["$4.00", "$2.00", "$1.00", "—", "$0.00"]

    printed = " ".join(
        tenant.cli("report", "--by", "key", "--by", "user", "--limit", 2, "--time-zone", "Asia/Tokyo").split()
    )
    assert "(Asia/Tokyo)" in printed
    assert f"laptop ({laptop['by']['key']}) ada 2 3,000 25% $3.00" in printed
    assert "(1 more) 2" in printed
    assert "--by tenant" in server.cli("report", ok=False)
    assert f"{tenant.name} 2 3,000" in " ".join(server.cli("report", "--by", "tenant", "--key", "laptop").split())
    as_json = json.loads(tenant.cli("report", "--by", "user", "--without", "tag:env", "--json"))
    assert as_json == tenant.read("/costs/breakdown", group_by="user", without="tag:env")
