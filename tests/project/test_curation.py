"""Label changes, term suggestions and decisions."""

import json

import pytest

from crf_al import Dictionary, Record, Span
from crf_al.errors import InputError
from crf_al.project import curation

REVIEW = Record("play Jolene in the den", [Span(5, 11, "SONG"), Span(19, 22, "ROOM")], reviewed=True)


def get_reviewed_labels(project):
    return [span.label for record in project.records() for span in record.spans]


def get_unannotated_labels(project):
    return [review.unannotated_labels for review in project.workspace.load_snapshot().get_reviews()]


def test_label_changes_apply_without_rewriting_reviews(project, smart_home_dataset):
    database = project.workspace.database
    project.import_reviews([REVIEW])
    review_rows = database.fetch_rows("SELECT * FROM reviews")
    project.rename_label("song", "TRACK")
    assert get_reviewed_labels(project) == ["TRACK", "ROOM"]
    assert project.import_reviews([REVIEW]).unchanged == 1
    project.weak_label(dictionary=smart_home_dataset.dictionary_path)
    project.merge_labels(["TRACK", "PERSON"], "NAME")
    project.drop_labels("ROOM")
    assert get_reviewed_labels(project) == ["NAME"]
    expected_labels = ["DEVICE", "NAME", "SETTING", "TIME"]
    assert sorted(project.train().labels) == expected_labels
    assert sorted(project.dictionary().labels) == expected_labels
    assert set(project.evaluate(smart_home_dataset.test_path)["spans"]["labels"]) == set(project.labels)
    project.add_labels("ROOM")
    assert get_reviewed_labels(project) == ["NAME", "ROOM"]
    assert project.status()["before_new_labels"] == 0
    assert database.fetch_rows("SELECT * FROM reviews") == review_rows


def test_label_added_after_selection_is_unannotated_in_the_batch(project):
    project.bag_train(2)
    batch = project.select(3)
    project.add_labels("PET")
    project.import_reviews(batch, accept_all=True)
    assert get_unannotated_labels(project) == [{"PET"}] * 3
    project.merge_labels("PET", "PERSON")
    assert get_unannotated_labels(project) == [{"PERSON"}] * 3


def test_invalid_label_change_preserves_labels(project):
    initial_labels = project.labels
    for change_labels in (
        lambda: project.add_labels("PET", "room"),
        lambda: project.add_labels(" "),
        lambda: project.add_labels("A\tB"),
        lambda: project.add_labels(*map(str, range(200))),
        lambda: project.rename_label("ROOM", "SONG"),
        lambda: project.merge_labels("ROOM", "ROOM"),
        lambda: project.merge_labels([], "ROOM"),
        lambda: project.drop_labels("ROOM", "PET"),
        lambda: project.drop_labels(*initial_labels),
    ):
        with pytest.raises(InputError):
            change_labels()
    assert project.labels == initial_labels


def test_add_labels_accepts_zero_width_joiners(project):
    project.add_labels("کتاب\u200cها")
    assert "کتاب\u200cها" in project.labels


def test_suggest_terms_finds_new_and_harmful_terms_and_omits_decided_ones(project, smart_home_dataset):
    gold_spans = smart_home_dataset.gold_spans
    dictionary = Dictionary([*smart_home_dataset.dictionary.terms, ("turn", "DEVICE")])
    project.weak_label(dictionary=dictionary)
    project.import_reviews(smart_home_dataset.review_records([Record(text) for text in list(gold_spans)[:150]]))
    suggestions = {(row["kind"], row["term"], row["label"]): row for row in project.suggest_terms()}
    assert suggestions["harmful", "turn", "DEVICE"]["count"] >= 5
    assert "den" in suggestions["new", "den", "ROOM"]["example"]
    gold_entries = {
        (text[span.start : span.end].lower(), span.label) for text, spans in gold_spans.items() for span in spans
    }
    is_correct = [(term.lower(), label) in gold_entries for kind, term, label in suggestions if kind == "new"]
    assert sum(is_correct) > 0.9 * len(is_correct) > 15

    project.decide_terms(accept=[("den", "room")], reject=[("Turn", "DEVICE"), ("nursery", "ROOM")])
    project.weak_label(dictionary=dictionary)
    active_terms = {entry.term for entry in project.dictionary().terms}
    assert "den" in active_terms
    assert not {"turn", "nursery"} & active_terms
    assert not {"den", "turn", "nursery"} & {row["term"] for row in project.suggest_terms()}


def test_undo_label_change_separates_merged_labels(project, run_cli):
    initial_terms = project.dictionary().terms
    initial_labels = project.labels
    project.import_reviews([REVIEW])
    project.merge_labels(["SONG", "PERSON"], "NAME")
    project.import_reviews([Record("call Maria", [Span(5, 10, "NAME")])])
    project.add_labels("PERSON")
    run_cli("labels", "undo")
    run_cli("labels", "undo")
    assert project.labels == initial_labels
    assert project.dictionary().terms == initial_terms
    assert get_reviewed_labels(project)[:2] == ["SONG", "ROOM"]
    # The second review could not distinguish the merged labels.
    assert get_unannotated_labels(project) == [set(), {"SONG", "PERSON"}]
    assert "no label change" in run_cli("labels", "undo", expect_success=False).stderr
    project.merge_labels(["SONG", "PERSON"], "NAME")


def test_decide_terms_refuses_to_reject_a_term_that_does_not_exist(project):
    for term in ("kitchn", "itchen", "kitche"):
        with pytest.raises(InputError, match="not in the corpus"):
            project.decide_terms(accept=[("shed", "ROOM")], reject=[(term, "ROOM")])
    assert not project.workspace.load_snapshot().term_decisions
    project.train()
    project.decide_terms(reject=[("Turn  ON", "DEVICE"), ("9871 minutes", "TIME")])
    project.decide_terms(reject=[("kitchn", "ROOM")], force=True)
    assert len(project.workspace.load_snapshot().get_rejected_terms()) == 3


def test_decisions_on_patterns_create_no_terms(project):
    initial_dictionary = project.dictionary()
    pattern, *other_patterns = initial_dictionary.patterns
    project.decide_terms(reject=[(pattern.term, pattern.label)])
    assert project.dictionary().patterns == other_patterns
    assert project.workspace.load_snapshot().get_rejected_terms() == []
    project.decide_terms(accept=[(pattern.term, pattern.label)])
    assert project.dictionary().patterns == initial_dictionary.patterns
    project.weak_label(dictionary=Dictionary(patterns=other_patterns))
    with pytest.raises(InputError, match="matched literally"):
        project.decide_terms(accept=[(r"\d+ degrees", "SETTING")])
    assert project.dictionary().terms == initial_dictionary.terms


@pytest.mark.parametrize(("terms_name", "patterns_name"), [("a.jsonl", "a.jsonl"), ("a.tsv", "a.patterns.jsonl")])
def test_export_dictionary_includes_patterns(project, tmp_path, terms_name, patterns_name):
    dictionary = project.dictionary()
    assert project.export("dictionary", tmp_path / terms_name) == len(dictionary)
    exported = Dictionary.load(tmp_path / terms_name, tmp_path / patterns_name)
    assert [entry._replace(location="") for entry in exported.terms] == dictionary.terms
    assert [entry._replace(location="") for entry in exported.patterns] == dictionary.patterns


def test_terms_from_names_the_missing_column(project, run_cli, tmp_path):
    (tmp_path / "verdicts.tsv").write_text("term\tlabel\tverdict\nden\tROOM\taccept\n")
    assert (
        "no rows with the column 'decision'" in run_cli("terms", "--from", "verdicts.tsv", expect_success=False).stderr
    )
    (tmp_path / "unlabeled.tsv").write_text("term\tdecision\nden\taccept\nlamp\treject\n")
    assert "column 'label'" in run_cli("terms", "--from", "unlabeled.tsv", expect_success=False).stderr


def test_terms_undo_withdraws_one_decision_in_all_spellings(project, run_cli):
    initial_terms = project.dictionary().terms
    run_cli("terms", "--accept", "Hot  Tub", "DEVICE", "--keep", "lamp", "DEVICE", "--remove", "Jolene", "SONG")
    run_cli("terms", "--reject", "hot tub", "DEVICE")
    decisions = json.loads(run_cli("terms", "--decisions", "--json").stdout)["decisions"]
    expected = [("hot tub", "rejected"), ("Jolene", "removed"), ("lamp", "kept")]
    assert [(row["term"], row["decision"]) for row in decisions] == expected
    project.rename_label("SONG", "TRACK")
    run_cli("terms", "--undo", "jolene", "TRACK", "--undo", "HOT TUB", "device")
    assert project.list_term_decisions() == [curation.DecidedTerm("lamp", "DEVICE", "kept")]
    assert [entry.term for entry in project.dictionary().terms] == [entry.term for entry in initial_terms]
    assert "no decision on 'Jolene'" in run_cli("terms", "--undo", "Jolene", "TRACK", expect_success=False).stderr
    project.decide_terms(reject=[("Jolene", "TRACK")])
    assert len(project.dictionary().terms) == len(initial_terms) - 1


def test_decide_terms_without_overwrite_returns_opposite_decision(project):
    workspace = project.workspace
    assert curation.decide_terms(workspace, [], [("lamp", "DEVICE")], overwrite=False).change_id
    assert curation.decide_terms(workspace, [], [("lamp", "DEVICE")], overwrite=False) == curation.DecisionResult()
    result = curation.decide_terms(workspace, [("Lamp", "DEVICE"), ("hot tub", "DEVICE")], overwrite=False)
    assert result.conflicts == project.list_term_decisions() == [curation.DecidedTerm("lamp", "DEVICE", "removed")]


def test_suggest_terms_omits_pattern_matches(project):
    texts = ["order part X17 now", "is X17 in stock"]
    project.import_reviews([Record(text, [Span(text.index("X"), text.index("X") + 3, "DEVICE")]) for text in texts])
    assert "X17" in [row["term"] for row in project.suggest_terms()]
    project.weak_label(dictionary=Dictionary(patterns=[(r"X\d+", "DEVICE")]))
    assert "X17" not in [row["term"] for row in project.suggest_terms()]


def test_label_description_follows_rename_and_undo(project, run_cli):
    run_cli("labels", "describe", "song", "A title,\nwithout the artist")
    project.rename_label("SONG", "TRACK")
    assert "TRACK: A title, without the artist" in run_cli("labels").stdout
    project.describe_label("TRACK", "")
    assert project.label_descriptions == {}
    project.undo_label_change()
    assert project.label_descriptions == {"TRACK": "A title, without the artist"}
