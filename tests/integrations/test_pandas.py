import pandas as pd
import pytest

from crf_al import Project, Record, Span
from crf_al.errors import InputError


def test_tag_many_aligns_with_series_that_has_missing_values(project):
    tagger = project.train()
    texts = ["dim the kitchen lamp", None, "call Michelle"]
    expected_spans = [tagger.tag(texts[0]), [], tagger.tag(texts[2])]
    for dtype in (object, "string", "category"):
        assert tagger.tag_many(pd.Series(texts, index=[7, 0, 7], dtype=dtype)) == expected_spans
    with pytest.raises(InputError, match="one column"):
        tagger.tag_many(pd.DataFrame({"text": texts}))


def test_weak_label_skips_missing_values_of_series(smart_home_dataset, tmp_path):
    texts = list(smart_home_dataset.gold_spans)[:30]
    corpus = pd.Series([None, *texts, float("nan")], index=range(64, 0, -2))
    dev_records = pd.Series([Record("the kitchen", [Span(4, 11, "ROOM")]), None])
    coverage = Project(tmp_path / "series").weak_label(corpus, smart_home_dataset.dictionary, dev=dev_records)
    assert coverage == Project(tmp_path / "list").weak_label(texts, smart_home_dataset.dictionary, dev=[dev_records[0]])
