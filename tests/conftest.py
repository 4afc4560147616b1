"""Hooks and fixtures shared by the whole test suite."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from crf_al import Dictionary, Project
from crf_al.cli import root
from crf_al.formats import read_annotated_records
from crf_al.project.training import build_learner

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"


def pytest_sessionfinish(session):
    """Fail the run if a test was skipped in CI, where every optional dependency is installed."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("Tests may not skip in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def user_cache_directory(tmp_path_factory):
    """Keep the receipts of output files out of the user's cache. Downloaded models stay where they are."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache_directory / "huggingface")))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
        yield


class ExampleDataset:
    """The files of one directory under examples/. `gold_spans` maps each corpus text to its correct spans."""

    def __init__(self, name):
        self.directory = EXAMPLES_DIRECTORY / name
        self.corpus_path = self.directory / "corpus.txt"
        self.dictionary_path = self.directory / "dictionary.tsv"
        self.answers_path = self.directory / "answers.jsonl"
        self.test_path = self.directory / "test.jsonl"
        patterns_path = self.directory / "patterns.tsv"
        self.patterns_path = patterns_path if patterns_path.exists() else None
        self.gold_spans = {record.text: record.spans for record in read_annotated_records(self.answers_path)}

    @property
    def dictionary(self):
        return Dictionary.load(self.dictionary_path, self.patterns_path)

    def review_records(self, batch):
        """Return the records of `batch` with their gold spans, marked as reviewed."""
        return [replace(record, spans=self.gold_spans[record.text], reviewed=True) for record in batch]


@pytest.fixture(scope="session")
def smart_home_dataset():
    return ExampleDataset("smart-home")


@pytest.fixture(scope="session")
def baseball_dataset():
    return ExampleDataset("baseball")


@pytest.fixture(scope="session")
def electronics_dataset():
    return ExampleDataset("electronics")


@pytest.fixture(scope="session")
def template_project_path(smart_home_dataset, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("template") / "project")
    project.weak_label(smart_home_dataset.corpus_path, smart_home_dataset.dictionary)
    build_learner(project.workspace).train_tagger()  # Fills the cache, so that each copy trains quickly.
    return project.path


@pytest.fixture
def project(template_project_path, tmp_path):
    """A project of the smart-home dataset on which only `weak_label` has run."""
    return Project(shutil.copytree(template_project_path, tmp_path / "crfal-project"))


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs a command in-process, in the parent directory of `project`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CRFAL_PROJECT", raising=False)

    def run_command(*arguments, expect_success=True, input=None):
        result = CliRunner().invoke(root.crfal, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert (result.exit_code == 0) == expect_success, result.output
        return result

    return run_command
