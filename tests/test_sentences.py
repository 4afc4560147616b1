import random

import pytest

from crf_al import Span
from crf_al.sentences import MAX_SEGMENT_CHARACTERS, split_annotated_text, split_sentences


def test_split_sentences_splits_short_text_only_if_forced():
    text = " Dr. Lee came. It was 3.5 kg!\r\n끝났다. "
    assert split_sentences(text) == [(0, len(text))]
    segments = [text[start:end] for start, end in split_sentences(text, force=True)]
    assert segments == ["Dr. Lee came.", "It was 3.5 kg!", "끝났다."]


@pytest.mark.parametrize("seed", range(20))
def test_segments_preserve_characters_and_spans(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word", " ", ". ", "\n", "😀", "x" * 700], [60, 50, 4, 1, 3, 1], k=900))
    segments = [text[start:end] for start, end in split_sentences(text)]
    assert max(map(len, segments)) <= MAX_SEGMENT_CHARACTERS
    assert "".join("".join(segments).split()) == "".join(text.split())

    spans = [Span(start, start + 20, "X") for start in range(0, len(text) - 20, 50)]
    spans = [span for span in spans if not text[span.start].isspace() and not text[span.end - 1].isspace()]
    segment_entities = [
        segment[span.start : span.end]
        for segment, segment_spans in split_annotated_text(text, spans)
        for span in segment_spans
    ]
    assert segment_entities == [text[span.start : span.end] for span in spans]
