"""Who spent what, for any period."""

import pytest
from harness import estimated, measured, unpriced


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
