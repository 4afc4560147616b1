"""PU bootstrapping: accuracy, speed relative to one CRF training, and memory on a large corpus.

python benchmarks/bootstrap.py DATA --split test     # every set in the directory DATA, or one set
python benchmarks/bootstrap.py DATA/ecommerce --split test --expand dep
python benchmarks/bootstrap.py DATA/conll2003 --speed
python benchmarks/bootstrap.py DATA/ecommerce --size
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

from commands import measure_command, time_call
from sets import BenchmarkSet
from synthetic import TextGenerator, describe_vocabulary

from crf_al import Project
from crf_al.cli.output import format_table
from crf_al.config.solvers import AdagradConfig
from crf_al.formats import read_annotated_records
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.weights import PartialLabels, TrainingData
from crf_al.pipeline import convert_to_token_spans
from crf_al.project.training import build_learner
from crf_al.schemas import EXPANSIONS
from crf_al.sentences import MAX_SEGMENT_CHARACTERS
from crf_al.text import make_term_key

MAX_LABEL_COLUMNS = 6
DESCRIPTION_LENGTHS = range(500, 970)


def create_project(dataset, directory, texts):
    project = Project(Path(directory, "project"))
    project.weak_label(texts, dataset.load_dictionary(include_patterns=True), language=dataset.language, jobs=1)
    return project


def measure_accuracy(dataset, directory, expansion):
    """Print the ablation table and the precision of the learned terms. Return the token macro F1 of each method."""
    evaluation_texts = {record.text for record in dataset.evaluation_records}
    # The pool excludes the records that a project splits into sentences, but bootstrapping can use them.
    long_records = [
        record
        for record in read_annotated_records(dataset.directory / "train.jsonl")
        if len(record.text) > MAX_SEGMENT_CHARACTERS and record.text not in evaluation_texts
    ]
    records = [*dataset.pool, *long_records]
    project = create_project(dataset, directory, [record.text for record in records])
    report = project.compare(dataset.evaluation_records, expand=expansion)
    labels = report["labels"] if len(report["labels"]) <= MAX_LABEL_COLUMNS else []
    rows = (
        [row["method"], *(row["f1"][label] for label in labels), row["macro_f1"], row["span_f1"], row["terms"]]
        for row in report["rows"]
    )
    print(f"\n{dataset.name}", *format_table(("Method", *labels, "Macro F1", "Span F1", "Learned"), rows), sep="\n")

    gold_label_counts = defaultdict(Counter)
    for record in records:
        for span in record.spans:
            gold_label_counts[make_term_key(record.text[span.start : span.end])][span.label] += 1
    majority_labels = {key: max(counts, key=counts.get) for key, counts in gold_label_counts.items()}
    terms = project.bootstrap(expand=expansion)["terms"]
    correct_count = sum(majority_labels.get(make_term_key(term["term"])) == term["label"] for term in terms)
    print(f"{correct_count} of {len(terms)} learned terms are gold spans with that majority label.", flush=True)
    return {row["method"]: row["macro_f1"] for row in report["rows"]}


def measure_speed(dataset, directory):
    """Print the time of the whole command, and that of the solver alone on gold tags and a prebuilt matrix."""
    project = create_project(dataset, directory, dataset.pool_texts)
    bootstrap_seconds = measure_command(project.path, "bootstrap").seconds
    pipeline = build_learner(project.workspace).corpus.pipeline
    batch = pipeline.prepare_texts(dataset.pool_texts)
    table = pipeline.extract_features(batch)
    gold_spans = [[span for span in record.spans if span.label in pipeline.labels] for record in dataset.pool]
    tags = convert_to_token_spans(batch.tokens, gold_spans, pipeline.labels).to_tags(len(batch.tokens))
    labels = PartialLabels.from_tags(tags, pipeline.constraints.tag_count)
    data = TrainingData(table.build_matrix(table.keys), labels, pipeline.constraints)
    solver_seconds = time_call(AdagradSolver(AdagradConfig()).fit_weights, data)
    print(
        f"{dataset.name}: bootstrap {bootstrap_seconds:.1f} s, one minibatch training {solver_seconds:.1f} s, "
        f"ratio {bootstrap_seconds / solver_seconds:.1f}"
    )


def measure_size(dataset, directory, text_count):
    """Print the time and memory of `bootstrap` on `text_count` synthetic product descriptions."""
    texts = TextGenerator(dataset.pool_texts).generate_texts(text_count, DESCRIPTION_LENGTHS)
    print(f"{dataset.name}: {describe_vocabulary(dataset.pool_texts)}")
    print(f"{text_count:,} descriptions: {describe_vocabulary(texts)}", flush=True)
    corpus_path = Path(directory, "corpus.txt")
    corpus_path.write_text("\n".join(texts), encoding="utf-8")
    del texts
    options = ["--dictionary", dataset.dictionary_path, "--language", dataset.language]
    if dataset.patterns_path:
        options += ["--patterns", dataset.patterns_path]
    project_path = Path(directory, "project")
    measure_command(project_path, "weak-label", corpus_path, *options)
    measurement = measure_command(project_path, "bootstrap", "--json")
    report = json.loads(measurement.stdout)
    print(
        f"bootstrap: {measurement.seconds:.0f} s, {measurement.peak_gigabytes:.2f} GB, "
        f"{len(report['terms']):,} terms in {len(report['iterations'])} iterations"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a benchmark set, or a directory of them")
    parser.add_argument("--split", choices=("dev", "test"), default="dev")
    parser.add_argument("--expand", choices=EXPANSIONS, default="nouns")
    parser.add_argument("--speed", action="store_true", help="time bootstrap and one minibatch training")
    parser.add_argument("--size", type=int, nargs="?", const=24_000, help="bootstrap this many descriptions")
    arguments = parser.parse_args()
    training_paths = sorted([*arguments.data.glob("train.jsonl"), *arguments.data.glob("*/train.jsonl")])
    if not training_paths:
        parser.error(f"{arguments.data} contains no train.jsonl.")
    split = "test" if arguments.speed or arguments.size else arguments.split
    dataset_scores = []
    for training_path in training_paths:
        dataset = BenchmarkSet.load(training_path.parent, split)
        with tempfile.TemporaryDirectory() as directory:
            if arguments.speed:
                measure_speed(dataset, directory)
            elif arguments.size:
                measure_size(dataset, directory, arguments.size)
            else:
                dataset_scores.append(measure_accuracy(dataset, directory, arguments.expand))
    if len(dataset_scores) > 1:
        rows = ([method, mean(scores[method] for scores in dataset_scores)] for method in dataset_scores[0])
        print("\nmean", *format_table(("Method", "Macro F1"), rows), sep="\n")


if __name__ == "__main__":
    main()
