"""Large JSON is split by our own scanner. With its thresholds made tiny, it must agree with a real parser."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aisoc_cost.dialects import raw_json
from aisoc_cost.errors import UserError

TEXT = st.text('ab\\"[]{},: \né', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12
)


def split(text, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_json, "SMALL", -1)
        patch.setattr(raw_json, "_WINDOW", window)
        if text.lstrip().startswith(b"["):
            return [json.loads(bytes(item)) for item in raw_json.items(text)]
        return {key: json.loads(bytes(value)) for key, value in raw_json.fields(text).items()}


@given(st.lists(VALUES) | st.dictionaries(TEXT, VALUES), st.integers(2, 9), st.sampled_from([None, 1]))
def test_splitting_agrees_with_a_parser_wherever_the_windows_end(value, window, indent):
    assert split(json.dumps(value, indent=indent, ensure_ascii=False).encode(), window) == value


@given(st.dictionaries(TEXT, VALUES, min_size=1), st.data())
def test_damaged_json_is_refused_or_read_as_a_parser_reads_it(value, data):
    text = bytearray(json.dumps(value).encode())
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(text) - 1))
        text[place : place + data.draw(st.integers(0, 1))] = data.draw(
            st.sampled_from([b"", *map(str.encode, '\\"[]{},:')])
        )
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(ValueError, match=r"."):
            split(bytes(text), 5)
    else:
        assert split(bytes(text), 5) == expected


def test_nesting_is_limited_and_brackets_in_text_are_not_nesting():
    raw_json.check_shape(b"[" * 200 + json.dumps('\\"[{' * 50_000).encode() + b"]" * 200, 1_000)
    with pytest.raises(UserError, match="nested more than 200"):
        raw_json.check_shape(b"[" * 201 + b"]" * 201, 1_000)
