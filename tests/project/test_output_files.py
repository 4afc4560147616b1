"""Which existing files a command replaces, and projects that cannot be written."""

import gc
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from crf_al import Project, Record, Span
from crf_al.errors import StateError

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored_formats" / "version_1" / "stacked"


@pytest.fixture
def trained_project(project, run_cli):
    Path("new.txt").write_text("dim the lamp in the kitchen\nplay Jolene\n")
    project.train("model.crfal")
    return project


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)


def get_format_version(project):
    with closing(sqlite3.connect(f"file:{project.workspace.database_path}?mode=ro", uri=True)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize(
    "command",
    [
        "tag new.txt --out out.jsonl",
        "tag new.txt --model model.crfal --project none --out out.jsonl",
        "tag new.txt --model model.crfal --project none --out out.conll",
        "select --holdout --m 3 --out out.jsonl",
        "export --what dictionary --out out.tsv",
        "terms --min-count 1 --out out.tsv",
        "report --out out.html",
    ],
)
def test_rerun_replaces_only_unedited_output(trained_project, run_cli, command):
    trained_project.import_reviews([Record("drain the samovar", [Span(10, 17, "DEVICE")])])  # A term to suggest.
    arguments = command.split()
    output_path = Path(arguments[-1])
    run_cli(*arguments)
    run_cli(*arguments)
    *kept_lines, _ = output_path.read_text().rstrip().splitlines(keepends=True)
    output_path.write_text("".join(kept_lines))
    assert "edited" in run_cli(*arguments, expect_success=False).stderr
    assert output_path.read_text() == "".join(kept_lines)
    run_cli(*arguments, "--force")
    assert output_path.read_text() != "".join(kept_lines)


def test_output_does_not_replace_other_files(trained_project, run_cli, smart_home_dataset):
    shutil.copy(smart_home_dataset.test_path, "gold.jsonl")
    run_cli("import", "gold.jsonl")
    run_cli("export", "--out", "reviews.jsonl")
    run_cli("tag", "new.txt", "--out", "locked.jsonl")
    Path("locked.jsonl").chmod(0o444)
    for path in map(Path, ["gold.jsonl", "reviews.jsonl", "locked.jsonl", "model.crfal", trained_project.tagger_path]):
        content = path.read_bytes()
        for command in ("tag new.txt", "select --holdout", "export --what holdout", "report"):
            assert "Choose another name" in run_cli(*command.split(), "--out", path, expect_success=False).stderr
        assert path.read_bytes() == content
    run_cli("train", "--out", "gold.jsonl", expect_success=False)
    run_cli("train", "--out", "model.crfal")


def test_select_does_not_replace_another_projects_edited_batch(project, run_cli):
    shutil.copytree(project.path, "other")
    run_cli("select", "--holdout", "--out", "batch.jsonl")
    Path("batch.jsonl").write_text(Path("batch.jsonl").read_text().replace("false", "true"))
    arguments = ["select", "--holdout", "--out", "batch.jsonl"]
    assert "never imported" in run_cli(*arguments, "--project", "other", expect_success=False).stderr
    run_cli("import", "batch.jsonl")
    run_cli(*arguments)


def test_output_protection_survives_moving_the_directory(run_cli, tmp_path, monkeypatch):
    Path("before").mkdir()
    monkeypatch.chdir("before")
    Path("corpus.txt").write_text("a lamp\n")
    Path("terms.tsv").write_text("lamp\tDEVICE\n")
    run_cli("weak-label", "corpus.txt", "--dictionary", "terms.tsv", "--language", "generic")
    run_cli("export", "--what", "weak", "--out", "weak.conll")
    monkeypatch.chdir((tmp_path / "before").rename(tmp_path / "after"))
    run_cli("export", "--what", "weak", "--out", "weak.conll")
    run_cli("export", "--what", "weak", "--out", "corpus.txt", expect_success=False)


def test_tag_without_project_or_receipt_uses_the_marks_in_the_file(trained_project, run_cli):
    arguments = ["tag", "new.txt", "--model", "model.crfal", "--project", "none"]
    predictions = run_cli(*arguments).stdout
    Path("unedited.jsonl").write_text(predictions)
    Path("edited.jsonl").write_text(predictions.replace("false", "true", 1))
    run_cli(*arguments, "--out", "unedited.jsonl")
    run_cli(*arguments, "--out", "edited.jsonl", expect_success=False)


def test_failed_select_opens_no_batch(project, run_cli):
    Path("file").touch()
    project.select(2, holdout=True)
    run_cli("select", "--holdout", "--out", "file/batch.jsonl", expect_success=False)
    assert project.status()["open_batch"] == 2


@pytest.mark.parametrize("format_version", [1, 2])
def test_read_only_project_supports_reading_commands(run_cli, smart_home_dataset, tmp_path, format_version):
    project_path = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "crfal-project")
    if format_version == 2:
        run_cli("labels")
        gc.collect()  # Closes the connection, which removes the write-ahead log.
    make_read_only(project_path)
    initial_tree = read_tree(project_path)
    Path("new.txt").write_text("dim the lamp\n")
    for command in (
        "status",
        "tag new.txt --model crfal-project/tagger.crfal --out tagged.conll",
        "export --out reviews.jsonl",
        "export --what weak --out weak.conll",
        "evaluate",
        "report",
    ):
        run_cli(*command.split())
    assert Project(project_path).workspace.load_snapshot().get_reserved_indices()
    with pytest.raises(StateError, match="is read-only"):
        Project(project_path).add_labels("BIRD")
    assert read_tree(project_path) == initial_tree


def test_format_1_project_is_migrated_when_opened(tmp_path):
    project = Project(shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "project"))
    assert get_format_version(project) == 1
    snapshot = project.workspace.load_snapshot()
    assert get_format_version(project) == 2
    holdout_indices = {review.text_index for review in snapshot.get_reviews() if review.is_holdout}
    assert set() < holdout_indices <= set(snapshot.get_reserved_indices())
