"""Concept ids and synonyms in dictionaries."""

import pytest

from crf_al.dictionary import Dictionary
from crf_al.errors import InputError
from crf_al.formats import build_term_rows, read_terms
from crf_al.text import DictionaryEntry

ENTRIES = [
    DictionaryEntry("headache", "sign", concept_id="S:1"),
    DictionaryEntry("head pain", "sign", concept_id="S:1", is_synonym=True),
    DictionaryEntry('"sore" head', "sign", concept_id="S:1", is_synonym=True),
    DictionaryEntry("fever", "sign", concept_id="S:2"),
]
OBO = r"""format-version: 1.2
date: yesterday
default-namespace: sign

[Term]
id: S:1
name: headache ! a comment
synonym: "head pain" EXACT []
synonym: "pain" BROAD []
synonym: "\"sore\" head" EXACT [X:1]
xref: not a valid xref

[Typedef]
id: part_of
name: part of

[Term]
id: S:3
name: ague
is_obsolete: true

[Term]
id: S:2
name: fever"""


def read_entries(path):
    return [entry._replace(location="") for entry in read_terms(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'concept_id\tterm\tlabel\tsynonyms\nS:1\theadache\tsign\thead pain|"sore" head\nS:2\tfever\tsign\n'),
        ("a.csv", 'Name;Type;Aliases;CUI\nheadache;sign;headache | head pain||"sore" head; S:1\nfever;sign;;S:2\n'),
        (
            "a.jsonl",
            '{"id": "S:1", "term": "headache", "label": "sign", "synonyms": ["head pain", "\\"sore\\" head"]}\n'
            '{"id": "S:2", "pattern": "fever", "label": "sign"}',
        ),
        ("a.obo", OBO),
        ("a.txt", OBO),
    ],
    ids=["tsv", "csv", "jsonl", "obo", "obo as txt"],
)
def test_read_terms_puts_synonyms_after_preferred_name(write_file, name, content, terminator, encoding):
    assert read_entries(write_file(name, content.replace("\n", terminator).encode(encoding))) == ENTRIES


def test_obo_label_is_namespace_or_id_prefix(write_file):
    path = write_file("a.obo", "[Term]\nid: S:1\nname: a\nnamespace: sign\n\n[Term]\nid: DOID:2\nname: b\n")
    assert [(entry.label, entry.location) for entry in read_terms(path)] == [
        ("sign", f"{path}, line 1"),
        ("DOID", f"{path}, line 6"),
    ]


def test_obo_syntax_error_names_line(write_file):
    with pytest.raises(InputError, match="line 19: this is not valid OBO"):
        read_terms(write_file("a.obo", OBO.replace("name: ague", "is_obsolete: perhaps")))


def test_build_term_rows_keeps_synonym_whose_preferred_name_was_removed():
    rows = build_term_rows([ENTRIES[3], *ENTRIES[1:3], DictionaryEntry("cough", "sign")])
    assert rows == [
        {"term": "fever", "label": "sign", "concept_id": "S:2"},
        {"term": "head pain", "label": "sign", "concept_id": "S:1", "synonyms": '"sore" head'},
        {"term": "cough", "label": "sign"},
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.yml"])
def test_dictionary_save_keeps_patterns_and_synonyms(tmp_path, name):
    path = tmp_path / name
    Dictionary(ENTRIES[:3], [(r"\d+ mg", "dose")]).save(path)
    dictionary = Dictionary.load(path, path)
    assert [(entry.term, entry.label, entry.is_synonym) for entry in dictionary.terms] == [
        (entry.term, entry.label, entry.is_synonym) for entry in ENTRIES[:3]
    ]
    assert [(entry.term, entry.label) for entry in dictionary.patterns] == [(r"\d+ mg", "dose")]


def test_dictionary_save_without_concepts_writes_two_columns(tmp_path):
    Dictionary({"fever": "sign"}, [(r"\d+ mg", "dose")]).save(tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_text() == "fever\tsign\n"


def test_read_terms_keeps_term_with_additional_regex_field(write_file):
    path = write_file("a.jsonl", [{"term": "fever", "label": "sign", "regex": False}])
    assert read_entries(path) == [DictionaryEntry("fever", "sign")]


@pytest.mark.parametrize("content", ["term\tconcept_id\nfever\tS:2\n", "id\tname\tsynonyms\nS:2\tfever\tague\n"])
def test_read_terms_rejects_terminology_without_label_column(write_file, content):
    with pytest.raises(InputError, match="has no label column"):
        read_terms(write_file("a.tsv", content))
