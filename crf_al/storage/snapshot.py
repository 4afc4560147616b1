"""A read-only view of one revision, which implements `CorpusSource` and `ReviewStore`."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from sqlite3 import Row

from msgspec import Struct, structs

from crf_al.schemas import LearnedTerm, Predictions, Review, Round, Settings, compute_hash
from crf_al.storage import changes, evaluation_split, labels, metadata, predictions, reviews, rounds, terms, texts
from crf_al.storage.database import Database
from crf_al.text import DictionaryEntry, make_term_key

EntryKey = tuple[str, str]
"""`(make_term_key(term), label)`, which is equal for all spellings of a dictionary entry."""


class Snapshot(Struct, frozen=True, kw_only=True, dict=True):
    """The project at `revision`. Concurrent commands do not affect it, because the tables are append-only.

    Text indices cover the stored pool, then `pending_texts`, then `non_pool_text_ids`.
    """

    database: Database
    revision: int
    settings: Settings
    label_set: labels.LabelSet
    stored_pool_size: int
    pool_hash: str
    non_pool_text_ids: list[int]
    dictionary_hash: str
    pending_texts: Sequence[str] = ()
    """Pool texts that `weak-label` has not committed yet."""
    pending_dictionary: terms.StoredDictionary | None = None
    """A dictionary that `weak-label` has not committed yet. It replaces the stored one."""
    includes_learned_terms: bool = True

    @property
    def labels(self) -> list[str]:
        return self.label_set.names

    @property
    def pool_size(self) -> int:
        return self.stored_pool_size + len(self.pending_texts)

    @property
    def text_count(self) -> int:
        return self.pool_size + len(self.non_pool_text_ids)

    @cached_property
    def input_hash(self) -> str:
        label_ids = self.label_set.active_ids
        label_names = [self.label_set.get_name(label_id) for label_id in label_ids]
        decisions = sorted(map(structs.astuple, [*self.term_decisions.values(), *self._pattern_decisions]))
        learned_terms = [(term.term, term.label) for term in self.learned_terms]
        return compute_hash(
            self.pool_hash,
            self.dictionary_hash,
            self.settings,
            label_ids,
            label_names,
            (decisions, learned_terms),
            *self._prediction_hashes.items(),
        )

    @cached_property
    def _prediction_hashes(self) -> dict[str, str]:
        return predictions.get_content_hashes(self.database, self.revision)

    @property
    def prediction_names(self) -> list[str]:
        return list(self._prediction_hashes)

    def get_predictions(self, name: str) -> Predictions:
        return predictions.get_predictions(self.database, self.revision, name, self.label_set)

    def get_texts(self, text_indices: Sequence[int]) -> list[str]:
        rows = self._fetch_text_rows(text_indices, "text")
        return [
            rows[index]["text"] if index in rows else self.pending_texts[index - self.stored_pool_size]
            for index in text_indices
        ]

    def get_stored_texts(self, text_indices: Sequence[int]) -> list[texts.StoredText]:
        rows = self._fetch_text_rows(text_indices, "id, text, name, digest")
        return [
            texts.StoredText(row["id"], row["text"], texts.make_public_id(row["name"], row["digest"]))
            for row in (rows[index] for index in text_indices)
        ]

    def get_text_indices(self, text_ids: Collection[int]) -> list[int]:
        """Return the indices of the `text_ids` that this snapshot contains, in arbitrary order."""
        rows = texts.fetch_text_rows(self.database, "id", list(text_ids), "position")
        positions = [row["position"] for row in rows.values() if row["position"] is not None]
        pool_indices = [position for position in positions if position < self.stored_pool_size]
        return pool_indices + [self._non_pool_indices[text_id] for text_id in rows if text_id in self._non_pool_indices]

    @cached_property
    def _non_pool_indices(self) -> dict[int, int]:
        return {text_id: index for index, text_id in enumerate(self.non_pool_text_ids, self.pool_size)}

    def _fetch_text_rows(self, text_indices: Sequence[int], columns: str) -> dict[int, Row]:
        """Return `columns` by text index. Pending texts have no row."""
        pool_size = self.pool_size
        positions = [index for index in text_indices if index < self.stored_pool_size]
        text_ids = [self.non_pool_text_ids[index - pool_size] for index in text_indices if index >= pool_size]
        rows = texts.fetch_text_rows(self.database, "position", positions, columns)
        for text_id, row in texts.fetch_text_rows(self.database, "id", text_ids, columns).items():
            rows[self._non_pool_indices[text_id]] = row
        return rows

    def get_user_entries(self, kind: terms.EntryKind) -> list[DictionaryEntry]:
        """Return the terms or patterns of the user's dictionary, regardless of decisions."""
        if self.pending_dictionary:
            entries = self.pending_dictionary.terms if kind == "terms" else self.pending_dictionary.patterns
        else:
            entries = terms.get_dictionary_entries(self.database, self.revision, kind)
        return entries.decode_entries(self.label_set)

    @cached_property
    def term_decisions(self) -> dict[EntryKey, terms.TermDecision]:
        """The latest decision on each term. Decisions on patterns are excluded."""
        pattern_pairs = {(decision.term, decision.label) for decision in self._pattern_decisions}
        if pattern_pairs:  # A string may be both a pattern and a term.
            pattern_pairs -= {(entry.term, entry.label) for entry in self.get_user_entries("terms")}
        return {
            (make_term_key(decision.term), decision.label): decision
            for decision in self._decisions
            if (decision.term, decision.label) not in pattern_pairs
        }

    @cached_property
    def _decisions(self) -> list[terms.TermDecision]:
        return terms.get_decisions(self.database, self.revision, self.label_set)

    @cached_property
    def _pattern_decisions(self) -> list[terms.TermDecision]:
        """The latest decision on each pattern. Case and spacing are significant in a regular expression."""
        if not self._decisions:
            return []
        pattern_pairs = terms.get_pattern_history(self.database, self.revision, self.label_set)
        latest_decisions = {(decision.term, decision.label): decision for decision in self._decisions}
        return [decision for pair, decision in latest_decisions.items() if pair in pattern_pairs]

    @property
    def rejected_entry_keys(self) -> set[EntryKey]:
        return {key for key, decision in self.term_decisions.items() if not decision.is_accepted}

    @cached_property
    def learned_terms(self) -> list[LearnedTerm]:
        if not self.includes_learned_terms:
            return []
        return terms.get_learned_terms(self.database, self.revision, self.label_set)

    @cached_property
    def terms_by_source(self) -> dict[str, list[DictionaryEntry]]:
        """The active terms, each under the first of "user", "accepted" and "learnt" that has it."""
        decisions = self.term_decisions.values()
        entries_by_source = {
            "user": self.get_user_entries("terms"),
            "accepted": [
                DictionaryEntry(decision.term, decision.label) for decision in decisions if decision.is_accepted
            ],
            "learnt": [DictionaryEntry(term.term, term.label) for term in self.learned_terms],
        }
        if not decisions and not self.learned_terms:  # Computing keys is slow for a large dictionary.
            return entries_by_source
        excluded_keys = self.rejected_entry_keys
        for source, entries in entries_by_source.items():
            keys = [(make_term_key(entry.term), entry.label) for entry in entries]
            entries_by_source[source] = [
                entry for entry, key in zip(entries, keys, strict=True) if key not in excluded_keys
            ]
            excluded_keys.update(keys)
        return entries_by_source

    def get_terms(self) -> list[DictionaryEntry]:
        return [*self.terms_by_source["user"], *self.terms_by_source["accepted"]]

    def get_unconfirmed_terms(self) -> list[DictionaryEntry]:
        return self.terms_by_source["learnt"] if self.learned_terms else []

    def get_patterns(self) -> list[DictionaryEntry]:
        rejected_patterns = {
            (decision.term, decision.label) for decision in self._pattern_decisions if not decision.is_accepted
        }
        patterns = self.get_user_entries("patterns")
        return [entry for entry in patterns if (entry.term, entry.label) not in rejected_patterns]

    def get_rejected_terms(self) -> list[DictionaryEntry]:
        decisions = self.term_decisions.values()
        return [DictionaryEntry(decision.term, decision.label) for decision in decisions if not decision.is_accepted]

    def get_record_ids(self, text_indices: Sequence[int]) -> Sequence[int]:
        """Return the text's index, or for a segment of a split record a number beyond all indices."""
        if not evaluation_split.has_split_records(self.database):
            return text_indices
        text_ids = {index: row["id"] for index, row in self._fetch_text_rows(text_indices, "id").items()}
        record_ids = evaluation_split.get_record_ids(self.database, text_ids.values())
        return [
            self.text_count + record_ids[text_ids[index]] if text_ids.get(index) in record_ids else index
            for index in text_indices
        ]

    def get_reserved_indices(self) -> Collection[int]:
        return self._reserved_indices

    @cached_property
    def _reserved_indices(self) -> frozenset[int]:
        text_ids = evaluation_split.get_reserved_text_ids(self.database, self.revision, self.pool_size)
        return frozenset(self.get_text_indices(text_ids))

    def get_reviews(self, revision: int | None = None) -> list[Review]:
        """Return the training reviews, and the holdout as far as it was reviewed in order."""
        if revision is None or revision == self.revision:
            return self._current_reviews
        return self._load_counted_reviews(revision)

    def get_all_reviews(self) -> list[Review]:
        """Return `get_reviews` and the holdout reviews that do not count yet."""
        return self._decode_reviews(reviews.get_current_reviews(self.database, self.revision))

    def get_annotated_ids(self, review: reviews.StoredReview) -> frozenset[int]:
        """Return the labels that `review` covers."""
        conflated_ids = self.label_set.find_conflated_ids(review.change_id, review.spans)
        return review.label_ids - conflated_ids if conflated_ids else review.label_ids

    def get_dev_reviews(self) -> list[Review]:
        return self._decode_reviews(reviews.get_dev_reviews(self.database, self.revision))

    def find_current_review(self, text_id: int) -> reviews.StoredReview | None:
        return reviews.find_current_review(self.database, self.revision, text_id)

    @cached_property
    def _current_reviews(self) -> list[Review]:
        return self._load_counted_reviews(self.revision)

    def _load_counted_reviews(self, revision: int) -> list[Review]:
        uncounted_text_ids = evaluation_split.find_holdout_gaps(self.database, revision).uncounted_text_ids
        return self._decode_reviews(
            review
            for review in reviews.get_current_reviews(self.database, revision)
            if review.purpose != reviews.Purpose.HOLDOUT or review.text_id not in uncounted_text_ids
        )

    def _decode_reviews(self, stored_reviews: Iterable[reviews.StoredReview]) -> list[Review]:
        get_unannotated_labels = functools.cache(self.label_set.get_unannotated_labels)
        decoded_reviews = []
        for review in stored_reviews:
            text_index = self._non_pool_indices.get(review.text_id, review.pool_position)
            assert text_index is not None
            decoded_reviews.append(
                Review(
                    text_index,
                    review.text,
                    self.label_set.decode_spans(review.spans),
                    unannotated_labels=get_unannotated_labels(self.get_annotated_ids(review)),
                    is_holdout=review.purpose == reviews.Purpose.HOLDOUT,
                )
            )
        return sorted(decoded_reviews, key=lambda review: review.text_index)

    def get_rounds(self) -> list[Round]:
        return rounds.get_rounds(self.database, self.revision)

    def add_round(self, round_: Round) -> None:
        rounds.add_round(self.database, round_)


def load_snapshot(database: Database) -> Snapshot:
    """Return a snapshot of the latest revision."""
    with database.open_transaction(read_only=True):
        pool = metadata.POOL.load_value(database)
        return Snapshot(
            database=database,
            revision=changes.get_revision(database),
            settings=metadata.SETTINGS.load_value(database),
            label_set=labels.load_label_set(database),
            stored_pool_size=pool.text_count,
            pool_hash=pool.content_hash,
            non_pool_text_ids=texts.get_non_pool_text_ids(database),
            dictionary_hash=terms.get_dictionary_hash(database),
        )
