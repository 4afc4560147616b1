"""Recognition of column and field names."""

from __future__ import annotations

from collections.abc import Iterable

CRFAL_ID_FIELD = "crfal_id"
"""Preserves a record's id in tools that assign their own ids."""

TEXT_NAMES = frozenset(
    """text texts sentence sentences content body utterance document message comment review description query tweet
    텍스트 문장 본문 내용""".split()
)
UNAMBIGUOUS_TERM_NAMES = frozenset(
    """term terms word words phrase phrases entity keyword keywords entry mention surface_form entity_name
    preferred_name preferred_term 용어 단어 개체명 표제어""".split()
)
"""Names of the term column that are unlikely to be terms themselves."""
TERM_NAMES = UNAMBIGUOUS_TERM_NAMES | frozenset("name text pattern regex surface value string 이름".split())
LABEL_NAMES = frozenset(
    """label labels class type category tag entity_type entitytype entity_label entity_class ner_tag kind
    slot slot_name slot_type semantic_type 레이블 라벨 분류 유형 태그 범주""".split()
)
CONCEPT_ID_NAMES = tuple(
    "concept_id conceptid cui kb_id concept_code mesh_id term_id entity_id identifier code id 코드".split()
)
SYNONYM_NAMES = tuple("synonyms synonym aliases alias alt_names alternative_names variants 동의어 유의어".split())


def normalize_name(name: str) -> str:
    """Return `name` in lowercase, with underscores between its words."""
    return "_".join(name.lower().replace("-", " ").split()).lstrip("#_")


def find_column(names: Iterable[str], preferred_name: str, aliases: frozenset[str] = frozenset()) -> int | None:
    """Return the index of `preferred_name`, else that of the only name in `aliases`, else None."""
    normalized_names = [normalize_name(name) for name in names]
    if normalize_name(preferred_name) in normalized_names:
        return normalized_names.index(normalize_name(preferred_name))
    indices = [index for index, name in enumerate(normalized_names) if name in aliases]
    return indices[0] if len(indices) == 1 else None


def find_first_column(names: Iterable[str], candidates: Iterable[str]) -> int | None:
    """Return the index of the first of `candidates` that is in `names`, or None."""
    normalized_names = [normalize_name(name) for name in names]
    return next((normalized_names.index(name) for name in candidates if name in normalized_names), None)


def find_text_column(names: Iterable[str], text_column: str | None) -> int | None:
    """Return the index of `text_column` or, if that is None, of the column with a usual name for text."""
    return find_column(names, text_column) if text_column else find_column(names, "text", TEXT_NAMES)
