"""Our files in spaCy and in Label Studio's SDK, and theirs in our readers."""

import datetime
import json

import pytest

from crf_al.formats import (
    build_label_studio_results,
    read_annotated_records,
    read_corpus,
    read_terms,
    write_records,
    write_terms,
)
from crf_al.text import Record, Span

RECORD = Record("😀 서울에서\r\n  New York", [Span(2, 4, "CITY"), Span(10, 18, "CITY")], "a", True)
CONFIG = """<View><Labels name="label" toName="text"><Label value="CITY"/></Labels>
<Text name="text" value="$text"/></View>"""


@pytest.fixture
def spacy():
    return pytest.importorskip("spacy", reason="DocBin needs the spacy extra")


@pytest.fixture
def interface():
    module = pytest.importorskip("label_studio_sdk.label_interface", reason="needs label-studio-sdk (the dev extra)")
    return module.LabelInterface(CONFIG)


def test_docbin_output_loads_in_spacy(spacy, tmp_path):
    write_records([RECORD, Record("no entities", []), Record("not annotated")], tmp_path / "a.spacy")
    docs = list(spacy.tokens.DocBin().from_disk(tmp_path / "a.spacy").get_docs(spacy.vocab.Vocab()))
    assert docs[0].text == RECORD.text
    assert [(span.text, span.label_) for span in docs[0].ents] == [("서울", "CITY"), ("New York", "CITY")]
    assert [doc.has_annotation("ENT_IOB") for doc in docs] == [True, True, False]


def test_spacy_docbin_and_patterns_are_read(spacy, tmp_path):
    write_terms([{"term": "New York", "label": "CITY"}], tmp_path / "a.jsonl", "spacy")
    nlp = spacy.blank("xx")
    ruler = nlp.add_pipe("entity_ruler").from_disk(tmp_path / "a.jsonl")
    spacy.tokens.DocBin(docs=[nlp(RECORD.text), nlp.make_doc("raw")]).to_disk(tmp_path / "a.spacy")
    assert [record.spans for record in read_annotated_records(tmp_path / "a.spacy")] == [RECORD.spans[1:], None]
    ruler.to_disk(tmp_path / "b.jsonl")
    assert [(entry.term, entry.label) for entry in read_terms(tmp_path / "b.jsonl")] == [("New York", "CITY")]


def test_label_studio_output_passes_sdk_validation(interface, tmp_path):
    write_records([RECORD, Record(RECORD.text, RECORD.spans, reviewed=False)], tmp_path / "a.json", "label-studio")
    reviewed, predicted = json.loads((tmp_path / "a.json").read_bytes())
    assert interface.validate_task({"data": reviewed["data"]})  # With annotations, the SDK fails on a bug of its own.
    assert all(map(interface.validate_region, reviewed["annotations"][0]["result"]))
    assert "annotations" not in predicted
    assert interface.validate_prediction(predicted["predictions"][0])
    for label, valid in [("CITY", True), ("OTHER", False)]:
        result = build_label_studio_results(RECORD.text, [Span(2, 4, label, 0.5)], "label", "text")
        assert interface.validate_prediction({"result": result, "score": 0.5}) is valid


@pytest.mark.parametrize(("export_type", "name"), [("JSON_MIN", "result.json"), ("CSV", "result.csv")])
def test_label_studio_flat_exports_are_read(interface, tmp_path, export_type, name):
    from label_studio_sdk.converter import Converter

    path = tmp_path / "tasks.json"
    records = [RECORD, Record("none", [], "b", True), Record("not annotated", None, "c")]
    write_records(records, path, "label-studio")
    tasks = [{"id": number, "annotations": []} | task for number, task in enumerate(json.loads(path.read_bytes()), 1)]
    for task in tasks:
        for annotation in task["annotations"]:
            annotation.update(id=task["id"], completed_by=1, created_at="2025-01-01")
    path.write_text(json.dumps(tasks))
    Converter(CONFIG, str(tmp_path)).convert(str(path), str(tmp_path / "out"), export_type, is_dir=False)
    actual = [
        (actual_record.text, actual_record.spans, actual_record.id, actual_record.reviewed)
        for actual_record in read_annotated_records(tmp_path / "out" / name)
    ]
    assert actual == [
        (actual_record.text, actual_record.spans, actual_record.id, actual_record.reviewed) for actual_record in records
    ]


def test_docbin_keeps_korean_entities_in_spacy_corpus_with_gold_preproc(spacy, tmp_path):
    write_records([Record("서울에서 만났다", [Span(0, 2, "CITY")])], tmp_path / "a.spacy")
    (example,) = spacy.training.Corpus(tmp_path / "a.spacy", gold_preproc=True)(spacy.blank("xx"))
    assert example.get_aligned_ner() == ["U-CITY", "O", "O"]


def test_parquet_round_trip_preserves_column_types(tmp_path):
    arrow = pytest.importorskip("pyarrow", reason="Parquet needs the parquet extra")
    parquet = pytest.importorskip("pyarrow.parquet")
    row = {"id": 1, "text": "New York", "date": datetime.date(2020, 1, 2), "stars": 4.5, "topics": ["a"]}
    parquet.write_table(arrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    (record,) = read_corpus(tmp_path / "a.parquet")
    record.spans = [Span(0, 8, "CITY", 0.5)]
    write_records([record], tmp_path / "b.parquet")
    span = {"start": 0, "end": 8, "label": "CITY", "text": "New York", "score": 0.5}
    assert parquet.read_table(tmp_path / "b.parquet").to_pylist() == [row | {"spans": [span]}]


def test_parquet_reader_names_huggingface_class_ids(tmp_path):
    arrow = pytest.importorskip("pyarrow", reason="Parquet needs the parquet extra")
    parquet = pytest.importorskip("pyarrow.parquet")
    features = {"ner_tags": {"feature": {"names": ["O", "B-CITY"], "_type": "ClassLabel"}, "_type": "Sequence"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = arrow.table({"tokens": [["to", "Rome"]], "ner_tags": [[0, 1]]}, metadata=metadata)
    parquet.write_table(table, tmp_path / "a.parquet")
    (record,) = read_annotated_records(tmp_path / "a.parquet")
    assert (record.text, record.spans) == ("to Rome", [Span(3, 7, "CITY")])
