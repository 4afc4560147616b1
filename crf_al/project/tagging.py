"""Choosing the tagger of `tag` and `serve`, and writing its output."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from crf_al.dictionary import Dictionary
from crf_al.errors import InputError
from crf_al.formats import get_output_format
from crf_al.project.output_files import register_output, write_records
from crf_al.project.workspace import Workspace
from crf_al.tag_stream import tag_records, write_tagged_json_lines
from crf_al.tagger import Tagger
from crf_al.text import Record


class TaggerOptions(Struct, frozen=True, kw_only=True):
    model_path: Path | None = None
    dictionary_path: Path | None = None
    patterns_path: Path | None = None
    force_matches: bool = False
    matches_only: bool = False
    language: str | None = None
    """Applies only to `matches_only` without a model."""

    @property
    def input_paths(self) -> list[Path | None]:
        return [self.model_path, self.dictionary_path, self.patterns_path]


def build_tagger(workspace: Workspace, options: TaggerOptions) -> Tagger:
    """Return the model file's or the project's tagger with the given dictionary, or a matcher that needs neither."""
    dictionary = None
    if options.dictionary_path or options.patterns_path:
        dictionary = Dictionary.load(options.dictionary_path, options.patterns_path)
    if options.matches_only and dictionary and not options.model_path:
        if options.language or not workspace.has_project():
            return Tagger.from_dictionary(dictionary, options.language or "en")
        settings = workspace.load_snapshot().settings
        # A Korean project that names no analyzer uses Komoran.
        analyzer = settings.analyzer or ("komoran" if settings.language == "ko" else None)
        return Tagger.from_dictionary(dictionary, settings.language, analyzer)
    if options.language:
        raise InputError("--language applies only to --matches-only with --dictionary. A model has its own language.")
    if options.patterns_path and not options.dictionary_path:
        raise InputError("--patterns replaces the model's whole dictionary, so give its terms too, with --dictionary.")
    if options.model_path:
        tagger = Tagger.load(options.model_path)
    else:
        from crf_al.project.tagger_update import load_current_tagger  # Loads the store.

        tagger = load_current_tagger(workspace)
    if dictionary:
        tagger = tagger.with_dictionary(dictionary, keep_patterns=not options.patterns_path)
    if tagger.untrained_labels:
        import logging

        logging.getLogger("crf_al.project").warning(
            "The model lacks the labels %s, so only their matches are tagged.", ", ".join(tagger.untrained_labels)
        )
    if options.matches_only:
        return replace(tagger, match_mode="only")
    return tagger.with_forced_matches() if options.force_matches else tagger


def write_predictions(
    workspace: Workspace,
    tagger: Tagger,
    records: Iterable[Record],
    out: Path | None,
    format_name: str | None,
    mentions_path: Path | None,
    *,
    min_score: float = 0.0,
    jobs: int | None = None,
) -> int:
    """Tag the records, write them and their mention table, and return the number of records.

    With a mention table, records go to standard output only if `out` or `format_name` asks for them.
    """
    if mentions_path is None and get_output_format(out, format_name) == "jsonl":
        record_count = write_tagged_json_lines(tagger, records, out, min_score=min_score, jobs=jobs)
        register_output(workspace, out, "predictions", "jsonl")
        return record_count
    records = tag_records(tagger, records, min_score=min_score, jobs=jobs)
    if mentions_path is None:
        return write_records(workspace, records, out, format_name, kind="predictions")
    from crf_al.formats.mentions import MentionTable

    table = MentionTable(mentions_path)
    records = table.collect_mentions(records)
    if out or format_name:
        record_count = write_records(workspace, records, out, format_name, kind="predictions")
    else:
        record_count = sum(1 for _ in records)
    table.write_file()
    register_output(workspace, mentions_path, "mentions")
    return record_count
