"""Measure the review page's latency during retraining, and the delay until a review affects the task queue.

    python benchmarks/review_latency.py DATA

DATA is a directory with train.jsonl and dictionary.tsv. The gold spans are submitted as reviews, in real Chromium.
It needs the dev extra and an idle machine.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from playwright.sync_api import Page, sync_playwright

from crf_al import Dictionary, Project
from crf_al.formats import read_annotated_records
from crf_al.sentences import MAX_SEGMENT_CHARACTERS
from crf_al.text import Record, Span

GoldSpans = dict[str, list[Span]]
POLL_INTERVAL_SECONDS = 0.05
SERVER_TIMEOUT_SECONDS = 60
FIRST_TASK_TIMEOUT_SECONDS = 600
IDLE_SUBMISSION_COUNT = 10
# Latency is measured in the page, from the key event's timestamp until the frame with the next text is painted.
INSTRUMENTATION_SCRIPT = """async () => {
    const { getCurrentAnnotation } = await import("./review_session.js");
    const editorElement = document.getElementById("text");
    let keyDownTime, resolveLatency;
    addEventListener("keydown", (event) => (keyDownTime = event.timeStamp), true);
    new MutationObserver(([mutation]) => {
        if (mutation.oldValue === editorElement.dataset.id) return;
        requestAnimationFrame(() => setTimeout(() => resolveLatency(performance.now() - keyDownTime)));
    }).observe(editorElement, { attributeFilter: ["data-id"], attributeOldValue: true });
    window.getCurrentText = () => getCurrentAnnotation().task.text;
    window.prepareSubmission = (spans) => {
        getCurrentAnnotation().spans = spans;
        window.latencyPromise = new Promise((resolve) => (resolveLatency = resolve));
    };
}"""


@dataclass(frozen=True, kw_only=True)
class Submission:
    key_press_time: float
    latency_milliseconds: float
    review_count: int
    """The number of reviews in the project, including this one."""


@dataclass(frozen=True, kw_only=True)
class StateSample:
    sample_time: float
    is_training: bool
    trained_review_count: int
    """The number of reviews that the task queue's committee was trained on, or -1 before the first round."""


@contextlib.contextmanager
def run_review_server(project: Project) -> Iterator[str]:
    """Run `crfal review` and yield its URL."""
    command = [sys.executable, "-m", "crf_al", "review", "--project", str(project.path), "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@contextlib.contextmanager
def sample_server_state(url: str) -> Iterator[list[StateSample]]:
    """Yield a list to which a background thread appends the server's state."""
    samples = [StateSample(sample_time=0, is_training=True, trained_review_count=-1)]
    stop_event = threading.Event()

    def poll_state() -> None:
        with httpx.Client(trust_env=False, timeout=SERVER_TIMEOUT_SECONDS) as client:
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                state = client.post(f"{url}/api/state", json={"tab": "benchmark", "holding": []}).json()
                if state["failure"]:
                    raise RuntimeError(state["failure"])
                sample = StateSample(
                    sample_time=time.perf_counter(),
                    is_training=state["training"],
                    trained_review_count=state["round"]["reviews"] if state["round"] else -1,
                )
                samples.append(sample)

    thread = threading.Thread(target=poll_state)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def submit_gold_review(page: Page, gold_spans: GoldSpans, review_count: int) -> Submission:
    spans = gold_spans[page.evaluate("getCurrentText()")]
    page.evaluate("(spans) => prepareSubmission(spans)", [span._asdict() for span in spans])
    key_press_time = time.perf_counter()
    page.keyboard.press("Enter")
    latency = page.evaluate("latencyPromise")
    return Submission(key_press_time=key_press_time, latency_milliseconds=latency, review_count=review_count)


def wait_for_queue_update(submission: Submission, samples: Sequence[StateSample]) -> float:
    """Return the seconds from `submission` until the task queue came from a committee trained on it."""
    while samples[-1].trained_review_count < submission.review_count:
        if time.perf_counter() - samples[-1].sample_time > SERVER_TIMEOUT_SECONDS:
            sys.exit("The server stopped training.")
        time.sleep(POLL_INTERVAL_SECONDS)
    first_sample = next(sample for sample in samples if sample.trained_review_count >= submission.review_count)
    return first_sample.sample_time - submission.key_press_time


def overlaps_training(submission: Submission, samples: Sequence[StateSample]) -> bool:
    """Return whether the server was training both at the key press and when the next text was painted."""
    paint_time = submission.key_press_time + submission.latency_milliseconds / 1000
    sample_before = next(sample for sample in reversed(samples) if sample.sample_time <= submission.key_press_time)
    is_training_after = next((sample.is_training for sample in samples if sample.sample_time >= paint_time), False)
    return sample_before.is_training and is_training_after


def summarize_values(values: Sequence[float]) -> dict[str, float]:
    if not values:
        return {"count": 0}
    median, p95, maximum = np.percentile(values, [50, 95, 100]).round(2).tolist()
    return {"count": len(values), "median": median, "p95": p95, "max": maximum}


def measure_latency(
    project: Project, gold_spans: GoldSpans, submission_count: int, pause_seconds: float
) -> dict[str, Any]:
    review_count = project.status()["reviews"]
    start_time = time.perf_counter()
    with run_review_server(project) as url, sample_server_state(url) as samples, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.goto(url)
        page.locator("#text[data-id]").wait_for(timeout=1000 * FIRST_TASK_TIMEOUT_SECONDS)
        first_text_seconds = time.perf_counter() - start_time
        page.evaluate(INSTRUMENTATION_SCRIPT)

        submissions = []
        for _ in range(submission_count):
            time.sleep(pause_seconds)
            review_count += 1
            submissions.append(submit_gold_review(page, gold_spans, review_count))
        busy_queue_delays = [wait_for_queue_update(submission, samples) for submission in submissions]

        idle_queue_delays = []
        for _ in range(IDLE_SUBMISSION_COUNT):
            review_count += 1
            submission = submit_gold_review(page, gold_spans, review_count)
            idle_queue_delays.append(wait_for_queue_update(submission, samples))

    training_latencies = [
        submission.latency_milliseconds for submission in submissions if overlaps_training(submission, samples)
    ]
    return {
        "seconds_to_first_text": round(first_text_seconds, 2),
        "ms_to_next_text_while_retraining": summarize_values(training_latencies),
        "ms_to_next_text": summarize_values([submission.latency_milliseconds for submission in submissions]),
        "seconds_to_queue_while_retraining": summarize_values(busy_queue_delays),
        "seconds_to_queue_from_idle": summarize_values(idle_queue_delays),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--answers", type=int, default=200, help="number of reviews to submit (default: 200)")
    parser.add_argument("--pause", type=float, default=0.3, help="seconds between submissions (default: 0.3)")
    parser.add_argument("--reviewed", type=int, default=0, help="number of reviews to import first (default: 0)")
    parser.add_argument("--language", default="en")
    options = parser.parse_args()

    gold_spans = {
        record.text: record.spans or []
        for record in read_annotated_records(options.data / "train.jsonl")
        if len(record.text) <= MAX_SEGMENT_CHARACTERS
    }
    patterns_path = options.data / "patterns.tsv"
    dictionary = Dictionary.load(options.data / "dictionary.tsv", patterns_path if patterns_path.exists() else None)
    labels = sorted({span.label for spans in gold_spans.values() for span in spans})
    with tempfile.TemporaryDirectory() as project_directory:
        project = Project(project_directory)
        project.weak_label(list(gold_spans), dictionary, labels=labels, language=options.language)
        if options.reviewed:
            initial_texts = list(gold_spans)[: options.reviewed]
            project.import_reviews([Record(text, gold_spans[text]) for text in initial_texts])
        measurements = measure_latency(project, gold_spans, options.answers, options.pause)
    print(json.dumps({"data": options.data.name, **measurements}, indent=2))


if __name__ == "__main__":
    main()
