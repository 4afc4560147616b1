"""Explanations, search, the audit, reviewers, labels, neighbors and concepts on the review page."""

import pytest

from crf_al import Project
from crf_al.text import Record, Span


def find_spans(project, text):
    return next((record.spans for record in project.records() if record.text == text), None)


@pytest.fixture(scope="module")
def reviewed_texts(smart_home_dataset):
    return [text for text, spans in smart_home_dataset.gold_spans.items() if spans][:80]


@pytest.fixture(scope="module")
def corrupted_text(reviewed_texts):
    return next(text for text in reviewed_texts if "kitchen" in text)


@pytest.fixture(scope="module")
def server(smart_home_dataset, make_project, start_module_server, reviewed_texts, corrupted_text):
    """The review of `corrupted_text` lacks the span "kitchen"."""
    project = make_project(smart_home_dataset.corpus_path, smart_home_dataset.dictionary)
    reviews = {text: smart_home_dataset.gold_spans[text] for text in reviewed_texts}
    reviews[corrupted_text] = [span for span in reviews[corrupted_text] if span.label != "ROOM"]
    project.import_reviews([Record(text, spans) for text, spans in reviews.items()], reviewer="first")
    return start_module_server("review", project)


@pytest.fixture
def tab(server, open_tab):
    return open_tab(server.url)


def test_audit_proposes_a_correction_and_omits_saved_reviews(tab, server, corrupted_text, expect):
    view = tab.open_view("Audit")
    row = view.locator("li", has_text='"kitchen" is unmarked')
    row.click()
    expect(tab.page.locator("#reason")).to_contain_text("may be ROOM")
    assert tab.text == corrupted_text
    tab.page.locator("#alternatives button", has_text="kitchen").click()
    tab.press_keys("Enter")
    assert "ROOM" in [span.label for span in find_spans(server.project, corrupted_text)]
    expect(tab.page.locator("#history li").first).to_contain_text("kitchenROOM")
    tab.open_view("Audit")
    expect(row).to_have_count(0)
    expect(view.locator("#audit-note")).to_contain_text("to check")


def test_explanation_shows_the_figures_of_the_library(tab, server, expect):
    tab.page.locator("#history button", has_text="kitchen").first.click()
    tab.wait_until_ready()
    start = tab.text.lower().index("kitchen")
    tab.locate_character(start).click()
    tab.press_keys("h")
    article = tab.page.locator("#explanation article")
    expect(article).to_contain_text("The term “kitchen”: ROOM")
    (expected,) = server.project.explain(tab.text, tab.text[start : start + len("kitchen")], label="ROOM")
    expect(article).to_contain_text(f"score {expected.score:+.2f}")
    expect(article.locator(".for li").first).to_contain_text(expected.contributions[0].feature)
    review_counts = ", ".join(f"{count} {annotation}" for annotation, count in expected.review_counts.items())
    assert "ROOM" in review_counts
    expect(article).to_contain_text(f"In the reviews: {review_counts}")
    tab.press_keys("Escape", "Escape", "h")
    expect(article.nth(len(tab.spans) - 1)).to_be_visible()


def test_search_hits_are_reviewed_in_sequence(tab, server, expect):
    pending_text = tab.text
    tab.page.keyboard.press("/")
    tab.page.keyboard.type("kitchen\n")
    hits = server.project.search("kitchen", limit=100).hits
    expect(tab.page.locator("#search-hits li")).to_have_count(len(hits))
    index = next(index for index, hit in enumerate(hits) if not hit.is_reviewed and hit.text != pending_text)
    tab.page.locator("#search-hits button").nth(index).click()
    tab.wait_until_ready()
    tab.press_keys("Enter")
    assert find_spans(server.project, hits[index].text)
    assert tab.text == hits[index + 1].text
    tab.press_keys("z")
    assert tab.text == hits[index].text
    assert find_spans(server.project, tab.text) is None
    tab.click_button("Close the list")
    assert tab.text == pending_text

    view = tab.open_view("Search")
    view.get_by_label("Regular expression").check()
    view.get_by_label("Words to find").fill("^play")
    view.get_by_label("With the label").select_option("ROOM")
    view.get_by_role("button", name="Find texts").click()
    hits = server.project.search("^play", label="ROOM", limit=100).hits
    expect(view.locator("#search-note")).to_contain_text(f" {len(hits)} text")


def test_second_review_creates_a_conflict_that_is_settled_side_by_side(tab, server, expect):
    tab.page.get_by_label("Your name").fill("second")
    view = tab.open_view("Team")
    expect(view.locator("#reviewer-counts")).to_contain_text("first: ")
    view.locator("#overlap").fill("100")
    view.locator("#overlap").press("Enter")
    view.get_by_role("button", name="Start second reviews").click()
    expect(tab.page.locator("#reason")).to_contain_text("Second reviews")
    text = tab.text
    first_spans = find_spans(server.project, text)
    tab.press_keys("Home", "Shift+ArrowRight", "1")
    second_spans = tab.spans
    tab.press_keys("Enter")
    assert find_spans(server.project, text) == first_spans

    tab.open_view("Team")
    (pair,) = server.project.summarize_reviewers().agreement
    expect(view.locator("#agreement tr", has_text="All")).to_contain_text(f"{100 * pair.total.f1:.1f}")
    versions = view.locator(".version")
    expect(versions).to_have_count(2)
    assert versions.first.bounding_box()["y"] == versions.last.bounding_box()["y"]
    versions.filter(has=tab.page.get_by_role("heading", name="second")).get_by_role("button").click()
    expect(versions).to_have_count(0)
    assert [(text[span.start : span.end], span.label) for span in find_spans(server.project, text)] == second_spans


def test_labels_are_described_renamed_and_removed(tab, server, expect):
    tab.press_keys("Home", str(server.project.labels.index("ROOM") + 1))
    view = tab.open_view("Labels")
    for field_name, value in (("Description of ROOM", "A part of the house"), ("Name of ROOM", "AREA")):
        view.get_by_label(field_name).fill(value)
        view.get_by_label(field_name).press("Enter")
    view.get_by_label("Name of AREA").wait_for()
    view.get_by_label("Remove the label SONG").click()
    expect(view.get_by_label("Name of SONG")).to_have_count(0)
    assert "SONG" not in server.project.labels
    view.get_by_role("button", name="Undo the last change").click()
    expect(view.get_by_label("Name of SONG")).to_be_visible()
    tab.open_view("Review")
    expect(tab.page.locator("#hint")).to_have_text("AREA: A part of the house")


def test_segment_shows_neighbors_and_its_concept_can_be_changed(tmp_path, start_server, open_tab, expect):
    terminology_path = tmp_path / "terms.tsv"
    terminology_path.write_text("term\tlabel\tid\ncold\tDISEASE\tD1\nchronic lung disease\tDISEASE\tD2\n")
    sentences = [f"On day {index} the patient still had a cold and stayed at home." for index in range(30)]
    project = Project(tmp_path / "project")
    project.weak_label([" ".join(sentences)], terminology_path)
    tab = open_tab(start_server("review", project).url)
    text = tab.text
    index = sentences.index(text)
    expected = [" ".join(sentences[max(0, index - 2) : index]), " ".join(sentences[index + 1 : index + 3])]
    expect(tab.page.locator(".neighbor")).to_have_text(expected)
    tab.press_keys("ArrowDown")
    expect(tab.page.locator("#concept")).to_contain_text("cold (D1)")
    tab.press_keys("k")
    tab.page.keyboard.type("lung")
    expect(tab.page.locator("#concept-list")).to_contain_text("D2")
    tab.press_keys("Enter", "Enter", "b", "ArrowDown")
    expect(tab.page.locator("#concept")).to_contain_text("Concept: chronic lung disease (D2)")
    expect(tab.page.locator(".neighbor")).to_have_text(expected)
    assert [span.concept_id for record in project.records() for span in record.spans] == ["D2"]


def test_project_without_a_dictionary_learns_from_the_first_review(tmp_path, start_server, open_tab, expect):
    project = Project(tmp_path / "project")
    project.weak_label([f"lamp number {index} is on" for index in range(12)], labels=["DEVICE", "ROOM"])
    tab = open_tab(start_server("review", project).url)
    expect(tab.page.locator("#reason")).to_contain_text("Nothing is pre-annotated")
    text = tab.text
    tab.press_keys("Home", "1", "Enter")
    assert find_spans(project, text) == [Span(0, 4, "DEVICE")]
    expect(tab.page.locator("#activity")).to_have_text("Trained on 1 review")
    assert tab.text not in ("", text)


def test_disputed_text_is_found_and_a_conflict_is_edited(make_project, start_server, open_tab, expect):
    texts = ["dim the lamp", "open the garage", "play some jazz"]
    rules = {"rules": lambda texts: [[("lamp", "ROOM")] for _ in texts]}
    project = make_project(texts, {"lamp": "DEVICE", "garage": "ROOM"}, predictions=rules)
    project.import_reviews([Record(texts[1], [Span(9, 15, "ROOM")])], reviewer="first")
    project.import_reviews([Record(texts[1], [])], reviewer="second")
    tab = open_tab(start_server("review", project).url)
    view = tab.open_view("Search")
    view.get_by_label("Label sources disagree").check()
    view.get_by_role("button", name="Find texts").click()
    expect(view.locator("#search-hits li")).to_have_count(1)
    expect(view.locator("#search-hits li")).to_contain_text("dim the lamp")

    tab.open_view("Team").get_by_role("button", name="Combine them in the editor").click()
    expect(tab.page.locator("#reason")).to_contain_text("Conflicts")
    tab.press_keys("Home", "1", "Enter")
    assert find_spans(project, texts[1]) == [Span(0, 4, "DEVICE"), Span(9, 15, "ROOM")]
    assert not project.list_conflicts()
