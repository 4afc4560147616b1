"""The project's tagger is up to date when it is used, and `bootstrap` does not make it worse."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crf_al import Tagger

TEXT = "dim the kitchen lights"


def review_batch(project, dataset, text_count, **options):
    project.bag_train(2)
    project.import_reviews(dataset.review_records(project.select(text_count, **options)))


@pytest.mark.parametrize("command", ["tag new.txt", "evaluate gold.jsonl", "export --what predicted", "report"])
def test_command_retrains_tagger_after_rename(project, smart_home_dataset, run_cli, caplog, command):
    Path("new.txt").write_text(TEXT)
    Path("gold.jsonl").write_bytes(smart_home_dataset.test_path.read_bytes())
    project.train()
    project.rename_label("ROOM", "AREA")
    run_cli(*command.split())
    assert "Retraining it (crfal train)" in caplog.text
    assert "AREA" in Tagger.load(project.tagger_path).labels
    assert project.status()["tagger"]["current"]


def test_tagger_follows_training_reviews_but_not_holdout(project, smart_home_dataset, caplog):
    project.train()
    review_batch(project, smart_home_dataset, 10, holdout=True)
    assert project.status()["tagger"]["current"]
    project.tagger()
    assert not caplog.text
    review_batch(project, smart_home_dataset, 10)
    assert project.tagger().metadata["reviews"] == 10


def test_tagger_keeps_light_option(project, caplog):
    project.train(light=True)
    for name in ("COLOR", "SIZE"):
        project.add_labels(name)
        assert name in project.tagger().labels
    assert caplog.text.count("(crfal train --light)") == 2


def test_tagger_repeats_bootstrap_with_its_options(project):
    project.bootstrap(iterations=1, expand="none")
    project.rename_label("ROOM", "AREA")
    updated_tagger = project.tagger()
    project.bootstrap(iterations=1, expand="none")
    assert updated_tagger.metadata["method"] == "bootstrap"
    assert updated_tagger.tag(TEXT) == project.tagger().tag(TEXT)
    assert "AREA" in [span.label for span in updated_tagger.tag(TEXT)]


def test_bootstrap_tagger_is_replaced_once_there_are_enough_reviews(project, smart_home_dataset):
    project.bootstrap(iterations=1)
    review_batch(project, smart_home_dataset, 5)
    assert project.status()["tagger"].items() >= {"method": "bootstrap", "current": True}.items()
    review_batch(project, smart_home_dataset, 40)
    assert project.tagger().metadata == {"method": "stacked", "reviews": 45}


def test_tag_on_read_only_project_retrains_in_memory(project):
    project.train()
    project.rename_label("ROOM", "AREA")
    model_bytes = project.tagger_path.read_bytes()
    project.path.chmod(0o555)
    try:
        command = [sys.executable, "-m", "crf_al", "tag", "-", "--project", project.path]
        result = subprocess.run(command, input=TEXT, capture_output=True, text=True, check=True)
    finally:
        project.path.chmod(0o755)
    assert "in memory" in result.stderr
    assert "AREA" in [span["label"] for span in json.loads(result.stdout)["spans"]]
    assert project.tagger_path.read_bytes() == model_bytes


def test_bootstrap_keeps_tagger_that_is_trained_on_reviews(project, smart_home_dataset, tmp_path):
    review_batch(project, smart_home_dataset, 100)
    project.train()
    expected_scores = project.evaluate(smart_home_dataset.test_path)["spans"]
    report = project.bootstrap(iterations=2, min_count=1, out=tmp_path / "bootstrap.crfal")
    assert report["terms"]
    assert not report["current"]
    assert Tagger.load(tmp_path / "bootstrap.crfal").metadata["method"] == "bootstrap"
    assert project.evaluate(smart_home_dataset.test_path)["spans"] == expected_scores
    project.undo_bootstrap()
    assert project.status()["tagger"]["current"]
    assert project.evaluate(smart_home_dataset.test_path)["spans"] == expected_scores


def test_undo_bootstrap_restores_previous_tagger_without_numpy(project):
    project.train()
    model_bytes = project.tagger_path.read_bytes()
    expected_status = project.status()["tagger"]
    for _ in range(2):
        assert project.bootstrap(iterations=1)["current"]
    script = "import sys, crf_al; crf_al.Project(sys.argv[1]).undo_bootstrap(); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, project.path], check=True)
    assert project.tagger_path.read_bytes() == model_bytes
    assert project.status()["tagger"] == expected_status
