"""`weak-label`: adding texts, a dictionary and predictions to a project. Nothing is stored unless they match."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs, to_builtins

from crf_al import limits
from crf_al.dictionary import Dictionary
from crf_al.errors import CrfalError, InputError, StateError
from crf_al.formats import ReadOptions
from crf_al.formats.predictions import PredictedRecord
from crf_al.project import predictions
from crf_al.project.inputs import RecordInput, RecordSource
from crf_al.project.predictions import PredictionFunction, PredictionInputs, SourceImport
from crf_al.project.settings import resolve_settings
from crf_al.project.training import list_sources
from crf_al.project.workspace import Workspace
from crf_al.schemas import compute_hash
from crf_al.storage import changes, metadata, terms, texts
from crf_al.storage.database import Database
from crf_al.storage.labels import LabelSet, store_label_events
from crf_al.storage.snapshot import Snapshot, load_snapshot
from crf_al.text import DictionaryEntry, Record
from crf_al.training.corpus import Corpus
from crf_al.weak_supervision.coverage import CoverageReport


class IngestionReport(CoverageReport):
    new_texts: int
    predictions: list[SourceImport]
    """The sources that this call added."""
    sources: list[dict[str, Any]]
    """The `SourceStatistics` of all sources."""


def ingest_corpus(
    workspace: Workspace,
    corpus: RecordSource,
    dictionary: Dictionary | str | Path | None,
    *,
    prediction_inputs: PredictionInputs,
    label_map: Mapping[str, str],
    declared_labels: Sequence[str],
    dev: RecordSource | None,
    setting_changes: Mapping[str, Any],
    read_options: ReadOptions | None,
    jobs: int | None,
) -> IngestionReport:
    """Create or update the project, and return the dictionary's coverage.

    `setting_changes` has fields of `Settings`. A value of None keeps the stored setting.
    """
    corpus_input = RecordInput(corpus, read_options)
    # The options describe the main input, which is the dictionary only if there is no corpus file.
    encoding = read_options.encoding if read_options and not corpus_input.paths else None
    if isinstance(dictionary, str | Path):
        dictionary = Dictionary.load(dictionary, encoding=encoding)
    dev_input = RecordInput(() if dev is None else dev, ReadOptions(encoding=None if dictionary else encoding))
    dev_records = [] if dev is None else dev_input.read_gold_records()
    sources = predictions.name_inputs(prediction_inputs)
    input_paths = [*corpus_input.paths, *dev_input.paths, *(dictionary.files if dictionary else ())]
    input_paths += [source for source in sources.values() if isinstance(source, Path)]
    had_directory = workspace.path.exists()
    is_new_project = not workspace.has_project()
    snapshot = load_snapshot(Database.create_in_memory() if is_new_project else workspace.database)
    try:
        ingestion = CorpusIngestion(snapshot)
        split = setting_changes.get("split")
        ingestion.add_records(corpus_input.read_corpus(), dictionary.terms if dictionary else [], split)
        ingestion.update_settings(setting_changes)
        ingestion.declare_labels(declared_labels)
        if dictionary is not None:
            ingestion.set_dictionary(dictionary)
        ingestion.add_predictions(sources, label_map)
        ingestion.validate_supervision()
        coverage = ingestion.compute_coverage(workspace, jobs)
        if dev_records:
            from crf_al.project import annotation

            dev_records = annotation.prepare_dev_records(workspace, ingestion.pending_snapshot, dev_records)
        workspace.path.mkdir(parents=True, exist_ok=True)
        database = Database(workspace.database_path, create=True) if is_new_project else workspace.database
        with database.open_transaction():
            change_id = ingestion.store_changes(database, corpus_input.origin)
            source_imports = ingestion.store_predictions(database, change_id)
            if dev_records:
                annotation.store_dev_reviews(load_snapshot(database), dev_records, change_id)
            _record_input_paths(database, input_paths)
    except CrfalError:
        if not had_directory and not workspace.has_project():
            shutil.rmtree(workspace.path, ignore_errors=True)
        raise
    return {
        "new_texts": len(ingestion.pending_snapshot.pending_texts),
        **coverage,
        "predictions": source_imports,
        "sources": to_builtins(list_sources(workspace, workspace.load_snapshot())),
    }


class CorpusIngestion:
    """The uncommitted changes of one `weak-label`. `pending_snapshot` is the project as it will be afterwards."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.pending_snapshot = snapshot
        self._label_set = snapshot.label_set
        self._records: list[texts.NewRecord] = []
        self._new_digests: list[int] = []
        self._predicted_records: dict[str, list[PredictedRecord]] = {}

    def add_records(self, records: Iterable[Record], new_terms: Sequence[DictionaryEntry], split: bool | None) -> None:
        """Segment `records` without splitting one of `new_terms` or, if there are none, of the stored terms."""
        snapshot = self.pending_snapshot
        always_split = snapshot.settings.split if split is None else split
        is_false_boundary = texts.make_boundary_predicate(snapshot.database, lambda: new_terms or snapshot.get_terms())
        self._records = [
            texts.prepare_record(record, always_split, is_false_boundary) for record in records if record.text.strip()
        ]
        new_texts = texts.find_new_pool_texts(snapshot.database, self._records)
        self._new_digests = list(new_texts)
        if new_texts:
            pool_hash = compute_hash(snapshot.pool_hash, self._new_digests)
            self.pending_snapshot = structs.replace(
                snapshot, pending_texts=list(new_texts.values()), pool_hash=pool_hash
            )
        elif not snapshot.pool_size:
            raise InputError("The corpus has no text. Pass a file with one text on each line.")

    def update_settings(self, setting_changes: Mapping[str, Any]) -> None:
        settings = resolve_settings(self.pending_snapshot, setting_changes)
        self.pending_snapshot = structs.replace(self.pending_snapshot, settings=settings)

    def declare_labels(self, names: Iterable[str]) -> None:
        for name in names:
            if not self._label_set.find_current_name(name):
                self._label_set.add_label(name)

    def set_dictionary(self, dictionary: Dictionary) -> None:
        """Replace the terms if `dictionary` has terms, and the patterns if it has patterns."""
        if not len(dictionary):
            raise InputError("The dictionary is empty. Write one term<TAB>label on each line.")
        for name in dictionary.labels:
            if self._label_set.find_id(name) is None:  # Unlike a declaration, this does not restore a dropped label.
                self._label_set.add_label(name)
        snapshot = self.pending_snapshot
        pending_dictionary = terms.StoredDictionary(
            terms=_encode_entries(dictionary.terms or snapshot.get_user_entries("terms"), self._label_set),
            patterns=_encode_entries(dictionary.patterns or snapshot.get_user_entries("patterns"), self._label_set),
        )
        self.pending_snapshot = structs.replace(
            snapshot, pending_dictionary=pending_dictionary, dictionary_hash=pending_dictionary.compute_content_hash()
        )

    def add_predictions(self, sources: Mapping[str, Path | PredictionFunction], label_map: Mapping[str, str]) -> None:
        """Read the sources. A project that has no labels yet takes theirs."""

        @functools.cache
        def get_corpus_texts() -> list[str]:
            stored_texts = [record.text for record in texts.iter_corpus_records(self.pending_snapshot.database)]
            return list(dict.fromkeys(stored_texts + [record.text for record in self._records]))

        if label_map and not sources:
            raise InputError("--label-map applies to the files of --predictions in the same command. Pass them too.")
        takes_labels = not self._label_set.names
        for name, source in sources.items():
            records = self._predicted_records[name] = predictions.load_records(name, source, get_corpus_texts)
            predictions.map_labels(records, label_map)
            if takes_labels:
                self.declare_labels(dict.fromkeys(span.label for record in records for span in record.spans))

    def validate_supervision(self) -> None:
        """Raise InputError if the project would have no labels, or the method cannot use what it has."""
        snapshot = self.pending_snapshot
        if not snapshot.labels:
            raise InputError("A new project needs labels. Pass --labels A,B, --dictionary FILE or --predictions FILE.")
        has_predictions = self._predicted_records or snapshot.prediction_names
        if snapshot.settings.method != "stacked" and (has_predictions or not snapshot.dictionary_hash):
            raise InputError(
                f"The method {snapshot.settings.method!r} needs a dictionary, and cannot use predictions. "
                "Pass --method stacked."
            )

    def store_predictions(self, database: Database, change_id: int) -> list[SourceImport]:
        """Align the sources to the pool and write them, after `store_changes` and in the same transaction."""
        if not self._predicted_records:
            return []
        index = predictions.CorpusIndex(database)
        return [
            predictions.store_source(database, change_id, name, records, index, self._label_set)
            for name, records in self._predicted_records.items()
        ]

    def compute_coverage(self, workspace: Workspace, jobs: int | None) -> CoverageReport:
        """Return the coverage report. Raise InputError if there is a dictionary, and it has no match."""
        coverage = Corpus(self.pending_snapshot, workspace.open_cache(), jobs).compute_coverage()
        if not coverage["matches"] and any(row["terms"] for row in coverage["labels"].values()):
            dropped_counts = [f"{row['count']} for {rule}" for rule, row in coverage["dropped"].items() if row["count"]]
            details = f" (dropped: {', '.join(dropped_counts)})" if dropped_counts else ""
            raise InputError(
                f"The dictionary matches nothing in the corpus{details}. Check that terms come before labels, "
                f"and that --language {self.pending_snapshot.settings.language} is correct."
            )
        return coverage

    def store_changes(self, database: Database, origin: str) -> int:
        """Write everything inside the caller's transaction, and return the change id."""
        snapshot = self.pending_snapshot
        if changes.has_text_or_label_changes(database, after_revision=snapshot.revision):
            raise StateError("Another command changed the texts or labels concurrently. Run this one again.")
        change_id = changes.add_change(database, changes.ChangeKind.WEAK_LABEL, origin)
        store_label_events(database, change_id, self._label_set)
        positions = {digest: position for position, digest in enumerate(self._new_digests, snapshot.stored_pool_size)}
        texts.add_records(database, self._records, positions)
        metadata.SETTINGS.store_value(database, snapshot.settings)
        metadata.POOL.store_value(database, metadata.PoolInfo(snapshot.pool_size, snapshot.pool_hash))
        if snapshot.pending_dictionary:
            terms.add_dictionary(database, change_id, snapshot.pending_dictionary, snapshot.dictionary_hash)
        return change_id


def _encode_entries(entries: Sequence[DictionaryEntry], label_set: LabelSet) -> terms.StoredEntries:
    """Validate and deduplicate `entries`, all of whose labels are in `label_set`."""
    label_ids = {name: label_set.find_id(name) or 0 for name in {entry.label for entry in entries}}
    if any(entry.concept_id is not None or entry.is_synonym for entry in entries):
        rows = dict.fromkeys(
            (entry.term, label_ids[entry.label], entry.concept_id, entry.is_synonym) for entry in entries
        )
        stored_entries = terms.StoredEntries(*map(list, zip(*rows, strict=True)))
    else:
        pairs = dict.fromkeys([(entry.term, label_ids[entry.label]) for entry in entries])
        stored_entries = terms.StoredEntries([term for term, _ in pairs], [label_id for _, label_id in pairs])
    for term in stored_entries.terms:
        if not term.strip():
            raise InputError(f"The term {term[:40]!r} is blank. Remove it.")
        if len(term) > limits.MAX_TERM_CHARACTERS:
            raise InputError(f"The term {term[:40]!r} has over {limits.MAX_TERM_CHARACTERS:,} characters. Shorten it.")
    return stored_entries


def _record_input_paths(database: Database, paths: Iterable[Path]) -> None:
    """Store `paths`, so that no later output replaces them."""
    resolved_paths = {str(path.resolve()) for path in paths}
    metadata.INPUT_PATHS.store_value(database, sorted(resolved_paths.union(metadata.INPUT_PATHS.load_value(database))))
