"""Round trips of records and terms with special characters, and every reader on corrupt files."""

import contextlib
import itertools
import json
import zlib

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from crf_al import formats
from crf_al.errors import InputError
from crf_al.text import DictionaryEntry, Record, Span

WORDS = [
    "play",
    "New York",
    "서울에서",
    "\u1112\u1161\u11ab",
    "e\u0301",
    "😀",
    "👩\u200d💻",
    "007",
    "NA",
    "O",
    "B-X",
    "text",
]
WHITESPACE = [" ", "  ", "\t", "\n", "\r\n", "\r", "\xa0", "\u2028", "\x0c", "\x1f", "\ufeff", "\x85"]
PUNCTUATION = ['"', "'", ",", ";", "|", "\\", "[", "]", "(", ")", "{", "#", "_", "-", "+", "@"]
SYNTAX = [
    "\\n",
    "[x]",
    "[a](B)",
    "##",
    "# ",
    "_x000D_",
    "=1+1",
    "'=",
    "&#10;",
    "<!--",
    "-->",
    "-DOCSTART-",
    "# text = ",
]
LABELS = ["SONG", "인물", "장소", "first name", "A-B", "C(1)", "=X"]
RECORD_IDS = [None, "a-1", "007", 7, "x --> y", "한 글", "=1"]
CONCEPT_IDS = [None, "D001", "MESH:D1|D2", "crfal:개 념", "=007"]
MUTATION_BYTES = [b"", b"\\ud800", b"9" * 30, *(bytes([byte]) for byte in b'\0\xff"\t\n\r[]{,- #')]
JSON_VALUES = [None, True, -1, 1.5, 10**30, "", "x", "\ud800", "\0", [], [[]], [None], [{}], {}, {"a": 1}, [[1, 2]]]

FILE_NAMES = {
    "brat": "a",
    "label-studio": "a.json",
    "doccano": "a.jsonl",
    "prodigy": "a.jsonl",
    "inline": "a.md",
    "rasa": "a.yml",
    "klue": "a.tsv",
    "conll-iob1": "a.conll",
    "conll-bioes": "a.conll",
    "conll-bilou": "a.conll",
}
FORMATS_WITH_REVIEWED = ("jsonl", "json", "csv", "tsv", "xlsx", "inline", "label-studio", "prodigy", "rasa", "parquet")
FORMATS_WITH_STRING_IDS = ("csv", "tsv", "xlsx", "pubtator")
FORMATS_WITH_CONCEPTS = ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "prodigy", "brat", "spacy", "pubtator")
FORMATS_WITH_UNCONFIRMED_EMPTY = ("doccano", "brat", "pubtator")
SAMPLE_RECORDS = [
    Record(
        "😀 서울에서\r\n김 씨가 New\r\nYork", [Span(2, 4, "장소"), Span(8, 9, "인물"), Span(13, 22, "장소")], "a", True
    ),
    Record("play Help", [Span(5, 9, "SONG")], 7, False),
    Record("no entities", [], None, True),
    Record("not annotated"),
]

# Each example overwrites the same file, so sharing tmp_path between examples is safe.
property_settings = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
fragments = st.sampled_from(WORDS + WHITESPACE + PUNCTUATION + SYNTAX)
texts = st.lists(fragments, min_size=1, max_size=8).map("".join).filter(str.strip)
term_pairs = st.tuples(texts.map(str.strip), st.sampled_from([*LABELS, "label", "Type"]))


@st.composite
def generate_record(draw):
    text = draw(texts)
    boundaries = sorted(draw(st.sets(st.integers(0, len(text)), max_size=5)))
    spans = []
    for start, end in itertools.pairwise(boundaries):
        if text[start:end].strip() and (label := draw(st.sampled_from([*LABELS, None]))):
            spans.append(Span(start, end, label, concept_id=draw(st.sampled_from(CONCEPT_IDS))))
    is_annotated = draw(st.integers(0, 9)) < 9
    return Record(text, spans if is_annotated else None, draw(st.sampled_from(RECORD_IDS)), draw(st.booleans()))


def mutate_bytes(content, data):
    content = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, 2**16)) % (len(content) + 1)  # The size of an xlsx file varies by run.
        length = data.draw(st.sampled_from([0, 1, 5, 40, 10**6]))
        content[start : start + length] = data.draw(st.sampled_from(MUTATION_BYTES) | st.binary(max_size=1))
    return bytes(content)


def iter_json_mutations(value):
    """Yield a copy of `value` for each combination of a node and a replacement from JSON_VALUES."""
    yield from JSON_VALUES
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for mutated_child in iter_json_mutations(value[key]):
                mutated_value = value.copy()
                mutated_value[key] = mutated_child
                yield mutated_value


def get_record_path(format_name, directory):
    if format_name == "spacy":
        pytest.importorskip("spacy", reason="DocBin needs the spacy extra")
    if format_name == "parquet":
        pytest.importorskip("pyarrow", reason="Parquet needs the parquet extra")
    return directory / FILE_NAMES.get(format_name, f"a.{format_name}")


def get_dictionary_path(format_name, directory):
    return directory / {"spacy": "a.jsonl", "rasa": "a.yml"}.get(format_name, f"a.{format_name}")


def get_expected_record(record, format_name, has_string_ids):
    """Return `record` with the documented effects of writing and reading it in `format_name`."""
    spans = record.spans and [trim_span(record.text, span) for span in record.spans]
    if spans and format_name not in FORMATS_WITH_CONCEPTS:
        spans = [span._replace(concept_id=None) for span in spans]
    if format_name == "pubtator":
        spans = spans or []
    reviewed = record.reviewed if format_name in FORMATS_WITH_REVIEWED and spans is not None else None
    if spans == [] and format_name in FORMATS_WITH_UNCONFIRMED_EMPTY:
        reviewed = False
    record_id = str(record.id) if has_string_ids and record.id is not None else record.id
    return Record(record.text, spans, record_id, reviewed)


def trim_span(text, span):
    offsets = [offset for offset in range(span.start, span.end) if not text[offset].isspace()]
    return span._replace(start=offsets[0], end=offsets[-1] + 1)


def assert_read_or_rejected(path):
    """Assert that every reader returns valid values or raises InputError."""
    for read_records in (formats.read_corpus, formats.read_annotated_records):
        with contextlib.suppress(InputError):
            for record in read_records(path):
                json.dumps(formats.serialize_record(record), ensure_ascii=False, default=str).encode()
                assert all(0 <= span.start < span.end <= len(record.text) for span in record.spans or ())
    for read_entries in (formats.read_terms, formats.read_table, formats.read_patterns):
        with contextlib.suppress(InputError):
            list(read_entries(path))


@pytest.mark.parametrize("format_name", formats.RECORD_FORMATS)
@property_settings
@given(records=st.lists(generate_record(), min_size=1, max_size=8))
@example(records=SAMPLE_RECORDS)
@example(records=SAMPLE_RECORDS * 40)
def test_records_round_trip_with_detected_format(format_name, tmp_path, records):
    path = get_record_path(format_name, tmp_path)
    assert formats.write_records(records, path, format_name) == len(records)
    has_mixed_ids = {str, int} <= {type(record.id) for record in records}
    has_string_ids = format_name in FORMATS_WITH_STRING_IDS or (format_name == "parquet" and has_mixed_ids)
    for record, actual in zip(records, formats.read_annotated_records(path), strict=True):
        expected = get_expected_record(record, format_name, has_string_ids)
        assert Record(actual.text, actual.spans, actual.id, actual.reviewed) == expected
    corpus = [(record.text, record.spans) for record in formats.read_corpus(path)]
    assert corpus == [(record.text, None) for record in records]


@pytest.mark.parametrize("format_name", formats.RECORD_FORMATS)
@pytest.mark.parametrize("expected_texts", [[], ["a b", "", " ", "c"]], ids=len)
def test_blank_texts_and_empty_files_round_trip(format_name, expected_texts, tmp_path):
    path = get_record_path(format_name, tmp_path)
    formats.write_records([Record(text, []) for text in expected_texts], path, format_name)
    assert [record.text for record in formats.read_corpus(path, keep_blank=True)] == expected_texts


@pytest.mark.parametrize("format_name", formats.TERM_FORMATS)
@pytest.mark.parametrize("extra_columns", [{}, {"count": 3, "example": 'said "a",\tthen b', "decision": ""}], ids=len)
@property_settings
@given(pairs=st.lists(term_pairs, max_size=8))
@example(pairs=[("😀 서울\r\n역", "장소"), ("Help", "SONG")] * 100)
def test_terms_round_trip(format_name, extra_columns, tmp_path, pairs):
    path = get_dictionary_path(format_name, tmp_path)
    rows = ({"term": term, "label": label, **extra_columns} for term, label in pairs)
    assert formats.write_terms(rows, path, format_name) == len(pairs)
    if format_name == "rasa":
        pairs = [(" ".join(term.split()), label) for term, label in pairs]
    assert sorted((entry.term, entry.label) for entry in formats.read_terms(path)) == sorted(pairs)
    rows = [row for _, row in formats.read_table(path)]
    assert sorted((row["term"], row["label"]) for row in rows) == sorted(pairs)
    if format_name not in ("spacy", "rasa"):
        assert all(row[column] == str(value) for row in rows for column, value in extra_columns.items())


@pytest.mark.parametrize("format_name", ["tsv", "csv", "xlsx", "json", "jsonl", "spacy"])
@property_settings
@given(name_lists=st.lists(st.lists(texts.map(str.strip), min_size=1, max_size=3, unique=True), max_size=4))
def test_concepts_and_synonyms_round_trip(format_name, tmp_path, name_lists):
    entries = [
        DictionaryEntry(name, "장소", concept_id=f"={concept_index:03}", is_synonym=name != names[0])
        for concept_index, names in enumerate(name_lists)
        for name in names
    ]
    path = get_dictionary_path(format_name, tmp_path)
    formats.write_terms(formats.build_term_rows(entries), path, format_name)
    assert [entry._replace(location="") for entry in formats.read_terms(path)] == entries


@pytest.mark.parametrize("format_name", formats.RECORD_FORMATS)
@property_settings
@given(data=st.data())
def test_corrupt_records_are_read_or_rejected(format_name, tmp_path, data):
    path = get_record_path(format_name, tmp_path)
    formats.write_records(SAMPLE_RECORDS, path, format_name)
    corrupt_path = data.draw(st.sampled_from(sorted(path.iterdir()))) if path.is_dir() else path
    content = corrupt_path.read_bytes()
    if format_name == "spacy" and data.draw(st.booleans()):
        corrupt_path.write_bytes(zlib.compress(mutate_bytes(zlib.decompress(content), data)))
    else:
        corrupt_path.write_bytes(mutate_bytes(content, data))
    assert_read_or_rejected(path)


@pytest.mark.parametrize("format_name", ["json", "label-studio", "doccano", "prodigy"])
def test_json_with_wrong_value_type_is_read_or_rejected(format_name, tmp_path):
    path = tmp_path / "a.json"
    formats.write_records([Record("😀 Help", [Span(2, 6, "SONG")], "a", True)], path, format_name)
    for value in iter_json_mutations(json.loads(path.read_bytes())):
        path.write_text(json.dumps(value))
        assert_read_or_rejected(path)


@pytest.mark.parametrize("format_name", [*formats.TERM_FORMATS, "tsv.gz"])
@property_settings
@given(data=st.data())
def test_corrupt_dictionaries_are_read_or_rejected(format_name, tmp_path, data):
    path = get_dictionary_path(format_name, tmp_path)
    rows = [{"term": term, "label": label} for term, label in zip(WORDS, LABELS, strict=False)]
    formats.write_terms(rows, path, format_name.removesuffix(".gz"))
    path.write_bytes(mutate_bytes(path.read_bytes(), data))
    assert_read_or_rejected(path)
