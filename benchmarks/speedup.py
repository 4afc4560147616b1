"""The baselines' wall time ÷ crfal's, for a first round, a later round and tagging. It needs an idle machine.

python benchmarks/speedup.py DATA/conll2003 DATA/snips
python benchmarks/speedup.py DATA/conll2003 --solver lbfgs --runs 1
python benchmarks/speedup.py DATA/klue --analyzer mecab

crfal's times are of its commands, start-up included. The baselines run on all cores, with no start-up.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import sklearn_crfsuite
from baseline import Baseline, convert_to_tags
from sets import BenchmarkSet, print_table
from speed import FIRST_BATCH_SIZE, time_rounds

SOLVERS = {
    "perceptron": {"algorithm": "ap", "max_iterations": 10},
    "lbfgs": {"algorithm": "lbfgs", "c1": 0.1, "c2": 0.1, "max_iterations": 100},
}
"""L-BFGS is the usual solver of sklearn-crfsuite, and the perceptron its fastest of similar accuracy."""
MEMBER_COUNT = 10
BAG_FRACTION = 0.2
LATER_BATCH_SIZE = 50
LINES_PER_TASK = 500

_worker_state = {}
"""Filled before the workers are forked, so that the baselines pay nothing for pickling."""


def fit_and_tag(solver, bag):
    """Return a member's tags for the whole corpus. The final model, whose `bag` is None, is only trained."""
    corpus = _worker_state["corpus"]
    X, y = zip(*(corpus if bag is None else [corpus[index] for index in bag]), strict=True)
    with tempfile.NamedTemporaryFile() as model_file:
        model = sklearn_crfsuite.CRF(model_filename=model_file.name, **SOLVERS[solver]).fit(X, y)
        return [] if bag is None else [model.tagger_.tag(features) for features, _ in corpus]


def time_bagging(dataset, solver):
    """Return the seconds of a first and of a later round of bagged CRFs. Only the first one extracts features."""
    start_time = time.perf_counter()
    baseline = Baseline(dataset, seed=0)
    corpus = _worker_state["corpus"] = [
        (features, convert_to_tags(tokens, matches))
        for tokens, matches, features in map(baseline.encode_text, dataset.pool_texts)
    ]
    training_start_time = time.perf_counter()
    bags = [baseline.rng.choices(range(len(corpus)), k=int(BAG_FRACTION * len(corpus))) for _ in range(MEMBER_COUNT)]
    with multiprocessing.get_context("fork").Pool() as pool:
        _, *member_tags = pool.starmap(fit_and_tag, [(solver, bag) for bag in [None, *bags]], chunksize=1)
    agreements = [max(Counter(map(tuple, votes)).values()) for votes in zip(*member_tags, strict=True)]
    agreements.sort()
    end_time = time.perf_counter()
    _worker_state.clear()
    return end_time - start_time, end_time - training_start_time


def tag_json_lines(lines):
    texts = (json.loads(line)["text"] for line in lines)
    return "\n".join(json.dumps({"text": text, "spans": _worker_state["baseline"].tag_text(text)}) for text in texts)


def time_single_crf(dataset):
    """Return the seconds that the hand-built loop takes to train on a batch and select, and to tag the pool."""
    baseline = _worker_state["baseline"] = Baseline(dataset, seed=0)
    batch = baseline.select_texts(FIRST_BATCH_SIZE)
    lines = [json.dumps({"text": text}) for text in dataset.pool_texts]
    start_time = time.perf_counter()
    baseline.review_texts(batch)
    baseline.select_texts(LATER_BATCH_SIZE)
    baseline.encode_text.cache_clear()
    tagging_start_time = time.perf_counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(
            tag_json_lines, [lines[start : start + LINES_PER_TASK] for start in range(0, len(lines), LINES_PER_TASK)]
        )
    end_time = time.perf_counter()
    _worker_state.clear()
    return tagging_start_time - start_time, end_time - tagging_start_time


def time_workloads(dataset, arguments):
    """Return the baseline's seconds and crfal's, by work and baseline."""
    with tempfile.TemporaryDirectory() as directory:
        first_round, later_round, tagging = time_rounds(dataset, arguments.analyzer, Path(directory, "project"))
    single_crf_round, single_crf_tagging = time_single_crf(dataset)
    bagging_first_round, bagging_later_round = time_bagging(dataset, arguments.solver)
    return {
        ("First round", f"Bagging, {arguments.solver}"): (bagging_first_round, first_round),
        ("Later round", f"Bagging, {arguments.solver}"): (bagging_later_round, later_round),
        ("Later round", "One CRF"): (single_crf_round, later_round),
        ("Tagging", "One CRF"): (single_crf_tagging, tagging),
    }


def iter_rows(arguments):
    """Yield the medians over the runs, for each set and workload."""
    for directory in arguments.directories:
        dataset = BenchmarkSet.load(directory, "dev")
        runs = [time_workloads(dataset, arguments) for _ in range(arguments.runs)]
        for workload in runs[0]:
            timings = [run[workload] for run in runs]
            median_seconds = [f"{median(seconds):.2f}" for seconds in zip(*timings, strict=True)]
            speedup = median(baseline_seconds / crfal_seconds for baseline_seconds, crfal_seconds in timings)
            yield [dataset.name, *workload, *median_seconds, speedup]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--analyzer", help="crfal's Korean analyzer; the baselines use MeCab")
    parser.add_argument("--solver", choices=SOLVERS, default="perceptron", help="the bagging baseline's solver")
    parser.add_argument("--runs", type=int, default=3)
    print_table(["Set", "Work", "Baseline", "Baseline, s", "crfal, s", "Speedup"], iter_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
