"""F1 by review effort with other systems' predictions as label sources, and with learned terms.

python benchmarks/sources.py predictions DATA/*_sources --split test
python benchmarks/sources.py bootstrap DATA/SET... --split test     `train` alone, and after `bootstrap`

A set's predictions are the files of its directory sources/.
"""

import argparse
import math
import random
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

from accuracy import ROUND_EFFORTS
from sets import BenchmarkSet, print_table

from crf_al import Project, Record
from crf_al.evaluation import compute_span_scores
from crf_al.formats import read_annotated_records

REPORTED_EFFORTS = (0, 100, 300)
RANDOM_SPAN_RATE = 0.1


def score_project(project, dataset):
    predictions = project.train().tag_many(record.text for record in dataset.evaluation_records)
    return 100 * compute_span_scores([record.spans for record in dataset.evaluation_records], predictions)["f1"]


def create_project(directory, dataset, seed, predictions=()):
    project = Project(directory)
    project.weak_label(
        dataset.pool_texts, dataset.load_dictionary(), predictions=predictions, labels=dataset.labels, seed=seed
    )
    return project


def compute_curve(dataset, seed, predictions):
    """Return the F1 at each of REPORTED_EFFORTS."""
    gold_spans = {record.text: record.spans for record in dataset.pool}
    mean_word_count = mean(len(text.split()) for text in gold_spans)
    with tempfile.TemporaryDirectory() as directory:
        project = create_project(directory, dataset, seed, predictions)
        scores = [score_project(project, dataset)]
        spent_effort = 0
        for effort in (effort for effort in ROUND_EFFORTS if effort <= max(REPORTED_EFFORTS)):
            while spent_effort < effort:
                project.bag_train()
                reviews = []
                for record in project.select(4 * math.ceil(effort - spent_effort)):
                    if spent_effort < effort:
                        reviews.append(Record(record.text, gold_spans[record.text]))
                        spent_effort += len(record.text.split()) / mean_word_count
                project.import_reviews(reviews)
            if effort in REPORTED_EFFORTS:
                scores.append(score_project(project, dataset))
    return scores


def score_majority_vote(dataset, paths):
    """Return the F1 of a tagger that is trained on each text's most voted, non-overlapping spans, as if reviewed."""
    votes = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as directory:
        project = create_project(directory, dataset, 0)
        for records in (project.records("weak"), *map(read_annotated_records, paths)):
            for record in records:
                votes[record.text].update(span._replace(score=None) for span in record.spans)
        reviews = []
        for text in dataset.pool_texts:
            spans = []
            for span in sorted(votes[text], key=lambda span: (-votes[text][span], span.start - span.end)):
                if not any(map(span.overlaps_span, spans)):
                    spans.append(span)
            reviews.append(Record(text, spans))
        project.import_reviews(reviews)
        return score_project(project, dataset)


def iter_prediction_rows(dataset, seeds):
    paths = sorted((dataset.directory / "sources").iterdir())
    sources = {path.name: path for path in paths}
    labels = dataset.labels

    def predict_random_spans(texts):
        rng = random.Random(0)
        text_words = (re.finditer(r"\S+", text) for text in texts)
        return [
            [(*word.span(), rng.choice(labels)) for word in words if rng.random() < RANDOM_SPAN_RATE]
            for words in text_words
        ]

    variants = {
        "None": {},
        "All": sources,
        "All, and random spans": sources | {"random": predict_random_spans},
        "All, the first three times": sources | {"copy": paths[0], "second copy": paths[0]},
    }
    for name, predictions in variants.items():
        curves = [compute_curve(dataset, seed, predictions) for seed in seeds]
        yield [dataset.name, name, *map(mean, zip(*curves, strict=True))]
    yield [dataset.name, "Majority vote", score_majority_vote(dataset, paths), "", ""]


def compare_with_bootstrap(dataset, seed):
    with tempfile.TemporaryDirectory() as directory:
        project = create_project(directory, dataset, seed)
        f1 = score_project(project, dataset)
        project.bootstrap()
        return f1, score_project(project, dataset)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["predictions", "bootstrap"])
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    datasets = [BenchmarkSet.load(directory, arguments.split) for directory in arguments.directories]
    seeds = range(arguments.seeds)
    if arguments.command == "predictions":
        rows = (row for dataset in datasets for row in iter_prediction_rows(dataset, seeds))
        print_table(["Set", "Sources", *REPORTED_EFFORTS], rows)
    else:
        rows = (
            [dataset.name, *map(mean, zip(*(compare_with_bootstrap(dataset, seed) for seed in seeds), strict=True))]
            for dataset in datasets
        )
        print_table(["Set", "train", "bootstrap, then train"], rows)


if __name__ == "__main__":
    main()
