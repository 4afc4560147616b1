"""Kills weak-label, import, bag-train and train at random moments, and checks that no data is lost.

python benchmarks/kill.py --kills 200
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from commands import build_command_line

from crf_al import Project, Record, Tagger
from crf_al.formats import read_annotated_records, write_records

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent.parent / "examples" / "smart-home"
INPUT_NAME = "new.jsonl"
MODEL_NAME = "model.crfal"
COMMAND_ARGUMENTS = {
    "weak-label": [INPUT_NAME],
    "import": [INPUT_NAME],
    "bag-train": ["--n", 4],
    "train": ["--out", MODEL_NAME],
}


class CrashTest:
    """A project in `directory`, with the reviews and the text count that it must contain."""

    def __init__(self, directory, rng):
        self._directory = directory
        self._project_path = directory / "project"
        self._rng = rng
        self._serial_numbers = itertools.count()
        self._gold_records = list(read_annotated_records(EXAMPLE_DIRECTORY / "answers.jsonl"))
        dictionary_path = EXAMPLE_DIRECTORY / "dictionary.tsv"
        self._run_command(["weak-label", EXAMPLE_DIRECTORY / "corpus.txt", "--dictionary", dictionary_path])
        self._run_command(["train", "--out", MODEL_NAME])
        self.reviewed_spans = {}
        self._text_count = Project(self._project_path).status()["texts"]

    def _run_command(self, arguments, timeout_seconds=None):
        """Run a command, kill its process group after `timeout_seconds`, and return whether it had completed."""
        with subprocess.Popen(
            build_command_line(self._project_path, *arguments),
            cwd=self._directory,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout_seconds)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            stderr = process.stderr.read().decode()
        assert process.returncode in (0, -signal.SIGKILL), stderr
        return process.returncode == 0

    def run_trial(self, command, timeout_seconds=None):
        """Run `command` on new input and verify the project. Return its seconds, or None if it was killed."""
        # The serial number makes each text new.
        new_records = [
            Record(f"{record.text} {next(self._serial_numbers)}", record.spans, reviewed=True)
            for record in self._rng.sample(self._gold_records, 10)
        ]
        write_records(new_records, self._directory / INPUT_NAME, "jsonl")
        start_time = time.perf_counter()
        has_completed = self._run_command([command, *COMMAND_ARGUMENTS[command]], timeout_seconds)
        seconds = time.perf_counter() - start_time
        self._verify_project(command, new_records, has_completed)
        return seconds if has_completed else None

    def _verify_project(self, command, new_records, has_completed):
        """Assert that the command made all of its changes or, only if it was killed, none."""
        project = Project(self._project_path)
        assert project.workspace.database.fetch_value("PRAGMA integrity_check") == "ok"

        expected_spans = dict(self.reviewed_spans)
        if command == "import":
            expected_spans |= {record.text: record.spans for record in new_records}
        reviewed_spans = {record.text: record.spans for record in project.records("reviewed")}
        if has_completed or reviewed_spans != self.reviewed_spans:
            assert reviewed_spans == expected_spans, f"{command} lost reviews or stored only some"

        added_count = len(new_records) if command == "weak-label" else 0
        text_count = project.status()["texts"]
        if has_completed or text_count != self._text_count:
            assert text_count == self._text_count + added_count, f"{command} lost texts or stored only some"

        for tagger in (project.tagger(), Tagger.load(self._directory / MODEL_NAME)):
            assert tagger.tag("turn on the kitchen lights")
        self.reviewed_spans = reviewed_spans
        self._text_count = text_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    kill_counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        crash_test = CrashTest(Path(directory), rng)
        expected_seconds = {command: crash_test.run_trial(command) for command in COMMAND_ARGUMENTS}
        while kill_counts.total() < arguments.kills:
            command = min(COMMAND_ARGUMENTS, key=kill_counts.__getitem__)
            # Commands write near their end, so the mode of the timeout is the expected duration.
            seconds = crash_test.run_trial(command, expected_seconds[command] * rng.triangular(0, 1.1, 1))
            if seconds is None:
                kill_counts[command] += 1
                expected_seconds[command] *= 1.02  # Commands slow down as the project grows.
            else:
                expected_seconds[command] = seconds
        for command in COMMAND_ARGUMENTS:
            crash_test.run_trial(command)
    review_count = len(crash_test.reviewed_spans)
    print(f"{kill_counts.total()} kills {dict(kill_counts)}: all {review_count} reviews and both models are intact.")


if __name__ == "__main__":
    main()
