"""Why a span is tagged or not: the dictionary and the rules behind it, the model's features, and similar reviews."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct, field

from crf_al.abbreviations import find_abbreviations
from crf_al.errors import InputError
from crf_al.pipeline import convert_to_character_spans
from crf_al.project.attribution import Contribution, SegmentAttribution
from crf_al.project.text_query import TextQuery
from crf_al.project.workspace import Workspace
from crf_al.schemas import Review, get_training_reviews
from crf_al.sentences import split_sentences
from crf_al.storage.snapshot import Snapshot
from crf_al.storage.texts import find_text_id
from crf_al.tagger import Tagger
from crf_al.text import DictionaryEntry, Span, format_example, make_term_key
from crf_al.training.corpus import Corpus
from crf_al.training.label_sources import CorpusSources
from crf_al.weak_supervision.sources import FilterReason, LabelSource

_MAX_REVIEW_EXAMPLES = 5
_FILTER_RULES = {
    FilterReason.LETTER_CASE: "letter case: the entry has capitals that the text lacks",
    FilterReason.INFLECTED: "inflected: the text uses the word as a verb",
    FilterReason.HIGH_FREQUENCY: "high frequency: the entry matches too many texts",
}


class Evidence(Struct, frozen=True, kw_only=True):
    """Something other than a feature that speaks for a label of the characters from `start` to `end`."""

    kind: Literal["term", "pattern", "source", "abbreviation", "document"]
    """The kind "document" is the same string, tagged elsewhere in the text."""
    entry: str
    """The term, the pattern, the label source's name, the abbreviation's long form, or the string."""
    label: str | None
    """None for an abbreviation whose long form is not tagged, which keeps it from being tagged."""
    start: int
    end: int
    dropped_by: str | None = None
    """The rule that dropped the match, as "name: explanation"."""


class ReviewedMention(Struct, frozen=True, kw_only=True):
    """An occurrence of the explained string in a training review."""

    text_id: int
    public_id: str | int = field(name="id")
    example: str
    annotation: str
    """The label of the string, "unmarked", or "part of" and the label of an overlapping span."""


class SpanExplanation(Struct, frozen=True, kw_only=True):
    start: int
    end: int
    text: str
    label: str
    """The tagged or requested label, or else the one with the highest score."""
    is_tagged: bool = field(name="tagged")
    probability: float | None
    """The tagger's score of the span. None if the model gives it less than 0.1%."""
    score: float
    """The CRF's log odds of this label against no entity here, with the other tokens tagged as they are."""
    contributions: list[Contribution]
    """Every feature, from the strongest for the label to the strongest against it. They add up to `score`."""
    evidence: list[Evidence]
    review_counts: dict[str, int]
    """The number of occurrences in training reviews, by `ReviewedMention.annotation`."""
    reviews: list[ReviewedMention]
    """A few of those, with every annotation among them if possible."""


class Explainer:
    """Explains the spans of `tagger` with the dictionary and the reviews of `snapshot`.

    The first call loads the compiled dictionary, so a server should keep an instance while both are current.
    """

    def __init__(self, workspace: Workspace, snapshot: Snapshot, tagger: Tagger) -> None:
        self._snapshot = snapshot
        self._tagger = tagger
        self._corpus = Corpus(snapshot, workspace.open_cache())

    def explain_text(self, text: str) -> list[SpanExplanation]:
        """Explain each tagged span, and each dictionary match that overlaps none, in order."""
        tagged_spans = self._tagger.tag(text)
        evidence = self._collect_evidence(text, tagged_spans)
        spans = list(tagged_spans)
        for item in sorted(evidence, key=lambda item: (item.dropped_by is not None, item.start - item.end)):
            span = Span(item.start, item.end, item.label or "")
            if self._find_model_label(span.label) and not any(map(span.overlaps_span, spans)):
                spans.append(span)
        spans.sort(key=lambda span: span.start)
        return self._explain_spans(text, spans, tagged_spans, evidence)

    def explain_range(self, text: str, start: int, end: int, label: str | None = None) -> SpanExplanation:
        """Explain the characters from `start` to `end`, widened to whole tokens, as `label` or as the best label."""
        if not 0 <= start < end <= len(text) or text[start:end].isspace():
            raise InputError(f"The range {start}-{end} must select a word in a text of {len(text)} characters.")
        if label is not None and not self._find_model_label(label):
            raise InputError(f"The tagger has no label {label!r}. Choose one of {', '.join(self._tagger.labels)}.")
        tagged_spans = self._tagger.tag(text)
        evidence = self._collect_evidence(text, tagged_spans)
        return self._explain_spans(text, [Span(start, end, label or "")], tagged_spans, evidence)[0]

    def _find_model_label(self, name: str) -> str | None:
        """Return the tagger's name of a label, which differs if the label was renamed since the training."""
        find_name = self._snapshot.label_set.find_current_name
        current_name = find_name(name)
        labels = self._tagger.labels
        return next(
            (item for item in labels if item == name or (current_name and find_name(item) == current_name)), None
        )

    def _get_current_label(self, name: str) -> str:
        return self._snapshot.label_set.find_current_name(name) or name

    def _split_text(self, text: str) -> list[tuple[int, int]]:
        is_false_boundary = self._tagger.pipeline.dictionary.is_boundary_in_term
        return list(split_sentences(text, self._tagger.always_split, is_false_boundary=is_false_boundary))

    def _explain_spans(
        self, text: str, spans: Sequence[Span], tagged_spans: Sequence[Span], evidence: Sequence[Evidence]
    ) -> list[SpanExplanation]:
        """Explain the sorted `spans`. An empty label stands for the best one."""
        explanations = []
        remaining_spans = list(spans)
        for start, end in self._split_text(text):
            segment_spans = [span for span in remaining_spans if span.start < end]
            remaining_spans = remaining_spans[len(segment_spans) :]
            if not segment_spans:
                continue
            context_spans = [span for span in tagged_spans if start <= span.start < end]
            attribution = SegmentAttribution(self._tagger, text[start:end], start, context_spans)
            for span in segment_spans:
                result = attribution.attribute_span(span._replace(label=self._find_model_label(span.label) or ""))
                span = result.span
                tagged_span = next((item for item in context_spans if item[:3] == span[:3]), None)
                string = text[span.start : span.end]
                label = self._get_current_label(span.label)
                span_evidence = [item for item in evidence if item.start < span.end and span.start < item.end]
                is_short_form = any(item.kind == "abbreviation" for item in span_evidence)
                if tagged_span and not (result.is_decoded or is_short_form) and self._tagger.uses_document_context:
                    span_evidence.append(
                        Evidence(kind="document", entry=string, label=label, start=span.start, end=span.end)
                    )
                review_counts, mentions = self._find_reviewed_mentions(string)
                explanations.append(
                    SpanExplanation(
                        start=span.start,
                        end=span.end,
                        text=string,
                        label=label,
                        is_tagged=tagged_span is not None,
                        probability=tagged_span.score if tagged_span else span.score,
                        score=result.score,
                        contributions=result.contributions,
                        evidence=span_evidence,
                        review_counts=review_counts,
                        reviews=mentions,
                    )
                )
        return explanations

    def _collect_evidence(self, text: str, tagged_spans: Sequence[Span]) -> list[Evidence]:
        """Return the evidence of every kind that does not depend on the model's scores."""
        return [
            *self._iter_matches(text),
            *self._iter_source_spans(text),
            *self._iter_rejected_terms(text),
            *self._iter_abbreviations(text, tagged_spans),
        ]

    @cached_property
    def _entries(self) -> dict[Literal["term", "pattern"], list[DictionaryEntry]]:
        return {"term": self._snapshot.get_terms(), "pattern": self._snapshot.get_patterns()}

    def _iter_matches(self, text: str) -> Iterator[Evidence]:
        """Yield every candidate match of the project's dictionary, including those that it drops."""
        pipeline = self._corpus.dictionary_pipeline
        segments = self._split_text(text)
        if not segments:
            return
        batch = pipeline.prepare_texts([text[start:end] for start, end in segments])
        tokens = batch.tokens
        accepted = batch.matches.select_accepted()
        accepted_ranges = zip(accepted.token_starts.tolist(), accepted.token_ends.tolist(), strict=True)
        label_counts = dict(zip(accepted_ranges, accepted.label_counts.tolist(), strict=True))
        sources: tuple[LabelSource, ...] = (pipeline.dictionary.terms, pipeline.dictionary.patterns)
        for (kind, entries), source in zip(self._entries.items(), sources, strict=True):
            candidates = source.find_matches(batch.texts, tokens)
            columns = (
                candidates.token_starts,
                candidates.token_ends,
                candidates.entry_indices,
                candidates.filter_reasons,
            )
            for token_start, token_end, entry_index, reason in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                rule = _FILTER_RULES.get(reason)
                if not rule and (token_start, token_end) not in label_counts:
                    rule = "overlap: a longer or earlier match takes precedence"
                elif not rule and label_counts[token_start, token_end] > 1:
                    rule = "ambiguous: the string has several labels, so the model chooses"
                offset, _ = segments[tokens.text_indices[token_start]]
                yield Evidence(
                    kind=kind,
                    entry=entries[entry_index].term,
                    label=entries[entry_index].label,
                    start=offset + int(tokens.starts[token_start]),
                    end=offset + int(tokens.ends[token_end - 1]),
                    dropped_by=rule,
                )

    @cached_property
    def _sources(self) -> CorpusSources:
        return CorpusSources(self._corpus)

    def _iter_source_spans(self, text: str) -> Iterator[Evidence]:
        """Yield the matches of learned terms and, in the texts of the corpus, other systems' predictions."""
        if not self._sources.names or not (segments := self._split_text(text)):
            return
        snapshot = self._snapshot
        batch = self._corpus.dictionary_pipeline.prepare_texts([text[start:end] for start, end in segments])
        text_ids = [find_text_id(snapshot.database, segment_text) or 0 for segment_text in batch.texts]
        # No prediction has the index -1.
        text_indices = np.array([next(iter(snapshot.get_text_indices([text_id])), -1) for text_id in text_ids])
        offsets = np.array([start for start, _ in segments])
        for name, source in zip(self._sources.names, self._sources.find_spans(text_indices, batch), strict=True):
            for spans in convert_to_character_spans(batch.tokens, source.spans, snapshot.labels, offsets):
                for span in spans:
                    yield Evidence(kind="source", entry=name, label=span.label, start=span.start, end=span.end)

    def _iter_rejected_terms(self, text: str) -> Iterator[Evidence]:
        text_key = make_term_key(text)
        rule = "rejected: a decision in `crfal terms` excludes it"
        for entry in self._snapshot.get_rejected_terms():
            if make_term_key(entry.term) in text_key:
                for start, end in TextQuery(entry.term, is_regex=False).find_ranges(text):
                    yield Evidence(
                        kind="term", entry=entry.term, label=entry.label, start=start, end=end, dropped_by=rule
                    )

    def _iter_abbreviations(self, text: str, tagged_spans: Sequence[Span]) -> Iterator[Evidence]:
        """Yield each occurrence of a defined short form, which takes the label of the end of its long form."""
        if not self._tagger.uses_document_context:
            return
        definitions = {text[item.short_start : item.short_end]: item for item in reversed(find_abbreviations(text))}
        for short_form, definition in definitions.items():
            long_form = text[definition.long_start : definition.long_end]
            head_span = next((span for span in tagged_spans if span.start < definition.long_end <= span.end), None)
            label = self._get_current_label(head_span.label) if head_span else None
            singular = short_form.removesuffix("s")
            for spelling in (singular, f"{singular}s"):
                for start, end in TextQuery(spelling, is_regex=False).find_ranges(text):
                    if text[start:end] == spelling:
                        yield Evidence(kind="abbreviation", entry=long_form, label=label, start=start, end=end)

    @cached_property
    def _keyed_reviews(self) -> list[tuple[str, Review]]:
        return [(make_term_key(review.text), review) for review in get_training_reviews(self._snapshot)]

    def _find_reviewed_mentions(self, string: str) -> tuple[dict[str, int], list[ReviewedMention]]:
        query = TextQuery(string, is_regex=False)
        string_key = make_term_key(string)
        counts: Counter[str] = Counter()
        ranked_mentions = []
        for review in (review for text_key, review in self._keyed_reviews if string_key in text_key):
            for start, end in query.find_ranges(review.text):
                mention = Span(start, end, "")
                annotation = "unmarked"
                if span := next(filter(mention.overlaps_span, review.spans), None):
                    annotation = span.label if span[:2] == mention[:2] else f"part of {span.label}"
                counts[annotation] += 1
                ranked_mentions.append((counts[annotation], review, mention, annotation))
        examples = sorted(ranked_mentions, key=lambda item: item[0])[:_MAX_REVIEW_EXAMPLES]
        stored_texts = self._snapshot.get_stored_texts([review.text_index for _, review, _, _ in examples])
        return dict(counts.most_common()), [
            ReviewedMention(
                text_id=item.id,
                public_id=item.public_id,
                example=format_example(item.text, mention),
                annotation=annotation,
            )
            for item, (_, _, mention, annotation) in zip(stored_texts, examples, strict=True)
        ]


def explain_text(
    workspace: Workspace, text: str, word: str | None, label: str | None, tagger: Tagger | None
) -> list[SpanExplanation]:
    """Explain the spans of `text`, or each occurrence of `word`. `tagger` defaults to the project's, or a new one."""
    from crf_al.project.tagger_update import compute_current_tagger, load_current_tagger

    if label is not None and word is None:
        raise InputError(f"The label {label!r} applies to a word. Pass the word too.")
    ranges = [] if word is None else TextQuery(word, is_regex=False).find_ranges(text)
    if word is not None and not ranges:
        raise InputError(f"The text does not contain the word {word!r}. Pass whole words, as the text spells them.")
    snapshot = workspace.load_snapshot()
    if tagger is None:
        has_tagger = workspace.tagger_path.exists()
        tagger = load_current_tagger(workspace) if has_tagger else compute_current_tagger(workspace, snapshot).tagger
    explainer = Explainer(workspace, snapshot, tagger)
    if word is None:
        return explainer.explain_text(text)
    return [explainer.explain_range(text, start, end, label) for start, end in ranges]
