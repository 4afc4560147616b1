"""Structures that the learner and the store exchange, and the protocols between them. This module loads no NumPy.

A `field(name=...)` is the key in stored JSON and in `--json` output. Changing one changes a stored format.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct, field, to_builtins

from crf_al.errors import InputError
from crf_al.text import DictionaryEntry, Span

QUERY_STRATEGIES = ("disagreement", "uncertainty", "random")
SOLVERS = ("minibatch", "crfsuite")
CLASSIFIERS = ("linear", "bilstm")
BOOTSTRAP_METHODS = ("default", "paper")
EXPANSIONS = ("nouns", "dep", "none")
MAX_SEED = 2**32 - 1


class MethodSpec(Struct, frozen=True, kw_only=True):
    """The properties of a training method that are known without importing its trainer."""

    phase_count: int
    estimates_f1: bool
    """Whether it has a cross-validated F1 estimate, which decides when to stop. Otherwise convergence decides."""


METHODS = {
    "stacked": MethodSpec(phase_count=1, estimates_f1=True),
    "classic": MethodSpec(phase_count=2, estimates_f1=False),
}


class Settings(Struct, frozen=True, kw_only=True):
    """The options of `weak-label` that a project stores."""

    language: str = "en"
    analyzer: str | None = None
    method: str = "stacked"
    solver: str | None = None
    """None selects the method's default."""
    seed: int = 0
    split: bool = False
    max_frequency: float | None = None
    encoder: str | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"method must be {' or '.join(METHODS)}, got {self.method!r}.")
        if self.solver not in (None, *SOLVERS):
            raise InputError(f"solver must be {' or '.join(SOLVERS)}, got {self.solver!r}.")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"seed must be in the range [0, {MAX_SEED}], got {self.seed!r}.")
        if self.max_frequency is not None and not self.max_frequency > 0:
            raise InputError(f"max_frequency must be greater than 0, got {self.max_frequency!r}.")


class BootstrapOptions(Struct, frozen=True, kw_only=True):
    """The options of `bootstrap` and `compare`."""

    method: str = "default"
    """The method "paper" is the algorithm of Zhang et al. as published."""
    iterations: int = 10
    """The paper's I: the maximum number of times that the classifier is trained."""
    min_count: int = 2
    """The paper's K: an entity must be predicted more often than this to become a term."""
    prior: float | None = None
    """The fraction of the unmatched tokens that belong to each label. None estimates it."""
    expand: str = "nouns"
    classifier: str = "linear"

    def __post_init__(self) -> None:
        if self.method not in BOOTSTRAP_METHODS:
            raise InputError(f"method must be {' or '.join(BOOTSTRAP_METHODS)}, got {self.method!r}.")
        if self.iterations < 1:
            raise InputError(f"iterations must be at least 1, got {self.iterations!r}.")
        if self.min_count < 0:
            raise InputError(f"min_count must not be negative, got {self.min_count!r}.")
        if self.prior is not None and not 0 < self.prior < 1:
            raise InputError(f"prior must be between 0 and 1, such as 0.01, got {self.prior!r}.")
        if self.expand not in EXPANSIONS:
            raise InputError(f"expand must be one of {', '.join(EXPANSIONS)}, got {self.expand!r}.")
        if self.classifier not in CLASSIFIERS:
            raise InputError(f"classifier must be one of {', '.join(CLASSIFIERS)}, got {self.classifier!r}.")


class Review(Struct, frozen=True):
    """The spans that a person confirmed for the corpus text at `text_index`."""

    text_index: int
    text: str
    spans: Sequence[Span]
    unannotated_labels: frozenset[str] = frozenset()
    """Labels that the reviewer did not annotate: the text may contain unmarked entities of these."""
    is_holdout: bool = False


class Estimate(Struct, frozen=True):
    """Exact-span F1 with a 90% interval, from `text_count` reviews with `entity_count` spans."""

    f1: float
    low: float
    high: float
    text_count: int = field(name="texts")
    bootstrap_width: float
    """The width of a percentile bootstrap interval on the same reviews, for comparison."""
    entity_count: int | None = field(name="entities", default=None)
    doubling_gain: float | None = field(name="gain", default=None)
    """The F1 that doubling the reviews is expected to add."""
    max_doubling_gain: float | None = field(name="gain_high", default=None)
    """The upper end of its 90% interval. The last three fields are None in a round that store format 1 holds."""


class Round(Struct, frozen=True):
    """One training of the committee. The fields up to `phase_revision` determine its result."""

    input_hash: str = field(name="basis")
    """`CorpusSource.input_hash` at the time of training."""
    revision: int
    member_count: int = field(name="members")
    phase: int = 1
    phase_revision: int = 0
    """The store's revision when the phase began."""
    reviews: int = 0
    """The number of training reviews."""
    word_count: int = field(name="words", default=0)
    scored_count: int = field(name="scored", default=0)
    disputed: int = 0
    """The number of disputed texts among those scored."""
    agreement: float = 0.0
    """The mean fraction of members that vote for a predicted span."""
    estimate: Estimate | None = None
    gold_f1: float | None = None
    gold_text_count: int = field(name="gold_texts", default=0)


class Query(Struct, frozen=True):
    """A text that is selected for review."""

    text_index: int
    pre_annotations: list[Span]
    disputed_spans: list[Span]
    """The spans on which the members disagree. The score of each is its fraction of the votes."""
    score: float


class LearnedTerm(Struct, frozen=True, order=True):
    """A term that bootstrapping added, with its prediction count in that iteration."""

    term: str
    label: str
    iteration: int
    count: int
    example: str


class Predictions(Struct, frozen=True):
    """One system's spans for the pool texts `text_indices`. The other four lists have an item for each span."""

    text_indices: list[int] = field(name="texts")
    span_text_indices: list[int] = field(name="span_texts")
    starts: list[int]
    ends: list[int]
    labels: list[int]
    """Label ids in the store. Elsewhere, indices into `CorpusSource.labels`, or -1 for a dropped label."""


class SourceScores(Struct, frozen=True):
    """Exact-span scores of a source's `span_count` spans. A score is None if its denominator is 0."""

    precision: float | None
    recall: float | None
    span_count: int = field(name="spans")


class SourceStatistics(Struct, frozen=True, kw_only=True):
    """One label source. Its scores count only the texts that it covers and the labels that it predicts."""

    name: str
    text_count: int = field(name="texts")
    coverage: float
    """The fraction of the pool's texts on which it does not abstain."""
    overlap: float
    """The fraction of its spans that overlap a span of another source."""
    conflicts: float
    """The fraction of its spans that overlap a different span of another source."""
    reviewed: SourceScores
    """Against the training reviews, which are mostly hard texts."""
    estimated: SourceScores
    """Against the label model, on a random sample."""
    estimated_by_label: dict[str, SourceScores]


class CorpusSource(Protocol):
    """The texts, labels and dictionary to learn from. Indices cover the pool, then texts that only reviews have."""

    @property
    def settings(self) -> Settings: ...

    @property
    def labels(self) -> list[str]: ...

    @property
    def pool_size(self) -> int: ...

    @property
    def text_count(self) -> int: ...

    @property
    def pool_hash(self) -> str:
        """Changes with the pool's texts."""

    @property
    def input_hash(self) -> str:
        """Changes with the pool, the dictionary, the label sources, the labels or the settings."""

    @property
    def prediction_names(self) -> list[str]:
        """The names of the label sources that are other systems' predictions."""

    def get_texts(self, text_indices: Sequence[int]) -> Sequence[str]: ...

    def get_terms(self) -> list[DictionaryEntry]:
        """Return the terms that the user listed or accepted."""

    def get_unconfirmed_terms(self) -> list[DictionaryEntry]:
        """Return the terms that bootstrapping learned, except those that the user accepted or rejected."""

    def get_predictions(self, name: str) -> Predictions: ...

    def get_patterns(self) -> list[DictionaryEntry]: ...

    def get_rejected_terms(self) -> list[DictionaryEntry]:
        """Return the terms that the user rejected."""

    def get_record_ids(self, text_indices: Sequence[int]) -> Sequence[int]:
        """Return a number for each text that is equal for the segments of one record."""


class ReviewStore(Protocol):
    """The reviews and rounds of a project."""

    @property
    def revision(self) -> int:
        """A number that increases whenever the reviews change."""

    def get_reviews(self, revision: int | None = None) -> list[Review]:
        """Return each text's latest review as of `revision`, ordered by text index."""

    def get_dev_reviews(self) -> list[Review]: ...

    def get_reserved_indices(self) -> Collection[int]:
        """Return the texts that are, or are too close to, evaluation data. They are neither selected nor trained on."""

    def get_rounds(self) -> list[Round]: ...

    def add_round(self, round_: Round) -> None: ...


def get_training_reviews(store: ReviewStore, revision: int | None = None) -> list[Review]:
    reserved_indices = set(store.get_reserved_indices())
    reviews = store.get_reviews(revision)
    return [review for review in reviews if not review.is_holdout and review.text_index not in reserved_indices]


def get_gold_reviews(store: ReviewStore) -> list[Review]:
    """Return the texts on which F1 is measured: the holdout or, if there is none, the dev set."""
    return [review for review in store.get_reviews() if review.is_holdout] or store.get_dev_reviews()


def compute_hash(*parts: object) -> str:
    """Return a hex digest of JSON-compatible values and structs."""
    return hashlib.blake2b(json.dumps(parts, default=to_builtins).encode(), digest_size=12).hexdigest()
