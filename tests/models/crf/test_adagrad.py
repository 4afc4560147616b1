import numpy as np
from scipy.sparse import csr_array

from crf_al.config.solvers import AdagradConfig, TagSharingConfig
from crf_al.models.crf.adagrad import AdagradSolver
from crf_al.models.crf.spans import TransitionConstraints, get_begin_tag, get_inside_tag
from crf_al.models.crf.weights import PartialLabels, SequenceFeatures, TrainingData


def train_surname_weights(tag_sharing):
    """Return the state weights of a word that occurs only as the second token of an entity with the label 0."""
    constraints = TransitionConstraints.from_label_count(2)
    tags = np.tile([get_begin_tag(0), get_inside_tag(0), 0, get_begin_tag(1)], 20)
    features = SequenceFeatures(
        csr_array(np.tile(np.eye(4, dtype=np.float32), (20, 1))), np.zeros((80, 0), np.float32), np.arange(0, 81, 4)
    )
    data = TrainingData(features, PartialLabels.from_tags(tags, constraints.tag_count), constraints)
    return AdagradSolver(AdagradConfig(tag_sharing=tag_sharing)).fit_weights(data).state[1]


def test_tag_sharing_transfers_a_word_from_the_inside_tag_to_the_begin_tag():
    assert train_surname_weights(None)[get_begin_tag(0)] < 0
    weights = train_surname_weights(TagSharingConfig())
    assert weights[get_inside_tag(0)] > weights[get_begin_tag(0)] > max(weights[0], weights[get_begin_tag(1)])
