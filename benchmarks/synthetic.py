"""Synthetic corpora of any size, whose vocabulary grows like that of real text."""

import math
import random
from collections import Counter, defaultdict

from sets import is_hangul_syllable

MAX_RARE_COUNT = 3
PITMAN_YOR_DISCOUNT = 0.85
"""A word with at most MAX_RARE_COUNT occurrences is replaced by a variant from a Pitman-Yor process."""
MUTATION_PROBABILITY = 0.4
MAX_WORD_CHARACTERS = 30
CHARACTER_CLASSES = ("0123456789", "aeiou", "bcdfghklmnprstvwz", "AEIOU", "BCDFGHKLMNPRSTVWZ")


class TextGenerator:
    """A word-bigram model of real texts, with an unbounded vocabulary of rare words."""

    def __init__(self, texts):
        self.rng = random.Random(0)
        self._words = " ".join(texts).split()
        self._word_counts = Counter(self._words)
        self._successors = defaultdict(list)
        for word, next_word in zip(self._words, [*self._words[1:], self._words[0]], strict=True):
            self._successors[word].append(next_word)
        self._drawn_variants = defaultdict(list)
        self._variant_counts = defaultdict(Counter)
        syllables = [word[0] for word in self._words if is_hangul_syllable(word[0])]
        self._substitutes = {
            character: character_class
            for character_class in (*CHARACTER_CLASSES, syllables)
            for character in character_class
        }

    def mutate_word(self, word):
        """Replace random characters within their class. A Korean word keeps its last syllable, often a particle."""
        stem = word[:-1] if len(word) > 2 and is_hangul_syllable(word[-1]) else word
        return "".join(map(self._mutate_character, stem)) + word[len(stem) :]

    def _mutate_character(self, character):
        if self.rng.random() < MUTATION_PROBABILITY:
            return self.rng.choice(self._substitutes.get(character, character))
        return character

    def _draw_variant(self, word):
        """Return an earlier variant, with a probability proportional to its count minus the discount, or a new one."""
        drawn_variants = self._drawn_variants[word]
        variant_counts = self._variant_counts[word]
        variant = self.rng.choice(drawn_variants) if drawn_variants else word
        if drawn_variants and self.rng.random() * variant_counts[variant] < PITMAN_YOR_DISCOUNT:
            variant = self.mutate_word(word)
        drawn_variants.append(variant)
        variant_counts[variant] += 1
        return variant

    def generate_texts(self, text_count, lengths):
        """Return distinct texts, each at most MAX_WORD_CHARACTERS longer than a random one of `lengths`."""
        texts = {}
        while len(texts) < text_count:
            word = self.rng.choice(self._words)
            target_length = self.rng.choice(lengths)
            text = ""
            while len(text) <= target_length:
                variant = self._draw_variant(word) if self._word_counts[word] <= MAX_RARE_COUNT else word
                text += " " + variant[:MAX_WORD_CHARACTERS]
                word = self.rng.choice(self._successors[word])
            texts[text.removeprefix(" ")] = None
        return list(texts)


def describe_vocabulary(texts):
    """Return the word count, the vocabulary size, and Heaps' exponent between the first tenth and the whole."""
    words = " ".join(texts).split()
    vocabulary_size = len(set(words))
    heaps_exponent = math.log10(vocabulary_size / len(set(words[: len(words) // 10])))
    return f"{len(words):,} words, {vocabulary_size:,} distinct, Heaps' exponent {heaps_exponent:.2f}"
