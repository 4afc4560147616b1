import pytest

from crf_al.errors import InputError
from crf_al.features.extractor import MAX_OFFSETS, Conjunction, Extractor, validate_extractors
from crf_al.features.lexical import SHAPE, SPELLING
from crf_al.languages import Language


@pytest.mark.parametrize("offset_count", [0, MAX_OFFSETS + 1])
def test_validate_extractors_rejects_offset_count_out_of_range(offset_count):
    validate_extractors([Extractor("valid", list, tuple(range(MAX_OFFSETS)))])
    with pytest.raises(InputError, match=f"'invalid' must have 1 to {MAX_OFFSETS} offsets"):
        validate_extractors([Extractor("invalid", list, tuple(range(offset_count)))])


@pytest.mark.parametrize("duplicate", [Extractor("shape", list), Conjunction("shape", (SHAPE,))])
def test_language_rejects_duplicate_extractor_name(duplicate):
    with pytest.raises(InputError, match="Two extractors have the name 'shape'"):
        Language("custom", extractors=(*SPELLING, duplicate))
