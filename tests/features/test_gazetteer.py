import numpy as np
import pytest

from crf_al import Dictionary, Tagger
from crf_al.features.gazetteer import RELATIONS


@pytest.mark.parametrize(("label_count", "expected_feature_count"), [(3, 3), (4, 0)])
def test_gazetteer_omits_a_word_that_begins_terms_of_many_labels(label_count, expected_feature_count):
    dictionary = Dictionary(
        {f"grand {word}": word.upper() for word in ["hotel", "piano", "prix", "jury"][:label_count]}
    )
    gazetteer = Tagger.from_dictionary(dictionary).pipeline.gazetteer
    features = gazetteer.look_up_features(["grand", "piano"], range(len(RELATIONS) // 2))
    assert np.count_nonzero(features, axis=1).tolist() == [expected_feature_count, 1]
