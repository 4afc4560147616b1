import pytest

from crf_al import Dictionary
from crf_al.cache import MemoryCache
from crf_al.schemas import Settings
from crf_al.simulation import InMemoryStore
from crf_al.training.corpus import Corpus


@pytest.fixture
def build_corpus():
    """Return a function that builds an in-memory `Corpus` from texts, terms, patterns and `Settings` keywords."""

    def build_in_memory_corpus(texts, terms, patterns=(), **settings):
        dictionary = Dictionary(terms, patterns)
        return Corpus(InMemoryStore(Settings(**settings), dictionary.labels, texts, dictionary), MemoryCache())

    return build_in_memory_corpus
