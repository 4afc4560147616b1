"""The CRF's inference and gradient, compared with the enumeration of every path."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from scipy.sparse import csr_array

from crf_al.arrays import compute_offsets
from crf_al.models.crf.adagrad import Dropout, Minibatch
from crf_al.models.crf.decoder import find_probable_spans
from crf_al.models.crf.inference import Lattice, PackedSequences
from crf_al.models.crf.spans import TokenSpans, TransitionConstraints, get_inside_tag
from crf_al.models.crf.weights import PartialLabels, SequenceFeatures, TrainingData, Weights

CONSTRAINTS = TransitionConstraints.from_label_count(2)
TAG_COUNT = CONSTRAINTS.tag_count
SEQUENCE_LENGTHS = [0, 1, 2, 4, 4, 3]


def is_valid_path(path):
    has_valid_transitions = all(CONSTRAINTS.allowed_transitions[pair] for pair in itertools.pairwise(path))
    return CONSTRAINTS.allowed_start_tags[path[0]] and has_valid_transitions


VALID_PATHS_BY_LENGTH = {
    length: np.array(list(filter(is_valid_path, itertools.product(range(TAG_COUNT), repeat=length))))
    for length in range(1, max(SEQUENCE_LENGTHS) + 1)
}


def enumerate_paths(emissions, transitions):
    """Return the valid paths of one sequence, with shape (path_count, length), and their potentials."""
    paths = VALID_PATHS_BY_LENGTH[len(emissions)]
    emission_scores = emissions[range(len(emissions)), paths].sum(1)
    transition_scores = transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, np.exp(emission_scores + transition_scores)


def list_nonempty_ranges(offsets):
    return [(start, end) for start, end in itertools.pairwise(offsets) if end > start]


def list_spans(spans):
    return list(zip(spans.token_starts.tolist(), spans.token_ends.tolist(), spans.labels.tolist(), strict=True))


def build_lattice(emissions, transitions, offsets):
    packing = PackedSequences.from_offsets(offsets)
    return Lattice(emissions[packing.token_indices], transitions, CONSTRAINTS, packing)


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def offsets(rng):
    return compute_offsets(rng.permutation(SEQUENCE_LENGTHS))


@pytest.fixture
def emissions(rng):
    return rng.normal(0, 1.5, (sum(SEQUENCE_LENGTHS), TAG_COUNT))


@pytest.fixture
def transitions(rng):
    return rng.normal(0, 1, (TAG_COUNT, TAG_COUNT))


def test_posterior_equals_enumerated_marginals(offsets, emissions, transitions):
    expected_marginals = np.zeros_like(emissions)
    span_probabilities = defaultdict(float)
    for start, end in list_nonempty_ranges(offsets):
        paths, potentials = enumerate_paths(emissions[start:end], transitions)
        for path, probability in zip(paths, potentials / potentials.sum(), strict=True):
            expected_marginals[range(start, end), path] += probability
            for token_start, token_end, label in list_spans(TokenSpans.from_tags(path)):
                span_probabilities[start + token_start, start + token_end, label] += probability
    expected_spans = {span: probability for span, probability in span_probabilities.items() if probability >= 0.02}

    posterior = build_lattice(emissions, transitions, offsets).compute_posterior()
    assert posterior.compute_token_marginals() == pytest.approx(expected_marginals)
    spans = find_probable_spans(posterior, min_probability=0.02)
    assert dict(zip(list_spans(spans), spans.probabilities, strict=True)) == pytest.approx(expected_spans)
    selected_spans = spans.remove_overlaps(spans.probabilities)
    assert (selected_spans.token_starts[1:] >= selected_spans.token_ends[:-1]).all()


def test_viterbi_returns_best_valid_path(offsets, emissions, transitions):
    emissions[:, get_inside_tag(0)] += 2  # Without the constraints, paths would start with this tag.
    expected_tags = []
    for start, end in list_nonempty_ranges(offsets):
        paths, potentials = enumerate_paths(emissions[start:end], transitions)
        expected_tags += paths[potentials.argmax()].tolist()
    assert build_lattice(emissions, transitions, offsets).decode_best_tags().tolist() == expected_tags


@pytest.mark.parametrize("use_partial_labels", [False, True])
@pytest.mark.parametrize("use_margin", [False, True])
def test_gradient_equals_finite_differences(offsets, emissions, transitions, rng, use_partial_labels, use_margin):
    token_count = len(emissions)
    features = SequenceFeatures(
        csr_array(rng.normal(size=(token_count, 2))), rng.normal(size=(token_count, 1)), offsets
    )
    labels = PartialLabels.from_tags(build_lattice(emissions, transitions, offsets).decode_best_tags(), TAG_COUNT)
    if use_partial_labels:
        labels = labels.allow_tags(np.arange(0, token_count, 3), np.array([[0.25, 1, 1, 0.5, 1]]))
    cost_factors = np.where(labels.tag_weights > 0, 1, 3.0) if use_margin else None
    sample_weight = rng.uniform(0.5, 2, features.sequence_count)
    sequence_indices = features.lengths.nonzero()[0]
    weights = Weights(rng.normal(size=(2, TAG_COUNT)), rng.normal(size=(1, TAG_COUNT)), transitions)

    def compute_loss():
        loss = 0
        scores = features.compute_emissions(weights)
        for index in sequence_indices:
            rows = slice(offsets[index], offsets[index + 1])
            paths, potentials = enumerate_paths(scores[rows], transitions)
            row_ids = labels.row_ids[rows]
            allowed_potentials = potentials * labels.tag_weights[row_ids, paths].prod(1)
            if use_margin:
                potentials *= cost_factors[row_ids, paths].prod(1)
            loss -= sample_weight[index] * np.log(allowed_potentials.sum() / potentials.sum())
        return loss

    batch = Minibatch(TrainingData(features, labels, CONSTRAINTS), sequence_indices, sample_weight)
    step = 1e-5
    for matrix, gradient in zip(weights, batch.compute_gradient(weights, cost_factors), strict=True):
        for index in np.ndindex(matrix.shape):
            matrix[index] += step
            upper_loss = compute_loss()
            matrix[index] -= 2 * step
            assert gradient[index] == pytest.approx((upper_loss - compute_loss()) / (2 * step), abs=1e-5)
            matrix[index] += step


def test_posterior_of_long_sequence_with_extreme_scores_is_normalized():
    emissions = np.random.default_rng(0).normal(0, 60, (1000, TAG_COUNT)).astype(np.float32)
    lattice = build_lattice(emissions, np.zeros((TAG_COUNT, TAG_COUNT), np.float32), np.array([0, 1000]))
    assert lattice.compute_posterior().compute_marginals().sum(1) == pytest.approx(1, abs=1e-3)


def test_dropout_keeps_a_random_rescaled_subset_of_each_row(rng):
    dense = rng.uniform(1, 2, (200, 50)).astype(np.float32) * (rng.random((200, 50)) < 0.3)
    dense[[0, 77, -1]] = 0
    matrix = csr_array(dense)
    dropout = Dropout(0.25, matrix.nnz, rng)
    first, second = (
        csr_array(dropout.drop_values(matrix.data, matrix.indices, matrix.indptr), dense.shape).toarray()
        for _ in range(2)
    )
    assert np.allclose(first[first > 0], dense[first > 0] / 0.75)
    assert np.count_nonzero(first) / matrix.nnz == pytest.approx(0.75, abs=0.03)
    assert not np.array_equal(first, second)
