import datetime
import io

import numpy as np
import pytest

from crf_al.formats import read_corpus
from crf_al.formats.io.json_values import format_json, write_json_lines


@pytest.mark.parametrize(
    "fields",
    [
        {"id": 2**70, "note": 'é\u2028\x85\x1f"\\', "reviewed": False, "source": None},
        {"spans": [{"start": 0, "end": 1, "score": 0.0001}]},
        {"spans": [{"start": 0, "end": 1, "score": np.float64(0.5)}]},
        {"weight": float("nan")},
        {"history": [{"time": datetime.datetime(2020, 1, 2, 3, 4), "data": b"a"}]},
        {1: "a", None: "b"},
    ],
)
def test_write_json_lines_equals_standard_library_encoding(fields):
    stream = io.BytesIO()
    write_json_lines([{"text": "a"} | fields], stream)
    assert stream.getvalue().decode() == format_json({"text": "a"} | fields) + "\n"


def test_read_corpus_keeps_values_that_strict_json_lacks(tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text(f'{{"text": "a", "id": {2**70 + 1}}}\n{{"text": "a\tb", "weight": Infinity}}\n')
    first_record, second_record = read_corpus(path)
    assert first_record.id == 2**70 + 1
    assert (second_record.text, second_record.fields) == ("a\tb", {"weight": float("inf")})
