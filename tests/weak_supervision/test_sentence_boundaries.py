"""A sentence boundary does not fall inside a term."""

import pytest

from crf_al import Dictionary, Project, Record, Span
from crf_al.sentences import collect_boundary_keys, make_boundary_key, split_sentences

TEXT = "We left Ft. Worth at noon. Nobody waved."


@pytest.mark.parametrize(
    ("term", "sentences"),
    [
        ("Ft. Worth", ["We left (FT. WORTH) at noon.", "It is 3 ft.", "Nobody waved."]),
        ("Panic! at the Disco", ["We saw Panic! At The Disco.", "Do not panic!", "Go."]),
        ("Strep. infection", ["Two strep. infections recurred.", "Both healed."]),
        ("Sté. Générale", ["The Ste. Generale rose.", "Others fell."]),
        ("娘。の歌", ["あの娘。の歌だ。", "次だ。"]),
    ],
)
def test_split_sentences_keeps_terms_whole(term, sentences):
    keys = collect_boundary_keys([term, "Inc. ", "plain term"])
    text = " ".join(sentences)
    segments = split_sentences(text, True, is_false_boundary=lambda *position: make_boundary_key(*position) in keys)
    assert [text[start:end] for start, end in segments] == sentences


def test_project_and_tagger_match_term_across_boundary(tmp_path):
    project = Project(tmp_path / "project")
    report = project.weak_label([Record(TEXT)], Dictionary({"Ft. Worth": "CITY"}), split=True)
    assert (report["texts"], report["matches"]) == (2, 1)
    assert [span._replace(score=None) for span in project.train().tag(TEXT)] == [Span(8, 17, "CITY")]


@pytest.mark.parametrize(("terms", "text_count"), [(["noon", "Ft. Worth"], 3), (["Ft. Worth", "noon"], 2)])
def test_stored_record_keeps_segments_when_dictionary_changes(tmp_path, terms, text_count):
    project = Project(tmp_path / "project")
    for term in terms:
        report = project.weak_label([Record(TEXT)], Dictionary({term: "X", "waved": "X"}), split=True)
    assert (report["texts"], report["new_texts"]) == (text_count, 0)
