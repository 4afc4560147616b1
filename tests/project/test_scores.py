"""F1 scores: when they are computed, that all commands agree on them, and which texts they exclude."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from crf_al import Project, Record, Span
from crf_al.evaluation import compute_f1_interval, compute_span_scores
from crf_al.formats import read_annotated_records, write_records
from crf_al.project.status import get_status


@pytest.fixture(scope="module")
def reviewed_project_path(template_project_path, smart_home_dataset, tmp_path_factory):
    """A project with a holdout of 30 texts, 60 training reviews and a tagger."""
    project = Project(shutil.copytree(template_project_path, tmp_path_factory.mktemp("scores") / "project"))
    project.import_reviews(smart_home_dataset.review_records(project.select(30, holdout=True)))
    project.bag_train(2)
    project.import_reviews(smart_home_dataset.review_records(project.select(60)))
    project.train()
    return project.path


@pytest.fixture
def project(reviewed_project_path, tmp_path):
    return Project(shutil.copytree(reviewed_project_path, tmp_path / "crfal-project"))


@pytest.fixture
def test_records(project, smart_home_dataset):
    return list(read_annotated_records(smart_home_dataset.test_path))


def test_bag_train_computes_scores_only_on_demand(project, run_cli):
    run_cli("bag-train", "--n", 2)
    round_ = project.bag_train(2)
    assert get_status(project.workspace).estimate is None
    assert round_.estimate.text_count == 90
    assert round_.gold_f1 == project.evaluate()["spans"]["f1"]
    assert project.status()["rounds"][-1]["estimate"]["f1"] == round_.estimate.f1


def test_status_loads_no_numpy_once_scores_are_stored(project):
    project.status()
    script = (
        "import sys, crf_al; assert crf_al.Project(sys.argv[1]).status()['estimate']; assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, project.path], check=True)


def test_commands_show_the_same_gold_f1_for_an_outdated_tagger(project, smart_home_dataset, run_cli):
    project.weak_label(dev=smart_home_dataset.test_path)
    project.bag_train(2)
    project.import_reviews(smart_home_dataset.review_records(project.select(20)))
    round_json = json.loads(run_cli("bag-train", "--n", 2, "--json").stdout)
    status_output = run_cli("status").stdout
    gold_score = project.status()["gold"]
    bag_train_output = run_cli("bag-train", "--n", 2).stderr
    (f1_line,) = [line for line in run_cli("evaluate").stdout.splitlines() if line.startswith("F1: ")]
    assert f"{gold_score['entities']} entities in 30 texts" in f1_line
    for output in (status_output, bag_train_output):
        assert f1_line.replace("F1", "F1 on the holdout") in output
    evaluation = json.loads(run_cli("report", "--json").stdout)["evaluation"]
    assert round_json["gold_f1"] == gold_score["f1"] == evaluation["spans"]["f1"]
    assert evaluation["interval"] == {"low": gold_score["low"], "high": gold_score["high"]}
    assert f"between {100 * gold_score['low']:.1f} and" in Path("report.html").read_text("utf-8")


def test_f1_interval_covers_true_f1_with_correlated_spans():
    rng = np.random.default_rng(0)
    gold = [[Span(index, index + 1, "A") for index in range(3)]] * 60
    covered_count = 0
    for _ in range(300):
        predicted = [spans if rng.random() < 0.8 else [span._replace(label="B") for span in spans] for spans in gold]
        interval = compute_f1_interval(gold, predicted)
        assert interval["low"] < compute_span_scores(gold, predicted)["f1"] < interval["high"]
        covered_count += interval["low"] <= 0.8 <= interval["high"]
    assert 0.85 < covered_count / 300 < 0.96
    assert compute_f1_interval(gold[:1], gold[:1])["low"] < 0.5


@pytest.mark.parametrize("options", ["", "--project elsewhere --model crfal-project/tagger.crfal"])
def test_evaluate_excludes_variants_of_training_texts(project, test_records, run_cli, options):
    expected = project.evaluate(test_records)
    variants = [replace(record, text=record.text.upper() + " !") for record in project.records("reviewed")]
    write_records(variants, "trained.jsonl")
    write_records(variants + test_records, "mixed.jsonl")
    result = run_cli("evaluate", "mixed.jsonl", "--json", *options.split())
    assert json.loads(result.stdout)["spans"] == expected["spans"]
    assert f"Left out {60 + expected['excluded']['trained']} texts that the tagger was trained on" in result.stderr
    assert "trained on 60" in run_cli("evaluate", "trained.jsonl", *options.split(), expect_success=False).output


def test_compare_and_report_exclude_training_texts(project, test_records, run_cli):
    expected = project.evaluate(test_records)
    write_records([*project.records("reviewed"), *test_records], "mixed.jsonl")
    comparison = project.compare("mixed.jsonl", iterations=1)
    evaluation = json.loads(run_cli("report", "mixed.jsonl", "--json").stdout)["evaluation"]
    assert comparison["texts"] == evaluation["texts"] == expected["texts"]
    assert comparison["excluded"]["trained"] == evaluation["excluded"]["trained"] >= 60


@pytest.mark.parametrize("options", ["", "--project elsewhere --model crfal-project/tagger.crfal"])
@pytest.mark.parametrize("format_name", ["conll", "jsonl", "csv", "doccano", "brat", "inline", "prodigy"])
def test_evaluate_rejects_own_output(project, test_records, run_cli, format_name, options):
    write_records([Record(record.text) for record in test_records], "new.jsonl")
    run_cli("tag", "new.jsonl", "--out", "tagged", "--format", format_name, *options.split())
    result = run_cli("evaluate", "tagged", "--format", format_name, *options.split(), expect_success=False)
    assert "no record has reviewed spans" in result.output


def test_evaluate_excludes_only_own_output_from_mixed_file(project, test_records, run_cli):
    write_records([Record(record.text) for record in test_records[:40]], "new.jsonl")
    write_records(test_records[40:], "gold.conll")
    expected = project.evaluate("gold.conll")
    run_cli("tag", "new.jsonl", "--out", "tagged.conll")
    report = project.evaluate([Path("tagged.conll"), Path("gold.conll")])
    assert report["excluded"]["predicted"] == 40
    assert report["spans"] == expected["spans"]


def test_evaluate_keeps_gold_texts_that_were_tagged_correctly(project, test_records, run_cli):
    write_records(test_records, "gold.conll")
    expected = project.evaluate("gold.conll")
    run_cli("tag", "gold.conll", "--out", "tagged.conll")
    assert project.evaluate("gold.conll") == expected


def test_evaluate_applies_rename_to_older_model(project, test_records):
    tagger = project.tagger()
    expected_f1 = project.evaluate(test_records, tagger)["spans"]["f1"]
    project.rename_label("ROOM", "AREA")
    assert project.evaluate(test_records, tagger)["spans"]["f1"] == expected_f1


def test_evaluate_ignores_unknown_labels_of_gold_records(project, test_records):
    partial_records = [
        replace(
            record, spans=[span for span in record.spans if span.label != "ROOM"], fields={"unknown_labels": ["ROOM"]}
        )
        for record in test_records
    ]
    expected_scores = project.evaluate(test_records)["spans"]["labels"]
    del expected_scores["ROOM"]
    assert project.evaluate(partial_records)["spans"]["labels"] == expected_scores


def test_outdated_estimate_is_omitted_once_its_reviews_are_undone(project):
    assert project.status()["estimate"]
    project.add_labels("COLOR")
    assert get_status(project.workspace, allow_outdated=True).estimate
    project.undo_import()
    assert get_status(project.workspace, allow_outdated=True).estimate is None
