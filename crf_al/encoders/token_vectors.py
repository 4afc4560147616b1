"""Dense token features from a pretrained encoder, which encodes each text only once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from crf_al import progress
from crf_al.arrays import Array, FloatArray
from crf_al.cache import ArrayCache, MemoryCache
from crf_al.encoders.alignment import EncoderInput, SubwordEmbeddings
from crf_al.encoders.model_spec import EncoderSpec, pin_encoder
from crf_al.tokens import Tokens


class EncoderFeatures(Struct, frozen=True, kw_only=True):
    spec: EncoderSpec
    standardization: FloatArray
    """Shape (2, hidden_size): the mean that is subtracted from a vector, and the factors that then multiply it."""
    lstm_weights: Mapping[str, Array] = field(default_factory=dict)
    """If not empty, the weights of a BiLSTM whose states are the features."""

    @property
    def hidden_size(self) -> int:
        return int(self.standardization.shape[1])

    def compute_vectors(
        self, tokens: Tokens, cache: ArrayCache | None, *, first_subword_only: bool = False
    ) -> FloatArray:
        """Return the standardized vector of each token."""
        if not len(tokens):
            return self.standardization[:0]
        vectors = encode_tokens(self.spec, tokens, cache, first_subword_only=first_subword_only)
        means, factors = self.standardization
        vectors -= means
        vectors *= factors
        return vectors

    def compute_features(self, tokens: Tokens, cache: ArrayCache | None) -> FloatArray:
        if not self.lstm_weights:
            return self.compute_vectors(tokens, cache)
        from crf_al.encoders.bilstm import compute_states

        return compute_states(
            self.lstm_weights, self.compute_vectors(tokens, cache, first_subword_only=True), tokens.text_offsets
        )


def fit_standardization(vectors: FloatArray, target_norm: float) -> FloatArray:
    """Return the means and factors that equalize the dimensions' variances. A few huge ones would dominate."""
    deviations = vectors.std(0)
    deviations = deviations.clip(max(0.1 * float(deviations.mean()), 1e-6))
    return np.array([vectors.mean(0), target_norm / (deviations * np.sqrt(vectors.shape[1]))], np.float32)


def resolve_encoder(spec: str) -> str:
    """Download the encoder if necessary, check that it loads, and return its pinned spec."""
    pinned_spec = pin_encoder(spec)
    from crf_al.encoders.torch_backend import load_encoder

    load_encoder(pinned_spec)
    return str(pinned_spec)


@functools.cache
def _get_process_cache() -> MemoryCache:
    """Return the cache for texts outside a project. A simulation or a comparison tags the same ones many times."""
    return MemoryCache(max_bytes=256 * 2**20)


def encode_tokens(
    spec: EncoderSpec, tokens: Tokens, cache: ArrayCache | None, *, first_subword_only: bool = False
) -> FloatArray:
    """Return vectors of shape (token_count, hidden_size), for at least one token.

    Each text is cached as soon as it is encoded, so an interruption loses no work.
    """
    cache = cache or _get_process_cache()
    encoder_input = EncoderInput.from_tokens(tokens)
    key = str(spec)
    cached_arrays = {
        string: cache.get(_make_cache_name(string), key) for string in dict.fromkeys(encoder_input.strings)
    }
    embeddings = {string: SubwordEmbeddings.from_arrays(arrays) for string, arrays in cached_arrays.items() if arrays}
    if new_strings := [string for string in cached_arrays if string not in embeddings]:
        spec.find_directory()  # Without the extra, this raises a clearer error than the import.
        from crf_al.encoders.torch_backend import load_encoder

        results = load_encoder(spec).encode_strings(new_strings)
        for index, subwords in progress.track_progress(results, "Encoding", len(new_strings)):
            cache.put(_make_cache_name(new_strings[index]), key, subwords.to_arrays())
            embeddings[new_strings[index]] = subwords
    return encoder_input.pool_subwords(
        [embeddings[string] for string in encoder_input.strings], first_subword_only=first_subword_only
    )


def _make_cache_name(string: str) -> str:
    string_hash = hashlib.blake2b(string.encode(), digest_size=16).hexdigest()
    return f"vectors/{string_hash[:2]}/{string_hash[2:]}"
