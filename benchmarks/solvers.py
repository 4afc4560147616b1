"""The minibatch solver compared with sklearn-crfsuite, on the same feature dicts and gold tags.

python benchmarks/solvers.py DATA/conll2003 --split test
python benchmarks/solvers.py DATA/klue --split test --texts 300
"""

import argparse
import contextlib
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pycrfsuite
import sklearn_crfsuite
from commands import time_call
from sets import BenchmarkSet, print_table

from crf_al.evaluation import compute_span_scores
from crf_al.features.extractor import MAX_OFFSETS, TokenContext
from crf_al.languages import load_language
from crf_al.models import CRF
from crf_al.pipeline import convert_to_token_spans
from crf_al.text import Span


def build_feature_dicts(language, records, labels):
    """Return `(X, y)` in the format of sklearn-crfsuite. A feature's value is its hash, as a hexadecimal string."""
    tokens = language.analyse([record.text for record in records])
    context = TokenContext(tokens)
    feature_dicts = [{} for _ in range(len(tokens))]
    for extractor_index, unbound_extractor in enumerate(language.extractors):
        extractor, string_keys = unbound_extractor.bind_to_context(context)
        for column_index, keys in enumerate(string_keys.T):
            hashes = [f"{key // MAX_OFFSETS % 2**32:x}" if key else "" for key in keys.tolist()]
            for offset in extractor.offsets:
                feature_name = f"{extractor_index}.{column_index}@{offset}"
                value_ids = context.get_value_ids(extractor.column, extractor.step, offset).tolist()
                for feature_dict, value_id in zip(feature_dicts, value_ids, strict=True):
                    if hashes[value_id]:
                        feature_dict[feature_name] = hashes[value_id]
    tag_names = np.array(["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")])
    gold_spans = convert_to_token_spans(tokens, [record.spans for record in records], labels)
    tags = tag_names[gold_spans.to_tags(len(tokens))].tolist()
    text_slices = [slice(start, end) for start, end in pairwise(tokens.text_offsets.tolist())]
    return [feature_dicts[rows] for rows in text_slices], [tags[rows] for rows in text_slices]


def parse_spans(tags):
    """Return the spans of one sequence, with token offsets. An I tag that continues no span is ignored."""
    spans = []
    for index, tag in enumerate(tags):
        if tag.startswith("B-"):
            spans.append(Span(index, index + 1, tag.removeprefix("B-")))
        elif spans and spans[-1].end == index and tag == f"I-{spans[-1].label}":
            spans[-1] = spans[-1]._replace(end=index + 1)
    return spans


class SolverTimer:
    """`seconds` is the time of the latest optimization, without the conversion of the feature dicts."""

    seconds = 0.0

    @classmethod
    @contextlib.contextmanager
    def measure_block(cls):
        start_time = time.perf_counter()
        yield
        cls.seconds = time.perf_counter() - start_time


class TimedTrainer(pycrfsuite.Trainer):
    def train(self, *arguments, **options):
        with SolverTimer.measure_block():
            return super().train(*arguments, **options)


class TimedSolver:
    def __init__(self, solver):
        self._solver = solver

    def fit_weights(self, *arguments, **options):
        with SolverTimer.measure_block():
            return self._solver.fit_weights(*arguments, **options)


class TimedCRF(CRF):
    def make_solver(self):
        return TimedSolver(super().make_solver())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--texts", type=int, help="train on only this many texts from the start of the pool")
    arguments = parser.parse_args()
    dataset = BenchmarkSet.load(arguments.directory, arguments.split)
    language = load_language(dataset.language)
    X, y = build_feature_dicts(language, dataset.pool[: arguments.texts], dataset.labels)
    X_test, y_test = build_feature_dicts(language, dataset.evaluation_records, dataset.labels)
    models = {
        "CRFsuite L-BFGS": sklearn_crfsuite.CRF("lbfgs", c2=0.1, max_iterations=100, trainer_cls=TimedTrainer),
        "CRFsuite perceptron": sklearn_crfsuite.CRF("ap", max_iterations=10, trainer_cls=TimedTrainer),
        "minibatch": TimedCRF(),
    }

    def measure_model(name):
        fit_seconds = time_call(models[name].fit, X, y)
        scores = compute_span_scores(
            list(map(parse_spans, y_test)), list(map(parse_spans, models[name].predict(X_test)))
        )
        return [name, f"{SolverTimer.seconds:.2f}", f"{fit_seconds:.2f}", 100 * scores["f1"]]

    print_table(["Solver", "Training, s", "Whole `fit`, s", "F1"], map(measure_model, models))


if __name__ == "__main__":
    main()
