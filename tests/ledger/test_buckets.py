"""Reading a stretch of time from buckets."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.cost.clock import DAY, HOUR, MINUTE, SECOND
from aisoc_cost.ledger import buckets
from aisoc_cost.ledger.buckets import QUARTER, Span
from aisoc_cost.ledger.selection import Extent

NOW = 20_820 * DAY
instants = st.builds(
    lambda unit, back: NOW - unit * back, st.sampled_from([1, SECOND, QUARTER, DAY]), st.integers(0, 4_000)
)
kinds = st.sampled_from([(), buckets.COARSE, buckets.OF_ALL_CALLS, buckets.OF_LABELS])


@given(instants, instants, kinds)
def test_the_spans_add_up_to_the_stretch_from_whole_buckets_that_are_kept(one, other, levels):
    since, until, edges = min(one, other), max(one, other) + 1, Counter()
    first = {level.width: level.first(NOW) for level in levels}
    for span in buckets.cover(since, until, levels, NOW):
        assert span.since < span.until
        edges.update({span.since: span.sign, span.until: -span.sign})
        if span.width:
            assert span.since % span.width == span.until % span.width == 0
            assert span.since >= first[span.width]
    assert {edge: sign for edge, sign in edges.items() if sign} == {since: 1, until: -1}


def test_an_edge_goes_to_the_nearest_coarser_boundary():
    assert list(buckets.cover(NOW - HOUR, NOW + 3 * DAY - 2 * HOUR, buckets.COARSE)) == [
        Span(HOUR, NOW - HOUR, NOW, 1),
        Span(HOUR, NOW + 3 * DAY - 2 * HOUR, NOW + 3 * DAY, -1),
        Span(DAY, NOW, NOW + 3 * DAY, 1),
    ]
    assert list(buckets.cover(NOW, NOW + 20 * DAY, buckets.COARSE)) == [Span(10 * DAY, NOW, NOW + 20 * DAY, 1)]


@pytest.mark.parametrize(("age", "width"), [(33 * DAY, MINUTE), (33 * DAY + MINUTE, 0)])
def test_the_calls_stand_in_for_buckets_that_have_been_swept(age, width):
    (span,) = buckets.cover(NOW - age, NOW - age + MINUTE, buckets.OF_ALL_CALLS, NOW)
    assert span.width == width


@pytest.mark.parametrize(("hours", "moved_to"), [(-25, -24), (-12, -24), (-11.999, 0), (0, 0), (5, 5)])
def test_a_pruned_day_falls_on_the_side_of_its_noon(hours, moved_to):
    tenant = Extent(1, "acme", 0, NOW, frozen_before=NOW // DAY, pruned_by_0001=0, swept_at=0, has_open_calls=False)
    assert tenant.outside_pruned(NOW + round(hours * HOUR)) == NOW + moved_to * HOUR
