import pytest

from crf_al.languages.korean_morphemes import extract_morpheme_shape, extract_word_classes


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("2015/SN", "year"),
        ("12/SN", "month"),
        ("31/SN", "day"),
        ("1,000/SN", "formatted"),
        pytest.param("9" * 5000 + "/SN", "large", id="over-int-conversion-limit"),
        ("김철수/NNP", "NNP3s"),
        ("스미스/NNP", "NNP3f"),
        ("가/VV 었/EP", "VV"),
        ("//SP", "SP"),
    ],
)
def test_morpheme_shape_describes_numbers_and_names(unit, expected):
    assert extract_morpheme_shape(unit) == expected


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("시장/NNG", ["title", "place"]), ("도/NNB", ["measure"]), ("도/JX", []), ("만/NR", ["number"])],
)
def test_word_classes_depend_on_form_and_tag(unit, expected):
    assert extract_word_classes(unit) == expected
