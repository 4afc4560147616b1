"""End-to-end review sessions, including reloads, concurrent tabs and failures."""

import json
import re

import httpx
import pytest

from crf_al import Tagger
from crf_al.text import Record, Span, make_term_key


def read_stored_spans(project):
    return {record.text: record.spans for record in project.records()}


@pytest.fixture
def small_project(smart_home_dataset, make_project):
    """Four texts, each with several entities."""
    texts = [text for text, spans in smart_home_dataset.gold_spans.items() if len(spans) > 1][:4]
    return make_project(texts, smart_home_dataset.dictionary)


def assert_session_result(download, smart_home_dataset, project):
    """Assert that every review equals the gold spans, and that `download` is a tagger trained on them."""
    stored_spans = read_stored_spans(project)
    assert stored_spans == {text: smart_home_dataset.gold_spans[text] for text in stored_spans}
    tagger = Tagger.load(download.path())
    assert tagger.metadata["reviews"] == len(stored_spans) == 4
    assert project.status()["tagger"]["current"]


def test_session_completes_by_keyboard(small_project, smart_home_dataset, start_server, open_tab, expect):
    tab = open_tab(start_server("review", small_project).url)
    skipped_text = tab.text
    tab.press_keys("s")
    assert tab.text != skipped_text
    tab.press_keys("z")
    assert tab.text == skipped_text
    while text := tab.text:
        while tab.spans:
            tab.press_keys("Escape", "ArrowDown", "x")
        tab.press_keys("Home")
        for span in smart_home_dataset.gold_spans[text]:
            while not tab.selection or tab.selection.start < span.start:
                tab.press_keys("ArrowRight")
            while tab.selection.end < span.end:
                tab.press_keys("Shift+ArrowRight")
            tab.press_keys(str(small_project.labels.index(span.label) + 1))
        tab.press_keys("Enter")
        assert text in read_stored_spans(small_project)
    expect(tab.page.locator("#empty")).to_contain_text("Every text has a review")
    expect(tab.page.locator("#advice")).to_contain_text("You can stop")
    tab.page.keyboard.press("v")
    for view_name in ("search", "audit", "team", "labels", "terms"):
        expect(tab.page.locator(f"#{view_name}-view")).to_be_visible()
        tab.page.keyboard.press("v")
    expect(tab.page.locator("#download")).to_be_visible()
    while tab.page.evaluate("document.activeElement.id") != "download":
        tab.page.keyboard.press("Tab")
    with tab.page.expect_download() as download:
        tab.page.keyboard.press("Enter")
    assert_session_result(download.value, smart_home_dataset, small_project)


def test_session_completes_by_mouse(small_project, smart_home_dataset, start_server, open_tab, expect, browser_context):
    tab = open_tab(start_server("review", small_project).url)
    skipped_text = tab.text
    tab.click_button("Skip")
    while len(read_stored_spans(small_project)) < 4:
        if not tab.text:
            tab.click_button("Bring back 1 skipped")
            expect(tab.page.locator("#text")).to_be_visible()
            assert tab.text == skipped_text
        while tab.spans:
            tab.click_button("Remove")
        for span in smart_home_dataset.gold_spans[tab.text]:
            tab.drag_selection(span.end - 1, span.start)
            tab.page.locator("#palette button", has_text=span.label).click()
        tab.click_button("Accept")
    tab.page.get_by_role("link", name="Get the tagger").first.click()
    with tab.page.expect_download() as download:
        tab.page.get_by_role("link", name="Download the tagger").click()
    assert_session_result(download.value, smart_home_dataset, small_project)

    tab.page.get_by_label("Try it").fill("🎉 <b>dim</b> the lamp in the kitchen")
    expect(tab.page.locator("#tagged mark").last).to_contain_text("kitchenROOM")
    expect(tab.page.locator("#tagged")).to_contain_text("<")
    assert not tab.page.locator("#tagged b").count()
    small_project.rename_label("ROOM", "AREA")
    small_project.train()
    expect(tab.page.locator("#tagged mark").last).to_contain_text("kitchenAREA")
    with browser_context.expect_page() as report:
        tab.page.get_by_role("link", name="Report").click()
    expect(report.value.get_by_role("heading", name="Dictionary coverage")).to_be_visible()


def test_killed_server_loses_no_acknowledged_review(project, start_server, open_tab, expect):
    server = start_server("review", project)
    tab = open_tab(server.url)
    reviewed_texts = []
    for _ in range(3):
        reviewed_texts.append(tab.text)
        tab.press_keys("Enter")
    server.process.kill()
    server.process.wait()
    assert set(read_stored_spans(project)) == set(reviewed_texts)

    tab.press_keys("Home", "3")
    text = tab.text
    spans = tab.spans
    tab.press_keys("Enter")
    expect(tab.page.locator("[data-topic=save]")).to_contain_text("not saved")
    assert (tab.text, tab.spans) == (text, spans)

    start_server("review", project, port=httpx.URL(server.url).port)
    expect(tab.page.locator(".alert")).to_have_count(0)
    expect(tab.page.locator("#notice")).to_contain_text("The server is back. Your review was not saved")
    tab.press_keys("Enter")
    assert [(text[span.start : span.end], span.label) for span in read_stored_spans(project)[text]] == spans
    assert set(read_stored_spans(project)) == {*reviewed_texts, text}
    assert tab.text not in read_stored_spans(project)
    tab.press_keys("z")
    assert (tab.text, tab.spans) == (text, spans)
    assert set(read_stored_spans(project)) == set(reviewed_texts)


@pytest.fixture(scope="module")
def shared_server(smart_home_dataset, make_project, start_module_server):
    project = make_project(smart_home_dataset.corpus_path, smart_home_dataset.dictionary)
    project.import_reviews([Record(text, spans) for text, spans in list(smart_home_dataset.gold_spans.items())[:80]])
    return start_module_server("review", project)


def test_reload_preserves_task_edits_and_undo_stack(shared_server, open_tab):
    tab = open_tab(shared_server.url)
    first_text = tab.text
    tab.press_keys("Enter", "Home", "4")
    state_before_reload = tab.text, tab.spans
    tab.page.reload()
    tab.wait_until_ready()
    assert (tab.text, tab.spans) == state_before_reload
    tab.press_keys("z", "z")
    assert tab.text == first_text
    assert first_text not in read_stored_spans(shared_server.project)


def test_two_tabs_get_distinct_tasks_and_resolve_conflicts(shared_server, open_tab, expect):
    tabs = [open_tab(shared_server.url), open_tab(shared_server.url)]
    reviewed_texts = []
    for tab in tabs * 3:
        assert tabs[0].text != tabs[1].text
        reviewed_texts.append(tab.text)
        tab.press_keys("Enter")
    assert len(set(reviewed_texts)) == 6
    assert set(reviewed_texts) <= set(read_stored_spans(shared_server.project))

    def submit_conflicting_reviews(first_key, second_key):
        for tab, key in zip(tabs, (first_key, second_key), strict=True):
            # After a save, Earlier continues with older reviews. Cancel resets it to the newest one.
            tab.press_keys("b", "s", "b", "Home", key)
        for tab in tabs:
            tab.press_keys("Enter")
        expect(tabs[1].page.locator("[data-topic=conflict]")).to_be_visible()

    def get_stored_label_key():
        first_span = read_stored_spans(shared_server.project)[reviewed_texts[-1]][0]
        return str(shared_server.project.labels.index(first_span.label) + 1)

    tabs[0].press_keys("b", "Home", "1", "Enter")
    submit_conflicting_reviews("2", "3")
    assert get_stored_label_key() == "2"
    tabs[1].click_button("Keep theirs")
    assert get_stored_label_key() == "2"
    submit_conflicting_reviews("4", "5")
    tabs[1].click_button("Save mine instead")
    assert get_stored_label_key() == "5"
    tabs[0].press_keys("z")
    expect(tabs[0].page.locator("[data-topic=save]")).to_contain_text("reviewed again since")
    assert get_stored_label_key() == "5"


def test_duplicated_tab_gets_separate_task(shared_server, open_tab, browser_context, expect):
    tab = open_tab(shared_server.url)
    tab.page.reload()
    tab.wait_until_ready()
    with browser_context.expect_page() as duplicate_page:
        tab.page.evaluate("open(location.href)")
    expect(duplicate_page.value.locator("#text[data-id]")).not_to_have_attribute(
        "data-id", tab.page.locator("#text").get_attribute("data-id")
    )


def test_alternative_key_toggles_span(shared_server, open_tab):
    tab = open_tab(shared_server.url)
    inactive_alternatives = tab.page.locator("#alternatives button[aria-pressed=false]:has(kbd)")
    while not inactive_alternatives.count():
        tab.press_keys("s")
    key, span_text, label = (
        inactive_alternatives.first.locator(selector).text_content() for selector in ("kbd", "bdi", ".tag")
    )
    assert tab.page.locator("#text .disputed-character").count()
    tab.press_keys(key.lower())
    assert (span_text, label) in tab.spans
    tab.press_keys(key.lower())
    assert (span_text, label) not in tab.spans


def test_key_repeat_submits_one_review(shared_server, open_tab):
    tab = open_tab(shared_server.url)
    initial_review_count = len(read_stored_spans(shared_server.project))
    for _ in range(4):
        tab.page.keyboard.down("Enter")
        tab.wait_until_ready()
    assert len(read_stored_spans(shared_server.project)) == initial_review_count + 1


def test_holdout_switch_stores_holdout_review(shared_server, open_tab, expect):
    tab = open_tab(shared_server.url)
    tab.page.get_by_label("Review for the holdout").check()
    expect(tab.page.locator("#destination")).to_contain_text("For the holdout")
    text = tab.text
    tab.press_keys("Enter")
    assert [record.text for record in shared_server.project.records("holdout")] == [text]


def test_terms_view_applies_bulk_decisions(shared_server, open_tab, expect):
    page = open_tab(shared_server.url).page
    page.get_by_role("link", name="Terms").click()
    rows = page.locator("[data-kind=new] tbody tr")

    def read_suggestions():
        terms, labels = (rows.locator(f"td:nth-child({column})").all_text_contents() for column in (2, 3))
        return list(zip(map(make_term_key, terms), labels, strict=True))

    rows.first.click()
    rejected, *accepted = read_suggestions()
    page.get_by_role("button", name="Reject 1 term").click()
    expect(page.locator("#terms-note")).to_have_text("Rejected 1 term.")
    page.get_by_label("Select all: New terms").check()
    page.locator("[data-kind=new]").get_by_role("button", name="Accept").click()
    expect(rows).to_have_count(0)
    dictionary_entries = {
        (make_term_key(entry.term), entry.label) for entry in shared_server.project.dictionary().terms
    }
    assert len(accepted) > 1
    assert dictionary_entries.issuperset(accepted)
    assert rejected not in dictionary_entries


def test_training_failure_is_shown_and_retried(make_project, start_server, open_tab, expect):
    project = make_project([f"lamp number {index}" for index in range(9)], {"lamp": "DEVICE"})
    server = start_server("review", project)
    tab = open_tab(server.url)
    server.wait_until_settled()
    cache_directory = project.path / "cache"
    cache_directory.rename(project.path / "moved")
    cache_directory.touch()
    text = tab.text
    tab.press_keys("Home", "1", "Enter")
    expect(tab.page.locator("[data-topic=training]")).to_contain_text("Training failed")
    assert read_stored_spans(project)[text][0] == Span(0, 4, "DEVICE")
    assert tab.text not in ("", text)
    cache_directory.unlink()
    tab.click_button("Try again")
    expect(tab.page.locator("#activity")).to_have_text("Trained on 1 review")
    expect(tab.page.locator(".alert")).to_have_count(0)


def test_panel_shows_the_f1_of_status_and_evaluate(
    project, smart_home_dataset, start_server, open_tab, expect, run_cli
):
    project.import_reviews(smart_home_dataset.review_records(project.select(50, holdout=True)))
    project.bag_train(2)
    project.import_reviews(smart_home_dataset.review_records(project.select(30)))
    status = project.status()
    page = open_tab(start_server("review", project).url).page
    expect(page.locator("#quality-name")).to_have_text("F1 on the holdout")
    expect(page.locator("#quality")).to_have_text(f"{100 * status['gold']['f1']:.1f}")
    for expected in (
        f"from {status['gold']['entities']} entities",
        f"Estimated F1: {100 * status['estimate']['f1']:.1f}",
    ):
        expect(page.locator("#quality-note")).to_contain_text(expected)
    page.get_by_text("What these figures rest on").click()
    expect(page.locator("#basis")).to_contain_text("twice as many reviews would add under 1.5 points")
    assert not re.search("member|round|agreement", page.locator("aside .padded").first.inner_text(), re.IGNORECASE)
    project.train()
    evaluation = json.loads(run_cli("evaluate", "--project", project.path, "--json").stdout)
    expect(page.locator("#quality")).to_have_text(f"{100 * evaluation['spans']['f1']:.1f}")
