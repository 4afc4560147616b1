import numpy as np

from crf_al.models.crf.bagging import compute_max_per_sequence, compute_span_dissent, count_votes
from crf_al.models.crf.spans import TokenSpans


def test_max_dissent_equals_example_of_park_and_kim():
    """Three members disagree about a sentence's first entity and five about its second, so it scores five."""
    reference_tags = np.array([1, 0, 3, 4, 0])
    member_tags = np.tile(reference_tags, (10, 1))
    member_tags[:3, 0] = 3
    member_tags[:5, 2:4] = 0
    member_tags[9, 4] = 1
    votes = count_votes([TokenSpans.from_tags(tags) for tags in member_tags])
    dissent = compute_span_dissent(votes, len(member_tags), TokenSpans.from_tags(reference_tags))
    sequence_offsets = np.array([0, 4, 5])
    assert compute_max_per_sequence(dissent, dissent.dissent_counts, sequence_offsets).tolist() == [5, 1]
