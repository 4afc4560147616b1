import json
import random

import pytest

from crf_al.errors import InputError
from crf_al.formats.predictions import PredictedRecord, align_spans, parse_predicted_spans, read_predictions

TEXT = "😀 Ann met  Anna in New York, and ann left York."


def align_items(items, text=TEXT, predicted_text=None):
    record = PredictedRecord(predicted_text, None, parse_predicted_spans(items, "test"))
    spans, unaligned_count = align_spans(record, text)
    return [(text[span.start : span.end], span.start, span.label) for span in spans], unaligned_count


@pytest.mark.parametrize(
    "items",
    [
        [{"text": "New York", "label": "LOC"}],
        [{"entity": "new  york", "type": "LOC"}],
        [{"word": "New York", "entity_group": "LOC", "start": 19, "end": 27}],
        [{"text": "New York", "label": "LOC", "start": 2, "end": 900}],
        [("New York", "LOC")],
        [[19, 27, "LOC"]],
        {"LOC": ["New York"], "PER": []},
        {"LOC": "New York", "PER": None},
    ],
)
def test_align_spans_accepts_each_span_notation(items):
    assert align_items(items) == ([("New York", 19, "LOC")], 0)


def test_align_spans_marks_whole_words_and_prefers_the_exact_spelling():
    assert align_items([("Ann", "PER")]) == ([("Ann", 2, "PER")], 0)
    assert align_items([("ANN", "PER")]) == ([("Ann", 2, "PER"), ("ann", 33, "PER")], 0)
    assert align_items([("서울", "LOC")], "서울에서 왔다") == ([("서울", 0, "LOC")], 0)


def test_align_spans_keeps_the_longest_overlapping_span_and_counts_missing_ones():
    items = [("York", "ORG"), ("New York", "LOC"), ("Paris", "LOC"), ("", "LOC"), [400, 405, "LOC"]]
    assert align_items(items) == ([("New York", 19, "LOC"), ("York", 42, "ORG")], 3)


def test_align_spans_maps_offsets_from_a_tokenized_text():
    rng = random.Random(0)
    for _ in range(200):
        words = [rng.choice(["Ann", "İzmir", "straße", "서울", "x2"]) + str(index) for index in range(6)]
        text = "".join(word + rng.choice([" ", ", ", "\r\n", " 😀 "]) for word in words)
        tokenized_text = " ".join(text.replace(",", " ,").split())
        word = rng.choice(words)
        start = tokenized_text.index(word)
        expected = [(word, text.index(word), "A")], 0
        assert align_items([[start, start + len(word), "A"]], text, tokenized_text) == expected


def test_read_predictions_skips_records_without_spans(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps([{"id": 7, "entities": []}, {"text": "unannotated"}, {"sentence": "a", "spans": []}]))
    assert list(read_predictions(path)) == [PredictedRecord(None, 7, []), PredictedRecord("a", None, [])]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"entities": []}', "neither 'text' nor 'id'"),
        ('{"text": "a", "entities": ["a"]}', "is not a span"),
        ('{"text": "a", "entities": [{"text": "a"}]}', "Give a label name"),
        ('{"text": "a", "entities": 3}', "Give a list"),
    ],
)
def test_read_predictions_names_the_invalid_line(tmp_path, line, message):
    path = tmp_path / "model.jsonl"
    path.write_text(f'{{"text": "b", "spans": []}}\n{line}\n')
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        list(read_predictions(path))
