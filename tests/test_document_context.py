import numpy as np
import pytest
from msgspec.structs import replace

from crf_al import Dictionary, Record, Tagger
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.config import DEFAULT_CONFIG
from crf_al.document_context import DocumentContext
from crf_al.evaluation import evaluate_tagger
from crf_al.languages import load_language
from crf_al.models.crf.spans import SpanCandidates
from crf_al.schemas import Settings
from crf_al.simulation import InMemoryStore
from crf_al.tagger import BATCH_CHARACTERS

LABELS = ["DISEASE", "DRUG", "PERSON", "PLACE"]
DEFINING_TEXT = "The ceiling fan (CF) is loud. Please stop the CF now."


def select_entities(texts, candidates, record_ids=None):
    """Apply the context to `(text_index, entity, label, probability)` rows. Those above 0.5 count as decoded."""
    tokens = load_language("en", None).analyse(texts)
    text_indices, entities, labels, probabilities = map(np.array, zip(*candidates, strict=True))
    starts = np.array([texts[index].index(entity) for index, entity in zip(text_indices, entities, strict=True)])
    token_starts, token_ends = tokens.find_covering_tokens(text_indices, starts, starts + np.char.str_len(entities))
    context = DocumentContext(
        texts, tokens, np.array(record_ids or [0] * len(texts)), np.isin(LABELS, ["PERSON", "PLACE"])
    )
    spans = context.select_spans(
        SpanCandidates(
            token_starts=token_starts,
            token_ends=token_ends,
            labels=np.array([LABELS.index(label) for label in labels]),
            probabilities=probabilities,
            is_decoded=probabilities > 0.5,
        )
    )
    return [
        (texts[tokens.text_indices[start]][tokens.starts[start] : tokens.ends[end - 1]], LABELS[label])
        for start, end, label in zip(spans.token_starts, spans.token_ends, spans.labels, strict=True)
    ]


def test_select_spans_labels_short_form_and_its_plural_but_no_other_word():
    texts = ["ARF is common.", "Acute renal failure (ARF) recurs.", "Two ARFs, one ARF2 and one arf."]
    entities = select_entities(texts, [(1, "Acute renal failure", "DISEASE", 0.9)])
    assert entities == [(entity, "DISEASE") for entity in ("ARF", "Acute renal failure", "ARF", "ARFs")]


def test_select_spans_overrides_label_of_short_form():
    texts = ["We gave adenosine (AD).", "AD helped."]
    candidates = [(0, "adenosine", "DRUG", 0.9), (1, "AD", "DISEASE", 0.99)]
    assert select_entities(texts, candidates) == [("adenosine", "DRUG"), ("AD", "DRUG"), ("AD", "DRUG")]


def test_select_spans_removes_short_form_of_non_entity():
    assert select_entities(["The average dose (AD) rose.", "AD was high."], [(1, "AD", "DISEASE", 0.99)]) == []


def test_select_spans_keeps_longer_span_around_short_form():
    texts = ["We gave adenosine (AD).", "AD toxicity followed."]
    candidates = [(0, "adenosine", "DRUG", 0.9), (1, "AD toxicity", "DISEASE", 0.9)]
    assert select_entities(texts, candidates)[-1] == ("AD toxicity", "DISEASE")


def test_select_spans_repeats_string_only_where_it_is_a_candidate():
    texts = ["We measured lead.", "Lead was high.", "These lead nowhere."]
    candidates = [(0, "lead", "DRUG", 0.9), (1, "Lead", "DRUG", 0.1)]
    assert select_entities(texts, candidates) == [("lead", "DRUG"), ("Lead", "DRUG")]


def test_select_spans_gives_surname_the_label_of_full_name():
    texts = ["Nora Lincoln spoke.", "Lincoln left."]
    candidates = [(0, "Nora Lincoln", "PERSON", 0.7), (1, "Lincoln", "PLACE", 0.8), (1, "Lincoln", "PERSON", 0.1)]
    assert select_entities(texts, candidates) == [("Nora Lincoln", "PERSON"), ("Lincoln", "PERSON")]


def test_select_spans_drops_alternatives_in_one_sentence():
    candidates = [(0, "Lincoln", "PLACE", 0.8), (0, "Lincoln", "PERSON", 0.1)]
    assert select_entities(["Lincoln is near."], candidates) == [("Lincoln", "PLACE")]


def test_select_spans_ignores_other_records():
    texts = ["We gave adenosine (AD). It helped.", "AD is adenosine. It helps."]
    candidates = [(0, "adenosine", "DRUG", 0.9), (1, "adenosine", "DRUG", 0.1)]
    assert select_entities(texts, candidates, record_ids=[0, 1]) == [("adenosine", "DRUG"), ("AD", "DRUG")]


@pytest.fixture
def tagger(project, smart_home_dataset):
    reviews = list(smart_home_dataset.gold_spans.items())[:100]
    project.import_reviews([Record(text, spans, reviewed=True) for text, spans in reviews])
    return project.train()


def count_short_forms(tagger, text):
    return sum(text[span.start : span.end] == "CF" and span.label == "DEVICE" for span in tagger.tag(text))


def test_tagger_uses_context_after_saving_and_in_evaluation(tagger, tmp_path):
    tagger.save(tmp_path / "model")
    assert count_short_forms(Tagger.load(tmp_path / "model"), DEFINING_TEXT) == 2
    assert count_short_forms(replace(tagger, uses_document_context=False), DEFINING_TEXT) < 2
    assert evaluate_tagger(tagger, [Record(DEFINING_TEXT, tagger.tag(DEFINING_TEXT))])["spans"]["f1"] == 1


def test_tagger_uses_context_in_record_longer_than_batch(tagger):
    filler = "Thank you very much for everything. " * (BATCH_CHARACTERS // 30)
    assert count_short_forms(tagger, f"{DEFINING_TEXT} {filler} Then came CF.") == 3


def test_tag_many_equals_tagging_each_record_alone(tagger, smart_home_dataset):
    sentences = list(smart_home_dataset.gold_spans)[100:220]
    documents = ["\n".join(sentences[start : start + 30]) for start in range(0, len(sentences), 30)]
    texts = [DEFINING_TEXT, "Please stop the CF now.", "", *documents, *sentences[:30]]
    for text, spans in zip(texts, tagger.tag_many(texts), strict=True):
        assert [span._replace(score=None) for span in spans] == [span._replace(score=None) for span in tagger.tag(text)]


def test_query_texts_pre_annotates_short_form_from_unsampled_segment():
    texts = [
        text
        for number in range(10)
        for text in (f"Group {number} received doxorubicin (DOX).", f"Then DOX was stopped in group {number}.")
    ]
    texts += ["Nobody knows what DOX is."]
    store = InMemoryStore(Settings(), ["DRUG"], texts, Dictionary({"doxorubicin": "DRUG"}))
    store.record_ids = [index // 2 for index in range(len(texts))]
    config = replace(DEFAULT_CONFIG, selection=replace(DEFAULT_CONFIG.selection, scored_words=60))
    learner = ActiveLearner(store, store, MemoryCache(), jobs=1, config=config)
    queries = learner.query_texts(learner.run_round(3).scored_count)
    later_queries = [query for query in queries if texts[query.text_index].startswith("Then")]
    assert {query.text_index - 1 for query in later_queries} - {query.text_index for query in queries}
    for query in later_queries:
        assert (5, 8) in [(span.start, span.end) for span in query.pre_annotations]
