"""Dictionaries as tables, with or without a header."""

from __future__ import annotations

import collections
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from crf_al.errors import InputError
from crf_al.formats.io import columns, tables
from crf_al.formats.io.delimited import MAX_HEADER_INDEX, is_blank_row, unescape_formula
from crf_al.formats.io.input_file import InputFile
from crf_al.formats.terms.concepts import expand_concept
from crf_al.formats.terms.validation import has_swapped_columns, validate_column_order
from crf_al.text import DictionaryEntry


class _Layout(NamedTuple):
    term_index: int
    label_index: int
    column_count: int


def read_entries(input_file: InputFile, format_name: str) -> Iterator[DictionaryEntry]:
    """Yield one entry per row. Terms are not stripped, and labels are not validated."""
    for table in tables.read_tables(input_file, format_name, _find_header, is_dictionary=True):
        layout = _infer_layout(table)
        term_index, label_index, column_count = layout
        head_cells = [cells for _, cells in table.head_rows if len(cells) > label_index]
        head_labels = {cells[label_index].strip() for cells in head_cells} - {""}
        if table.head_rows and not table.header:
            first_row_number, _ = table.head_rows[0]
            pairs = [(cells[term_index], cells[label_index]) for cells in head_cells]
            validate_column_order(list(filter(all, pairs)), f"{table.location_prefix}{first_row_number}")
        has_fixed_columns = bool(table.header) or column_count == 2
        concept_indices = [
            columns.find_first_column(table.header or (), names)
            for names in (columns.CONCEPT_ID_NAMES, columns.SYNONYM_NAMES)
        ]
        concept_indices = [None if index == term_index else index for index in concept_indices]
        has_concepts = concept_indices != [None, None]
        for row_number, cells in table.iter_rows((term_index, label_index, *concept_indices)):
            location = f"{table.location_prefix}{row_number}"
            if not (has_fixed_columns and len(cells) == column_count and cells[term_index] and cells[label_index]):
                cells = _repair_row(cells, table, layout, head_labels, location)
                if not cells:
                    continue
            term = cells[term_index]
            label = cells[label_index]
            if table.delimiter and (term[0] == "'" or label[0] == "'"):
                term = unescape_formula(term)
                label = unescape_formula(label)
            if has_concepts:
                concept_cells = ["" if index is None else cells[index] for index in concept_indices]
                concept_id, synonyms = map(unescape_formula, concept_cells) if table.delimiter else concept_cells
                yield from expand_concept(term, label, location, concept_id, synonyms)
            else:
                yield DictionaryEntry(term, label, location)


def read_rows(input_file: InputFile, format_name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(location, row)`. The keys are the lowercased header, with `term` and `label` for the main columns."""
    for table in tables.read_tables(input_file, format_name, _find_header, is_dictionary=True):
        layout = _infer_layout(table)
        names = [name.lower() for name in table.header or [""] * layout.column_count]
        names[layout.term_index] = "term"
        names[layout.label_index] = "label"
        for row_number, cells in table.iter_rows((layout.term_index, layout.label_index)):
            if not is_blank_row(cells):
                cells += [""] * (len(names) - len(cells))
                values = map(unescape_formula, cells) if table.delimiter else cells
                row = {name: value.strip() for name, value in zip(names, values, strict=False) if name}
                yield f"{table.location_prefix}{row_number}", row


def write_rows(rows: Sequence[Mapping[str, object]], stream: BinaryIO, format_name: str) -> None:
    """Write a table. TSV with only terms and labels has no header, unless it would be misread without one."""
    include_header = format_name != "tsv" or any(len(row) != 2 for row in rows) or _needs_header(rows)
    tables.write_table(rows, stream, format_name, ["term", "label"], include_header=include_header)


def _needs_header(rows: Sequence[Mapping[str, object]]) -> bool:
    head_cells = [[str(row["term"]), str(row["label"])] for row in rows[:100]]
    if _has_custom_header(head_cells) or any(map(_parse_header, head_cells[:MAX_HEADER_INDEX])):
        return True
    if any(re.search(r"[\r\n]", str(row["term"])) for row in rows):  # A quoted header shows that quotes are syntax.
        return True
    return bool(rows) and (str(rows[0]["term"]).startswith(("{", "[", "sep=")) or has_swapped_columns(head_cells))


def _find_header(rows: list[list[str]]) -> int | None:
    """Return the index of the first row with column names, unless its label, or one above it, recurs below."""
    for row_index, cells in enumerate(rows[:MAX_HEADER_INDEX]):
        if layout := _parse_header(cells):
            names = [columns.normalize_name(cells[index]) for index in (layout.term_index, layout.label_index)]
            labels = [row[layout.label_index].strip() if len(row) > layout.label_index else "" for row in rows]
            labels_below = set(labels[row_index + 1 :]) - {""}
            return row_index if names == ["term", "label"] or labels_below.isdisjoint(labels[: row_index + 1]) else None
    return 0 if _has_custom_header(rows) else None


def _has_custom_header(rows: list[list[str]]) -> bool:
    """Return whether the first row is a word such as `phrase`, beside a name that is no other row's label."""
    if not rows or len(rows[0]) < 2 or columns.normalize_name(rows[0][0]) not in columns.UNAMBIGUOUS_TERM_NAMES:
        return False
    term_name, label_name = rows[0][:2]
    labels = {cells[1].strip().casefold() for cells in rows[1:] if len(cells) > 1}
    is_entry = label_name.isupper() and not term_name.isupper()
    return bool(labels) and label_name.strip().casefold() not in labels and not is_entry


def _parse_header(header: list[str]) -> _Layout | None:
    names = [columns.normalize_name(name) for name in header]
    label_indices = [index for index, name in enumerate(names) if name in columns.LABEL_NAMES]
    if "entity" in names and not columns.TERM_NAMES.isdisjoint(set(names) - {"entity"}):
        label_indices.append(names.index("entity"))
    if not label_indices:
        return None
    label_index = names.index("label") if "label" in names else label_indices[0]
    other_indices = [index for index, name in enumerate(names) if name and index != label_index]
    if term_indices := [index for index in other_indices if names[index] in columns.TERM_NAMES]:
        return _Layout(names.index("term") if "term" in names else term_indices[0], label_index, len(header))
    # "Drug name, Type" is a header, whereas "sedan, TYPE" is an entry.
    if len(other_indices) == 1 and not header[label_index].isupper():
        return _Layout(other_indices[0], label_index, len(header))
    return None


def _infer_layout(table: tables.Table) -> _Layout:
    """Return the layout from the header or else from the first rows, removing a title from `table.head_rows`."""
    if table.header and (layout := _parse_header(table.header)):
        return layout
    _reject_unlabeled_terminology(table)
    if table.header:
        return _Layout(term_index=0, label_index=1, column_count=len(table.header))
    filled_indices = [[index for index, cell in enumerate(cells) if cell.strip()] for _, cells in table.head_rows]
    first_entry_index = next((index for index, indices in enumerate(filled_indices) if len(indices) > 1), None)
    if first_entry_index is None:
        return _Layout(term_index=0, label_index=1, column_count=2)
    # Only a blank row distinguishes a title from a term whose label is missing.
    if first_entry_index and not filled_indices[first_entry_index - 1]:
        del table.head_rows[:first_entry_index]
    term_index = min(indices[0] for indices in filled_indices[first_entry_index:] if indices)
    width_counts = collections.Counter(indices[-1] + 1 for indices in filled_indices if len(indices) > 1)
    return _Layout(term_index, term_index + 1, max(sorted(width_counts), key=width_counts.__getitem__))


def _reject_unlabeled_terminology(table: tables.Table) -> None:
    """Raise InputError if the first row names terms and their ids or synonyms, which would be taken for labels."""
    first_row = table.header or next((cells for _, cells in table.head_rows), [])
    names = {columns.normalize_name(cell) for cell in first_row if cell.strip()}
    has_concept_column = not names.isdisjoint(columns.CONCEPT_ID_NAMES + columns.SYNONYM_NAMES)
    if has_concept_column and names & columns.TERM_NAMES and (table.header or len(names) > 2):
        raise InputError(
            f"{table.location_prefix}1: the header {reprlib.repr(first_row)} has no label column. "
            "Add a column named label, with a value such as DISEASE in each row."
        )


def _repair_row(cells: list[str], table: tables.Table, layout: _Layout, labels: set[str], location: str) -> list[str]:
    """Return the cells of an irregular row in `layout`, or an empty list for a blank row or a comment."""
    term_index, label_index, column_count = layout
    filled_cells = [cell for cell in cells if cell.strip()]
    if not filled_cells or (len(filled_cells) == 1 and filled_cells[0].lstrip().startswith(("#", "```"))):
        return []
    if table.delimiter not in ("\t", None) and not is_blank_row(cells[column_count:]):
        raise InputError(
            f"{location}: the row has {len(cells)} cells where others have {column_count}. "
            f"Put quotes around a term that contains {table.delimiter!r}."
        )
    if len(filled_cells) == 2 and not table.header:  # The columns were aligned with several tabs.
        cells = [""] * term_index + filled_cells
    cells = cells + [""] * (column_count - len(cells))
    if not cells[label_index].strip() and len(filled_cells) == 2 == column_count and cells[term_index].strip():
        cells[label_index] = filled_cells[1]
    if not (cells[term_index].strip() and cells[label_index].strip()):
        raise InputError(
            f"{location}: {reprlib.repr(' '.join(filled_cells))} is not a term with a label. Write the term, a tab "
            "and the label; put lists without labels in a directory, each named after its label."
        )
    if not table.header and len(filled_cells) > 2 and filled_cells[2].strip() in labels:
        raise InputError(f"{location}: the term has a second label, {filled_cells[2]!r}. Give each label its own row.")
    return cells
