import pytest

from crf_al import Dictionary, Project


@pytest.mark.parametrize(("closed_text_count", "is_mark_retained"), [(0, False), (10, False), (30, True)])
def test_closing_mark_is_retained_only_if_the_corpus_usually_has_one(tmp_path, closed_text_count, is_mark_retained):
    texts = [f"dim lamp {index}" + "?" * (index < closed_text_count) for index in range(40)]
    project = Project(tmp_path / "project")
    project.weak_label(texts, Dictionary({"lamp": "DEVICE"}))
    tokens = project.train().pipeline.prepare_texts(["dim the lamp?"]).tokens
    assert ("?" in tokens.folded.strings()) == is_mark_retained
