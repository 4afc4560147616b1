import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crf_al.errors import InputError
from crf_al.tag_schemes import spans_to_tags, tags_to_spans
from crf_al.text import Span

TOKENS = [(start, start + 2) for start in range(0, 21, 3)]
SPANS = [Span(0, 8, "A"), Span(9, 11, "A"), Span(15, 17, "B"), Span(18, 20, "A")]


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("iob2", "B-A I-A I-A B-A O B-B B-A"),
        ("iob1", "I-A I-A I-A B-A O I-B I-A"),
        ("bioes", "B-A I-A E-A S-A O S-B S-A"),
        ("bilou", "B-A I-A L-A U-A O U-B U-A"),
    ],
)
def test_schemes_use_their_prefixes(scheme, tags):
    assert spans_to_tags(TOKENS, SPANS, scheme) == tags.split()
    assert tags_to_spans(TOKENS, tags.split()) == SPANS


def test_spans_to_tags_assigns_token_to_first_overlapping_span():
    assert spans_to_tags([(0, 4), (5, 9)], [Span(1, 2, "A"), Span(3, 6, "B")]) == ["B-A", "B-B"]


def test_tags_to_spans_starts_span_at_orphan_inside_tag():
    spans = tags_to_spans(TOKENS[:4], ["I-A", "I-B", "E-B", "I-B"])
    assert spans == [Span(0, 2, "A"), Span(3, 8, "B"), Span(9, 11, "B")]


@pytest.mark.parametrize("scheme", ["iob1", "iob2", "bioes", "bilou"])
@settings(derandomize=True, database=None, deadline=None)
@given(boundaries=st.sets(st.integers(0, len(TOKENS))), data=st.data())
def test_tags_round_trip_any_spans(scheme, boundaries, data):
    spans = []
    for start_index, end_index in itertools.pairwise(sorted(boundaries)):
        if label := data.draw(st.sampled_from([None, "A", "B-B"])):
            spans.append(Span(TOKENS[start_index][0], TOKENS[end_index - 1][1], label))
    assert tags_to_spans(TOKENS, spans_to_tags(TOKENS, spans, scheme)) == spans


def test_conversions_reject_invalid_arguments():
    with pytest.raises(InputError, match="7 tokens and 1 tags"):
        tags_to_spans(TOKENS, ["O"])
    with pytest.raises(InputError, match="not a tag"):
        tags_to_spans(TOKENS[:1], ["X-A"])
    with pytest.raises(InputError, match="bilou"):
        spans_to_tags(TOKENS, [], "xyz")
