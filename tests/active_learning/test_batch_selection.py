import numpy as np

from crf_al.active_learning.batch_selection import CandidateSpans, Ranking, SpanDisagreements, TextScores
from crf_al.config import SelectionConfig


def select_text_indices(word_hashes, gains):
    """Return the selection order of texts of which text i has one disagreement, about `word_hashes[i]`."""
    text_count = len(gains)
    text_indices = np.arange(text_count)
    ranking = Ranking(
        TextScores(text_indices=text_indices, scores=np.zeros(text_count), is_disputed=np.zeros(text_count, bool)),
        SpanDisagreements(text_indices=text_indices, word_hashes=np.array(word_hashes), gains=np.array(gains)),
        CandidateSpans.concatenate_rows([]),
    )
    return [text.text_index for text in ranking.iter_best_texts(np.ones(text_count, bool), SelectionConfig())]


def test_selection_discounts_word_that_is_already_selected():
    assert select_text_indices(word_hashes=[7, 7, 8], gains=[0.5, 0.45, 0.3]) == [0, 2, 1]


def test_selection_prefers_word_with_many_disagreements():
    assert select_text_indices(word_hashes=[7, 8, 8, 8], gains=[0.5, 0.45, 0.1, 0.1])[:2] == [1, 0]
