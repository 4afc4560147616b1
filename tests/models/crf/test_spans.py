import numpy as np
import pytest

from crf_al.models.crf.spans import select_non_overlapping


@pytest.mark.parametrize("seed", range(20))
def test_select_non_overlapping_equals_greedy_loop(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 60, 25)
    ends = starts + rng.integers(1, 8, 25)
    order = rng.permutation(25)
    expected_indices = []
    for index in order:
        if all(ends[index] <= starts[other] or ends[other] <= starts[index] for other in expected_indices):
            expected_indices.append(index)
    assert select_non_overlapping(starts, ends, order).tolist() == sorted(expected_indices, key=starts.__getitem__)
