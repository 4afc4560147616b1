"""The F1 that each component of the stacked method contributes on the dev splits, and the calibration error.

python benchmarks/ablation.py DATA/*/

A training ablation uses the reviews that the default configuration selected, so that only the training differs.
A selection ablation selects its own reviews.
"""

import argparse
from pathlib import Path

import numpy as np
from accuracy import SHORT_ROUND_EFFORTS, build_simulation
from msgspec.structs import replace
from sets import BenchmarkSet, print_table

from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import (
    DEFAULT_CONFIG,
    Config,
    EmbeddingConfig,
    MatchEvidenceConfig,
    PartialLabelConfig,
    SelectionConfig,
    StackedConfig,
    WeakModelConfig,
)
from crf_al.evaluation import compute_span_scores

EFFORTS = (0, 50, 100, 200)
CALIBRATION_BIN_COUNT = 4


def build_solver_config(**changes):
    """Return a config with these changes to the three solvers that train the final model."""
    solver_names = ("teacher_solver", "student_solver", "final_solver")
    solvers = {name: replace(getattr(DEFAULT_CONFIG.stacked, name), **changes) for name in solver_names}
    return Config(stacked=StackedConfig(**solvers))


# Its weights stay at their initial values, which are then only a bias towards the O tag.
UNTRAINED_WEAK_MODEL = WeakModelConfig(
    solver=replace(DEFAULT_CONFIG.weak_model.solver, learning_rate=1e-12),
    adjacent_entity_score=0,
    continuation_score=0,
)
TRAINING_ABLATIONS = {
    "Match weights in the warm start": Config(
        stacked=StackedConfig(dictionary_match_weight=0),
        weak_model=WeakModelConfig(dictionary_match_weight=0),
        match_evidence=MatchEvidenceConfig(match_bonus=0, rare_label_bonus=0),
    ),
    "Weak model in the warm start": Config(weak_model=UNTRAINED_WEAK_MODEL),
    "Name candidates": Config(weak_model=WeakModelConfig(partial_labels=PartialLabelConfig(min_name_coverage=1))),
    "Word vectors and topics": Config(embeddings=EmbeddingConfig(dimension_count=0, topic_count=0)),
    "Feature dropout": build_solver_config(dropout=0),
    "Softmax margin": build_solver_config(margin=0, false_negative_margin=0),
    "Self-training": Config(stacked=StackedConfig(self_training_words=0)),
    "Marginal decoding, replaced by Viterbi": Config(stacked=StackedConfig(decoding_threshold=None)),
}
SELECTION_ABLATIONS = {
    "Frequency weighting of disagreements": Config(selection=SelectionConfig(frequency_exponent=0)),
    "Redundancy discount": Config(selection=SelectionConfig(redundancy_discount=1)),
    "Normalization by text length": Config(selection=SelectionConfig(per_text_cost=10_000)),
}


class Trial:
    """One benchmark set with one seed."""

    def __init__(self, dataset, seed):
        self.dataset = dataset
        self.seed = seed
        self._gold_spans = [record.spans for record in dataset.evaluation_records]
        self._cache = MemoryCache()
        self._default_stores = self._simulate_reviews(DEFAULT_CONFIG)
        self.default_predictions = self._predict_spans(self._default_stores, DEFAULT_CONFIG)

    def _simulate_reviews(self, config):
        """Return, for each of EFFORTS, a store with the reviews up to that effort."""
        simulation = build_simulation(self.dataset, SHORT_ROUND_EFFORTS, max(EFFORTS), config)
        return [
            replace(learner.store, reviews=list(learner.store.reviews))
            for effort, learner in simulation.iter_rounds("stacked", "disagreement", self.seed)
            if effort in EFFORTS
        ]

    def _predict_spans(self, stores, config):
        texts = [record.text for record in self.dataset.evaluation_records]
        learners = (ActiveLearner(store, store, self._cache, jobs=1, config=config) for store in stores)
        return [learner.train_tagger().tag_many(texts) for learner in learners]

    def compute_f1(self, predictions):
        """Return the F1, in percent, at each effort."""
        return [100 * compute_span_scores(self._gold_spans, text_spans)["f1"] for text_spans in predictions]

    def run_ablation(self, config, *, reselect_reviews):
        stores = self._simulate_reviews(config) if reselect_reviews else self._default_stores
        return self.compute_f1(self._predict_spans(stores, config))

    def compute_calibration_error(self, text_spans):
        """Return the mean absolute difference, in points, between score and precision in equally large score bins."""
        rows = sorted(
            (span.score, span._replace(score=None) in gold_spans)
            for gold_spans, spans in zip(self._gold_spans, text_spans, strict=True)
            for span in spans
        )
        bin_means = [bin_rows.mean(0) for bin_rows in np.array_split(np.array(rows), CALIBRATION_BIN_COUNT)]
        return 100 * np.mean([abs(mean_score - precision) for mean_score, precision in bin_means])


def iter_ablation_rows(trials, dataset_count):
    default_f1 = np.array([trial.compute_f1(trial.default_predictions) for trial in trials])
    yield ["Nothing: mean F1", *default_f1.mean(0), ""]
    for name, config in (TRAINING_ABLATIONS | SELECTION_ABLATIONS).items():
        ablated_f1 = [trial.run_ablation(config, reselect_reviews=name in SELECTION_ABLATIONS) for trial in trials]
        changes = ablated_f1 - default_f1
        loss_count = np.count_nonzero(changes.reshape(dataset_count, -1).mean(1) < 0)
        yield [name, *(f"{change:+.1f}" for change in changes.mean(0)), f"{loss_count} of {dataset_count}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    datasets = [BenchmarkSet.load(directory, "dev") for directory in arguments.directories]
    trials = [Trial(dataset, seed) for dataset in datasets for seed in range(arguments.seeds)]
    print_table(["Removed", *EFFORTS, "Sets that lose"], iter_ablation_rows(trials, len(datasets)))
    calibration_rows = (
        [trial.dataset.name, *map(trial.compute_calibration_error, trial.default_predictions)] for trial in trials
    )
    print_table(["Calibration error", *EFFORTS], calibration_rows)


if __name__ == "__main__":
    main()
