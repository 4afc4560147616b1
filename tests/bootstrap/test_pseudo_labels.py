"""The positives beyond the matches."""

import numpy as np
import pytest
from msgspec.structs import replace

from crf_al import Dictionary, Tagger
from crf_al.bootstrap import compounds
from crf_al.bootstrap.classifiers import TokenLabels
from crf_al.bootstrap.priors import IODecoding
from crf_al.bootstrap.pseudo_labels import PseudoLabeler
from crf_al.config.bootstrap import BootstrapConfig

TEXTS = ["mouse , trackball , trackball , price , warranty , offer , delivery", "wireless trackball"]
MOUSE, TRACKBALLS, WIRELESS = 0, [2, 4, 14], 13


@pytest.fixture
def labeler_and_matches():
    config = BootstrapConfig(max_pseudo_label_weight=2, pseudo_label_target_fraction=0.75)
    batch = Tagger.from_dictionary(Dictionary({"mouse": "PART"})).pipeline.prepare_texts(TEXTS)
    token_labels = TokenLabels.from_batch(batch, config)
    labeler = PseudoLabeler(
        batch.tokens,
        batch.tokens.folded.ids,
        token_labels.is_unmatched,
        compounds.link_noun_sequences(batch.tokens),
        IODecoding(batch, token_labels, 1, replace(config, self_transition_weight=0)),
        np.array([4 / 14]),
        config,
    )
    return labeler, token_labels


def test_pseudo_labels_cover_all_occurrences_of_word_and_its_compound(labeler_and_matches):
    labeler, token_labels = labeler_and_matches
    raw_logits = np.linspace(-3, -2, len(labeler.tokens), dtype=np.float32)[:, None]
    raw_logits[TRACKBALLS, 0] = 9, 8, -4
    raw_logits[WIRELESS] = 0
    logits = labeler.smooth_logits(raw_logits)
    labels = labeler.add_predictions(token_labels, logits)
    assert np.flatnonzero(labels == 0).tolist() == [MOUSE, *TRACKBALLS]
    assert np.flatnonzero(labeler.expand_labels(labels, logits) != labels).tolist() == [WIRELESS]


def test_pseudo_labels_share_max_pseudo_label_weight(labeler_and_matches):
    labeler, token_labels = labeler_and_matches
    positives = labeler.compute_positives(token_labels, np.zeros(len(labeler.tokens), np.int64))[:, 0]
    assert positives[MOUSE] == 1
    assert positives[token_labels.is_unmatched].sum() == pytest.approx(2)
