"""`compare` through the library and the command line."""

import json
from unittest import mock
from xml.etree import ElementTree

import pytest

from crf_al.bootstrap import compounds

THRESHOLDS_ROW = "Plain with the same thresholds"
METHOD_NAMES = ["Dictionary", "Plain", THRESHOLDS_ROW, "PU", "PU+Dep", "PU+Iter", "PU+Dep+Iter", "Paper", "CRF"]


@pytest.fixture
def missing_parser(monkeypatch):
    """The row "Paper" then uses noun sequences, which take far less time than a parse."""
    monkeypatch.setattr(compounds, "SPACY_MODEL", "no_such_model")


@pytest.mark.usefixtures("missing_parser")
def test_compare_rows_equal_separate_runs(
    bootstrapped_project, bootstrap_report, electronics_dataset, run_cli, tmp_path
):
    project = bootstrapped_project
    test_path = electronics_dataset.test_path
    revision = project.workspace.load_snapshot().revision
    comparison = json.loads(run_cli("compare", test_path, "--plot", "recall.svg", "--json").stdout)
    assert project.workspace.load_snapshot().revision == revision

    rows = {row["method"]: row for row in comparison["rows"]}
    assert list(rows) == METHOD_NAMES
    assert rows["PU+Iter"]["macro_f1"] > max(rows["Plain"]["macro_f1"], rows["Dictionary"]["macro_f1"]) + 0.05
    assert rows["PU+Dep+Iter"]["macro_f1"] == project.evaluate(test_path)["tokens"]["macro_f1"]
    assert rows["PU+Dep+Iter"]["terms"] == len(bootstrap_report["terms"])
    assert list(comparison["recall"]) == ["Plain+Dep", "PU+Dep"]
    assert len(comparison["recall"]["PU+Dep"]) == len(bootstrap_report["iterations"])
    assert set(comparison["labels"]) <= set(ElementTree.parse(tmp_path / "recall.svg").getroot().itertext())

    assert rows[THRESHOLDS_ROW]["macro_f1"] > rows["Plain"]["macro_f1"]
    assert rows[THRESHOLDS_ROW]["f1"] != rows["PU"]["f1"]

    paper_report = project.bootstrap(method="paper")
    assert rows["Paper"]["macro_f1"] == project.evaluate(test_path)["tokens"]["macro_f1"]
    assert rows["Paper"]["terms"] == len(paper_report["terms"])

    project.undo_bootstrap()
    seed_report = project.evaluate(test_path, project.train())
    assert rows["Dictionary"]["macro_f1"] == seed_report["dictionary"]["tokens"]["macro_f1"]
    assert rows["CRF"]["span_f1"] == seed_report["spans"]["f1"]


def test_compare_parses_corpus_once(bootstrapped_project, electronics_dataset):
    pytest.importorskip(compounds.SPACY_MODEL, reason="This test needs the spacy extra and its English model.")
    with mock.patch.object(compounds, "link_parsed_compounds", wraps=compounds.link_parsed_compounds) as parser_spy:
        comparison = bootstrapped_project.compare(electronics_dataset.test_path, expand="dep", iterations=2)
    assert [row["method"] for row in comparison["rows"]] == METHOD_NAMES
    assert parser_spy.call_count == 1


@pytest.mark.usefixtures("missing_parser")
def test_compare_on_holdout_without_expansion_omits_dep_rows(bootstrapped_project, electronics_dataset, run_cli):
    assert "no holdout" in run_cli("compare", expect_success=False).output
    holdout = bootstrapped_project.select(20, holdout=True)
    bootstrapped_project.import_reviews(electronics_dataset.review_records(holdout))
    _, *table_rows = run_cli("compare", "--expand", "none", "--iterations", 1).stdout.splitlines()
    assert [row.split("  ")[0] for row in table_rows] == [name for name in METHOD_NAMES if "Dep" not in name]


def test_compare_with_paper_method_omits_repeated_rows(bootstrapped_project, electronics_dataset):
    comparison = bootstrapped_project.compare(
        electronics_dataset.test_path, method="paper", expand="none", iterations=1
    )
    assert [row["method"] for row in comparison["rows"]] == ["Dictionary", "Plain", "PU", "PU+Iter", "CRF"]


def test_compare_rejects_plot_that_is_not_svg(bootstrapped_project, electronics_dataset, run_cli):
    result = run_cli("compare", electronics_dataset.test_path, "--plot", "recall.png", expect_success=False)
    assert "recall.svg" in result.output
