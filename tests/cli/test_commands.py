"""The commands, from their arguments to their output."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from crf_al.cli.output import ProgressReporter, format_table
from crf_al.cli.root import get_command_factories


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def connect_database(project):
    return contextlib.closing(sqlite3.connect(project.workspace.database_path))


def dump_database(project):
    with connect_database(project) as connection:
        return list(connection.iterdump())


def test_commands_run_the_active_learning_loop(run_cli, smart_home_dataset):
    dataset = smart_home_dataset
    arguments = [dataset.corpus_path, "--dictionary", dataset.dictionary_path, "--labels", "PET", "--json"]
    coverage = json.loads(run_cli("weak-label", *arguments).stdout)
    assert coverage["frequent"][0]["term"] == "lights"
    assert coverage["labels"]["PET"]["terms"] == 0
    assert run_cli("bag-train", "--n", 10).stdout == ""

    batch = parse_json_lines(run_cli("select", "--m", 50).stdout)
    assert [set(record) for record in batch] == [{"id", "text", "spans", "reviewed", "score"}] * 50
    gold_records = {record["text"]: record for record in parse_json_lines(dataset.answers_path.read_text())}
    reviews = [{"id": record["id"], **gold_records[record["text"]]} for record in batch]
    Path("reviews.jsonl").write_text("".join(json.dumps(review) + "\n" for review in reviews))
    assert "Stored 50 reviews" in run_cli("import", "reviews.jsonl").stderr
    assert len(parse_json_lines(run_cli("export").stdout)) == 50
    assert json.loads(run_cli("status", "--json").stdout)["reviews"] == 50

    assert "Next:" in run_cli("train", "--out", "model.crfal").stderr
    arguments = [dataset.test_path, "--json", "--model", "model.crfal", "--project", "none"]
    report = json.loads(run_cli("evaluate", *arguments).stdout)
    assert report["spans"]["f1"] > report["dictionary"]["spans"]["f1"] + 0.1
    assert "Dictionary F1" in run_cli("evaluate", dataset.test_path).stdout
    assert "Go on" in run_cli("status").stdout

    input_lines = '{"id": 1, "text": "dim the lamp", "user": [2]}\n{"text": ""}\n'
    tagged_record, blank_record = parse_json_lines(run_cli("tag", "-", input=input_lines).stdout)
    assert tagged_record["id"] == 1
    assert tagged_record["user"] == [2]
    assert tagged_record["spans"][0]["text"] == "lamp"
    assert blank_record["spans"] == []
    assert json.loads(run_cli("tag", "-", "--min-score", 1, input="dim the lamp\n").stdout)["spans"] == []
    assert "lights\tDEVICE\n" in run_cli("export", "--what", "dictionary").stdout
    run_cli("import", "--undo")
    assert run_cli("export").stdout == ""
    assert not Path("none").exists()


def test_json_outputs_have_the_released_keys(run_cli, project):
    Path("new.txt").write_text("dim the lamp\n")
    round_keys = "round members phase reviews words scored disputed agreement estimate gold_f1 gold_texts"
    for command, expected_keys in [
        ("bag-train --n 2", f"{round_keys} answered corrected stop advice"),
        ("select --m 3 --out batch.jsonl", "texts holdout out"),
        (
            "import batch.jsonl --accept-all",
            "stored holdout unchanged unconfirmed unannotated change "
            "outdated conflicts unknown_labels uncounted_holdout missing_holdout agreed confirmed",
        ),
        ("import --undo", "undone"),
        ("train", "model labels method reviews"),
        ("tag new.txt --out tagged.jsonl", "records out"),
        ("export --out reviews.jsonl", "what records out"),
        ("report", "out name time status evaluation coverage growth training_words team conflicts"),
        ("labels", "labels"),
        ("terms", "terms"),
        ("bootstrap --iterations 1", "model iterations labels terms current"),
        ("bootstrap --undo", "tagger"),
    ]:
        assert list(json.loads(run_cli(*command.split(), "--json").stdout)) == expected_keys.split()


@pytest.mark.parametrize(
    ("corpus_text", "dictionary_text", "message"),
    [
        (None, "lamp\tDEVICE\n", "corpus.txt"),
        ("", "lamp\tDEVICE\n", "corpus.txt"),
        ("a lamp\n", None, "terms.tsv"),
        ("a lamp\n", "\n", "terms.tsv"),
        ("a lamp\n", "zebra\tANIMAL\n", "matches nothing"),
    ],
)
def test_weak_label_with_invalid_input_creates_no_project(run_cli, corpus_text, dictionary_text, message):
    for file_name, content in (("corpus.txt", corpus_text), ("terms.tsv", dictionary_text)):
        if content is not None:
            Path(file_name).write_text(content)
    assert message in run_cli("weak-label", "corpus.txt", "--dictionary", "terms.tsv", expect_success=False).stderr
    assert not Path("crfal-project").exists()


def test_failed_commands_leave_project_unchanged(run_cli, project):
    initial_dump = dump_database(project)
    Path("terms.tsv").write_text("zebra\tANIMAL\n")
    Path("patterns.tsv").write_text("zebras\tANIMAL\n")
    Path("more.txt").write_text("one more text\n")
    Path("decisions.tsv").write_text("term\tlabel\tdecision\nden\tROOM\taccept\nlamp\tDEVICE\tmaybe\n")
    Path("empty.jsonl").touch()
    for command, message in [
        ("weak-label more.txt --dictionary terms.tsv --patterns patterns.tsv", "matches nothing"),
        ("weak-label --language xx", "no language"),
        ("select", "crfal bag-train"),
        ("tag more.txt", "crfal train"),
        ("evaluate", "crfal train"),
        ("import empty.jsonl", "no records"),
        ("import --undo", "no import"),
        ("tag more.txt --out more.txt", "overwrite the input"),
        ("bag-train --project elsewhere", "crfal weak-label"),
        ("terms --accept cat PET", "crfal labels add"),
        ("terms --from decisions.tsv", "got 'maybe'"),
    ]:
        assert message in run_cli(*command.split(), expect_success=False).stderr
    assert dump_database(project) == initial_dump


@pytest.mark.parametrize("method", ["stacked", "classic"])
@pytest.mark.parametrize("solver", ["minibatch", "crfsuite"])
def test_commands_handle_one_word_corpus(run_cli, method, solver):
    Path("corpus.txt").write_text("lamp\n")
    Path("terms.tsv").write_text("lamp\tDEVICE\n")
    for command in (
        f"weak-label corpus.txt --dictionary terms.tsv --method {method} --solver {solver} --language generic",
        "bag-train --n 2",
        "select --out batch.jsonl",
        "import batch.jsonl --accept-all",
        "bag-train --n 2",
        "terms",
        "train",
    ):
        run_cli(*command.split())
    assert run_cli("select").stdout == ""
    assert json.loads(run_cli("tag", "corpus.txt").stdout)["spans"][0]["label"] == "DEVICE"


def test_labels_and_terms_commands_store_changes(run_cli, project, smart_home_dataset):
    run_cli("import", smart_home_dataset.test_path)
    run_cli("labels", "add", "PET")
    run_cli("labels", "rename", "PET", "ANIMAL")
    run_cli("labels", "merge", "ANIMAL", "PERSON")
    run_cli("--project", project.path, "labels", "drop", "TIME")
    assert run_cli("labels").stdout.split() == ["DEVICE", "PERSON", "ROOM", "SETTING", "SONG"]
    assert "Example" in run_cli("terms").stdout

    run_cli("terms", "--out", "terms.tsv")
    header, accepted_row, rejected_row, *_ = (line.split("\t") for line in Path("terms.tsv").read_text().splitlines())
    accepted_row[header.index("decision")] = "Accept"
    rejected_row[header.index("decision")] = "no"
    Path("terms.tsv").write_text("".join("\t".join(row) + "\n" for row in (header, accepted_row, rejected_row)))
    assert "never stored" in run_cli("terms", "--out", "terms.tsv", expect_success=False).stderr
    assert json.loads(run_cli("terms", "--from", "terms.tsv", "--json").stdout) == {"accepted": 1, "rejected": 1}
    term, label, *_ = accepted_row
    assert f"{term}\t{label}\taccepted" in run_cli("export", "--what", "dictionary").stdout


def test_simulate_matches_a_project_with_the_same_reviews(run_cli, project, smart_home_dataset):
    dataset = smart_home_dataset
    inputs = ["--test", dataset.test_path, "--dictionary", dataset.dictionary_path, "--patterns", dataset.patterns_path]
    options = "--unit sentences --efforts 30 --seeds 1 --n 3 --jobs 1 --plot curves.svg --json".split()
    curves = json.loads(run_cli("simulate", dataset.answers_path, *inputs, *options).stdout)["curves"]
    final_points = curves[1::2]
    assert [(point["strategy"], point["sentences"]) for point in final_points] == [
        ("disagreement", 30),
        ("uncertainty", 30),
        ("random", 30),
    ]
    assert len({point["words"] for point in final_points}) == 3
    assert len(ElementTree.parse("curves.svg").findall(".//{*}polyline")) == 6
    assert list(dataset.gold_spans) == dataset.corpus_path.read_text().splitlines()
    project.bag_train(3)
    project.import_reviews(dataset.review_records(project.select(30)))
    assert project.evaluate(dataset.test_path, project.train())["spans"]["f1"] == final_points[0]["f1"]


def test_status_rejects_newer_project_format(run_cli, project):
    with connect_database(project) as connection:
        connection.executescript(
            """PRAGMA user_version = 99; UPDATE meta SET value = '"9.1"' WHERE key = 'written_by'"""
        )
    assert "crfal 9.1" in run_cli("status", expect_success=False).stderr


def test_status_rejects_corrupt_database(run_cli):
    Path("broken").mkdir()
    Path("broken/project.sqlite").write_text("not a database, though long enough to have a header")
    assert "corrupt" in run_cli("status", "--project", "broken", expect_success=False).stderr


@pytest.mark.parametrize("command", get_command_factories())
def test_help_includes_an_example(run_cli, command):
    _, examples = run_cli(command, "--help").stdout.split("Example")
    assert f"  crfal {command}" in examples


@pytest.mark.parametrize(
    ("arguments", "unneeded_modules"),
    [
        ("--help", {"numpy", "crf_al.formats"}),
        ("status", {"numpy", "crf_al.formats"}),
        ("import --undo", {"numpy"}),
        ("labels add PET", {"numpy"}),
        ("tag -", {"scipy"}),
        ("train", set()),
    ],
)
def test_command_imports_only_required_modules(project, arguments, unneeded_modules):
    project.train()
    command = [sys.executable, "-X", "importtime", "-m", "crf_al", "--project", project.path, *arguments.split()]
    import_log = subprocess.run(command, input="a lamp", capture_output=True, text=True).stderr
    imported_modules = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & {*unneeded_modules, "sklearn", "torch", "konlpy", "rich", "starlette", "jinja2"}


def test_format_table_aligns_numbers_and_wide_characters():
    assert format_table(("Term", "Count", "F1"), [("투수", 1200, 0.5), ("e\u0301", 3, None)]) == [
        "Term  Count    F1",
        "투수  1,200  50.0",
        "e\u0301         3     -",
    ]


def test_progress_reporter_yields_every_item(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    assert list(ProgressReporter(delay_seconds=0).track(range(5), "Counting", 5)) == [0, 1, 2, 3, 4]
    assert "Counting" in capsys.readouterr().err


def test_encoding_applies_only_to_the_main_input(run_cli):
    Path("corpus.txt").write_text("le café est fermé\n", encoding="cp1252")
    Path("terms.tsv").write_text("café\tPLACE\n", encoding="utf-8")
    run_cli("weak-label", "corpus.txt", "--dictionary", "terms.tsv", "--encoding", "cp1252", "--language", "generic")
    exported_lines = run_cli("export", "--what", "dictionary", "--format", "jsonl").stdout
    assert parse_json_lines(exported_lines) == [{"term": "café", "label": "PLACE"}]
