import pickle
import random
import re
import string
from pathlib import Path

import pytest

from crf_al import Dictionary, Record, Span, Tagger
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.evaluation import evaluate_tagger
from crf_al.linking import Link, Linker
from crf_al.schemas import Review, Settings
from crf_al.simulation import InMemoryStore
from crf_al.text import DictionaryEntry
from crf_al.trigram_index import TrigramIndex

LABELS = ["DISEASE", "DRUG", "PERSON"]
TERMS = [
    DictionaryEntry("renal failure", "DISEASE", concept_id="D1", is_synonym=True),
    DictionaryEntry("Kidney Failure", "DISEASE", concept_id="D1"),
    DictionaryEntry("Panic Disorder", "DISEASE", concept_id="D2"),
    DictionaryEntry("PD", "DISEASE", concept_id="D2", is_synonym=True),
    DictionaryEntry("Parkinson Disease", "DISEASE", concept_id="D3"),
    DictionaryEntry("Allergy", "DISEASE", concept_id="D4"),
    DictionaryEntry("Peña", "PERSON", concept_id="P1"),
    DictionaryEntry("Pena", "PERSON", concept_id="P2"),
    DictionaryEntry("aspirin", "DRUG"),
]
PATTERNS = [DictionaryEntry(r"AZD\d+", "DRUG", concept_id="C1")]


@pytest.fixture
def linker():
    return Linker.from_arrays(Linker.from_entries(LABELS, TERMS, PATTERNS).to_arrays(), LABELS)


@pytest.mark.parametrize(
    ("mention", "label", "expected"),
    [
        ("Renal-failures", "DISEASE", Link("D1", "Kidney Failure", 1)),
        ("Parkinson’s disease", "DISEASE", Link("D3", "Parkinson Disease", 1)),
        ("P.D.", "DISEASE", Link("D2", "Panic Disorder", 1)),
        ("allergies", "DISEASE", Link("D4", "Allergy", 1)),
        ("PEÑA", "PERSON", Link("P1", "Peña", 1)),
        ("Pena", "PERSON", Link("P2", "Pena", 1)),
        ("AZD123", "DRUG", Link("C1", None, 1)),
        ("renal failure", "DRUG", None),
        ("influenza", "DISEASE", None),
        ("?", "DISEASE", None),
    ],
)
def test_find_link_returns_equal_name_of_label(linker, mention, label, expected):
    assert linker.find_link(mention, label) == expected


def test_find_link_returns_nearest_name_with_lower_score(linker):
    link = linker.find_link("acute renal failure", "DISEASE")
    assert link.concept_id == "D1"
    assert 0.5 <= link.score < 1


def test_link_spans_prefers_definition_to_listed_short_form(linker):
    spans = linker.link_spans("Parkinson disease (PD)", [Span(0, 17, "DISEASE"), Span(19, 21, "DISEASE")])
    assert [span.concept_id for span in spans] == ["D3", "D3"]
    assert linker.link_spans("PD", [Span(0, 2, "DISEASE")])[0].concept_id == "D2"


def test_trigram_index_finds_each_misspelled_string():
    rng = random.Random(0)
    names = ["".join(rng.choices(string.ascii_lowercase, k=15)) for _ in range(60_000)]
    index = TrigramIndex(names)
    for expected_index in rng.sample(range(len(names)), 50):
        indices, similarities = index.find_nearest(names[expected_index][:-1] + "0")
        assert indices[similarities.argmax()] == expected_index
        assert index.find_nearest(names[expected_index])[1].max() == pytest.approx(1, abs=1e-5)


def train_tagger(terms, concept_id):
    texts = ["She has renal failure.", "He has PD.", "They took aspirin."]
    reviews = [Review(1, texts[1], [Span(7, 9, "DISEASE", concept_id=concept_id)])]
    store = InMemoryStore(Settings(), LABELS, texts, Dictionary(terms), reviews)
    return ActiveLearner(store, store, MemoryCache(), jobs=1).train_tagger()


def test_train_tagger_learns_concept_from_review():
    tagger = pickle.loads(pickle.dumps(train_tagger(TERMS, "D3")))
    assert [span.concept_name for span in tagger.tag("He has PD.")] == ["Parkinson Disease"]
    assert [span.concept_id for span in tagger.with_dictionary(Dictionary(TERMS)).tag("He has PD.")] == ["D3"]


def test_train_tagger_stores_no_linker_without_ids():
    tagger = train_tagger([entry._replace(concept_id=None) for entry in TERMS], None)
    _, arrays = tagger.to_arrays()
    assert not [name for name in arrays if name.startswith("linker")]
    assert [span.concept_score for span in tagger.tag("He has PD.")] == [None]


def test_evaluate_tagger_scores_linking_only_for_gold_ids():
    tagger = Tagger.from_dictionary(Dictionary(TERMS))
    text = "renal failure, PD, gout, Allergy"
    spans = [Span(0, 13, "DISEASE"), Span(15, 17, "DISEASE"), Span(19, 23, "DISEASE"), Span(25, 32, "DISEASE")]
    assert "linking" not in evaluate_tagger(tagger, [Record(text, spans)])
    concept_ids = ["D1", "D3", "D9", None]
    spans = [span._replace(concept_id=concept_id) for span, concept_id in zip(spans, concept_ids, strict=True)]
    linking = evaluate_tagger(tagger, [Record(text, spans)])["linking"]
    assert (linking["entities"], linking["correct"], linking["accuracy"]) == (2, 1, 0.5)
    assert (linking["end_to_end"]["predicted"], linking["end_to_end"]["gold"]) == (2, 3)


def test_terminologies_page_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "terminologies.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    (terminology,) = re.findall(r"^```csv\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("terminology.csv").write_text(terminology, encoding="utf-8")
    program = "".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    assert "assert" in program
    exec(program, {})
