"""`crfal report`, end to end."""

import json
from pathlib import Path

from crf_al.text import Record, Span

HTML_LABEL = '<img src=x onerror="alert(1)">'


def run_report(run_cli, *arguments):
    report_data = json.loads(run_cli("report", "--json", *arguments).stdout)
    return report_data, Path(report_data["out"]).read_text("utf-8")


def test_report_renders_new_project(project, run_cli):
    report_data, html = run_report(run_cli)
    assert report_data["evaluation"] is None
    assert report_data["coverage"]["matches"] > 0
    assert "No round has run yet" in html
    assert "need gold texts" in html


def test_report_prefers_gold_then_holdout_then_estimate(project, smart_home_dataset, run_cli):
    for _ in range(2):
        project.bag_train(4)
        project.import_reviews(smart_home_dataset.review_records(project.select(40)))
    project.bag_train(4)
    report_data, html = run_report(run_cli)
    assert f"{100 * report_data['status']['estimate']['f1']:.1f}" in html
    assert html.count("<svg") == 2
    assert "Reviews and corrections per round" in html

    project.import_reviews(smart_home_dataset.review_records(project.select(30, holdout=True)))
    report_data, _ = run_report(run_cli)
    assert (report_data["evaluation"]["source"], report_data["evaluation"]["texts"]) == ("the holdout", 30)
    assert not project.tagger_path.exists()

    project.train()
    report_data, html = run_report(run_cli, smart_home_dataset.test_path, "--out", "gold.html")
    assert report_data["evaluation"]["spans"] == project.evaluate(smart_home_dataset.test_path)["spans"]
    for expected in (f"{100 * report_data['evaluation']['spans']['f1']:.1f}", "Confusion", "Wrong boundary"):
        assert expected in html


def test_report_lists_dictionary_growth_steps(project, run_cli):
    initial_term_count = len(project.dictionary().terms)
    project.decide_terms([("treadmill", "DEVICE")], [("kitchen", "ROOM")])
    project.bootstrap(iterations=2, min_count=1)
    bootstrapped_term_count = len(project.dictionary().terms)
    project.undo_bootstrap()
    report_data, _ = run_report(run_cli)
    growth = report_data["growth"]
    term_counts = [step["user"] + step["accepted"] + step["learnt"] for step in growth]
    assert (growth[1]["user"], growth[1]["accepted"]) == (initial_term_count - 1, 1)
    assert bootstrapped_term_count > initial_term_count
    assert term_counts[0] == initial_term_count
    assert term_counts[-2:] == [bootstrapped_term_count, initial_term_count]


def test_report_is_self_contained_and_escapes_markup(make_project, run_cli, browser_context):
    text = f"{HTML_LABEL} </style><script>alert(1)</script> lamp"
    project = make_project([text, "a lamp"], {"lamp": HTML_LABEL}, dev=[Record(text, [Span(0, 4, HTML_LABEL)])])
    report_data, _ = run_report(run_cli, "--project", project.path)
    assert report_data["evaluation"]["source"] == "the dev set"
    page = browser_context.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("report.html").resolve().as_uri())
    assert requests == [page.url]
    assert not page.locator("img, script").count()
    assert "</style><script>" in page.inner_text("body")


def test_report_never_overwrites_input_or_store(project, smart_home_dataset, run_cli):
    Path("gold.jsonl").write_bytes(smart_home_dataset.test_path.read_bytes())
    assert "would overwrite" in run_cli("report", "gold.jsonl", "--out", "gold.jsonl", expect_success=False).output
    assert "store" in run_cli("report", "--out", project.workspace.database_path, expect_success=False).output
