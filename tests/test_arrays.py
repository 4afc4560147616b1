import numpy as np
import pytest

from crf_al import arrays
from crf_al.models.crf.spans import TokenSpans


def test_columnar_table_rejects_unequal_column_lengths():
    assert len(TokenSpans(token_starts=np.arange(2), token_ends=np.arange(2), labels=np.arange(2))) == 2
    with pytest.raises(ValueError, match=r"TokenSpans must have equal lengths.*'labels': 3"):
        TokenSpans(token_starts=np.arange(2), token_ends=np.arange(2), labels=np.arange(3))


@pytest.mark.parametrize("values", [[], [7], [2**32 - 1, 0, 5, 2**32 - 1, 5]])
def test_encode_hashes_and_is_member_equal_numpy(values):
    hashes = np.array(values, np.int64)
    for actual, expected in zip(arrays.encode_hashes(hashes), np.unique(hashes, return_inverse=True), strict=True):
        assert actual.tolist() == expected.tolist()
    queries = np.array([5, 6, 7, 2**32 - 1])
    assert arrays.is_member(queries, hashes).tolist() == np.isin(queries, hashes).tolist()
