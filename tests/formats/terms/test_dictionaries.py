"""Dictionaries and pattern files as people save and type them."""

import json

import openpyxl
import pytest

from crf_al.errors import InputError
from crf_al.formats import read_patterns, read_table, read_terms, write_terms

PAIRS = [("NA", "A"), ("null", "A"), ("007", "B"), ('15" screen', "B"), ("Zoë, Inc.", "A")]
TSV = "".join(f"{term}\t{label}\n" for term, label in PAIRS)
CSV = 'NA,A\nnull,A\n007,B\n"15"" screen",B\n"Zoë, Inc.",A\n'


def read_pairs(path, read_entries=read_terms):
    return [(entry.term, entry.label) for entry in read_entries(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("a.txt", TSV.replace("\n", "\r\n\r\n")),
        ("a.tsv", "Term\tLabel\n" + TSV),
        ("a.tsv", "Product name\tCategory\n" + TSV),
        ("a.tsv", "phrase\tslot\n" + TSV),
        ("a.csv", "Keyword,Bucket\n" + CSV),
        ("a.tsv", "My terms\n\n" + TSV),
        ("a.tsv", "# comment\n" + TSV.replace("\t", " \t ").replace("\n", "\t\n")),
        ("a.tsv", TSV.replace("\t", "\t\t")),
        ("a.tsv", TSV.replace("null\tA", "null\ta")),
        ("a.tsv", TSV.replace("\n", "\t12\n")),
        ("a.tsv", "type\tnote\tname\n" + "".join(f"{label}\t\t{term}\n" for term, label in PAIRS)),
        ("a.csv", CSV),
        ("a.csv", "# terms, by hand\n" + CSV.replace('"15"" screen"', '15" screen')),
        ("a.csv", "Terms,\nExported:,2024-01-01\n,\nterm,label\n" + CSV + ",\n"),
        ("a.csv", TSV.replace("\t", ";")),
        ("a.csv", "sep=;\n" + TSV.replace("\t", ";")),
        ("a.json", json.dumps(dict(PAIRS))),
        ("a.json", json.dumps([{"term": term, "label": label} for term, label in PAIRS], indent=1)),
        ("a.jsonl", "".join(json.dumps({"label": label, "pattern": term}) + "\n" for term, label in PAIRS)),
    ],
    ids=lambda value: ascii(value[:15]),
)
def test_read_terms_ignores_container_and_encoding(write_file, name, content, encoding):
    assert read_pairs(write_file(name, content.encode(encoding))) == PAIRS


def test_read_terms_keeps_comment_prefix_inside_cell(write_file):
    assert read_pairs(write_file("a.csv", '"a\n# b",X\n')) == [("a\n# b", "X")]


def test_read_terms_recognizes_korean_header(write_file):
    assert read_pairs(write_file("a.csv", "용어,분류\n서울,지명\n".encode("cp949"))) == [("서울", "지명")]


def test_read_terms_keeps_entries_that_resemble_syntax(write_file):
    entries = [("name", "TYPE"), ("#metoo", "TYPE"), ('"Heroes"', "SONG"), ('"Weird Al" Y', "A"), ('"open', "A")]
    assert read_pairs(write_file("a.tsv", "".join(f"{term}\t{label}\n" for term, label in entries))) == entries


def test_read_terms_reads_displayed_text_of_workbook(write_workbook):
    path = write_workbook([["Notes"]], [["My terms"], [], [None, "Term", "Label"], *([None, *pair] for pair in PAIRS)])
    assert read_pairs(path) == PAIRS
    workbook = openpyxl.load_workbook(write_workbook([[7, "B"], [747.0, "B"], [True, "B"]]))
    workbook.active["A1"].number_format = "000"
    workbook.save(path)
    assert read_pairs(path) == [("007", "B"), ("747", "B"), ("TRUE", "B")]


def test_read_terms_keeps_duplicate_json_keys(write_file):
    path = write_file("a.json", '{"A": ["x", 1.10], "label": ["y"], "A": ["z"]}')
    assert read_pairs(path) == [("x", "A"), ("1.10", "A"), ("y", "label"), ("z", "A")]


def test_read_terms_joins_spacy_token_patterns(write_file):
    path = write_file("a.jsonl", [{"label": "CITY", "pattern": [{"LOWER": "new"}, {"orth": "York"}], "id": "ny"}])
    assert read_pairs(path) == [("new York", "CITY")]


def test_read_terms_takes_labels_from_file_names(write_file, tmp_path):
    for name, content in {
        "CITY.txt": "Paris, Texas\n\n Rome \n",
        "SONG.csv": 'term\n"a, b"\n',
        "README.md": "no",
    }.items():
        write_file(name, content)
    assert read_pairs(tmp_path) == [("Paris, Texas", "CITY"), ("Rome", "CITY"), ("a, b", "SONG")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a\tX\nb X\n", "line 2: 'b X' is not a term with a label"),
        ("a.tsv", "a\nb\tX\n", "line 1"),
        ("a.txt", "a\nb\n", "line 1.*directory"),
        ("a.tsv", "a\tX\nb\tY\nc\tX\tY\n", "line 3: the term has a second label"),
        ("a.csv", "a,X\nb,X\nWashington, D.C.,X\n", "line 3.*quotes"),
        ("a.tsv", "".join(f"CITY\tc{index}\n" for index in range(9)), "before the term"),
        ("a.tsv", "a" * 1001 + "\tX\n", "line 1.*1,000 characters"),
        ("a.tsv", "a\t" + "X" * 101, "line 1.*100 characters"),
        ("a.tsv", "".join(f"a{index}\tX{index}\n" for index in range(201)), "line 201.*200 labels"),
        ("a.jsonl", [{"label": "X", "pattern": [{"IS_DIGIT": True}]}], "line 1.*--patterns"),
        ("a.tsv", "a\tX\nb\tY\nc\tX, y\n", "line 3.*list of labels"),
        ("a.jsonl", [{"pattern": "a"}], "line 1: the entry has no label"),
        ("a.json", '{"X": [null]}', "item 1 of 'X'"),
    ],
    ids=lambda value: ascii(value[:15]),
)
def test_read_terms_error_names_line_and_cause(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_terms(write_file(name, content))


def test_read_patterns_keeps_spaces_and_quotes(write_file):
    path = write_file("a.tsv", 'regex\tlabel\r\n# sizes\r\n"\\d+" \tSIZE \r\n\r\n#\\p{L}{1,3}\t\tsize\r\n')
    assert read_pairs(path, read_patterns) == [('"\\d+" ', "SIZE"), ("#\\p{L}{1,3}", "SIZE")]
    assert read_pairs(write_file("a.csv", 'pattern,label\n" a{1,2}",X\n'), read_patterns) == [(" a{1,2}", "X")]


@pytest.mark.parametrize("line", ["(a\tX", "a X", "a\tX\tnote", "(" * 5000 + "\tX"], ids=len)
def test_read_patterns_rejects_invalid_line(write_file, line):
    with pytest.raises(InputError, match=r"line 2.*regular expression"):
        read_patterns(write_file("a.tsv", f"a\tX\n{line}\n"))


def test_read_patterns_skips_title_and_rejects_spreadsheet_quoting(write_file):
    assert read_pairs(write_file("a.tsv", "My patterns\nLabel\tRegex\tNote\nX\ta+\tany\n"), read_patterns) == [
        ("a+", "X")
    ]
    with pytest.raises(InputError, match="line 1: a spreadsheet"):
        read_patterns(write_file("a.tsv", '"\\d+"""\tSIZE\n'))


def test_write_terms_omits_header_for_two_column_tsv(capsys):
    write_terms([{"term": term, "label": label} for term, label in PAIRS], None)
    assert capsys.readouterr().out == "\ufeff" + TSV  # Excel needs the BOM.


def test_read_table_returns_all_columns(write_file):
    path = write_file("a.csv", "Term;Label;Decision\nRome;CITY; accept\n\nOslo;CITY\n")
    assert list(read_table(path)) == [
        (f"{path}, line 2", {"term": "Rome", "label": "CITY", "decision": "accept"}),
        (f"{path}, line 4", {"term": "Oslo", "label": "CITY", "decision": ""}),
    ]


def test_write_terms_escapes_formulas(tmp_path):
    rows = [{"term": term, "label": "X", "count": -1} for term in ["=1+1", "+1", "-a", "@a"]]
    write_terms(rows, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().split()[1:] == [f"'{row['term']},X,-1" for row in rows]
    write_terms(rows, tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(row["term"], "s") for row in rows]


@pytest.mark.parametrize("change_case", [str.upper, str.lower, str.title])
def test_read_terms_rejects_swapped_columns(write_file, change_case):
    lists = {"room": "den hall attic study", "device": "lamp fan heater radio den"}
    rows = "".join(f"{change_case(label)}\t{term}\n" for label, terms in lists.items() for term in terms.split())
    with pytest.raises(InputError, match=r"line 1: .* looks like a label"):
        read_terms(write_file("a.tsv", rows))
    assert ("den", change_case("room")) in read_pairs(write_file("b.tsv", "label\tterm\n" + rows))


def test_read_terms_keeps_first_entry_that_resembles_header(write_file):
    for entries in ([("word", "APP"), ("lamp", "DEVICE")], [("word", "app"), ("excel", "app")]):
        assert read_pairs(write_file("a.tsv", "".join(f"{term}\t{label}\n" for term, label in entries))) == entries


def test_read_terms_fills_vertically_merged_cells(write_workbook):
    path = write_workbook([["My terms"], ["term", "label"], ["lamp", "DEVICE"], ["fan"], ["hall", "ROOM"]])
    workbook = openpyxl.load_workbook(path)
    workbook.active.merge_cells("A1:B1")
    workbook.active.merge_cells("B3:B4")
    workbook.save(path)
    assert read_pairs(path) == [("lamp", "DEVICE"), ("fan", "DEVICE"), ("hall", "ROOM")]


def test_rasa_lookups_and_synonyms_are_terms_and_regexes_are_patterns(write_file, caplog):
    content = """nlu:
- intent: play
  examples: |
    - start the [telly]{"entity": "DEVICE", "value": "tv"}
- lookup: COUNTRY
  examples: |
    - NO
    - 007
- synonym: tv
  examples: |
    - television
- synonym: unlabeled
  examples: |
    - other
- regex: CODE
  examples: |
    - \\d{5}
"""
    path = write_file("nlu.yml", content)
    synonyms = [("tv", "DEVICE"), ("telly", "DEVICE"), ("television", "DEVICE")]
    assert read_pairs(path) == [("NO", "COUNTRY"), ("007", "COUNTRY"), *synonyms]
    assert "line 14: skipped the synonyms of 'unlabeled'" in caplog.text
    assert read_pairs(path, read_patterns) == [(r"\d{5}", "CODE")]
