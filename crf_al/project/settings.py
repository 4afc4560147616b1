"""The settings that `weak-label` stores."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from crf_al.errors import InputError
from crf_al.languages import select_analyzer
from crf_al.project.language_detection import SCRIPT_NAMES, check_project_language, detect_language, sample_text_indices
from crf_al.schemas import Settings
from crf_al.storage.snapshot import Snapshot

_logger = logging.getLogger("crf_al.project")


def resolve_settings(snapshot: Snapshot, setting_changes: Mapping[str, Any]) -> Settings:
    """Return the stored settings with the changes that are not None. `snapshot` includes the pending texts."""
    if snapshot.stored_pool_size:
        settings = _apply_changes(snapshot.settings, setting_changes)
    else:
        settings = create_settings(snapshot.pending_texts, setting_changes)
    check_project_language(structs.replace(snapshot, settings=settings))
    return settings


def create_settings(texts: Sequence[str], setting_values: Mapping[str, Any]) -> Settings:
    """Return the settings for a new corpus. A language or analyzer that is None is detected."""
    language = setting_values.get("language")
    if language is None:
        language = detect_language(texts[index] for index in sample_text_indices(len(texts)))
        if language != Settings().language:
            _logger.warning(
                "The corpus is mostly in %s, so the language is %s. To choose another, pass --language.",
                SCRIPT_NAMES[language],
                language,
            )
    return _apply_changes(Settings(), {**setting_values, "language": language})


def _apply_changes(settings: Settings, setting_changes: Mapping[str, Any]) -> Settings:
    new_values = {name: value for name, value in setting_changes.items() if value is not None}
    if new_values.get("language", settings.language) != settings.language and "analyzer" not in new_values:
        # The stored analyzer belongs to the previous language.
        analyzer = new_values["analyzer"] = select_analyzer(new_values["language"])
        if analyzer not in (None, "kiwi"):
            _logger.warning("The analyzer is %s. Kiwi, in the 'korean' extra, is more accurate.", analyzer)
    settings = Settings(**structs.asdict(settings) | new_values)
    if encoder_name := new_values.get("encoder"):
        from crf_al.encoders.token_vectors import resolve_encoder

        settings = structs.replace(settings, encoder=None if encoder_name == "none" else resolve_encoder(encoder_name))
    if settings.encoder and settings.method != "stacked":
        raise InputError("Only the stacked method can use an encoder. Pass --encoder none, or --method stacked.")
    return settings
