"""The baseline of the speed and accuracy comparisons: an active-learning loop built by hand on sklearn-crfsuite.

It uses none of crfal's tokenizing, matching or features. A token is `(start, end)`, and a span `(start, end, label)`.
"""

import functools
import random
import re
from collections import defaultdict

import pycrfsuite
import sklearn_crfsuite

CANDIDATES_PER_ROUND = 3000
MAX_TERM_TOKENS = 12


def tokenize(text, language):
    """Korean entities end inside words, so Hangul is tagged syllable by syllable."""
    pattern = r"[0-9]+|[A-Za-z]+|\S" if language == "ko" else r"\w+|[^\w\s]"
    return [match.span() for match in re.finditer(pattern, text)]


def build_gazetteer(dataset):
    """Return the labels of each term, by its lower-case tokens."""
    gazetteer = defaultdict(set)
    for entry in dataset.load_dictionary().terms:
        words = tuple(entry.term[start:end].lower() for start, end in tokenize(entry.term, dataset.language))
        gazetteer[words].add(entry.label)
    return gazetteer


def find_matches(text, tokens, gazetteer):
    """Return the case-insensitive longest matches of unambiguous terms that begin where a word begins."""
    words = [text[a:b].lower() for a, b in tokens]
    spans = []
    for i, (start, _) in enumerate(tokens):
        if (spans and start < spans[-1][1]) or text[start - 1 : start].isalnum():
            continue
        for j in range(min(len(words), i + MAX_TERM_TOKENS), i, -1):
            labels = gazetteer.get(tuple(words[i:j]), ())
            if len(labels) == 1:
                spans.append((start, tokens[j - 1][1], *labels))
                break
    return spans


def convert_to_tags(tokens, spans):
    tags = ["O"] * len(tokens)
    for start, end, label in spans:
        token_indices = [i for i, (a, b) in enumerate(tokens) if a < end and b > start]
        for i in token_indices:
            tags[i] = ("B-" if i == token_indices[0] else "I-") + label
    return tags


def convert_to_spans(tokens, tags):
    spans = []
    for (start, end), tag, previous_tag in zip(tokens, tags, ["O", *tags], strict=False):
        if tag.startswith("I-") and previous_tag[2:] == tag[2:]:
            spans[-1] = (spans[-1][0], end, tag[2:])
        elif tag != "O":
            spans.append((start, end, tag[2:]))
    return spans


@functools.cache
def extract_word_features(word):
    shape = "".join("X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word)
    shape = re.sub(r"(.)\1{2,}", r"\1\1", shape)
    lower_word = word.lower()
    return [
        f"w={lower_word}",
        f"shape={shape}",
        f"s3={lower_word[-3:]}",
        f"s2={lower_word[-2:]}",
        f"s4={lower_word[-4:]}",
        f"p2={lower_word[:2]}",
        f"p3={lower_word[:3]}",
        f"p4={lower_word[:4]}",
    ]


@functools.cache
def load_korean_analyzer():
    from mecab import MeCab  # From the mecab extra, before Python 3.13.

    return MeCab()


def extract_korean_features(text, tokens):
    by_offset = defaultdict(list)
    for word in re.finditer(r"\S+", text):
        for i in range(*word.span()):
            edge = f"{i == word.start()}{i == word.end() - 1}"
            by_offset[i] += [f"edge={edge}", f"head={word[0][:2]}", f"tail={word[0][-2:]}"]
    for morpheme in load_korean_analyzer().parse(text):
        for i in range(*morpheme.span):
            by_offset[i] += [f"pos={morpheme.pos}{i == morpheme.span.start}", f"morph={morpheme.surface}"]
    return [[*by_offset[a], f"left={text[max(a - 1, 0) : b]}", f"right={text[a : b + 1]}"] for a, b in tokens]


def extract_features(text, tokens, language, matches):
    words = ["<s>", "<s>", *(text[a:b] for a, b in tokens), "</s>", "</s>"]
    match_tags = ["O", *convert_to_tags(tokens, matches), "O"]
    rows = extract_korean_features(text, tokens) if language == "ko" else [[] for _ in tokens]
    for i, row in enumerate(rows):
        row += ["bias", *(f"{k}:dict={match_tags[i + 1 + k]}" for k in (-1, 0, 1))]
        for k, feature_count in ((-2, 2), (-1, 3), (0, 2 if language == "ko" else 8), (1, 3), (2, 2)):
            row += [f"{k}:{feature}" for feature in extract_word_features(words[i + 2 + k])[:feature_count]]
    return pycrfsuite.ItemSequence(rows)


class Baseline:
    """One CRF on the reviewed texts, with dictionary features and uncertainty sampling. The gold spans review."""

    def __init__(self, dataset, seed):
        self.language = dataset.language
        self.gazetteer = build_gazetteer(dataset)
        self.gold_spans = {record.text: [span[:3] for span in record.spans] for record in dataset.pool}
        self.reviewed_texts = []
        self.unreviewed_texts = dataset.pool_texts
        self.rng = random.Random(seed)
        self.model = None
        self.encode_text = functools.cache(self._encode_text)

    def _encode_text(self, text):
        tokens = tokenize(text, self.language)
        matches = find_matches(text, tokens, self.gazetteer)
        return tokens, matches, extract_features(text, tokens, self.language, matches)

    def _compute_uncertainty(self, text):
        _, _, features = self.encode_text(text)
        tagger = self.model.tagger_
        tags = tagger.tag(features)
        return sum(1 - tagger.marginal(tag, index) for index, tag in enumerate(tags)) / len(tags)

    def select_texts(self, text_count):
        texts = self.rng.sample(self.unreviewed_texts, min(CANDIDATES_PER_ROUND, len(self.unreviewed_texts)))
        return (sorted(texts, key=self._compute_uncertainty, reverse=True) if self.model else texts)[:text_count]

    def review_texts(self, texts):
        """Add the gold spans of `texts` to the training data, and retrain."""
        self.reviewed_texts += texts
        new_texts = set(texts)
        self.unreviewed_texts = [text for text in self.unreviewed_texts if text not in new_texts]
        X, y = [], []
        for text in self.reviewed_texts:
            tokens, _, features = self.encode_text(text)
            X.append(features)
            y.append(convert_to_tags(tokens, self.gold_spans[text]))
        self.model = sklearn_crfsuite.CRF(c2=0.05, max_iterations=100, all_possible_transitions=True).fit(X, y)

    def tag_text(self, text):
        """Return the model's spans or, before the first review, the dictionary's."""
        tokens, matches, features = self.encode_text(text)
        return convert_to_spans(tokens, self.model.tagger_.tag(features)) if self.model else matches
