"""Fixtures that start real servers and drive them with Chromium or, with CRFAL_TEST_BROWSER=firefox, Firefox."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from crf_al import Dictionary, Project

TIMEOUT_SECONDS = 90
POLL_INTERVAL_SECONDS = 0.03
STARTUP_JSON_LINE_COUNT = 4
HANDLE_OFFSET_PIXELS = 3
# Playwright's own polling backs off, and its delays add up over hundreds of key presses.
WAIT_UNTIL_READY_SCRIPT = """async (timeoutSeconds) => {
    const deadline = Date.now() + 1000 * timeoutSeconds;
    while (Date.now() < deadline) {
        const hasContent = [...document.querySelectorAll("#text[data-id], #empty a")].some((node) => node.offsetParent);
        if (hasContent && document.body.ariaBusy !== "true") return true;
        await new Promise((resolve) => setTimeout(resolve, 10));
    }
    return false;
}"""
READ_SPANS_SCRIPT = """(marks) => marks.map((mark) => [
    [...mark.querySelectorAll("[data-start]")].map((cell) => cell.textContent).join(""),
    mark.querySelector(".tag").textContent,
])"""


class CharacterRange(NamedTuple):
    start: int
    end: int


class ServerProcess:
    """`crfal review` or `crfal serve` in a subprocess, with an HTTP client for it."""

    def __init__(self, command, project, *options, port=0):
        review_options = ["--no-browser", "--n", "4"] if command == "review" else []
        arguments = [command, "--project", project.path, "--port", port, "--json", *review_options, *options]
        self.project = project
        self.stderr_file = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "crf_al", *map(str, arguments)], stdout=subprocess.PIPE, stderr=self.stderr_file
        )
        startup_json = b"".join(self.process.stdout.readline() for _ in range(STARTUP_JSON_LINE_COUNT))
        assert startup_json, self.stop()
        startup_info = json.loads(startup_json)
        self.url = startup_info["url"]
        self.token = startup_info["token"]
        self.http = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)

    def post_api(self, route_name, tab="a", status=200, **body):
        """POST `body` to /api/`route_name`, assert the `status` code, and return the response's JSON."""
        response = self.http.post(f"/api/{route_name}", content=json.dumps({"tab": tab, **body}))
        assert response.status_code == status, response.text
        return response.json()

    def get_state(self):
        return self.post_api("state", holding=[])

    def wait_for_task(self, tab="a", **body):
        return wait_until(lambda: self.post_api("next", tab, **body)["card"])

    def submit_review(self, task, spans=None, tab="a", **body):
        """Submit `spans` as the review of `task`, or its pre-annotation if `spans` is None."""
        json_spans = task["spans"] if spans is None else [span._asdict() for span in spans]
        body.setdefault("labels", self.project.labels)
        return self.post_api("answer", tab, card=task, spans=json_spans, **body)

    def wait_until_settled(self):
        """Return the state once the task queue reflects every stored review."""
        return wait_until(lambda: (state := self.get_state())["settled"] and state)

    def list_child_pids(self):
        process_table = subprocess.run(["ps", "-A", "-o", "ppid=,pid="], capture_output=True, check=True).stdout
        rows = (map(int, line.split()) for line in process_table.splitlines())
        return [pid for parent_pid, pid in rows if parent_pid == self.process.pid]

    def read_stderr(self):
        self.stderr_file.seek(0)
        return self.stderr_file.read()

    def stop(self):
        """Terminate the server and return its standard error."""
        self.process.terminate()
        self.process.wait(TIMEOUT_SECONDS)
        return self.read_stderr()

    def close(self):
        stderr = self.stop()
        for resource in (self.http, self.stderr_file, self.process.stdout):
            resource.close()
        assert "Traceback" not in stderr, stderr


class ReviewTab:
    """A page object for one browser tab of the review page."""

    def __init__(self, page):
        self.page = page

    def wait_until_ready(self):
        """Wait until the last action has finished and the page shows a text or reports that none is left."""
        assert self.page.evaluate(WAIT_UNTIL_READY_SCRIPT, TIMEOUT_SECONDS), "The page never became ready."

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_ready()

    def click_button(self, name):
        self.page.get_by_role("button", name=name).first.click()
        self.wait_until_ready()

    def open_view(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()
        return self.page.locator(f"#{name.lower()}-view")

    @property
    def text(self):
        return "".join(self.page.locator("#text:visible [data-start]").all_text_contents())

    @property
    def spans(self):
        """The `(text, label)` of each displayed span."""
        return list(map(tuple, self.page.locator("#text mark").evaluate_all(READ_SPANS_SCRIPT)))

    @property
    def selection(self):
        """The highlighted CharacterRange, or None."""
        selected_cells = self.page.locator("#text .in-selection")
        offsets = selected_cells.evaluate_all("(cells) => cells.map((cell) => Number(cell.dataset.start))")
        return CharacterRange(offsets[0], offsets[-1] + 1) if offsets else None

    def locate_character(self, offset):
        return self.page.locator(f'#text [data-start="{offset}"]')

    def drag_selection(self, start_offset, end_offset):
        self._drag_pointer(self.locate_character(start_offset), end_offset)

    def drag_handle(self, edge, end_offset):
        """Drag the handle at a span's `edge`, "start" or "end". It has zero width and is drawn outside the span."""
        x_offset = HANDLE_OFFSET_PIXELS if edge == "end" else -HANDLE_OFFSET_PIXELS
        self._drag_pointer(self.page.locator(f".handle.{edge}"), end_offset, x_offset)

    def reopen_review(self, substring):
        self.page.locator("#history button", has_text=substring).click()
        self.wait_until_ready()

    def _drag_pointer(self, source_locator, end_offset, x_offset=0):
        self._move_pointer(source_locator, x_offset)
        self.page.mouse.down()
        self._move_pointer(self.locate_character(end_offset))
        self.page.mouse.up()

    def _move_pointer(self, locator, x_offset=0):
        box = locator.bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2 + x_offset, box["y"] + box["height"] / 2)


def wait_until(condition):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_SECONDS} seconds."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


@pytest.fixture(name="wait_until", scope="session")
def provide_wait_until():
    return wait_until


@pytest.fixture(scope="session")
def make_project(tmp_path_factory):
    """Return a function that creates a weak-labeled project from texts and a Dictionary or a term-to-label dict."""

    def create_project(texts, terms, **settings):
        project = Project(tmp_path_factory.mktemp("web") / "project")
        dictionary = terms if isinstance(terms, Dictionary) else Dictionary(terms)
        project.weak_label(texts, dictionary, **settings)
        return project

    return create_project


def provide_server_factory():
    """Yield a function that starts a ServerProcess, and close every such process at teardown."""
    with contextlib.ExitStack() as exit_stack:
        yield lambda *args, **kwargs: exit_stack.enter_context(contextlib.closing(ServerProcess(*args, **kwargs)))


start_server = pytest.fixture(provide_server_factory, name="start_server")
start_module_server = pytest.fixture(provide_server_factory, name="start_module_server", scope="module")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Browser tests need the dev extra.")
    executable_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
        if os.environ.get("CRFAL_TEST_BROWSER") == "firefox":
            # This channel drives an unpatched Firefox through WebDriver BiDi. Firefox 153 works with Playwright 1.61.
            firefox_path = shutil.which("firefox") or shutil.which("firefox-esr")
            yield driver.firefox.launch(channel="moz-firefox", executable_path=firefox_path)
            return
        if not executable_path and not Path(driver.chromium.executable_path).exists():
            pytest.skip("Browser tests need Chromium on PATH.")
        yield driver.chromium.launch(executable_path=executable_path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def require_chromium(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Only Chromium's driver sends click counts and input method events.")


@pytest.fixture
def browser_context(browser):
    """A browser context in which a script error or a Content Security Policy violation fails the test."""
    errors = []

    def record_policy_violation(console_message):
        if "Content Security Policy" in console_message.text:
            errors.append(console_message.text)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on("console", record_policy_violation)
        yield context
    assert not errors


@pytest.fixture
def open_tab(browser_context):
    def open_review_tab(url):
        tab = ReviewTab(browser_context.new_page())
        tab.page.goto(url)
        tab.wait_until_ready()
        return tab

    return open_review_tab


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect
