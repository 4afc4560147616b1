"""Annotated files as their tools write them, and what counts as a review."""

import json

import pytest

from crf_al.errors import InputError
from crf_al.formats import (
    ReadOptions,
    get_output_format,
    read_annotated_records,
    read_corpus,
    serialize_record,
    write_records,
)
from crf_al.text import Record, Span

TEXT = "play Help"
SPAN = {"start": 5, "end": 9, "label": "SONG"}
SONG_SPANS = [Span(5, 9, "SONG")]
RESULT = [{"type": "labels", "value": {"start": 5, "end": 9, "labels": ["SONG"]}}, {"type": "relation"}]
XPATHS = {"start": "/text()[1]", "end": "/text()[1]", "globalOffsets": {"start": 5, "end": 9}}


def make_region(result_type, labels, **value):
    return {"type": result_type, "value": {"start": 5, "end": 9, result_type: labels, **value}}


def read_entities(path):
    return [
        (record.text, [(record.text[span.start : span.end], span.label) for span in record.spans])
        for record in read_annotated_records(path)
    ]


@pytest.mark.parametrize(
    ("fields", "spans", "reviewed"),
    [
        ({}, None, None),
        ({"spans": None, "reviewed": True}, None, None),
        ({"spans": []}, [], True),
        ({"spans": [SPAN, SPAN], "reviewed": False}, SONG_SPANS, False),
        ({"spans": [[5, 9, " SONG"]], "reviewed": "True"}, SONG_SPANS, True),
        ({"entities": [SPAN]}, SONG_SPANS, True),
        ({"spans": [SPAN], "answer": "Accept ", "reviewed": False}, SONG_SPANS, True),
        ({"spans": [SPAN], "answer": "reject"}, None, None),
        ({"spans": [], "answer": "ignore"}, None, None),
        ({"spans": [SPAN], "_input_hash": 1}, SONG_SPANS, False),
        ({"spans": [SPAN], "answer": "accept", "_view_id": "ner"}, None, None),
        ({"answer": "accept", "_view_id": "ner_manual"}, [], True),
        ({"label": [[5, 9, "SONG"]]}, SONG_SPANS, None),
        (
            {"entities": [{"id": 3, "start_offset": 5, "end_offset": 9, "label": "SONG"}], "relations": []},
            SONG_SPANS,
            None,
        ),
        ({"label": [], "Comments": [], "spans": [SPAN], "reviewed": False}, [], False),
        ({"answer": "accept", "tokens": [{"id": 0}]}, [], True),
        ({"answer": "accept", "tokens": [{"id": 0}], "_view_id": "blocks"}, [], True),
        ({"answer": "accept", "_view_id": "blocks"}, None, None),
        ({"answer": "accept", "label": "MUSIC"}, None, None),
        ({"answer": "accept", "spans": [SPAN | {"rank": 0}]}, None, None),
        ({"answer": "accept", "spans": [SPAN], "_view_id": "classification"}, None, None),
        ({"answer": "accept", "spans": [SPAN], "options": [], "accept": []}, None, None),
        ({"annotations": [{"start_offset": 5, "end_offset": 9, "label": "SONG"}]}, SONG_SPANS, None),
        ({"spans": [SPAN | {"start": 4}]}, SONG_SPANS, True),
        ({"tokens": ["play", "Help"], "ner_tags": ["O", "B-SONG"]}, SONG_SPANS, True),
        ({"tokens": ["play", "Help"], "tags": ["music", "command"]}, None, None),
        ({"label": ["positive"]}, None, None),
    ],
)
def test_json_fields_determine_spans_and_reviewed(write_file, fields, spans, reviewed):
    (record,) = read_annotated_records(write_file("a.jsonl", [{"text": TEXT, **fields}]))
    assert (record.spans, record.reviewed) == (spans, reviewed)


@pytest.mark.parametrize(
    ("task", "spans", "reviewed"),
    [
        ({"annotations": [], "predictions": [7], "drafts": [{"result": RESULT}]}, None, None),
        ({"annotations": [{"result": []}], "predictions": [{"result": RESULT}]}, [], True),
        ({"annotations": [{"result": [{"type": "choices", "value": {"choices": ["a"]}}]}]}, [], False),
        ({"annotations": [{"result": [*RESULT, make_region("choices", ["a"])]}]}, SONG_SPANS, True),
        ({"annotations": [{"result": [make_region("taxonomy", [["WORK", "SONG"]])]}]}, SONG_SPANS, True),
        ({"annotations": [{"result": [make_region("hypertextlabels", ["SONG"], **XPATHS)]}]}, SONG_SPANS, True),
        ({"completions": [{"result": RESULT}]}, SONG_SPANS, True),
        ({"annotations": [], "predictions": [{"result": RESULT}]}, SONG_SPANS, False),
        ({"annotations": [{"result": [], "was_cancelled": True}], "predictions": [{"result": RESULT}]}, None, None),
        (
            {"annotations": [{"result": RESULT, "updated_at": "2025"}, {"result": [], "updated_at": "2024"}]},
            SONG_SPANS,
            True,
        ),
        (
            {"annotations": [{"result": RESULT, "ground_truth": True}, {"result": [], "updated_at": "2024"}]},
            SONG_SPANS,
            True,
        ),
    ],
)
def test_label_studio_task_determines_spans_and_reviewed(write_file, task, spans, reviewed):
    (record,) = read_annotated_records(write_file("a.json", json.dumps([{"id": 12, "data": {"text": TEXT}, **task}])))
    assert (record.spans, record.reviewed, record.id) == (spans, reviewed, None)


def test_doccano_uses_utf16_offsets_and_its_own_ids(write_file, tmp_path):
    path = write_file("a.jsonl", [{"id": 3, "text": "😀 Help me", "label": [[3, 7, "SONG"]], "Comments": []}])
    (record,) = read_annotated_records(path)
    assert (record.spans, record.id) == ([Span(2, 6, "SONG")], None)
    write_records([record], path, "doccano")
    assert json.loads(path.read_bytes()) == {"text": "😀 Help me", "label": [[3, 7, "SONG"]], "crfal_id": ""}


def test_prodigy_token_end_is_inclusive(capsys):
    write_records([Record("to New York.", [Span(3, 11, "CITY")], reviewed=False)], "-", "prodigy")
    task = json.loads(capsys.readouterr().out)
    assert [token["text"] for token in task["tokens"]] == ["to", "New", "York", "."]
    assert (task["spans"][0]["token_start"], task["spans"][0]["token_end"], "answer" in task) == (1, 2, False)


def test_prediction_for_accepted_task_is_not_reviewed(write_file, tmp_path):
    (record,) = read_corpus(write_file("a.jsonl", [{"text": TEXT, "spans": [], "answer": "accept", "reviewed": True}]))
    record.spans, record.reviewed = SONG_SPANS, False
    write_records([record], tmp_path / "b.jsonl")
    assert [actual_record.reviewed for actual_record in read_annotated_records(tmp_path / "b.jsonl")] == [False]


@pytest.mark.parametrize(
    ("text", "start"), [("😀😀 Help", 5), ("a\r\nb\r\nHelp", 4), ("a\nb\nHelp", 6), ("😀😀\r\nHelp", 5)]
)
def test_offsets_in_other_unit_are_converted(write_file, text, start):
    span = {"start": start, "end": start + 4, "label": "SONG", "text": "Help"}
    assert read_entities(write_file("a.jsonl", [{"text": text, "spans": [span]}])) == [(text, [("Help", "SONG")])]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"spans": [SPAN | {"text": "play"}]}, "says 'play', but those offsets cover 'Help'"),
        ({"text": "😀\r\na-a", "spans": [{"start": 4, "end": 5, "label": "X", "text": "a"}]}, "says 'a'"),
        ({"spans": [SPAN | {"start": True}]}, "integers"),
        ({"spans": [SPAN | {"end": 8.5}]}, "integers"),
        ({"spans": [SPAN | {"end": 10}]}, "does not fit"),
        ({"spans": [SPAN | {"label": " "}]}, "label"),
        ({"spans": [SPAN, SPAN | {"start": 0}]}, "overlap"),
        ({"spans": [{"start": 1}]}, "not a span"),
        ({"spans": {}}, "Make it a list"),
        ({"spans": [], "reviewed": "maybe"}, "true or false"),
        ({"annotations": [{"start_offset": 5, "end_offset": 9, "label": 3}]}, "numeric label id"),
        ({"tokens": ["play", "Help"], "ner_tags": [0, 1]}, "'ner_tags' is .*does not name these classes"),
        ({"tokens": ["play", "Help"], "ner_tags": ["O"]}, "2 tokens and 1 tags"),
        ({"text": "😀 a", "label": [[1, 2, "X"]]}, "UTF-16"),
    ],
)
def test_invalid_span_error_names_line_and_cause(write_file, fields, message):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{message}"):
        list(read_annotated_records(write_file("a.jsonl", [{"text": "a"}, {"text": TEXT, **fields}])))


def test_offsets_may_be_integral_floats(write_file):
    spans = [SPAN | {"start": 5.0, "end": 9.0}]
    assert read_entities(write_file("a.jsonl", [{"text": TEXT, "spans": spans}])) == [(TEXT, [("Help", "SONG")])]


@pytest.mark.parametrize(
    "content",
    [
        '-DOCSTART- -X- -X- O\n\n# # I-NP O\n" " O O\nNew NNP I-NP I-LOC\nYork NNP I-NP I-LOC\n',
        '# sent_id = 1\r\n#\tO\r\n"\tO \r\nNew\tB-LOC\r\nYork\tL-LOC\r\n \r\n\r\n',
        '1\t#\tO\t_\n2\t"\tO\t_\n3\tNew\tB-LOC\t_\n4\tYork\tE-LOC\t_',
        '0\t#\tO\n1\t"\tO\n2\tNew\tB-LOC\n3\tYork\tI-LOC\n',
        '#\tsource\t[2020]\n1\t#\tO\tO\n2\t"\tO\tO\n3\tNew\tB-LOC\tO\n4\tYork\tI-LOC\tB-PER\n',
        'O\t#\nO\t"\nB-LOC\tNew\nI-LOC\tYork\n',
        '# O\n" O\nNew York B-LOC\n',
        '# O\n" O\nNew LOC-B\nYork LOC-I\n',
        '1\t#\t-\n2\t"\t-\n3\tNew\tLOC_B\n4\tYork\tLOC_I\n',
        '# O\n" O\nNew B-LOC\nYork M-LOC\n',
        '#|SYM|O "|SYM|O New|NNP|B-LOC York|NNP|I-LOC\n',
        '#   O\n"   O\nNew   LOC\nYork  LOC\n',
    ],
)
def test_conll_reader_infers_layout(write_file, content):
    assert read_entities(write_file("a.conll", content)) == [('# " New York', [("New York", "LOC")])]


def test_conll_is_detected_by_content_and_written_without_comments(write_file, capsys):
    content = "play\tO\nHelp\tB-SONG\nnow\tO\n\n"
    assert [record.text for record in read_corpus(write_file("a.txt", content))] == ["play Help now"]
    write_records(read_annotated_records(write_file("a.tsv", content)), None, "conll")
    assert capsys.readouterr().out == content
    with pytest.raises(InputError, match="line 2: 'Help' is not a token with a tag"):
        read_entities(write_file("a.conll", "play O\nHelp\nnow O\n"))


def test_klue_rows_are_characters(write_file):
    path = write_file(
        "a.tsv", "## 머리말\n## klue-ner_1\t<새 울:LC>에 #\n새\tB-LC\n \tI-LC\n울\tI-LC\n에\tO\n\tO\n#\tO\n"
    )
    assert read_entities(path) == [("새 울에 #", [("새 울", "LC")])]
    assert [record.id for record in read_corpus(path)] == ["klue-ner_1"]


def test_brat_reads_fragments_and_bom_and_protects_other_files(write_file, tmp_path):
    write_file("a.txt", "in New\nYork\n")
    path = write_file("a.ann", "T1\tCITY 3 6;7 11\tNew York\r\nA1\tBig T1\n#1\tAnnotatorNotes T1\tok\n")
    write_file("b.txt", "\ufeffto Rome")
    write_file("b.ann", "T1\tCITY 4 8\tRome\n")
    write_file("c.txt", "nobody opened this")
    assert [record.spans for record in read_annotated_records(tmp_path)] == [
        [Span(3, 11, "CITY")],
        [Span(3, 7, "CITY")],
        None,
    ]
    assert read_entities(path) == [("in New\nYork\n", [("New\nYork", "CITY")])]
    with pytest.raises(InputError, match="line 1: the span is discontinuous"):
        read_entities(write_file("a.ann", "T1\tCITY 0 2;7 11\tin York\n"))
    with pytest.raises(InputError, match="contains other files"):
        write_records([], tmp_path, "brat")


def test_inline_checkbox_determines_reviewed(tmp_path):
    path = tmp_path / "batch.md"
    write_records([Record(TEXT, SONG_SPANS, f"t{index}", False) for index in range(4)], path)
    content = path.read_text()
    assert '[ ] play [Help](SONG) <!-- id: "t0" -->\n' in content
    for edit in ("[X] [play](VERB) Help", "[-] play Help", "play [Help](SONG)"):
        content = content.replace("[ ] play [Help](SONG)", edit, 1)
    path.write_text(content)
    assert [(record.id, record.text, record.spans, record.reviewed) for record in read_annotated_records(path)] == [
        ("t0", TEXT, [Span(0, 4, "VERB")], True),
        ("t1", TEXT, None, None),
        ("t2", TEXT, SONG_SPANS, None),
        ("t3", TEXT, SONG_SPANS, False),
    ]


def test_inline_file_without_markup_is_unannotated(write_file):
    path = write_file("a.txt", "stop [noise] C:\\new\nplay [Help](SONG)\n")
    assert read_entities(path) == [("stop [noise] C:\\new", []), (TEXT, [("Help", "SONG")])]
    assert [record.spans for record in read_annotated_records(write_file("a.txt", "no marks\nat all\n"))] == [
        None,
        None,
    ]
    assert [
        record.spans for record in read_annotated_records(write_file("a.txt", "stop\n"), ReadOptions("inline"))
    ] == [[]]


@pytest.mark.parametrize(
    "line", ["a [b](X", "a b](X)", "a [b] (X)", "[x] a [b]", "a [b(SONG)", "a [b]()", "[[a](X) b](Y)"]
)
def test_inline_rejects_malformed_markup(write_file, line):
    with pytest.raises(InputError, match="line 1"):
        read_entities(write_file("a.md", line))


def test_serialize_record_omits_reserved_fields():
    record = Record(TEXT, [Span(5, 9, "SONG", 0.5)], 0, None, {"text": "x", "id": "y", "reviewed": True, "n": 1})
    assert serialize_record(record) == {"id": 0, "text": TEXT, "spans": [SPAN | {"text": "Help", "score": 0.5}], "n": 1}


def test_get_output_format_prefers_option_to_extension():
    actual = [get_output_format(path, None) for path in (None, "-", "a.out", "A.CSV", "a.conll.gz", "a.md")]
    assert actual == ["jsonl", "jsonl", "jsonl", "csv", "conll", "inline"]
    assert get_output_format("a.json", "label_studio") == "label-studio"


@pytest.mark.parametrize("name", ["jsonl", "xlsx", "brat"])
def test_write_records_failure_preserves_old_output(tmp_path, name):
    path = tmp_path / "out"
    write_records([Record(TEXT, SONG_SPANS)], path, name)
    with pytest.raises(InputError, match="lone surrogate"):
        write_records([Record("a"), Record("\ud800")], path, name)
    assert read_entities(path) == [(TEXT, [("Help", "SONG")])]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a -X- _ O\nred -X- _ B-Car Color\n", [("a red", [("red", "Car Color")])]),
        ("a O\ndark red B-Car Color\n", [("a dark red", [("dark red", "Car Color")])]),
        ("a\tO\nred\tB\ncar\tI\nbus\tB\n", [("a red car bus", [("red car", "ENTITY"), ("bus", "ENTITY")])]),
        ("1\ta\tO\n\n2\tred\tB-X\n", [("a", []), ("red", [("red", "X")])]),
        ("a DT B-NP O\nred JJ I-NP B-X\n", [("a red", [("red", "X")])]),
    ],
)
def test_conll_reader_handles_labels_and_extra_columns(write_file, content, expected):
    assert read_entities(write_file("a.conll", content)) == expected


@pytest.mark.parametrize("name", ["a.conllu", "a.conll", "a.txt"])
@pytest.mark.parametrize(
    "content",
    [
        "# global.columns = ID FORM NE\n# text = voy al Prado.\n"
        "1\tvoy\tO\n2-3\tal\t_\n2\ta\tO\n3\tel\tO\n4\tPrado\tB-LOC\n5\t.\tO\n",
        "1\tvoy{0}_\r\n1.1\tyo{0}_\r\n2\tal{0}_\r\n3\tPrado{0}SpaceAfter=No|NE=B-LOC\r\n4\t.{0}_\r\n".format(
            "\t_" * 7 + "\t"
        ),
    ],
    ids=["own column", "misc column"],
)
def test_conllu_reader_uses_surface_tokens(write_file, name, content):
    assert read_entities(write_file(name, content)) == [("voy al Prado.", [("Prado", "LOC")])]


def test_conllu_without_entity_tags_is_unannotated(write_file):
    (record,) = read_annotated_records(write_file("a.conllu", "1\tHi\thi\tINTJ\t_\t_\t0\troot\t_\tEntity=(e1)\n"))
    assert (record.text, record.spans) == ("Hi", None)


@pytest.mark.parametrize("field_name", ["spans", "entities", "label"])
@pytest.mark.parametrize("start", [9, 12], ids=["code points", "utf-16"])
def test_offset_unit_without_span_text_follows_word_boundaries(write_file, field_name, start):
    text = "😀😀😀 play Yesterday again"
    path = write_file("a.jsonl", [{"text": text, field_name: [[start, start + 9, "SONG"]]}])
    assert read_entities(path) == [(text, [("Yesterday", "SONG")])]


def test_span_before_korean_particle_stays_in_code_points(write_file):
    path = write_file("a.jsonl", [{"text": "😀😀😀 우리 서울에 가요", "spans": [[7, 9, "장소"]]}])
    assert read_entities(path) == [("😀😀😀 우리 서울에 가요", [("서울", "장소")])]


@pytest.mark.parametrize("template", ["[{0}, {0}]", "{0}\n{0}\n", '{{"classes": ["SONG"], "annotations": [{0}, {0}]}}'])
def test_spacy_pairs_are_read(write_file, template):
    content = template.format(json.dumps([TEXT, {"entities": [[5, 9, "SONG"]]}]))
    assert read_entities(write_file("a.json", content)) == [(TEXT, [("Help", "SONG")])] * 2


def test_label_studio_spans_follow_selected_text_field(write_file):
    regions = [
        make_region("labels", ["SONG"]) | {"to_name": "text"},
        make_region("labels", ["X"]) | {"to_name": "title"},
    ]
    path = write_file("a.json", [{"data": {"text": TEXT, "title": "some word"}, "annotations": [{"result": regions}]}])
    assert read_entities(path) == [(TEXT, [("Help", "SONG")])]
    (record,) = read_annotated_records(path, ReadOptions(text_column="title"))
    assert (record.text, record.spans) == ("some word", [Span(5, 9, "X")])


@pytest.mark.parametrize(
    ("text", "regions", "message"),
    [
        ("/data/upload/1/a.txt", [], "URL"),
        ("https://example.com/a.txt", RESULT, "URL"),
        ("<p>play Help</p>", [make_region("hypertextlabels", ["SONG"], **XPATHS)], "rendered HTML"),
        (TEXT, [make_region("paragraphlabels", ["SONG"])], "paragraphlabels.*no label"),
        (TEXT, [make_region("labels", ["SONG"]) | {"to_name": name} for name in "ab"], "several Text tags"),
    ],
)
def test_label_studio_rejects_spans_that_it_cannot_locate(write_file, text, regions, message):
    with pytest.raises(InputError, match=message):
        read_entities(write_file("a.json", [{"data": {"text": text}, "annotations": [{"result": regions}]}]))


def test_doccano_examples_have_identical_fields(tmp_path):
    write_records([Record("a", [], 1, fields={"n": 1}), Record("b", fields={"m": None})], tmp_path / "a", "doccano")
    assert [json.loads(line) for line in (tmp_path / "a").read_text().splitlines()] == [
        {"text": "a", "label": [], "crfal_id": 1, "n": 1, "m": ""},
        {"text": "b", "label": None, "crfal_id": "", "n": "", "m": ""},
    ]


def test_brat_output_has_ascii_types_and_unambiguous_offsets(tmp_path):
    write_records([Record("😀 서울 김", [Span(2, 4, "장소"), Span(5, 6, "인물")])], tmp_path, "brat")
    assert (tmp_path / "000001.txt").read_bytes().decode() == "\ufffd 서울 김"
    assert (tmp_path / "000001.ann").read_bytes().decode() == "T1\tuC7A5uC18C 2 4\t서울\nT2\tuC778uBB3C 5 6\t김\n"
    assert "uC7A5uC18C | 장소\n" in (tmp_path / "visual.conf").read_bytes().decode()


def test_brat_reader_converts_utf16_offsets_of_client(write_file):
    write_file("a.txt", "😀 play Help now")
    assert read_entities(write_file("a.ann", "T1\tSONG 8 12\telp \n")) == [("😀 play Help now", [("Help", "SONG")])]


@pytest.mark.parametrize("name", ["nlu.yml", "nlu.txt"])
def test_rasa_reader_handles_every_entity_notation(write_file, name):
    content = """version: "3.1"
nlu:
- intent: play
  examples: |
    - play [Help](SONG)
    - play [Help](SONG:help)
    - play [Help]{"entity": "SONG", "role": "next"}
    - play [Help][{"entity": "SONG"}, {"entity": "WORK"}]
- intent: play
  examples:
  - text: |
      play [Help](SONG)
- lookup: SONG
  examples: |
    - Yesterday
"""
    path = write_file(name, content.replace("\n", "\r\n"))
    assert read_entities(path) == [(TEXT, [("Help", "SONG")])] * 5
    assert [record.fields for record in read_corpus(path)] == [{"intent": "play"}] * 5


def test_rasa_file_without_entities_is_unconfirmed(write_file):
    (record,) = read_annotated_records(write_file("a.yml", "nlu:\n- intent: a\n  examples: |\n    - hello\n"))
    assert (record.spans, record.reviewed) == ([], False)


def test_pubtator_reader_joins_passages_and_skips_relations(write_file):
    content = "7|t|Aspirin.\r\n7|a|It eases pain.\r\n7\t0\t7\tAspirin\tChemical\tD1\r\n7\t18\t22\tpain\tDisease\t-1\r\n"
    path = write_file("a.txt", content + "7\tCID\tD1\tD2\r\n")
    assert read_entities(path) == [("Aspirin.\nIt eases pain.", [("Aspirin", "Chemical"), ("pain", "Disease")])]
    with pytest.raises(InputError, match=r"line 5: .* does not start with the id"):
        read_entities(write_file("a.txt", content + "8\t0\t2\tIt\tX\n"))


def test_huggingface_tokens_are_aligned_with_text_field(write_file):
    fields = {"tokens": ["Help", "!"], "ner_tags": ["B-SONG", "O"]}
    path = write_file("a.jsonl", [{"sentence": "Help!", **fields}])
    assert read_entities(path) == [("Help!", [("Help", "SONG")])]
    assert [(record.text, record.fields) for record in read_corpus(path)] == [("Help!", fields)]
