"""Korean with each analyzer, including each feature of Park and Kim's Table 1."""

import random
import unicodedata

import pytest

from crf_al import Dictionary, Project
from crf_al.config import Config
from crf_al.features.extractor import TokenContext
from crf_al.features.gazetteer import RELATIONS
from crf_al.languages import load_language
from crf_al.models.crf.spans import LABEL_BITS
from crf_al.pipeline import Pipeline
from crf_al.schemas import Settings
from crf_al.tagger import apply_predictors, predict_matches

TERMS = {
    "서울": "CITY",
    "서울대공원": "PARK",
    "한국": "NATION",
    "한국 시리즈": "EVENT",
    "대한국민": "GROUP",
    "신한국": "PARTY",
    "호주에서": "SONG",
}


def build_pipeline(analyzer, terms, texts):
    dictionary = Dictionary(terms)
    settings = Settings(language="ko", analyzer=analyzer)
    tokens = load_language("ko", analyzer).analyse(texts)
    return Pipeline.compile_dictionary(settings, dictionary.labels, dictionary.terms, [], tokens, Config())


@pytest.fixture
def extract_features(analyzer):
    """Return a function that returns an extractor's features for one syllable, at each of the extractor's offsets."""

    def extract_syllable_features(extractor_name, text, token_index):
        pipeline = build_pipeline(analyzer, TERMS, [text])
        (extractor,) = (extractor for extractor in pipeline.extractors if extractor.name == extractor_name)
        context = TokenContext(pipeline.language.analyse([text]))
        value_features = extractor.describe(context.get_column(extractor.column).values)
        features = [
            value_features[context.get_value_ids(extractor.column, extractor.step, offset)[token_index]]
            for offset in extractor.offsets
        ]
        if extractor_name == "BIEF" or extractor_name.endswith("Tags"):
            return [decode_gazetteer_features(row, pipeline.labels) for row in features]
        return features

    return extract_syllable_features


def decode_gazetteer_features(features, labels):
    """Return the `(relation, label)` pairs in a row of `GazetteerFeatures.look_up_features`."""
    index_pairs = [divmod(feature - 1, 2**LABEL_BITS) for feature in features if feature]
    return {(RELATIONS[relation_index], labels[label_index]) for relation_index, label_index in index_pairs}


@pytest.fixture
def find_matches(analyzer):
    """Return a function that returns the matched strings of each text, in NFC."""

    def find_matched_strings(terms, texts):
        (text_spans,) = apply_predictors(
            build_pipeline(analyzer, terms, texts), texts, always_split=False, predictors=[predict_matches]
        )
        return [
            [unicodedata.normalize("NFC", text[span.start : span.end]) for span in spans]
            for text, spans in zip(texts, text_spans, strict=True)
        ]

    return find_matched_strings


@pytest.mark.parametrize(
    ("extractor_name", "expected"),
    [
        ("LEX", ["서울대학교에서"]),
        ("FW_2_Lex", ["어제", "서울", "한국"]),
        ("BW_2_Lex", ["어제", "에서", "한국"]),
        ("FW_3_Lex", ["어제", "서울대", "한국"]),
        ("BW_3_Lex", ["어제", "교에서", "한국"]),
        ("FW_2_Tags", [set(), {("FW_2", "CITY"), ("FW_2", "PARK")}, {("FW_2", "NATION"), ("FW_2", "EVENT")}]),
        ("BW_2_Tags", [set(), {("BW_2", "SONG")}, {("BW_2", "NATION"), ("BW_2", "PARTY")}]),
        ("FW_3_Tags", [set(), {("FW_3", "PARK")}, set()]),
        ("BIEF", [set(), set(), {("BE", "NATION"), ("BF", "EVENT"), ("IE", "GROUP"), ("IF", "PARTY")}]),
    ],
)
def test_eojeol_features_equal_table_1(extract_features, extractor_name, expected):
    # Token 3 is 울, in the second eojeol.
    assert extract_features(extractor_name, "어제 서울대학교에서 한국 야구를 보았다", token_index=3) == expected


def test_three_syllable_suffix_tags_equal_table_1(extract_features):
    assert extract_features("BW_3_Tags", "그 어린이대공원 앞", token_index=2) == [set(), {("BW_3", "PARK")}, set()]


def test_morpheme_features_equal_table_1(extract_features):
    text = "학생이 서울에서 야구를"
    assert extract_features("LEX-POS_Unigram", text, token_index=4) == [
        ["학생/NNG", "이/JKS"],
        ["서울/NNP", "에서/JKB"],
        ["야구/NNG", "를/JKO"],
    ]
    assert extract_features("POS_Bigram", text, token_index=4) == [
        ["^+NNG", "NNG+JKS", "JKS+$"],
        ["^+NNP", "NNP+JKB", "JKB+$"],
        ["^+NNG", "NNG+JKO", "JKO+$"],
    ]


def test_match_starts_eojeol_and_ends_morpheme_with_any_spacing(find_matches):
    terms = dict.fromkeys(["삼성 라이온즈", "서울", "대학", "사", "통해"], "X")
    texts = ["삼성라이온즈는 이겼다", "삼성 라이온즈가 (서울)에", "동서울 사람", "방송을 통해 알렸다"]
    assert find_matches(terms, texts) == [["삼성라이온즈"], ["삼성 라이온즈", "서울"], [], []]


def test_match_offsets_are_correct_with_emoji_blank_lines_and_decomposed_hangul(find_matches):
    texts = ["  😀👩\u200d🔬 서울에서\n\n\0 서울은", unicodedata.normalize("NFD", "어제 서울에서"), "", " ", "😀"]
    assert find_matches({"서울": "CITY"}, texts) == [["서울", "서울"], ["서울"], [], [], []]


def test_analyzer_accepts_random_characters(analyzer):
    rng = random.Random(0)
    alphabet = "가힣ㅋㅏ a1.,/[]=+#\t\n漢㈜😀\u1112\u1161\u11ab\u200d\u0301\ufffd\u2028"
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(14))) for _ in range(500)]
    pipeline = build_pipeline(analyzer, {"가": "X"}, texts)
    table = pipeline.extract_features(pipeline.build_batch(texts, pipeline.language.analyse(texts)))
    assert table.build_matrix(table.keys).sparse.shape[0] == len(pipeline.language.split(texts))


@pytest.mark.parametrize("method", ["stacked", "classic"])
def test_reviews_raise_f1(analyzer, method, baseball_dataset, tmp_path):
    dataset = baseball_dataset
    project = Project(tmp_path)
    report = project.weak_label(
        dataset.corpus_path, dataset.dictionary, language="ko", analyzer=analyzer, method=method, solver="minibatch"
    )
    assert "삼성" in [row["term"] for row in report["ambiguous"]]
    initial_f1 = project.evaluate(dataset.test_path, project.train())["spans"]["f1"]
    project.bag_train(3)
    # `classic` ranks a text last if the members reproduce its weak labels, even wrong ones, so a batch from the top of
    # the ranking corrects few labels. The reviewed texts are therefore a fixed part of the corpus.
    reviewed_texts = list(dataset.gold_spans)[:200]
    batch = [record for record in project.select(9999) if record.text in reviewed_texts]
    assert project.import_reviews(dataset.review_records(batch)).stored == len(reviewed_texts)
    assert project.evaluate(dataset.test_path, project.train())["spans"]["f1"] > initial_f1 + 0.15
