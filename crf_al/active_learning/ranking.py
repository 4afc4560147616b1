"""Scoring the texts of a round: which ones are candidates, and the ranking from a committee's votes on them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al import parallel, progress
from crf_al.active_learning.batch_selection import CandidateSpans, Ranking, SpanDisagreements, TextScores
from crf_al.active_learning.query_strategies import (
    BaselineStrategy,
    MaxDisagreementStrategy,
    QueryScores,
    QueryStrategy,
    ScoredSpans,
    SpanDisagreementStrategy,
)
from crf_al.arrays import BoolArray, IntArray, is_member, look_up_values, partition_by_size, sort_unique, sum_in_ranges
from crf_al.features.extractor import hash_strings
from crf_al.forks import can_fork
from crf_al.models.crf import bagging
from crf_al.models.crf.bagging import SpanVotes
from crf_al.models.crf.spans import SpanCandidates, TokenSpans, count_tags
from crf_al.pipeline import TextBatch, convert_to_token_spans
from crf_al.schemas import Review, ReviewStore, Round
from crf_al.tagger import build_document_context
from crf_al.training.classic import ClassicTrainer
from crf_al.training.committee import Committee, Trainer
from crf_al.training.corpus import Corpus, get_text_indices
from crf_al.training.encoder_stacked import EncoderStackedTrainer
from crf_al.training.match_evidence import compute_rejected_keys
from crf_al.training.sampling import RandomStream, compute_random_keys
from crf_al.training.sharding import split_into_shards
from crf_al.training.stacked import StackedTrainer
from crf_al.weak_supervision.term_features import remove_rejected_spans

_MAX_CONTEXT_TEXTS = 200


class Method(Struct, frozen=True):
    """A trainer with its query strategy."""

    trainer: Trainer
    strategy: QueryStrategy
    scores_whole_pool: bool = False


def _create_stacked_method(corpus: Corpus, store: ReviewStore) -> Method:
    trainer = EncoderStackedTrainer(corpus, store) if corpus.settings.encoder else StackedTrainer(corpus, store)
    return Method(trainer, SpanDisagreementStrategy(trainer))


def _create_classic_method(corpus: Corpus, store: ReviewStore) -> Method:
    trainer = ClassicTrainer(corpus, store)
    return Method(trainer, MaxDisagreementStrategy(trainer), scores_whole_pool=True)


_METHOD_FACTORIES: dict[str, Callable[[Corpus, ReviewStore], Method]] = {
    "stacked": _create_stacked_method,
    "classic": _create_classic_method,
}


def create_method(corpus: Corpus, store: ReviewStore, strategy_name: str) -> Method:
    method = _METHOD_FACTORIES[corpus.settings.method](corpus, store)
    if strategy_name == "disagreement":
        return method
    strategy = BaselineStrategy(method.strategy, use_uncertainty=strategy_name == "uncertainty")
    return Method(method.trainer, strategy, method.scores_whole_pool)


def select_candidates(method: Method, open_indices: IntArray, reviews: Sequence[Review], round_: Round) -> IntArray:
    """Return the open texts that a round scores, in a random order that breaks ties."""
    corpus = method.trainer.corpus
    seed = corpus.settings.seed
    candidates = open_indices
    if not method.scores_whole_pool:
        config = corpus.config.selection
        is_reviewed = is_member(open_indices, get_text_indices(reviews))
        unreviewed = open_indices[~is_reviewed]
        token_limit = np.clip(config.scored_emissions // count_tags(len(corpus.labels)), *config.scored_token_range)
        max_tokens = min(corpus.estimate_token_count(config.scored_words), int(token_limit))
        positions = corpus.create_rng(len(reviews)).choice(
            len(unreviewed), min(max_tokens, len(unreviewed)), replace=False
        )
        candidates = corpus.truncate_to_tokens(unreviewed[positions], max_tokens)
        if isinstance(method.trainer, EncoderStackedTrainer):
            candidates = _shortlist_for_encoder(method.trainer, candidates, reviews, round_)
        label_examples = corpus.label_example_indices[is_member(corpus.label_example_indices, unreviewed)]
        candidates = sort_unique(np.concatenate([open_indices[is_reviewed], label_examples, candidates]))
    shuffled: IntArray = candidates[compute_random_keys(candidates, seed, RandomStream.CORPUS).argsort()]
    return shuffled


def _shortlist_for_encoder(
    trainer: EncoderStackedTrainer, candidates: IntArray, reviews: Sequence[Review], round_: Round
) -> IntArray:
    """Return the sample that is already encoded, and the texts that a committee without the encoder ranks first."""
    corpus = trainer.corpus
    max_tokens = trainer.encoder_config.shortlist_tokens
    encoded_sample = np.intersect1d(
        corpus.sample_texts(trainer.encoder_config.sample_tokens), trainer.get_unreviewed_indices(reviews)
    )
    candidates = candidates[~np.isin(candidates, encoded_sample)]
    if corpus.count_tokens(candidates).sum() > max_tokens:
        committee = trainer.base_trainer.train_committee(reviews, round_)
        strategy = SpanDisagreementStrategy(trainer.base_trainer)
        ranking = rank_texts(corpus, strategy, committee, round_, candidates, reviews)
        best_texts = ranking.iter_best_texts(np.ones(corpus.pool_size, np.bool_), corpus.config.selection)
        best_indices = np.array([text.text_index for text in itertools.islice(best_texts, max_tokens)])
        candidates = corpus.truncate_to_tokens(best_indices, max_tokens)
    return np.append(encoded_sample, candidates)


def rank_texts(
    corpus: Corpus,
    strategy: QueryStrategy,
    committee: Committee,
    round_: Round,
    text_indices: IntArray,
    reviews: Sequence[Review],
) -> Ranking:
    """Score the given texts. One that is among `reviews` is scored only for the labels that it left unannotated."""
    config = corpus.config.selection
    reviews_by_text = {review.text_index: review for review in reviews}
    rejected_keys = compute_rejected_keys(corpus, reviews)
    rankings = []
    for batch_indices, batch, votes in _iter_votes(corpus, committee, text_indices):
        tokens = batch.tokens
        votes = remove_rejected_spans(tokens, votes, rejected_keys)
        scores = strategy.score_texts(batch_indices, batch, committee, votes, round_)
        context = build_document_context(committee.pipeline, batch, corpus.get_record_ids(batch_indices))
        pre_annotations = context.select_spans(_collect_candidates(votes, scores.pre_annotations, len(committee)))
        scores = replace(scores, pre_annotations=remove_rejected_spans(tokens, pre_annotations, rejected_keys))
        if not reviews_by_text.keys().isdisjoint(batch_indices.tolist()):
            votes, scores = _restrict_to_unannotated(
                corpus, batch, batch_indices, reviews_by_text, votes, scores, len(committee)
            )

        scored_spans = scores.scored_spans.select_rows(scores.scored_spans.token_starts.argsort(kind="stable"))
        scored_texts = tokens.text_indices[scored_spans.token_starts]
        words = tokens.get_column(corpus.language.unit_column)
        reading_costs = np.array([len(text.split()) + config.per_text_cost for text in batch.texts])
        disagreements = SpanDisagreements(
            text_indices=batch_indices[scored_texts],
            word_hashes=hash_strings(words.values)[words.ids[scored_spans.token_starts]],
            gains=scored_spans.gains / reading_costs[scored_texts],
        )

        spans = _collect_candidates(votes, scores.pre_annotations, len(committee))
        candidates = CandidateSpans(
            text_indices=batch_indices[tokens.text_indices[spans.token_starts]],
            starts=tokens.starts[spans.token_starts],
            ends=tokens.ends[spans.token_ends - 1],
            labels=spans.labels,
            vote_fractions=spans.probabilities,
            is_pre_annotation=spans.is_decoded,
        )
        text_scores = TextScores(
            text_indices=batch_indices, scores=scores.text_scores.astype(np.float64), is_disputed=scores.is_disputed
        )
        rankings.append(Ranking(text_scores, disagreements, candidates))
    return Ranking.concatenate_rankings(rankings)


def _iter_votes(
    corpus: Corpus, committee: Committee, text_indices: IntArray
) -> Iterator[tuple[IntArray, TextBatch, SpanVotes]]:
    """Yield the indices, the batch and the committee's votes for consecutive parts of `text_indices`."""
    thread_count = 1 if can_fork() and corpus.shard_jobs != 1 else corpus.jobs

    def count_votes(batch: TextBatch) -> SpanVotes:
        return bagging.count_votes(committee.predict_spans(batch, thread_count))

    parts = partition_by_size(corpus.count_tokens(text_indices), corpus.config.selection.batch_tokens)
    for part in progress.track_progress(parts, "Scoring texts", len(parts)):
        shards = split_into_shards(corpus, text_indices[part])
        batches = list(map(corpus.get_batch, shards))
        yield from zip(shards, batches, parallel.map_in_processes(count_votes, batches, corpus.shard_jobs), strict=True)


def _collect_candidates(votes: SpanVotes, pre_annotations: TokenSpans, member_count: int) -> SpanCandidates:
    """Return the voted and the pre-annotated spans. Each probability is a fraction of the votes."""
    keys = sort_unique(np.append(votes.compute_keys(), pre_annotations.compute_keys()))
    return SpanCandidates.from_keys(
        keys,
        probabilities=look_up_values(votes.compute_keys(), votes.vote_counts, keys, 0) / member_count,
        is_decoded=is_member(keys, pre_annotations.compute_keys()),
    )


def pre_annotate_whole_records(
    method: Method, committee: Committee, round_: Round, ranking: Ranking, reviews: Sequence[Review]
) -> Ranking:
    """Pre-annotate the best texts again, together with the segments of their records that `ranking` did not sample."""
    corpus = method.trainer.corpus
    if not corpus.has_split_records:
        return ranking
    config = corpus.config.selection
    best_texts = ranking.iter_best_texts(np.arange(corpus.source.text_count) < corpus.pool_size, config)
    best_indices = np.array([text.text_index for text in itertools.islice(best_texts, _MAX_CONTEXT_TEXTS)], np.int64)
    text_indices = corpus.truncate_to_tokens(
        corpus.group_by_record(best_indices, np.arange(corpus.pool_size)), config.context_tokens
    )
    new_candidates = rank_texts(corpus, method.strategy, committee, round_, text_indices, reviews).candidates
    updated_indices = np.intersect1d(text_indices, ranking.texts.text_indices)
    candidates = [
        ranking.candidates.select_rows(~np.isin(ranking.candidates.text_indices, updated_indices)),
        new_candidates.select_rows(np.isin(new_candidates.text_indices, updated_indices)),
    ]
    return replace(ranking, candidates=CandidateSpans.concatenate_rows(candidates))


def _restrict_to_unannotated(
    corpus: Corpus,
    batch: TextBatch,
    batch_indices: IntArray,
    reviews_by_text: Mapping[int, Review],
    votes: SpanVotes,
    scores: QueryScores,
    member_count: int,
) -> tuple[SpanVotes, QueryScores]:
    """Rescore the reviewed texts of a batch by how many members predict a label that their review left unannotated."""
    tokens = batch.tokens
    is_reviewed = np.isin(batch_indices, list(reviews_by_text))
    reviews = [reviews_by_text.get(index) or Review(index, "", ()) for index in batch_indices.tolist()]
    is_unannotated = corpus.mask_unannotated_labels(reviews)
    in_reviewed_span = convert_to_token_spans(tokens, [review.spans for review in reviews], corpus.labels).to_mask(
        len(tokens)
    )

    def has_unannotated_label(spans: TokenSpans) -> BoolArray:
        mask: BoolArray = is_unannotated[tokens.text_indices[spans.token_starts], spans.labels]
        return mask

    def is_in_unreviewed_text(spans: TokenSpans) -> BoolArray:
        mask: BoolArray = ~is_reviewed[tokens.text_indices[spans.token_starts]]
        return mask

    pre_annotations = scores.pre_annotations
    has_no_overlap = sum_in_ranges(in_reviewed_span, pre_annotations.token_starts, pre_annotations.token_ends) == 0
    new_votes = votes.select_rows(has_unannotated_label(votes))
    new_spans = ScoredSpans.from_keys(new_votes.compute_keys(), gains=(new_votes.vote_counts / member_count) ** 2)
    # A strategy that scores only spans leaves all text scores at 0.
    uses_text_scores = scores.text_scores.max() > 0
    max_new_votes = bagging.compute_max_per_sequence(new_votes, new_votes.vote_counts, tokens.text_offsets)
    restricted_scores = QueryScores(
        pre_annotations=pre_annotations.select_rows(
            is_in_unreviewed_text(pre_annotations) | (has_unannotated_label(pre_annotations) & has_no_overlap)
        ),
        text_scores=np.where(is_reviewed, max_new_votes * uses_text_scores, scores.text_scores),
        is_disputed=scores.is_disputed & ~is_reviewed,
        scored_spans=ScoredSpans.concatenate_rows(
            [scores.scored_spans.select_rows(is_in_unreviewed_text(scores.scored_spans)), new_spans]
        ),
    )
    return votes.select_rows(is_in_unreviewed_text(votes) | has_unannotated_label(votes)), restricted_scores
