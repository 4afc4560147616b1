"""The files of each example dataset are consistent with each other."""

import json
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).resolve().parent.parent / "examples"
LABELS_BY_DATASET = {
    "smart-home": {"DEVICE", "ROOM", "TIME", "SETTING", "SONG", "PERSON"},
    "baseball": {"PITCHER", "BATTER", "MANAGER", "TEAM", "STADIUM", "CITY", "COMPANY"},
    "electronics": {"PRODUCT", "COMPONENT", "BRAND", "ATTRIBUTE"},
}

pytestmark = pytest.mark.parametrize("dataset_name", LABELS_BY_DATASET)


def read_lines(dataset_name, file_name):
    return (EXAMPLES_DIRECTORY / dataset_name / file_name).read_text(encoding="utf-8").splitlines()


def read_records(dataset_name, file_name):
    return [json.loads(line) for line in read_lines(dataset_name, file_name)]


def test_answer_texts_equal_corpus(dataset_name):
    corpus = read_lines(dataset_name, "corpus.txt")
    assert all(text.strip() for text in corpus)
    assert len(set(corpus)) == len(corpus)
    assert [record["text"] for record in read_records(dataset_name, "answers.jsonl")] == corpus


def test_test_texts_are_not_in_the_corpus(dataset_name):
    texts = [record["text"] for record in read_records(dataset_name, "test.jsonl")]
    assert len(set(texts)) == len(texts)
    assert not set(texts) & set(read_lines(dataset_name, "corpus.txt"))


@pytest.mark.parametrize("file_name", ["answers.jsonl", "test.jsonl"])
def test_spans_are_sorted_and_trimmed_and_cover_all_labels(dataset_name, file_name):
    labels = set()
    for record in read_records(dataset_name, file_name):
        text = record["text"]
        previous_end = 0
        for span in record["spans"]:
            start, end = span["start"], span["end"]
            assert previous_end <= start < end <= len(text), text
            assert text[start:end] == text[start:end].strip(), text
            labels.add(span["label"])
            previous_end = end
    assert labels == LABELS_BY_DATASET[dataset_name]


def test_terms_and_patterns_have_known_labels(dataset_name):
    lines = read_lines(dataset_name, "dictionary.tsv")
    if (EXAMPLES_DIRECTORY / dataset_name / "patterns.tsv").exists():
        lines += read_lines(dataset_name, "patterns.tsv")
    assert len(set(lines)) == len(lines)
    entries = [line.split("\t") for line in lines]
    assert all(entry and entry == entry.strip() for entry, _ in entries)
    assert {label for _, label in entries} == LABELS_BY_DATASET[dataset_name]
