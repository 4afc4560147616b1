import itertools
import os
import random
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from crf_al import Project, Record, Span, Tagger
from crf_al.archive import write_archive
from crf_al.errors import InputError
from crf_al.evaluation import compute_span_scores, evaluate_tagger
from crf_al.formats import read_annotated_records, write_records
from crf_al.tag_stream import tag_records, write_tagged_json_lines


@pytest.fixture(scope="module")
def texts(smart_home_dataset):
    return list(smart_home_dataset.gold_spans)


@pytest.fixture(scope="module")
def tagger(template_project_path, smart_home_dataset, texts, tmp_path_factory):
    """A tagger that is trained on 200 reviews."""
    project = Project(shutil.copytree(template_project_path, tmp_path_factory.mktemp("tagger") / "project"))
    project.import_reviews(smart_home_dataset.review_records(map(Record, texts[:200])))
    return project.train()


def remove_scores(text_spans):
    return [[span._replace(score=None) for span in spans] for spans in text_spans]


def test_saved_model_returns_same_spans(tagger, texts, tmp_path):
    model_path = tmp_path / "model"
    tagger.save(model_path)
    assert Tagger.load(model_path).tag_many(texts) == tagger.tag_many(texts)
    assert remove_scores([tagger.tag("Dim the kitchen lights")]) == [[Span(8, 15, "ROOM"), Span(16, 22, "DEVICE")]]
    with zipfile.ZipFile(model_path) as zip_file:
        assert all(name.endswith((".npy", ".json")) for name in zip_file.namelist())


def test_tag_returns_offsets_into_original_text(tagger):
    text = "😀 e\u0301\r\n" + "Turn on the lamp in the bedroom. " * 60
    assert [text[span.start : span.end] for span in tagger.tag(text)] == ["lamp", "bedroom"] * 60


def test_tag_many_without_tokens_returns_no_spans(tagger):
    assert tagger.tag_many(["", " ", "\0", "\ud800"]) == [[], [], [], []]
    assert tagger.tag_many([]) == []


def test_tag_in_threads_equals_tag_many(tagger, texts):
    uncached_tagger = Tagger.from_arrays(*tagger.to_arrays())
    with ThreadPoolExecutor(4) as executor:
        assert remove_scores(executor.map(uncached_tagger.tag, texts)) == remove_scores(tagger.tag_many(texts))


def test_tag_records_does_not_depend_on_jobs(tagger, texts):
    serial_spans, parallel_spans = (
        [record.spans for record in tag_records(tagger, map(Record, texts), jobs=jobs, batch_characters=300)]
        for jobs in (1, 2)
    )
    assert serial_spans == parallel_spans
    assert remove_scores(serial_spans) == remove_scores(tagger.tag_many(texts))


@pytest.mark.parametrize("jobs", [1, 2])
def test_write_tagged_json_lines_equals_writing_tag_records(tagger, texts, tmp_path, jobs):
    def create_records():
        return [Record(text, id=index, fields={"note": "a\nb"}) for index, text in enumerate(["", *texts])]

    options = {"min_score": 0.8, "batch_characters": 3000}
    write_records(tag_records(tagger, create_records(), jobs=1, **options), tmp_path / "expected.jsonl")
    record_count = write_tagged_json_lines(tagger, create_records(), tmp_path / "actual.jsonl", jobs=jobs, **options)
    assert record_count == len(texts) + 1
    assert (tmp_path / "actual.jsonl").read_bytes() == (tmp_path / "expected.jsonl").read_bytes()


@pytest.mark.parametrize("threshold", [None, 0.37])
def test_predict_spans_does_not_depend_on_group_size_or_jobs(tagger, texts, threshold):
    tagger = replace(tagger, decoder=replace(tagger.decoder, threshold=threshold))
    batch = tagger.pipeline.prepare_texts(["", *texts, " "])
    expected_keys = tagger.predict_spans(batch, max_group_emissions=10**9).compute_keys().tolist()
    serial_spans, parallel_spans = (tagger.predict_spans(batch, jobs=jobs, max_group_emissions=3000) for jobs in (1, 2))
    assert serial_spans.compute_keys().tolist() == parallel_spans.compute_keys().tolist() == expected_keys
    assert serial_spans.probabilities.tolist() == parallel_spans.probabilities.tolist()


@pytest.mark.parametrize("jobs", [None, 3])
def test_tag_records_in_forked_workers_equals_serial_run(tagger, texts, tmp_path, jobs):
    tagger.save(tmp_path / "model")
    script = f"""
import multiprocessing, sys
from crf_al import Record, Tagger
from crf_al.tag_stream import tag_records
def tag_texts(jobs):
    return tag_records(Tagger.load(sys.argv[1]), map(Record, {texts!r}), jobs=jobs, batch_characters=300)
records = tag_texts({jobs})
first_record = next(records)
assert sys.platform != "linux" or multiprocessing.active_children()
assert sys.platform != "linux" or "joblib" not in sys.modules
assert [first_record, *records] == list(tag_texts(1))
assert sys.platform != "linux" or not multiprocessing.active_children()
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], env=environment, check=True)


def test_tag_records_yields_from_infinite_stream(tagger):
    records = map(Record, itertools.repeat("the lamp " * 100))
    assert next(tag_records(tagger, records)).spans


def test_load_rejects_corrupt_model(tagger, tmp_path):
    rng = random.Random(0)
    model_path = tmp_path / "model"
    tagger.save(model_path)
    valid_bytes = model_path.read_bytes()
    bit_flipped = bytearray(valid_bytes)
    bit_flipped[len(valid_bytes) // 2] ^= 1
    truncations = [valid_bytes[: rng.randrange(len(valid_bytes))] for _ in range(10)]
    for content in [b"", b"not a model", bit_flipped, *truncations]:
        model_path.write_bytes(content)
        with pytest.raises(InputError, match="truncated, corrupt"):
            Tagger.load(model_path)


def test_load_rejects_newer_format_version(tagger, tmp_path):
    header, arrays = tagger.to_arrays()
    write_archive(tmp_path / "model", header | {"version": 99, "written_by": "9.1"}, arrays)
    with pytest.raises(InputError, match=r"crfal 9\.1"):
        Tagger.load(tmp_path / "model")


def test_load_rejects_pickled_array(tagger, tmp_path):
    model_path = tmp_path / "model"
    tagger.save(model_path)
    with zipfile.ZipFile(model_path, "a") as zip_file, zip_file.open("objects.npy", "w") as member:
        np.save(member, np.array([{}], object))
    with pytest.raises(InputError, match="allow_pickle"):
        Tagger.load(model_path)


def test_span_scores_are_not_overconfident(tagger, smart_home_dataset):
    rows = [
        (span.score, span._replace(score=None) in record.spans)
        for record in read_annotated_records(smart_home_dataset.test_path)
        for span in tagger.tag(record.text)
    ]
    scores, is_correct = np.array(rows).T
    for threshold in (0.5, 0.7, 0.9):
        assert is_correct[scores >= threshold].mean() >= scores[scores >= threshold].mean() - 0.02
    assert is_correct[scores < 0.7].mean() < 0.9
    assert np.mean(scores >= 0.9) > 0.25


def test_span_f1_requires_exact_offsets_and_label():
    gold_spans = [Span(0, 2, "A"), Span(3, 5, "B")]
    predicted_spans = [Span(0, 2, "A"), Span(3, 6, "B"), Span(7, 8, "B")]
    assert compute_span_scores([gold_spans], [predicted_spans])["f1"] == 0.4


def test_evaluate_tagger_counts_spans_tokens_and_errors(tagger):
    report = evaluate_tagger(tagger, [Record("Dim the kitchen lights", [Span(0, 3, "setting"), Span(8, 22, "DEVICE")])])
    assert report["spans"].items() >= {"correct": 0, "predicted": 2, "gold": 2}.items()
    assert report["tokens"].items() >= {"correct": 1, "predicted": 2, "gold": 3}.items()
    assert report["unseen"] == {"entities": 2, "recall": 0}
    assert {(error["kind"], error["text"]) for error in report["errors"]} >= {("missed", "Dim"), ("boundary", "lights")}


def test_prepare_scoring_equals_the_feature_matrix(tagger, texts):
    table = tagger.pipeline.extract_features(tagger.pipeline.prepare_texts(["", *texts, "qwzx"]))
    token_order = np.random.default_rng(0).permutation(len(table.context.tokens))
    keys, weights = tagger.model.keys, tagger.model.weights
    for model_weights in (weights, weights._replace(projection=weights.projection[:0])):
        expected_emissions = table.build_matrix(keys, token_order).compute_emissions(model_weights)
        assert np.allclose(table.prepare_scoring(keys, token_order)(model_weights), expected_emissions, atol=1e-4)
