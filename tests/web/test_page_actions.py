"""Each action of the review page applies to what is on screen, and happens once."""

import pytest

from crf_al.text import Record, Span

REVIEWED_TEXTS = [f"note {index:02} about the lamp" for index in range(55)]
LONG_TEXTS = [f"Report {index} says that the lamp " + "and the old ceiling fan " * 36 + "work" for index in range(30)]


@pytest.fixture(scope="module")
def server(make_project, start_module_server):
    """Every unreviewed text has about 900 characters, and the reviews contradict the entry "note"."""
    terms = {"lamp": "DEVICE", "fan": "DEVICE", "note": "SONG"}
    project = make_project([*REVIEWED_TEXTS, *LONG_TEXTS], terms, labels=[f"kind_{index}" for index in range(37)])
    project.import_reviews([Record(text, [Span(18, 22, "DEVICE")]) for text in REVIEWED_TEXTS])
    return start_module_server("review", project)


@pytest.fixture
def tab(server, open_tab):
    return open_tab(server.url)


def read_stored_spans(server):
    return {record.text: record.spans for record in server.project.records()}


def test_earlier_continues_after_a_saved_review_and_past_one_page(tab, expect):
    tab.press_keys(*"bbbb")
    assert tab.text == REVIEWED_TEXTS[-4]
    tab.press_keys("End", "ArrowLeft", "1", "Enter", "b")
    assert tab.text == REVIEWED_TEXTS[-5]
    tab.reopen_review(REVIEWED_TEXTS[-50][:7])
    tab.press_keys("b")
    assert tab.text == REVIEWED_TEXTS[-51]


@pytest.mark.parametrize("viewport", [(1280, 720), (1024, 768), (768, 600)])
def test_next_long_text_starts_at_its_top_with_fixed_controls(tab, expect, viewport):
    tab.page.set_viewport_size(dict(zip(("width", "height"), viewport, strict=True)))
    accept_box = tab.page.locator("#accept").bounding_box()
    tab.press_keys("End")
    assert tab.page.locator("#text-scroller").evaluate("(element) => element.scrollTop") > 0
    for selector in ("#palette button:first-child", "#accept"):
        expect(tab.page.locator(selector)).to_be_in_viewport(ratio=1)
    tab.click_button("Accept")
    expect(tab.locate_character(0)).to_be_in_viewport(ratio=1)
    assert tab.page.locator("#accept").bounding_box() == accept_box
    assert tab.page.locator("header").bounding_box()["height"] < 60


def test_undo_applies_to_the_text_on_screen_and_can_be_redone(tab, server, expect):
    notice = tab.page.locator("#notice")
    text = tab.text
    tab.press_keys("Home", "3", "Control+z")
    expect(notice).to_have_text("Undid the edit of “Report”.")
    tab.press_keys("Control+Shift+Z")
    assert tab.spans[0][0] == "Report"
    tab.press_keys("Enter")
    tab.reopen_review("note 30")
    tab.press_keys("z")
    expect(notice).to_contain_text("nothing to undo")
    assert text in read_stored_spans(server)
    tab.press_keys("s", "Control+z")
    expect(notice).to_contain_text(f"Undid your review of “{text[:20]}")
    assert text not in read_stored_spans(server)
    tab.press_keys("Control+Shift+Z")
    assert read_stored_spans(server)[text][0][:2] == (0, 6)


def test_destination_of_the_text_on_screen_is_shown(tab, server, expect):
    checkbox = tab.page.get_by_label("Review for the holdout")
    text = tab.text
    tab.press_keys("Home", "1")
    checkbox.check()
    expect(tab.page.locator("#holdout-note")).to_contain_text("on screen is for training")
    expect(tab.page.locator("#destination")).to_have_text("For training")
    tab.wait_until_ready()
    tab.press_keys("Enter")
    assert text in read_stored_spans(server)
    expect(tab.page.locator("#destination")).to_have_text("For the holdout")
    tab.press_keys("Enter")
    expect(tab.page.locator("#history li").first).to_contain_text("Holdout")
    assert tab.page.locator("#history li").first.bounding_box()["height"] < 120
    checkbox.uncheck()
    expect(tab.page.locator("#destination")).to_have_text("For training")
    tab.press_keys("z")
    expect(tab.page.locator("#holdout-note")).to_contain_text("on screen is for the holdout")


@pytest.mark.usefixtures("require_chromium")
def test_double_click_skips_or_cancels_once(tab, server):
    skipped_count = server.get_state()["skipped"]
    for keys in ([], ["b"]):
        tab.press_keys(*keys)
        tab.page.locator("#skip").dblclick(delay=150)
        tab.wait_until_ready()
        assert server.get_state()["skipped"] == skipped_count + 1


def test_enter_after_an_edit_accepts_despite_a_focused_button(tab, server):
    text = tab.text
    tab.page.locator("#skip").focus()
    tab.press_keys("Home", "1", "Enter")
    assert text in read_stored_spans(server)
    tab.page.locator("#history button", has_text="note 40").focus()
    tab.press_keys("Enter", "End", "x", "Enter")
    assert read_stored_spans(server)[REVIEWED_TEXTS[40]] == []


def test_slow_save_shows_a_waiting_indicator(tab, expect):
    held_routes = []
    tab.page.route("**/api/answer", lambda route: held_routes.append(route))
    tab.page.keyboard.press("Enter")
    expect(tab.page.locator("#waiting")).to_be_visible()
    held_routes[0].continue_()
    expect(tab.page.locator("#waiting")).to_be_hidden()


def test_key_list_has_a_close_button(tab, expect):
    tab.press_keys("?")
    expect(tab.page.locator("#help")).to_be_visible()
    tab.click_button("Close")
    expect(tab.page.locator("#help")).to_be_hidden()


def test_failed_suggestion_request_is_not_reported_as_no_suggestions(tab, expect):
    tab.page.route("**/api/terms", lambda route: route.fulfill(status=503, json={"error": "Out of memory."}))
    tab.open_view("Terms")
    expect(tab.page.locator("[data-topic=terms]")).to_contain_text("Out of memory")
    expect(tab.page.locator("#terms-note")).to_be_empty()


def test_term_decisions_detect_conflicts_and_can_be_taken_back(tab, server, expect):
    def list_decisions():
        return [(item.term, item.decision) for item in server.project.list_term_decisions()]

    view = tab.open_view("Terms")
    view.get_by_label("note, SONG").check()
    tab.open_view("Review")
    server.project.add_labels("COLOR")
    expect(tab.page.locator("#palette")).to_contain_text("COLOR")
    tab.open_view("Terms")
    expect(view.locator("#suggest")).to_be_enabled()
    expect(view.get_by_label("note, SONG")).to_be_checked()

    server.post_api("decide", accept=True, terms=[{"term": "note", "label": "SONG"}])
    expect(view.get_by_role("button", name="Keep 1 term")).to_be_visible()
    view.get_by_role("button", name="Remove 1 term").dblclick()
    expect(tab.page.locator("[data-topic=term-conflict]")).to_contain_text("“note” was kept")
    assert list_decisions() == [("note", "kept")]
    tab.page.get_by_role("button", name="Save mine instead").click()
    expect(view.locator("[data-kind=decided]")).to_contain_text("removed")
    assert list_decisions() == [("note", "removed")]

    view.get_by_label("Select all: Decisions").check()
    view.get_by_role("button", name="Take back 1 term").click()
    expect(view.locator("[data-kind=harmful]").get_by_label("note, SONG")).to_be_visible()
    assert list_decisions() == []


def test_train_again_after_a_term_decision_keeps_the_bootstrap_tagger(project, start_server, open_tab, expect):
    project.bootstrap(iterations=1)
    project.decide_terms(reject=[("kitchen", "ROOM")])
    view = open_tab(start_server("review", project).url).open_view("Tagger")
    view.get_by_role("button", name="Train again").click()
    expect(view.locator("#tagger-note")).to_contain_text("bootstrapped from the dictionary, and is up to date")
    assert project.status()["tagger"]["method"] == "bootstrap"


def test_key_before_the_hashchange_event_applies_to_the_requested_view(tab):
    tab.open_view("Team").wait_for()
    tab.page.evaluate("""() => {
        location.hash = "review";
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Home", code: "Home", bubbles: true }));
    }""")
    tab.wait_until_ready()
    assert tab.selection
