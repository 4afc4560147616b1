"""Fixtures on one default `bootstrap` run on the electronics dataset."""

import shutil

import pytest

from crf_al import Project


@pytest.fixture(scope="session")
def bootstrap_template_path(tmp_path_factory):
    return tmp_path_factory.mktemp("bootstrapped") / "project"


@pytest.fixture(scope="session")
def bootstrap_report(bootstrap_template_path, electronics_dataset):
    project = Project(bootstrap_template_path)
    project.weak_label(electronics_dataset.corpus_path, electronics_dataset.dictionary)
    return project.bootstrap()


@pytest.fixture
def bootstrapped_project(bootstrap_template_path, bootstrap_report, tmp_path):
    """A copy of the project that produced `bootstrap_report`, at the default project path of `run_cli`."""
    return Project(shutil.copytree(bootstrap_template_path, tmp_path / "crfal-project"))
