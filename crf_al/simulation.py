"""Simulated active learning, with gold spans as the oracle."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
from msgspec import Struct, field, structs, to_builtins

from crf_al import parallel, progress
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import DEFAULT_CONFIG, Config
from crf_al.dictionary import Dictionary
from crf_al.errors import InputError
from crf_al.evaluation import compute_span_scores
from crf_al.schemas import Predictions, Review, Round, Settings, compute_hash
from crf_al.sentences import split_annotated_text
from crf_al.text import DictionaryEntry, Record, Span

_MIN_RECORDS_FOR_PROCESSES = 100
_QUERY_SURPLUS = 4
"""Selected texts may be short, so a round queries this many times the remaining effort, and reviews a prefix."""
_EFFORT_TOLERANCE = 1e-9


class _CurvePoint(TypedDict):
    method: str
    strategy: str
    effort: int
    sentences: int
    words: int
    f1: float


class RunPoint(_CurvePoint):
    seed: int
    estimate: dict[str, Any] | None
    """A `schemas.Estimate`."""


class MeanPoint(_CurvePoint):
    spread: float
    """The standard deviation of F1 over the seeds."""


class InMemoryStore(Struct):
    """A `CorpusSource` and `ReviewStore` that keeps nothing on disk."""

    settings: Settings
    labels: list[str]
    texts: list[str]
    dictionary: Dictionary
    reviews: list[Review] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    rejected_terms: list[DictionaryEntry] = field(default_factory=list)
    unconfirmed_terms: list[DictionaryEntry] = field(default_factory=list)
    predictions: dict[str, Predictions] = field(default_factory=dict)
    record_ids: Sequence[int] = ()
    """The record of each text. If empty, each text is a record."""
    pool_hash = "pool"

    @property
    def input_hash(self) -> str:
        return compute_hash(self.settings, self.labels, self.unconfirmed_terms, self.prediction_names)

    @property
    def prediction_names(self) -> list[str]:
        return list(self.predictions)

    @property
    def pool_size(self) -> int:
        return len(self.texts)

    @property
    def text_count(self) -> int:
        return len(self.texts)

    @property
    def revision(self) -> int:
        return len(self.reviews)

    def get_texts(self, text_indices: Sequence[int]) -> list[str]:
        return [self.texts[index] for index in text_indices]

    def get_terms(self) -> list[DictionaryEntry]:
        return self.dictionary.terms

    def get_unconfirmed_terms(self) -> list[DictionaryEntry]:
        return self.unconfirmed_terms

    def get_predictions(self, name: str) -> Predictions:
        return self.predictions[name]

    def get_patterns(self) -> list[DictionaryEntry]:
        return self.dictionary.patterns

    def get_rejected_terms(self) -> list[DictionaryEntry]:
        return self.rejected_terms

    def get_record_ids(self, text_indices: Sequence[int]) -> Sequence[int]:
        return [self.record_ids[index] for index in text_indices] if self.record_ids else text_indices

    def get_reserved_indices(self) -> list[int]:
        return [review.text_index for review in self.get_reviews() if review.is_holdout]

    def get_reviews(self, revision: int | None = None) -> list[Review]:
        latest_reviews = {review.text_index: review for review in self.reviews[:revision]}
        return [latest_reviews[text_index] for text_index in sorted(latest_reviews)]

    def get_dev_reviews(self) -> list[Review]:
        return []

    def get_rounds(self) -> list[Round]:
        return self.rounds

    def add_round(self, round_: Round) -> None:
        self.rounds.append(round_)


class Simulation(Struct, frozen=True):
    """Rounds end at each of `efforts`, counted in `unit`: "sentences", or "words" in sentences of mean length."""

    gold_records: Sequence[Record]
    test_records: Sequence[Record]
    dictionary: Dictionary
    settings: Settings
    efforts: Sequence[int] = (25, 50, 100, 150, 200, 300)
    unit: str = "words"
    member_count: int = 10
    config: Config = DEFAULT_CONFIG

    def run_all(
        self, methods: Sequence[str], strategies: Sequence[str], seed_count: int, jobs: int | None = None
    ) -> list[RunPoint]:
        """Return a point for each method, strategy, seed and effort."""
        if "classic" in methods and not len(self.dictionary):
            raise InputError("The method 'classic' needs a dictionary. Pass --dictionary, or --method stacked.")
        seeds = range(self.settings.seed, self.settings.seed + seed_count)
        tasks = [(method, strategy, seed) for method in methods for strategy in strategies for seed in seeds]
        use_processes = len(tasks) > 1 and len(self.gold_records) > _MIN_RECORDS_FOR_PROCESSES
        curves = parallel.run_tasks(self.compute_curve, tasks, jobs, use_processes=use_processes)
        return [point for curve in progress.track_progress(curves, "Simulating", len(tasks)) for point in curve]

    def compute_curve(self, method: str, strategy: str, seed: int) -> list[RunPoint]:
        gold_spans = [record.spans or [] for record in self.test_records]
        points = []
        for effort, learner in self.iter_rounds(method, strategy, seed):
            round_ = learner.store.get_rounds()[-1]
            predictions = learner.train_tagger().tag_many((record.text for record in self.test_records), jobs=1)
            point = RunPoint(
                method=method,
                strategy=strategy,
                seed=seed,
                effort=effort,
                sentences=round_.reviews,
                words=round_.word_count,
                f1=compute_span_scores(gold_spans, predictions)["f1"],
                estimate=to_builtins(learner.estimate_f1()),
            )
            points.append(point)
        return points

    def iter_rounds(self, method: str, strategy: str, seed: int) -> Iterator[tuple[int, ActiveLearner]]:
        """Yield each effort, starting with 0, and the learner after that round."""
        oracle: dict[str, list[Span]] = {}
        record_ids: dict[str, int] = {}
        for record_id, record in enumerate(self.gold_records):
            for text, spans in split_annotated_text(record.text, record.spans or [], self.settings.split):
                oracle[text] = spans
                record_ids[text] = record_id
        labels = sorted({*self.dictionary.labels, *(span.label for spans in oracle.values() for span in spans)})
        store = InMemoryStore(
            structs.replace(self.settings, method=method, seed=seed), labels, list(oracle), self.dictionary
        )
        store.record_ids = list(record_ids.values())
        learner = ActiveLearner(store, store, MemoryCache(), jobs=1, strategy_name=strategy, config=self.config)
        word_counts = np.array([len(text.split()) for text in oracle])
        costs = word_counts / word_counts.mean() if self.unit == "words" else np.ones(len(oracle))
        spent_effort = 0.0
        for effort in (0, *self.efforts):
            previous_review_count = len(store.reviews)
            budget = effort - _EFFORT_TOLERANCE
            while spent_effort < budget and (
                queries := learner.query_texts(_QUERY_SURPLUS * int(effort - spent_effort + 1))
            ):
                for query in queries:
                    if spent_effort < budget:
                        text = store.texts[query.text_index]
                        store.reviews.append(Review(query.text_index, text, oracle[text]))
                        spent_effort += costs[query.text_index]
            if not effort or len(store.reviews) > previous_review_count:
                learner.run_round(self.member_count)
                yield effort, learner


def compute_mean_curves(run_points: Sequence[RunPoint]) -> list[MeanPoint]:
    """Average over the seeds at each method, strategy and effort."""
    groups: dict[tuple[str, str, int], list[RunPoint]] = {}
    for point in run_points:
        groups.setdefault((point["method"], point["strategy"], point["effort"]), []).append(point)
    return [
        MeanPoint(
            method=method,
            strategy=strategy,
            effort=effort,
            sentences=round(sum(point["sentences"] for point in points) / len(points)),
            words=round(sum(point["words"] for point in points) / len(points)),
            f1=float(np.mean([point["f1"] for point in points])),
            spread=float(np.std([point["f1"] for point in points])),
        )
        for (method, strategy, effort), points in groups.items()
    ]
