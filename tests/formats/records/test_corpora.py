"""Corpora as people save them, and the limits on them."""

import gzip
import io
import itertools
import json
import subprocess
import sys
import tracemalloc
import zlib

import pytest

from crf_al import limits
from crf_al.errors import InputError
from crf_al.formats import ReadOptions, read_corpus, write_records
from crf_al.text import Record

TEXTS = ['A 15" screen, new', "NA", " Zoë’s café; open "]


def read_texts(path, read_options=None, **options):
    return [record.text for record in read_corpus(path, read_options or ReadOptions(), **options)]


def set_stdin(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("terminator", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["", *TEXTS, "  "]),
        ("a.jsonl", [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]),
        ("a.json", json.dumps([{"Sentence": text} for text in TEXTS], indent=1, ensure_ascii=False).split("\n")),
        ("a.json", ["```json", "// pasted", json.dumps(TEXTS), "```"]),
        ("a.json", [json.dumps({"version": 1, "data": TEXTS})]),
        ("a.csv", ["id,text", '1,"A 15"" screen, new"', "2,NA", f"3,{TEXTS[2]}"]),
        ("a.csv", ["Reviews, May;", ";", " Text ;stars", f"{TEXTS[0]};1", "NA;2", ";", f'"{TEXTS[2]}";3']),
        ("a.csv", ["sep=;", "text;n", f"{TEXTS[0]};1", "NA", f'"{TEXTS[2]}";3']),
        ("a.csv", ["text", *TEXTS]),
        ("a.csv", TEXTS),
        ("a.tsv", ["n\ttext", *(f"1\t{text}" for text in TEXTS)]),
        ("a.txt", ["id\ttext", *(f"1\t{text}" for text in TEXTS)]),
    ],
)
def test_read_corpus_ignores_container_encoding_and_line_terminator(write_file, name, lines, encoding, terminator):
    assert read_texts(write_file(name, terminator.join(lines).encode(encoding))) == TEXTS


@pytest.mark.parametrize(
    "lines",
    [
        ["one, two", "three, four"],
        ["text, and more", "calls, too"],
        ["a\tb", "c\td"],
        ["[music] hello", "[1] a note"],
        ["[1, 2]", "[3]"],
        ['["a", "b"] is a list', "so is this"],
        ["{name} is a placeholder", "{}"],
        ['{"text": "a"}', "is what it sends", "to us"],
        ["see [this](LINK)", "and [x] that"],
        ["take B-12", "type O"],
        ['"an open quote', 'ends here"'],
        ["a\u2028b\x0cc\x85d", "# not a comment"],
        ["x\u0153 \u00c3\u00a9"],
    ],
)
def test_read_corpus_does_not_detect_structure_in_plain_text(write_file, monkeypatch, lines):
    content = "\n".join(lines).encode()
    set_stdin(monkeypatch, content)
    assert read_texts(write_file("a.txt", content)) == read_texts("-") == lines


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp949", text) for text in ["서울", "김", "똠방각하", "KIA는 2연승을 달렸다."]]
    + [("cp1252", text) for text in ["café", "it’s", "Ação", "a\xa0b", "“Élysée”"]]
    + [("utf-8", text) for text in ["é", "😀", "서울", "\ufffd"]],
)
@pytest.mark.parametrize("padding_length", [0, 2**16 - 1, 200_000])
def test_read_corpus_detects_encoding_from_short_or_late_sample(write_file, encoding, text, padding_length):
    padding = b" " * padding_length + b"\n" if padding_length else b""
    assert read_texts(write_file("a.txt", padding + text.encode(encoding))) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16"])
@pytest.mark.parametrize("shift", [0, 1, 2])
def test_read_corpus_decodes_across_block_boundaries(write_file, encoding, shift):
    lines = ["a" * (shift + 1), *["서울에서 만났다"] * 20_000]
    assert read_texts(write_file("a.txt", "\r\n".join(lines).encode(encoding)), keep_blank=True) == lines


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1254", "Yağmur başladığında çarşıdaki dükkânlar kapanmıştı."),
        ("cp1251", "Утром мы поехали на вокзал за билетами."),
        ("cp1253", "Το πρωί πήγαμε στον σταθμό για εισιτήρια."),
        ("cp1250", "Rano pojechaliśmy na dworzec, żeby kupić bilety do Łodzi."),
        ("cp932", "朝、切符を買いに駅へ行きました。"),
        ("euc_jp", "朝、切符を買いに駅へ行きました。"),
        ("gb18030", "早上我们去火车站买了两张车票。"),
    ],
)
def test_read_corpus_detects_and_logs_legacy_encoding(write_file, caplog, encoding, text):
    path = write_file("a.txt", text.encode(encoding))
    assert read_texts(path) == [text]
    (log_record,) = caplog.records
    logged_name, logged_encoding = log_record.args
    assert (logged_name, text.encode(logged_encoding)) == (str(path), path.read_bytes())


def test_read_corpus_logs_nothing_for_utf8(write_file, caplog):
    assert read_texts(write_file("a.txt", "서울")) == ["서울"]
    assert caplog.records == []


def test_read_corpus_rejects_formula_without_value_in_text_column_only(write_workbook):
    assert [record.fields for record in read_corpus(write_workbook([["text", "n"], ["a", "=1+1"]]))] == [{"n": ""}]
    for cell in ("=B2", "#N/A"):
        with pytest.raises(InputError, match="row 2: column 1 has a formula with no value"):
            read_texts(write_workbook([["text", "n"], [cell, "a"]]))


def test_read_corpus_uses_encoding_option(write_file):
    assert read_texts(write_file("a.txt", "Москва".encode("koi8-r")), ReadOptions(encoding="koi8-r")) == ["Москва"]
    with pytest.raises(InputError, match="line 2: this is not valid utf-8"):
        read_texts(write_file("a.txt", "서울\n".encode() + b"\xff"), ReadOptions(encoding="utf-8"))
    for name in ("nonsense", "hex"):
        with pytest.raises(InputError, match="no encoding"):
            read_texts(write_file("a.txt", "a"), ReadOptions(encoding=name))


def test_read_corpus_keeps_ids_and_fields_and_ignores_spans(write_file):
    line = {"id": 4, "text": "a", "spans": "junk", "reviewed": True, "label": "good", "answer": "Paris"}
    (record,) = read_corpus(write_file("a.jsonl", [line]))
    assert record == Record("a", None, 4, None, {"label": "good", "answer": "Paris"}, record.location)
    (record,) = read_corpus(write_file("a.csv", "ID, Body, Note\n007, hello, x\n"))
    assert (record.id, record.text, record.fields) == ("007", "hello", {"Note": "x"})


def test_read_corpus_uses_text_column_option(write_file, write_workbook):
    assert read_texts(write_file("a.csv", "a,b\n1,x\n"), ReadOptions(text_column="B")) == ["x"]
    assert read_texts(write_file("a.tsv", "1\tx\n2\ty\n"), ReadOptions(text_column="2")) == ["x", "y"]
    assert read_texts(write_file("a.jsonl", [{"text": "x", "b": "y"}]), ReadOptions(text_column="b")) == ["y"]
    path = write_workbook([["About"]], [["Title"], [], ["n", "b"], [1, "x"], [2, 7.0]])
    assert read_texts(path, ReadOptions(text_column="b")) == ["x", "7"]


def test_read_corpus_keeps_literal_quotes_in_tsv(write_file):
    lines = ['"Hello"', '"open', 'close"', '"Weird" Al']
    assert read_texts(write_file("a.tsv", "id\ttext\n" + "".join(f"1\t{line}\n" for line in lines))) == lines
    assert read_texts(write_file("a.tsv", 'id\ttext\n1\t"two\nlines"\n2\t"a ""b"""\n')) == ["two\nlines", 'a "b"']


def test_read_corpus_keeps_blank_texts_on_request(write_file):
    assert read_texts(write_file("a.txt", "a\n\n \nb\n"), keep_blank=True) == ["a", "", " ", "b"]
    assert read_texts(write_file("a.csv", "id,text\n1,\n\n2,b\n"), keep_blank=True) == ["", "b"]
    assert read_texts(write_file("a.jsonl", [{"text": None}, {"text": ""}]), keep_blank=True) == ["", ""]
    assert read_texts(write_file("a.txt", ""), keep_blank=True) == []


def test_read_corpus_reads_directory_in_name_order(write_file, tmp_path):
    for name, content in {"b.txt": "c\n", "a/a.txt": "a\nb\n", ".DS_Store": "\0", "README.md": "no"}.items():
        write_file(name, content)
    actual = [(record.text, record.fields["file"]) for record in read_corpus(tmp_path)]
    assert actual == [("a", "a/a.txt"), ("b", "a/a.txt"), ("c", "b.txt")]
    assert read_texts(tmp_path, ReadOptions(format="documents")) == ["a\nb", "c"]


@pytest.mark.parametrize("content", [b"a\nb\n", b'{"text": "a"}\n{"text": "b"}', b"id,text\n1,a\n2,b\n", b'["a", "b"]'])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_read_corpus_detects_format_of_standard_input(monkeypatch, content, compress):
    set_stdin(monkeypatch, compress(content))
    assert read_texts("-") == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "line"), [("txt", "%s"), ("jsonl", '{"text": "%s"}'), ("csv", "%s,1"), ("tsv", "%s\t1")]
)
def test_read_corpus_uses_constant_memory(write_file, name, line):
    lines = itertools.chain([line % "text"], itertools.repeat(line % ("é" * 2000), 3000))
    path = write_file(f"a.{name}.gz", gzip.compress("\n".join(lines).encode(), 1))
    tracemalloc.start()
    record_count = sum(1 for _ in read_corpus(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert record_count >= 3000
    assert peak < 4 * 2**20


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "contains no text"),
        ("a.txt", "a\nb\0c\n", "line 2: there is a NUL"),
        ("a.txt", "서울에서\n".encode() * 20_000 + b"\xff\n", "line 20001: this is not valid utf-8.*--encoding"),
        ("a.txt", "a" * 1_000_001, "line 1: the text has 1,000,001 characters"),
        ("a.txt", b"%PDF-1.4", "PDF"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as"),
        ("a.zip", b"PK\x03\x04", "not a readable xlsx"),
        # The content is part of the test ID, which must be equal in all pytest-xdist workers, so mtime is fixed.
        ("a.txt.gz", gzip.compress(b"abc" * 99, mtime=0)[:-9], "truncated"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "line 2: this is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"source": "b"}\n', "line 2: there is no field 'text'"),
        ("a.jsonl", '{"text": "a", "b": "\\ud83d"}\n', "line 1.*lone surrogate"),
        ("a.jsonl", '{"text": "\\u0000"}\n', "line 1.*NUL"),
        ("a.jsonl", '{"text": 5}\n', "Make it a string"),
        ("a.jsonl", '{"text": "a", "b": ' + "[" * 100_000, "nested too deeply"),
        ("a.json", '[\n{"text": "a"},\n5]', "line 3: 5 is not a record"),
        ("a.json", '[\n{"text": "a"},\n', "truncated"),
        ("a.csv", "a,b\n1,2\n", "no column 'text'.*--text-column"),
        ("a.csv", "id,text\n1,a, b\n", "line 2: the row has 3 cells"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quote opens"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_read_corpus_error_names_file_and_cause(write_file, name, content, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_texts(write_file(name, content))
    assert name in str(error_info.value)


def test_read_corpus_rejects_missing_input_and_unknown_format(tmp_path):
    for path, message in [(tmp_path / "none", "No such file"), (tmp_path, "contains no .txt"), ("a\0", "Cannot read")]:
        with pytest.raises(InputError, match=message):
            read_texts(path)
    with pytest.raises(InputError, match="Choose one of: text"):
        read_texts("-", ReadOptions(format="pdf"))


def test_read_corpus_limits_decompressed_size(write_file, write_workbook, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100_000)
    rows = [["text"], *([f"{index} {'a' * 5000}"] for index in range(30))]
    for path in [
        write_file("a.gz", gzip.compress(b"a\n" * 10**6)),
        write_workbook(rows),
        write_file("a.spacy", zlib.compress(b"a" * 10**6)),
    ]:
        with pytest.raises(InputError, match="decompresses to more than 100,000"):
            read_texts(path)


def test_read_corpus_rejects_oversized_gzip_before_first_record(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(InputError, match="decompresses to more"):
        next(read_corpus(write_file("a.gz", gzip.compress(b"a\n" * 10**6))))


def test_read_corpus_rejects_unterminated_line(monkeypatch):
    class InfiniteStream(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"a" * len(buffer)
            return len(buffer)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(InfiniteStream()))
    with pytest.raises(InputError, match="line 1: the line is too long"):
        read_texts("-")


def test_jsonl_and_csv_import_no_heavy_module(tmp_path):
    write_records([Record("서울 é")], tmp_path / "a.jsonl")
    heavy_modules = {
        "numpy",
        "openpyxl",
        "pyarrow",
        "yaml",
        "fastobo",
        "conllu",
        "spacy",
        "regex",
        "crf_al.formats.records.conll",
    }
    code = (
        "import sys; from crf_al.formats import *; write_records(read_corpus(sys.argv[1]), sys.argv[1] + '.csv');"
        f"print({heavy_modules} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.jsonl"], text=True).strip() == "set()"


def test_import_formats_loads_no_format_module():
    code = "import sys, crf_al.formats; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    format_modules = [name for name in module_names if name.startswith(("crf_al.formats.records.", "csv"))]
    assert format_modules == ["crf_al.formats.records.jsonl"]
