"""Algorithm 1 of Zhang et al. (2020): label, expand, train, predict, add the frequent predictions, and repeat."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import cache, cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from crf_al import progress
from crf_al.arrays import BoolArray, FloatArray
from crf_al.bootstrap import compounds
from crf_al.bootstrap.classifiers import CLASSIFIER_FACTORIES, TokenClassifier, TokenLabels, build_pu_risk
from crf_al.bootstrap.presets import Preset, resolve_preset
from crf_al.bootstrap.priors import IODecoding, compute_target_fractions, cross_validate_terms, estimate_priors
from crf_al.bootstrap.pseudo_labels import PseudoLabeler
from crf_al.bootstrap.term_extraction import extract_new_terms
from crf_al.config.bootstrap import BootstrapConfig
from crf_al.errors import InputError, StateError
from crf_al.models.crf.decoder import Decoder
from crf_al.models.pu_risk import CrossEntropyRisk, PriorEstimate
from crf_al.pipeline import Pipeline, TextBatch
from crf_al.schemas import BootstrapOptions, LearnedTerm
from crf_al.tagger import Tagger
from crf_al.text import DictionaryEntry, make_term_key
from crf_al.training.corpus import Corpus
from crf_al.training.match_evidence import compute_rejected_keys
from crf_al.training.weak_model import compute_weak_labels


class Iteration(Struct, frozen=True):
    tagger: Tagger
    terms: list[LearnedTerm]
    """The terms that earlier iterations learned, which are in this tagger's dictionary."""
    priors: FloatArray


class Objective(Enum):
    PU = auto()
    PLAIN = auto()
    """Cross-entropy with all unlabeled tokens as negatives, and every threshold at the logit 0."""
    PLAIN_WITH_THRESHOLDS = auto()
    """Cross-entropy, with thresholds that are fitted to the priors like those of `PU`."""


class Bootstrapper:
    """Holds the texts, features and parses that all runs on one corpus share."""

    def __init__(self, corpus: Corpus, rejected_terms: Collection[tuple[str, str]] = ()) -> None:
        """`rejected_terms` holds the key and the label of each term that must not be learned."""
        config = corpus.config.bootstrap
        self.corpus = corpus
        self.label_count = len(corpus.labels)
        self._rejected_terms = rejected_terms
        self._extraction_tokens = config.encoder_tokens if corpus.settings.encoder else config.extraction_tokens
        max_tokens = min(
            config.max_training_tokens,
            config.max_training_emissions // max(self.label_count, 1),
            self._extraction_tokens,
        )
        self.training_batch = corpus.get_batch(corpus.sample_texts(max_tokens))
        if not len(self.training_batch.matches.select_unambiguous()):
            raise StateError(
                "No unambiguous term or pattern matches the corpus, so there is nothing to learn from. "
                "Add some with `crfal weak-label --dictionary FILE`."
            )
        self._classifiers: dict[str, TokenClassifier] = {}

    def prepare_inputs(self, preset: Preset) -> tuple[TokenClassifier, BoolArray | None]:
        """Return the classifier with its features, and the compound links. Features and parses are computed once."""
        corpus = self.corpus
        if preset.classifier not in self._classifiers:
            self._classifiers[preset.classifier] = CLASSIFIER_FACTORIES[preset.classifier](
                corpus.pipeline, self.training_batch, corpus.config.bootstrap, corpus.settings.seed
            )
        return self._classifiers[preset.classifier], self._link_compounds(preset.expand)

    def iter_iterations(self, preset: Preset, objective: Objective = Objective.PU) -> Iterator[Iteration]:
        config = preset.config
        classifier, is_linked = self.prepare_inputs(preset)
        tokens = self.training_batch.tokens
        word_ids = tokens.get_column(self.corpus.language.unit_column).ids
        seed_labels = TokenLabels.from_batch(self.training_batch, config)
        decoding = IODecoding(self.training_batch, seed_labels, self.label_count, config)

        @cache
        def get_prior_estimate() -> PriorEstimate:
            return cross_validate_terms(classifier, seed_labels, self.label_count, config, self.corpus.settings.seed)

        priors = np.where(seed_labels.compute_positives(self.label_count).any(0), preset.prior or 0.0, 0.0)
        if preset.prior is None and (objective != Objective.PLAIN or is_linked is not None):
            priors = self._estimate_priors(get_prior_estimate(), seed_labels, config)
        target_fractions = compute_target_fractions(priors, seed_labels, config)
        labeler = PseudoLabeler(
            tokens, word_ids, seed_labels.is_unmatched, is_linked, decoding, target_fractions, config
        )
        terms: list[LearnedTerm] = []
        dictionary_pipeline = self.corpus.pipeline
        token_labels = seed_labels
        logits = None
        if is_linked is not None and config.expansion_target_fraction is not None:
            logits = labeler.smooth_logits(get_prior_estimate().mean_logits)
        for iteration in range(1, preset.iterations + 1):
            labels = token_labels.labels
            if iteration > 1 and logits is not None and config.pseudo_label_target_fraction:
                labels = labeler.add_predictions(token_labels, logits)
            labels = labeler.expand_labels(labels, logits)
            positives = labeler.compute_positives(token_labels, labels)
            if objective == Objective.PU:
                is_certain = (labels if config.trusts_expansion else token_labels.labels) >= 0
                fitted = classifier.minimize_risk(build_pu_risk(positives, priors, config, is_certain))
            else:
                fitted = classifier.minimize_risk(CrossEntropyRisk(positives))
            logits = labeler.smooth_logits(fitted.logits)
            thresholds = np.zeros(self.label_count)
            if objective != Objective.PLAIN and config.fits_thresholds:
                # The priors stay those of the seed terms, so a wrong term displaces other predictions.
                thresholds = decoding.fit_thresholds(fitted.logits, token_labels, target_fractions)
            tagger = Tagger(
                replace(
                    fitted.pipeline, dictionary=dictionary_pipeline.dictionary, gazetteer=dictionary_pipeline.gazetteer
                ),
                fitted.model + decoding.build_weights(thresholds),
                Decoder(threshold=None),
                self.corpus.settings.split,
                metadata={"method": "bootstrap", "reviews": 0},
                rejected_term_keys=compute_rejected_keys(self.corpus, []),
            )
            yield Iteration(tagger, terms, priors)
            if iteration == preset.iterations:
                return
            if new_terms := self._extract_terms(tagger, terms, iteration, preset):
                terms = [*terms, *new_terms]
                dictionary_pipeline = self._build_expanded_pipeline(terms)
                token_labels = TokenLabels.from_batch(
                    dictionary_pipeline.build_batch(self.training_batch.texts, tokens), config
                )
            elif iteration >= config.min_iterations:
                return

    def _estimate_priors(
        self, estimate: PriorEstimate, seed_labels: TokenLabels, config: BootstrapConfig
    ) -> FloatArray:
        pipeline = self.corpus.pipeline
        _, is_name_candidate = compute_weak_labels(
            pipeline, self.training_batch, self.corpus.config.weak_model.partial_labels
        )
        return estimate_priors(estimate, seed_labels, is_name_candidate, pipeline.dictionary.is_name_label, config)

    def _link_compounds(self, expansion: str) -> BoolArray | None:
        if expansion == "none":
            return None
        return self._parsed_links if expansion == "dep" else compounds.link_noun_sequences(self.training_batch.tokens)

    @cached_property
    def _parsed_links(self) -> BoolArray:
        if self.corpus.settings.language != "en":
            raise InputError("The dependency parser reads only English. Use --expand nouns.")
        return compounds.link_parsed_compounds(self.training_batch.texts, self.training_batch.tokens)

    @cached_property
    def _extraction_batches(self) -> list[TextBatch]:
        """They have only the seed terms' matches, so a learned term's neighbors depend on their own logits."""
        return [
            batch
            for _, batch in self.corpus.iter_batches(self.corpus.sample_texts(self._extraction_tokens), "Matching")
        ]

    @cached_property
    def _seed_term_keys(self) -> set[str]:
        return {make_term_key(entry.term) for entry in self.corpus.source.get_terms()}

    def _extract_terms(
        self, tagger: Tagger, learned_terms: list[LearnedTerm], iteration: int, preset: Preset
    ) -> list[LearnedTerm]:
        listed_keys = self._seed_term_keys | {make_term_key(term.term) for term in learned_terms}
        return extract_new_terms(
            tagger,
            self._extraction_batches,
            iteration=iteration,
            min_count=preset.min_count,
            is_excluded=lambda key, label: key in listed_keys or (key, label) in self._rejected_terms,
            config=preset.config,
        )

    def _build_expanded_pipeline(self, learned_terms: list[LearnedTerm]) -> Pipeline:
        entries = [*self.corpus.source.get_terms(), *(DictionaryEntry(term.term, term.label) for term in learned_terms)]
        return self.corpus.compile_terms(entries, self.training_batch.tokens)


class BootstrapResult(Struct, frozen=True, kw_only=True):
    tagger: Tagger
    terms: list[LearnedTerm]
    term_counts: list[int]
    """The number of learned terms in each iteration's dictionary."""
    seed_match_counts: dict[str, int]
    priors: dict[str, float]
    substitutions: list[str]


def run_bootstrap(
    corpus: Corpus, options: BootstrapOptions, rejected_terms: Collection[tuple[str, str]]
) -> BootstrapResult:
    """Run all iterations. `rejected_terms` holds the key and the label of each term that must not be learned."""
    bootstrapper = Bootstrapper(corpus, rejected_terms)
    preset = resolve_preset(options, corpus)
    term_counts = []
    for iteration in progress.track_progress(bootstrapper.iter_iterations(preset), "Bootstrapping", options.iterations):
        term_counts.append(len(iteration.terms))
    match_counts = np.bincount(
        bootstrapper.training_batch.matches.select_unambiguous().labels, minlength=len(corpus.labels)
    )
    return BootstrapResult(
        tagger=iteration.tagger,
        terms=iteration.terms,
        term_counts=term_counts,
        seed_match_counts=dict(zip(corpus.labels, match_counts.tolist(), strict=True)),
        priors=dict(zip(corpus.labels, iteration.priors.tolist(), strict=True)),
        substitutions=preset.substitutions,
    )
