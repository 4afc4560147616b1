"""Pretrained encoders: F1 by review effort, bootstrapping, and speed. "none" is the default method.

python benchmarks/encoder.py DATA/conll2003 DATA/snips --encoders none FacebookAI/roberta-base --split test --light
python benchmarks/encoder.py DATA/ecommerce --encoders none FacebookAI/roberta-base --split test --bootstrap
python benchmarks/encoder.py DATA/conll2003 --encoders none FacebookAI/roberta-base --speed
"""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import mean

from accuracy import REPORTED_EFFORTS, ROUND_EFFORTS, limit_efforts
from commands import time_commands
from sets import BenchmarkSet

from crf_al import Project, Record
from crf_al.encoders.token_vectors import resolve_encoder
from crf_al.formats import write_records


def ingest_pool(project, dataset, encoder, *, include_patterns=False):
    dictionary = dataset.load_dictionary(include_patterns=include_patterns)
    project.weak_label(
        dataset.pool_texts, dictionary, labels=dataset.labels, language=dataset.language, encoder=encoder
    )


def import_gold_reviews(project, dataset, effort):
    """Review selected texts with their gold spans until `effort` is reached, and return the effort spent."""
    gold_spans = {record.text: record.spans for record in dataset.pool}
    mean_word_count = mean(len(text.split()) for text in gold_spans)
    spent_effort = 0
    reviews = []
    for record in project.select(4 * math.ceil(effort)):
        if spent_effort < effort:
            reviews.append(replace(record, spans=gold_spans[record.text], reviewed=True))
            spent_effort += len(record.text.split()) / mean_word_count
    project.import_reviews(reviews)
    return spent_effort


def measure_accuracy(project, dataset, encoder, arguments):
    """Return the exact-span F1 at each reported effort."""

    def train_and_score(light=False):
        report = project.evaluate(dataset.evaluation_records, project.train(light=light))
        return f"{100 * report['spans']['f1']:.1f}"

    ingest_pool(project, dataset, encoder)
    spent_effort = 0
    results = {}
    for effort in (0, *limit_efforts(dataset, ROUND_EFFORTS, arguments.up_to)):
        while spent_effort < effort:
            project.bag_train(10)
            spent_effort += import_gold_reviews(project, dataset, effort - spent_effort)
        if effort in REPORTED_EFFORTS:
            results[effort] = train_and_score()
    if arguments.light and encoder != "none":
        results["light"] = train_and_score(light=True)
    return results


def measure_bootstrapping(project, dataset, encoder):
    """Return the token macro F1 of each classifier, with the set's patterns and no reviews."""
    ingest_pool(project, dataset, encoder, include_patterns=True)
    results = {}
    for classifier in ("linear",) if encoder == "none" else ("linear", "bilstm"):
        project.bootstrap(classifier=classifier)
        results[classifier] = f"{100 * project.evaluate(dataset.evaluation_records)['tokens']['macro_f1']:.1f}"
    return results


def measure_speed(project, dataset, encoder):
    """Return the timings of whole commands, including start-up but not the encoder's download."""
    corpus_path = project.path.with_name("corpus.jsonl")
    new_texts_path = project.path.with_name("new.jsonl")
    # A repeated text is encoded only once, which would inflate the throughput.
    new_texts = list(dict.fromkeys(record.text for record in dataset.evaluation_records))
    word_count = sum(len(text.split()) for text in new_texts)
    write_records(map(Record, dataset.pool_texts), corpus_path, "jsonl")
    write_records(map(Record, new_texts), new_texts_path, "jsonl")
    encoder_spec = encoder if encoder == "none" else resolve_encoder(encoder)
    options = ["--dictionary", dataset.dictionary_path, "--language", dataset.language]
    options += ["--labels", ",".join(dataset.labels), "--encoder", encoder_spec]
    round_commands = [["bag-train"], ["select"]]
    tag_command = ["tag", new_texts_path, "--out", project.path.with_name("tagged.jsonl")]

    results = {"first batch s": time_commands(project.path, ["weak-label", corpus_path, *options], *round_commands)}
    import_gold_reviews(project, dataset, effort=100)
    results["later round s"] = time_commands(project.path, *round_commands)
    results["train s"] = time_commands(project.path, ["train"])
    results["tag words/s"] = word_count / time_commands(project.path, tag_command)
    if encoder != "none":
        results["train --light s"] = time_commands(project.path, ["train", "--light"])
        results["light words/s"] = word_count / time_commands(project.path, tag_command)
    return {name: f"{value:.1f}" if value < 100 else f"{value:,.0f}" for name, value in results.items()}


def run_benchmark(dataset, encoder, arguments):
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory, "project"))
        if arguments.bootstrap:
            return measure_bootstrapping(project, dataset, encoder)
        if arguments.speed:
            return measure_speed(project, dataset, encoder)
        return measure_accuracy(project, dataset, encoder, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", help="the directories of benchmark sets")
    parser.add_argument("--encoders", nargs="+", required=True, metavar="NAME")
    parser.add_argument("--split", choices=("dev", "test"), default="dev")
    parser.add_argument("--up-to", type=int, default=300, help="the largest effort")
    parser.add_argument("--light", action="store_true", help="also score the light tagger, at the largest effort")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--bootstrap", action="store_true", help="score bootstrapping, without reviews")
    modes.add_argument("--speed", action="store_true", help="time the commands, which needs an idle machine")
    arguments = parser.parse_args()
    for directory in arguments.directories:
        if not (directory / "train.jsonl").exists():
            parser.error(f"{directory} contains no train.jsonl.")
    for directory in arguments.directories:
        dataset = BenchmarkSet.load(directory, arguments.split)
        for encoder in arguments.encoders:
            cells = [f"{name}: {value}" for name, value in run_benchmark(dataset, encoder, arguments).items()]
            print(dataset.name, encoder, *cells, sep="\t", flush=True)


if __name__ == "__main__":
    main()
