import pickle

import numpy as np
import pytest

from crf_al import Dictionary, Tagger
from crf_al.active_learning.learner import ActiveLearner
from crf_al.cache import MemoryCache
from crf_al.errors import InputError
from crf_al.schemas import Review, Settings
from crf_al.simulation import InMemoryStore
from crf_al.text import DictionaryEntry


def get_entities(tagger, text):
    return [(text[span.start : span.end], span.label) for span in tagger.tag(text)]


@pytest.fixture(scope="module")
def tagger(smart_home_dataset):
    gold_spans = smart_home_dataset.gold_spans
    reviews = [Review(index, text, spans) for index, (text, spans) in enumerate(gold_spans.items()) if index < 100]
    labels = sorted({span.label for spans in gold_spans.values() for span in spans})
    settings = Settings(max_frequency=0.03)
    store = InMemoryStore(settings, labels, list(gold_spans), smart_home_dataset.dictionary, reviews)
    return ActiveLearner(store, store, MemoryCache(), jobs=1).train_tagger()


def test_with_dictionary_keeps_fitted_filters_and_spans(tagger, smart_home_dataset):
    new_tagger = tagger.with_dictionary(smart_home_dataset.dictionary)
    fitted_filters = tagger.pipeline.dictionary.terms.frequency_filters
    assert fitted_filters.any()
    assert np.array_equal(new_tagger.pipeline.dictionary.terms.frequency_filters, fitted_filters)
    assert new_tagger.tag_many(smart_home_dataset.gold_spans) == tagger.tag_many(smart_home_dataset.gold_spans)


def test_with_dictionary_tags_and_links_new_term(tagger, tmp_path):
    text = "Is zorvex quill on?"
    dictionary = Dictionary([DictionaryEntry("Zorvex Quill", "device", concept_id="Z1")])
    tagger.with_dictionary(dictionary).save(tmp_path / "model")
    (span,) = Tagger.load(tmp_path / "model").tag(text)
    assert (text[span.start : span.end], span.label, span.concept_id) == ("zorvex quill", "DEVICE", "Z1")
    assert tagger.linker is None


def test_with_dictionary_replaces_patterns_unless_kept(tagger):
    patterns = tagger.pipeline.dictionary.patterns.patterns
    assert patterns
    assert tagger.with_dictionary(Dictionary()).pipeline.dictionary.patterns.patterns == []
    assert tagger.with_dictionary(Dictionary(), keep_patterns=True).pipeline.dictionary.patterns.patterns == patterns


def test_with_dictionary_tags_untrained_labels_by_their_matches(tagger, tmp_path):
    new_tagger = tagger.with_dictionary(Dictionary({"cat": "PET", "dog": "pet", "lamp": "DEVICE"}))
    new_tagger.save(tmp_path / "model.crfal")
    text = "turn on the lamp for the dog. Then turn off the lamp for the cat"
    for tested_tagger in (new_tagger, Tagger.load(tmp_path / "model.crfal")):
        assert tested_tagger.untrained_labels == ["PET"]
        entities = [(text[span.start : span.end], span.label) for span in tested_tagger.tag(text)]
        assert entities == [("lamp", "DEVICE"), ("dog", "PET"), ("lamp", "DEVICE"), ("cat", "PET")]


def test_with_dictionary_rejects_too_many_labels(tagger):
    with pytest.raises(InputError, match="over 200 labels"):
        tagger.with_dictionary(Dictionary({f"term{index}": f"LABEL{index}" for index in range(200)}))


def test_with_forced_matches_overrides_model(tagger):
    text = "Turn on the lamp in the bedroom"
    forcing_tagger = tagger.with_dictionary(Dictionary({"turn": "ROOM", "the lamp": "ROOM"})).with_forced_matches()
    expected = [("Turn", "ROOM"), ("the lamp", "ROOM"), ("bedroom", "ROOM")]
    assert get_entities(pickle.loads(pickle.dumps(forcing_tagger)), text) == expected


def test_from_dictionary_outputs_unambiguous_matches(tmp_path):
    terms = {"Will": "PERSON", "US": "PLACE", "Jordan": ["PERSON", "PLACE"], "the": "PLACE", "oslo": "PLACE"}
    Tagger.from_dictionary(Dictionary(terms, patterns=[(r"\d+%", "SHARE")])).save(tmp_path / "model")
    entities = get_entities(Tagger.load(tmp_path / "model"), "Will Jordan show us the US, or Oslo to Will? 50%")
    assert entities == [("US", "PLACE"), ("Oslo", "PLACE"), ("Will", "PERSON"), ("50%", "SHARE")]


def test_from_dictionary_rejects_empty_dictionary():
    with pytest.raises(InputError, match="no terms"):
        Tagger.from_dictionary(Dictionary())
