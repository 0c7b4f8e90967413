"""Callers choose the names of tags, so nothing may grow with the number of names that are asked about."""

import gc
import tracemalloc

from harness import measured

from aisoc_cost.ledger import tenants
from aisoc_cost.ledger.read.query import Query, by_value
from aisoc_cost.ledger.read.tags import MOST_TAG_NAMES, tag_names


def test_every_name_can_be_asked_about_and_none_is_remembered(server, tenant):
    tenant.report(*(measured(1, tags={f"name-{number}": "x", "zone": "a"}) for number in range(200)))
    with server.database.read() as db:
        everything = Query(tenants.named(db, tenant.name).id)
        suggested = tag_names(db, everything)
        assert len(suggested) == MOST_TAG_NAMES
        assert "zone" in suggested
        by_value(db, everything, "tag:zone")
        tracemalloc.start()
        try:
            for number in range(100, 200):
                assert by_value(db, everything, f"tag:name-{number}")["x"].calls == 1
            gc.collect()
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert kept < 1_000_000
