"""Wall time of the rounds and of tagging, through the commands, the library and HTTP. It needs an idle machine.

python benchmarks/speed.py DATA/conll2003 DATA/snips
python benchmarks/speed.py DATA/klue --analyzer mecab
"""

import argparse
import contextlib
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import httpx
from commands import build_command_line, time_call, time_commands
from sets import BenchmarkSet, print_table

from crf_al import Project, Record
from crf_al.formats import read_annotated_records, write_records

FIRST_BATCH_SIZE = 300
LATENCY_TEXT_COUNT = 200
MAX_LATENCY_TEXT_WORDS = 12
HEADER = [
    *["Set", "Words", "First round, s", "Later round, s", "`tag`, s"],
    *["`tag_many`, s", "One text, ms", "HTTP, all, s", "HTTP, one, ms"],
]


class HttpTagger:
    """A client of `crfal serve` with the methods of `Tagger`."""

    def __init__(self, client):
        self._client = client

    def tag(self, text):
        return self._post_json({"text": text})

    def tag_many(self, texts):
        return self._post_json({"texts": texts})

    def _post_json(self, body):
        return self._client.post("/tag", json=body).raise_for_status().json()


@contextlib.contextmanager
def start_server(project_path):
    """Run `crfal serve` on a free local port, and yield an `HttpTagger` for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
    command_line = build_command_line(project_path, "serve", "--port", port)
    server = subprocess.Popen(command_line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    transport = httpx.HTTPTransport(retries=8)  # The retries wait until the server listens.
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=600) as client:
            yield HttpTagger(client)
    finally:
        server.terminate()
        server.wait()


def time_rounds(dataset, analyzer, project_path):
    """Return the seconds of the first round, of a later round, and of tagging the pool with the `tag` command."""
    corpus_path = project_path.with_name("corpus.jsonl")
    batch_path = project_path.with_name("batch.jsonl")
    write_records(map(Record, dataset.pool_texts), corpus_path, "jsonl")
    options = ["--dictionary", dataset.dictionary_path, "--language", dataset.language]
    options += ["--labels", ",".join(dataset.labels)]
    if analyzer:
        options += ["--analyzer", analyzer]
    first_round_seconds = time_commands(
        project_path,
        ["weak-label", corpus_path, *options],
        ["bag-train"],
        ["select", "--m", FIRST_BATCH_SIZE, "--out", batch_path],
        ["train"],
    )
    gold_spans = {record.text: record.spans for record in dataset.pool}
    reviews = [
        replace(record, spans=gold_spans[record.text], reviewed=True) for record in read_annotated_records(batch_path)
    ]
    write_records(reviews, batch_path, "jsonl")
    later_round_seconds = time_commands(
        project_path, ["import", batch_path], ["bag-train"], ["select", "--out", batch_path], ["train"]
    )
    tag_seconds = time_commands(project_path, ["tag", corpus_path, "--out", project_path.with_name("tagged.jsonl")])
    return first_round_seconds, later_round_seconds, tag_seconds


def time_tagger(dataset, tagger):
    """Return the seconds of tagging the pool in one call, and the median milliseconds for one short text."""
    texts = (record.text for record in dataset.evaluation_records)
    short_texts = [text for text in texts if len(text.split()) <= MAX_LATENCY_TEXT_WORDS][:LATENCY_TEXT_COUNT]
    tagger.tag("warm up")
    latency_milliseconds = 1000 * median(time_call(tagger.tag, text) for text in short_texts)
    return time_call(tagger.tag_many, dataset.pool_texts), latency_milliseconds


def measure_speed(dataset, analyzer):
    """Return the set's table row."""
    with tempfile.TemporaryDirectory() as directory:
        project_path = Path(directory, "project")
        timings = list(time_rounds(dataset, analyzer, project_path))
        with start_server(project_path) as http_tagger:
            timings += time_tagger(dataset, Project(project_path).tagger())
            timings += time_tagger(dataset, http_tagger)
    word_count = sum(len(text.split()) for text in dataset.pool_texts)
    return [dataset.name, f"{word_count:,}", *(f"{timing:.2f}" for timing in timings)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--analyzer")
    arguments = parser.parse_args()
    datasets = (BenchmarkSet.load(directory, "test") for directory in arguments.directories)
    print_table(HEADER, (measure_speed(dataset, arguments.analyzer) for dataset in datasets))


if __name__ == "__main__":
    main()
