"""The options of `tag` that change the dictionary or add a mention table."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

TEXT = "switch off the zorblat in the kitchen"


@pytest.fixture
def terminology_path(tmp_path):
    path = tmp_path / "terminology.csv"
    path.write_text(
        "concept_id,term,label,synonyms\nD1,zorblat,DEVICE,=zorb\nR1,galley,ROOM,kitchen\nS1,switch,SONG,\n"
    )
    return path


def tag_text(run_cli, *options):
    record = json.loads(run_cli("tag", "-", *options, input=TEXT).stdout)
    return {span["text"]: (span["label"], span.get("concept_id"), span.get("concept_name")) for span in record["spans"]}


def test_tag_dictionary_adds_terms_and_concepts_without_changing_project(project, run_cli, terminology_path):
    project.train()
    model_bytes = project.tagger_path.read_bytes()
    spans = tag_text(run_cli, "--dictionary", terminology_path)
    assert spans["zorblat"] == ("DEVICE", "D1", "zorblat")
    assert spans["kitchen"] == ("ROOM", "R1", "galley")
    assert project.tagger_path.read_bytes() == model_bytes


def test_tag_force_matches_overrides_model(project, smart_home_dataset, run_cli, terminology_path):
    project.import_reviews(smart_home_dataset.answers_path)
    project.train()
    assert "switch" not in tag_text(run_cli, "--dictionary", terminology_path)
    assert tag_text(run_cli, "--dictionary", terminology_path, "--force-matches")["switch"][0] == "SONG"


def test_tag_matches_only_needs_no_project(run_cli, terminology_path):
    assert list(tag_text(run_cli, "--dictionary", terminology_path, "--matches-only")) == [
        "switch",
        "zorblat",
        "kitchen",
    ]


def test_tag_mentions_writes_one_row_for_each_span(run_cli, terminology_path):
    options = ("tag", "-", "--dictionary", terminology_path, "--matches-only", "--mentions")
    for _ in range(2):  # An unedited table is replaced.
        assert not run_cli(*options, "mentions.csv", input="nothing\nthe kitchen\n").stdout
    with Path("mentions.csv").open(encoding="utf-8-sig", newline="") as stream:
        (row,) = csv.DictReader(stream)
    assert row == {
        "id": "2", "text": "kitchen", "label": "ROOM", "start": "4", "end": "11", "score": "1.0",
        "concept_id": "R1", "concept_name": "galley", "concept_score": "1.0", "context": "the kitchen",
    }  # fmt: skip
    run_cli(*options, "mentions.xlsx", input="=zorb\n")
    _, cells = openpyxl.load_workbook("mentions.xlsx").active.rows
    assert (cells[1].value, cells[1].data_type) == ("=zorb", "s")


def test_tag_mentions_does_not_replace_its_dictionary(run_cli, terminology_path):
    options = ("--dictionary", terminology_path, "--matches-only", "--mentions", terminology_path, "--force")
    assert "would overwrite the input" in run_cli("tag", "-", *options, input=TEXT, expect_success=False).output
