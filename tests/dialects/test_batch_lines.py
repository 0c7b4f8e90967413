"""A batch is cut into the same lines however its bytes arrive."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.dialects.batch_lines import LONGEST_REQUEST, JsonLines, Requests
from aisoc_cost.errors import BadRequest, TooLarge

TEXT = st.text('{}[]",\\\né ', max_size=6)
OBJECTS = st.dictionaries(
    TEXT, st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=4), max_size=2
)


def cut(splitter, text, size):
    chunks = [*(text[start : start + size] for start in range(0, len(text), size)), b""]
    return [line for chunk in chunks for line in splitter.feed(chunk)]


@given(st.lists(OBJECTS, max_size=4), st.integers(1, 40), st.sampled_from([None, 2]))
def test_any_split_gives_the_same_lines(lines, size, indent):
    as_requests, as_file = json.dumps({"requests": lines}, indent=indent), "\n".join(map(json.dumps, lines))
    assert list(map(json.loads, cut(Requests(), as_requests.encode(), size))) == lines
    assert list(map(json.loads, cut(JsonLines(), as_file.encode(), size))) == lines


@pytest.mark.parametrize(
    "rest",
    ["[{}", "[{}]", "[{} {}]}", "[{},]}", "[1, {}]}", '[{}], "more": {}}', '[{}], "more": 1}', "[{}]} {}", "{}}"],
)
def test_anything_but_a_list_of_objects_is_refused(rest):
    with pytest.raises(BadRequest):
        cut(Requests(), f'{{"requests": {rest}'.encode(), 3)


@pytest.mark.parametrize("splitter", [JsonLines, Requests])
def test_an_endless_line_is_refused(splitter):
    with pytest.raises(TooLarge):
        cut(splitter(), b'{"requests": [{"a": "' + b"x" * LONGEST_REQUEST, 2**23)
