"""The `label_events` table. Other tables refer to labels by id, so that a label change rewrites none of their rows."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from crf_al import limits
from crf_al.errors import InputError
from crf_al.storage.database import Database
from crf_al.text import Span, make_label_resolver

_DELETE_JOINERS = str.maketrans("", "", "\u200c\u200d")
"""Zero-width joiners are not printable, but Persian and Indic spelling and emoji require them."""
_MAX_DESCRIPTION_CHARACTERS = 1_000


class StoredSpan(Struct, frozen=True, array_like=True):
    start: int
    end: int
    label_id: int
    concept_id: str | None = None

    def to_array(self) -> tuple[int | str, ...]:
        """Return the stored JSON array, which omits a missing `concept_id`."""
        array = (self.start, self.end, self.label_id)
        return array if self.concept_id is None else (*array, self.concept_id)


class LabelEvent(Struct, frozen=True):
    action: str
    label_id: int
    value: str | int | None
    """The name for "add" and "rename", the text for "describe", the target's id for "merge", and None for "drop"."""
    change_id: int = 0
    undo_change_id: int | None = None
    """The change that undid the event, if any."""


class LabelSet:
    """The labels that result from replaying `events`. Changes stay in memory until `store_label_events`."""

    def __init__(self, events: Iterable[LabelEvent] = ()) -> None:
        self._names_by_id: dict[int, str] = {}
        self._merge_target_ids: dict[int, int] = {}
        self._dropped_ids: set[int] = set()
        self._descriptions_by_id: dict[int, str] = {}
        self._ids_by_folded_name: dict[str, int] = {}
        self.pending_events: list[LabelEvent] = []
        self._undone_merges: list[LabelEvent] = []
        for event in events:
            if event.undo_change_id is None:
                self._apply_event(event)
            elif event.action == "add":  # Other tables may refer to the id, so the label remains as a dropped one.
                self._apply_event(event)
                self._dropped_ids.add(event.label_id)
            elif event.action == "merge":
                self._undone_merges.append(event)
        # A label's current name takes precedence over the same name of a label whose addition was undone.
        for label_id, name in self._names_by_id.items():
            if label_id not in self._merge_target_ids and label_id not in self._dropped_ids:
                self._ids_by_folded_name[name.casefold()] = label_id

    @property
    def names(self) -> list[str]:
        """The current names of the labels that are neither merged nor dropped."""
        return [
            name
            for label_id, name in self._names_by_id.items()
            if label_id not in self._merge_target_ids and label_id not in self._dropped_ids
        ]

    @property
    def descriptions(self) -> dict[str, str]:
        """The description of each of `names` that has one."""
        return {name: text for name in self.names if (text := self._descriptions_by_id.get(self.get_active_id(name)))}

    @property
    def active_ids(self) -> list[int]:
        """The ids that a new review annotates: those of `names`, and of the labels merged into them."""
        return [label_id for label_id in self._names_by_id if self.get_name(label_id)]

    def get_name(self, label_id: int) -> str | None:
        """Return the current name, following merges, or None if the label was dropped."""
        target_id = self._follow_merges(label_id)
        return None if target_id in self._dropped_ids else self._names_by_id[target_id]

    def find_id(self, name: str) -> int | None:
        """Return the id of the label that has or had `name`, ignoring case. It may be merged or dropped."""
        return self._ids_by_folded_name.get(name.strip().casefold())

    def find_current_name(self, name: str) -> str | None:
        """Return the current name of the label that has or had `name`, or None if it is unknown or dropped."""
        label_id = self.find_id(name)
        return None if label_id is None else self.get_name(label_id)

    def get_active_id(self, name: str) -> int:
        """Return the id that `name` resolves to after merges. Raise InputError if it is unknown or dropped."""
        label_id = self.find_id(name)
        if label_id is None or not self.get_name(label_id):
            raise InputError(self._describe_unknown_label(name))
        return self._follow_merges(label_id)

    def get_unannotated_labels(self, annotated_ids: Iterable[int]) -> frozenset[str]:
        """Return the names of the labels that a review of `annotated_ids` does not cover completely."""
        unannotated_ids = set(self._names_by_id).difference(annotated_ids)
        return frozenset(filter(None, map(self.get_name, unannotated_ids)))

    def find_conflated_ids(self, change_id: int, spans: Iterable[StoredSpan]) -> set[int]:
        """Return the labels that a review's `spans` do not distinguish, because they were merged at `change_id`."""
        conflated_ids: set[int] = set()
        for merge in self._undone_merges:
            assert isinstance(merge.value, int) and merge.undo_change_id
            was_merged = merge.change_id < change_id < merge.undo_change_id
            if was_merged and any(
                self._follow_merges(span.label_id) == self._follow_merges(merge.value) for span in spans
            ):
                conflated_ids |= {merge.label_id, merge.value}
        return conflated_ids

    def encode_spans(self, spans: Iterable[Span], location: str) -> list[StoredSpan]:
        """Replace label names with ids. Raise InputError, prefixed with `location`, for an unknown name."""
        stored_spans = []
        for span in spans:
            label_id = self.find_id(span.label)
            if label_id is None:
                raise InputError(f"{location}: {self._describe_unknown_label(span.label)}")
            stored_spans.append(StoredSpan(span.start, span.end, label_id, span.concept_id))
        return stored_spans

    def decode_spans(self, stored_spans: Iterable[StoredSpan]) -> list[Span]:
        """Replace label ids with current names, and omit the spans of dropped labels."""
        return [
            Span(span.start, span.end, name, concept_id=span.concept_id)
            for span in stored_spans
            if (name := self.get_name(span.label_id))
        ]

    def update_span_labels(self, spans: Iterable[Span]) -> list[Span]:
        """Replace former names with current ones, and omit the spans of dropped labels. Unknown names stay."""
        updated_spans = []
        for span in spans:
            if self.find_id(span.label) is None:
                updated_spans.append(span)
            elif name := self.find_current_name(span.label):
                updated_spans.append(span._replace(label=name))
        return updated_spans

    def add_label(self, name: str) -> None:
        """Add a label. A dropped label gets its former id, which restores its spans."""
        name = self._validate_new_name(name)
        if len(self.names) >= limits.MAX_LABELS:
            raise InputError(f"A project has at most {limits.MAX_LABELS} labels. Are terms and labels swapped?")
        label_id = self.find_id(name)
        if label_id is None or label_id not in self._dropped_ids:
            label_id = len(self._names_by_id)
        self._record_event(LabelEvent("add", label_id, name))

    def rename_label(self, old_name: str, new_name: str) -> None:
        label_id = self.get_active_id(old_name)
        self._record_event(LabelEvent("rename", label_id, self._validate_new_name(new_name, renamed_id=label_id)))

    def describe_label(self, name: str, description: str) -> None:
        """Set the description, as one line. An empty one removes it."""
        description = " ".join(description.split())
        if len(description) > _MAX_DESCRIPTION_CHARACTERS:
            raise InputError(
                f"The description has {len(description):,} characters, and the limit is "
                f"{_MAX_DESCRIPTION_CHARACTERS:,}. Shorten it."
            )
        if not description.translate(_DELETE_JOINERS).isprintable():
            raise InputError(f"{description[:40]!r} cannot be a description. Use printable characters.")
        self._record_event(LabelEvent("describe", self.get_active_id(name), description))

    def merge_label(self, source_name: str, target_name: str) -> None:
        source_id = self.get_active_id(source_name)
        target_id = self.get_active_id(target_name)
        if source_id == target_id:
            raise InputError(f"{source_name!r} and {target_name!r} are the same label.")
        self._record_event(LabelEvent("merge", source_id, target_id))

    def drop_label(self, name: str) -> None:
        label_id = self.get_active_id(name)
        if len(self.names) == 1:
            raise InputError(f"{name!r} is the only label. Add another before you drop it.")
        self._record_event(LabelEvent("drop", label_id, None))

    def _record_event(self, event: LabelEvent) -> None:
        self._apply_event(event)
        self.pending_events.append(event)

    def _apply_event(self, event: LabelEvent) -> None:
        match event:
            case LabelEvent(action="drop"):
                self._dropped_ids.add(event.label_id)
            case LabelEvent(action="merge", value=int(target_id)):
                self._merge_target_ids[event.label_id] = target_id
            case LabelEvent(action="describe", value=str(description)):
                self._descriptions_by_id[event.label_id] = description
            case LabelEvent(action="add" | "rename", value=str(name)):
                self._dropped_ids.discard(event.label_id)
                self._names_by_id[event.label_id] = name
                self._ids_by_folded_name[name.casefold()] = event.label_id

    def _follow_merges(self, label_id: int) -> int:
        while label_id in self._merge_target_ids:
            label_id = self._merge_target_ids[label_id]
        return label_id

    def _validate_new_name(self, name: str, renamed_id: int | None = None) -> str:
        """Return `name` stripped, if it is valid and no label other than `renamed_id` has it."""
        name = name.strip()
        if not 1 <= len(name) <= limits.MAX_LABEL_CHARACTERS:
            raise InputError(f"{name[:40]!r} cannot be a label. Use 1 to {limits.MAX_LABEL_CHARACTERS} characters.")
        if not name.translate(_DELETE_JOINERS).isprintable():
            raise InputError(f"{name[:40]!r} cannot be a label. Use printable characters.")
        existing_name = make_label_resolver(self.names)(name)
        if existing_name and self.get_active_id(existing_name) != renamed_id:
            raise InputError(
                f"The label {existing_name!r} exists already. Choose another name, or use `crfal labels merge`."
            )
        return name

    def _describe_unknown_label(self, name: str) -> str:
        return (
            f"{name!r} is not one of the project's labels ({', '.join(self.names)}). "
            "Correct it, or add it with `crfal labels add`."
        )


def load_label_set(database: Database) -> LabelSet:
    rows = database.fetch_rows(
        "SELECT action, label AS label_id, value, change AS change_id, changes.id AS undo_change_id"
        " FROM label_events LEFT JOIN changes ON undoes = change ORDER BY label_events.rowid"
    )
    return LabelSet(LabelEvent(**row) for row in rows)


def store_label_events(database: Database, change_id: int, label_set: LabelSet) -> None:
    database.write_rows(
        "INSERT INTO label_events (change, action, label, value) VALUES (?, ?, ?, ?)",
        [(change_id, event.action, event.label_id, event.value) for event in label_set.pending_events],
    )
