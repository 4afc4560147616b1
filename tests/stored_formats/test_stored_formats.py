"""Projects and models that a release wrote open whole. `generate.py` writes the fixtures of a new format version."""

import json
import shutil
from pathlib import Path

import pytest

from crf_al import Project, Record, Span, Tagger

FIXTURE_DIRECTORIES = sorted(Path(__file__).parent.glob("version_*/*"))
STORED_STATUS_KEYS = ("settings", "labels", "texts", "reviews", "words", "holdout", "before_new_labels", "open_batch")
STORED_ROUND_KEYS = ("round", "members", "phase", "reviews", "words", "scored", "disputed", "agreement", "gold_f1")


@pytest.fixture(params=FIXTURE_DIRECTORIES, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored_project(request, tmp_path):
    return Project(shutil.copytree(request.param, tmp_path / "crfal-project"))


@pytest.fixture
def expected(stored_project):
    return json.loads((stored_project.path / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def installed_analyzer(expected):
    if expected["status"]["settings"]["language"] == "ko" and not shutil.which("java"):
        pytest.skip("Komoran needs Java")


def select_keys(mapping, keys):
    return {key: mapping[key] for key in keys}


def test_stored_project_has_its_settings_labels_and_rounds(stored_project, expected):
    status = stored_project.status()
    assert select_keys(status, STORED_STATUS_KEYS) == select_keys(expected["status"], STORED_STATUS_KEYS)
    assert stored_project.labels == list(expected["status"]["labels"])
    assert status["tagger"]["method"] == expected["status"]["tagger"]["method"]
    for round_, expected_round in zip(status["rounds"], expected["status"]["rounds"], strict=True):
        assert select_keys(round_, STORED_ROUND_KEYS) == select_keys(expected_round, STORED_ROUND_KEYS)
        assert round_.keys() >= expected_round.keys()
    assert status.keys() >= expected["status"].keys()


@pytest.mark.parametrize("export_name", ["reviewed", "holdout", "dictionary"])
def test_stored_project_exports_its_reviews_and_decisions(stored_project, expected, export_name, tmp_path):
    stored_project.export(export_name, tmp_path / "export.jsonl")
    lines = (tmp_path / "export.jsonl").read_text(encoding="utf-8").splitlines()
    expected_rows = expected[export_name]
    if export_name == "dictionary":  # The release that wrote format 1 did not export patterns.
        pattern_rows = [{"regex": entry.term, "label": entry.label} for entry in stored_project.dictionary().patterns]
        expected_rows = expected_rows + [row for row in pattern_rows if row not in expected_rows]
    assert list(map(json.loads, lines)) == expected_rows


def test_stored_model_tags_the_same_spans(stored_project, expected, installed_analyzer):
    tagger = Tagger.load(stored_project.path / "tagger.crfal")
    predictions = tagger.tag_many([record["text"] for record in expected["tagged"]])
    assert predictions != [[]] * len(predictions)
    assert predictions == [
        [
            Span(span["start"], span["end"], span["label"], pytest.approx(span["score"], abs=1e-3))
            for span in record["spans"]
        ]
        for record in expected["tagged"]
    ]


def test_stored_project_continues_reviewing(stored_project, expected, installed_analyzer):
    stored_project.bag_train(2)
    batch = stored_project.select(3)
    new_records = [Record(record.text, record.spans, reviewed=True) for record in batch]
    assert stored_project.import_reviews(new_records).stored == 3
    assert stored_project.train().labels == list(expected["status"]["labels"])


def test_stored_project_keeps_sources_reviewers_and_descriptions(tmp_path):
    project = Project(shutil.copytree(Path(__file__).parent / "version_2" / "team", tmp_path / "crfal-project"))
    expected_sources = json.loads((project.path / "expected.json").read_text(encoding="utf-8"))["status"]["sources"]
    assert [(source.name, source.text_count) for source in project.list_sources()] == [
        (source["name"], source["texts"]) for source in expected_sources
    ]
    assert expected_sources[-1]["name"] == "predictions"
    (conflict,) = project.list_conflicts()
    assert [version.reviewer for version in conflict.versions] == ["first", "second"]
    assert project.label_descriptions == {"SONG": "A title"}
