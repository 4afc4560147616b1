"""A committee of CRFs, and the interface of the trainers that fit one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al import parallel
from crf_al.arrays import FloatArray, IntArray
from crf_al.features.matrix import HashedWeights
from crf_al.models.crf.decoder import Decoder
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import PredictedSpans
from crf_al.models.crf.weights import Weights, average_weights
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.schemas import Review, ReviewStore, Round
from crf_al.tagger import Tagger
from crf_al.training.corpus import Corpus

Result = TypeVar("Result")


class Committee(Struct, frozen=True, kw_only=True):
    """The weights of member i are `shared_model` plus `member_weights[i]`, whose state rows belong to `member_keys`."""

    pipeline: Pipeline
    decoder: Decoder
    shared_model: HashedWeights
    member_keys: IntArray
    member_weights: Sequence[Weights]

    def __len__(self) -> int:
        return len(self.member_weights)

    @classmethod
    def from_tagger(cls, tagger: Tagger) -> Committee:
        """Return a committee whose only member is the tagger's model."""
        empty_model = HashedWeights.create_empty(tagger.pipeline.constraints.tag_count)
        return cls(
            pipeline=tagger.pipeline,
            decoder=tagger.decoder,
            shared_model=tagger.model,
            member_keys=empty_model.keys,
            member_weights=[empty_model.weights],
        )

    def average_members(self) -> Committee:
        """Return a committee of one member, which has the mean weights of all members."""
        return replace(self, member_weights=[average_weights(self.member_weights)])

    def map_lattices(
        self, function: Callable[[Lattice], Result], batch: TextBatch, jobs: int | None = 1
    ) -> list[Result]:
        """Apply `function` to each member's lattice of the batch."""
        table = self.pipeline.extract_features(batch)
        packing = PackedSequences.from_offsets(batch.tokens.text_offsets)
        shared_weights = self.shared_model.weights
        shared_emissions = table.prepare_scoring(self.shared_model.keys, packing.token_indices)(shared_weights)
        compute_emissions = table.prepare_scoring(self.member_keys, packing.token_indices)

        def apply_to_member(weights: Weights) -> Result:
            emissions = compute_emissions(weights)
            emissions += shared_emissions
            return function(
                Lattice(emissions, shared_weights.transitions + weights.transitions, self.pipeline.constraints, packing)
            )

        return parallel.map_in_threads(apply_to_member, self.member_weights, jobs)

    def predict_spans(self, batch: TextBatch, jobs: int | None = 1) -> list[PredictedSpans]:
        """Return each member's spans."""
        return self.map_lattices(self.decoder.decode_spans, batch, jobs)

    def compute_uncertainties(self, batch: TextBatch) -> FloatArray:
        """Return each text's mean of 1 - P(most probable tag) over its tokens, under the members' mean weights."""
        tokens = batch.tokens
        (posterior,) = self.average_members().map_lattices(Lattice.compute_posterior, batch)
        token_uncertainties = 1 - posterior.compute_token_marginals().max(1)
        sums = np.bincount(tokens.text_indices, token_uncertainties, tokens.text_count)
        uncertainties: FloatArray = sums / tokens.text_lengths.clip(1)
        return uncertainties


class Trainer(ABC):
    """Fits the committee and the final model. The `reviews` that its methods receive never include evaluation data."""

    def __init__(self, corpus: Corpus, store: ReviewStore) -> None:
        self.corpus = corpus
        self.store = store

    @abstractmethod
    def train_committee(self, reviews: Sequence[Review], round_: Round) -> Committee:
        """Train `round_.member_count` members."""

    @abstractmethod
    def train_final_model(self, reviews: Sequence[Review], round_: Round) -> Tagger: ...

    def train_light_model(self, reviews: Sequence[Review], round_: Round) -> Tagger:
        """Return a tagger that needs no extra."""
        return self.train_final_model(reviews, round_)

    def get_unreviewed_indices(self, reviews: Sequence[Review]) -> IntArray:
        """Return the texts of the pool that are neither in `reviews` nor reserved for evaluation."""
        excluded_indices = [*(review.text_index for review in reviews), *self.store.get_reserved_indices()]
        return np.delete(
            np.arange(self.corpus.pool_size), [index for index in excluded_indices if index < self.corpus.pool_size]
        )
