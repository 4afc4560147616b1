import pytest

from crf_al.languages.korean_analyzers import analyze_with_mecab


@pytest.mark.parametrize("uses_mecab_ko", [False, True])
def test_mecab_analysis_equals_public_parser(baseball_dataset, uses_mecab_ko):
    pytest.importorskip("mecab_ko", reason="This test needs `pip install --no-deps mecab-ko`.")
    reference = pytest.importorskip("mecab", reason="This test needs python-mecab-ko.").MeCab()
    for text in [*baseball_dataset.gold_spans, 'EOS 1,000원, "漢字" * %m \\t']:
        expected = [(f"{morpheme.surface}/{morpheme.pos}", morpheme.span.start) for morpheme in reference.parse(text)]
        assert list(zip(*analyze_with_mecab([text], uses_mecab_ko), strict=True)) == expected
