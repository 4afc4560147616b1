"""Searching the corpus, and selecting a batch of hits."""

import re
import unicodedata

import pytest

from crf_al import Dictionary, Project, Record, Span
from crf_al.errors import InputError
from crf_al.project import annotation
from crf_al.project.search import SearchFilter, TextSearch

TEXTS = ["A Lamp  shade", "clamp 12", "서울에서 만나", "МИР", unicodedata.normalize("NFD", "café"), "cafe", "C++ 100%"]


@pytest.fixture(scope="module")
def multilingual_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("search"))
    project.weak_label([*TEXTS, "a" * 40 + "!"], Dictionary({"shade": "DEVICE"}))
    return project


@pytest.mark.parametrize(
    ("query", "is_regex", "expected_indices"),
    [
        ("lamp", None, [0]),
        ("lamp shade", None, [0]),
        ("lamp", True, [1]),
        ("서울", None, [2]),
        ("мир", None, [3]),
        ("café", None, [4]),
        ("cafe", None, [5]),
        ("c++ 100%", False, [6]),
        (r"\d+$", None, [1]),
        (r"^clamp|\ACz", None, [1]),
        (r"(?<!\s)МИР(?!\s)", None, [3]),
        (r"shade\sclamp", None, []),
        (r"z*", None, []),
    ],
)
def test_search_matches_words_and_patterns_within_one_text(multilingual_project, query, is_regex, expected_indices):
    hits = multilingual_project.search(query, regex=is_regex).hits
    assert [hit.text for hit in hits] == [TEXTS[index] for index in expected_indices]


@pytest.mark.parametrize(
    ("query", "message"),
    [("(a|aa)+$", "was stopped after"), ("(lamp", "--no-regex"), (" ", "blank"), (None, "no cond")],
)
def test_search_rejects_slow_invalid_and_empty_queries(multilingual_project, query, message):
    with pytest.raises(InputError, match=message):
        multilingual_project.search(query)


def test_search_finds_every_hit_across_chunks(project, smart_home_dataset):
    expected = [text for text in smart_home_dataset.gold_spans if re.search(r"(?i)\bthe\b", text)]
    assert {hit.text for hit in project.search("the", limit=10_000).hits} == set(expected)
    result = project.search("the", limit=3)
    assert (len(result.hits), result.has_more) == (3, True)


def test_search_by_label_prefers_reviews_and_omits_the_holdout(project):
    def find_texts():
        return {hit.text for hit in project.search(label="song", limit=1000).hits}

    matched_texts = find_texts()
    assert matched_texts == {item.text for item in project.records("weak") if "SONG" in [s.label for s in item.spans]}
    wrong_text = min(matched_texts)
    project.import_reviews([Record(wrong_text, []), Record("hum Zorba", [Span(4, 9, "SONG")])])
    assert find_texts() == matched_texts - {wrong_text} | {"hum Zorba"}
    holdout_texts = {record.text for record in project.select(100, holdout=True)}
    assert holdout_texts & matched_texts
    assert find_texts().isdisjoint(holdout_texts)


def test_search_by_label_includes_spans_of_the_saved_tagger(project, smart_home_dataset):
    matched_count = len(project.search(label="SONG", limit=1000).hits)
    project.import_reviews([Record(text, spans) for text, spans in list(smart_home_dataset.gold_spans.items())[:200]])
    project.train()
    search = TextSearch(project.workspace, project.workspace.load_snapshot())
    hits = search.find_texts(SearchFilter(label="SONG"), 1000).hits
    tasks = [task for task in search.build_tasks(hits) if task.is_query]
    weak_spans = {record.text: record.spans for record in project.records("weak")}
    task = next(task for task in tasks if all(span.label != "SONG" for span in weak_spans[task.text]))
    assert len(hits) > matched_count
    assert "SONG" in [span.label for span in task.spans]
    assert annotation.submit_review(project.workspace, "tab", task, task.spans, project.labels).change_id


def test_select_with_filters_returns_only_open_hits(project, smart_home_dataset, run_cli):
    project.bag_train(2)
    expected = {hit.text for hit in project.search("lights|lamp", label="ROOM", limit=1000).hits}
    batch = project.select(1000, match="lights|lamp", label="ROOM")
    assert {record.text for record in batch} == expected != set()
    project.import_reviews(smart_home_dataset.review_records(batch))
    assert "found no text" in run_cli("select", "--match", "lights|lamp", "--label", "ROOM").stderr
    assert "random sample" in run_cli("select", "--holdout", "--match", "lamp", expect_success=False).stderr
    assert "lamp" in run_cli("search", "LAMP").stdout
