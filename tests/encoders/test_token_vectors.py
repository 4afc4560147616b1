"""Vectors are aligned with tokens, and do not depend on the batch or the cache."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec import structs

from crf_al.cache import DiskCache, MemoryCache
from crf_al.encoders.alignment import EncoderInput, SubwordEmbeddings
from crf_al.encoders.token_vectors import encode_tokens
from crf_al.languages import ScriptTokenizer

tokenizer = ScriptTokenizer(syllabic=("HANGUL",))


def encode_texts(encoder_spec, texts, cache=None):
    return encode_tokens(encoder_spec, tokenizer(texts), cache or MemoryCache(max_bytes=0))


def test_pool_subwords_averages_overlapping_subwords():
    encoder_input = EncoderInput.from_tokens(tokenizer(["서울시  playing", "", "8GB 😀"]))
    assert encoder_input.strings == [" 서울시 playing", "", " 8GB 😀"]
    subword_ranges = [[(1, 3), (3, 4), (5, 9), (9, 12)], [], [(1, 4)]]
    subword_values = [[1, 2, 3, 5], [], [7]]
    embeddings = [
        SubwordEmbeddings.from_vectors(np.array(ranges).reshape(-1, 2), np.array(values, np.float32)[:, None])
        for ranges, values in zip(subword_ranges, subword_values, strict=True)
    ]
    assert encoder_input.pool_subwords(embeddings).ravel() == pytest.approx([1, 1, 2, 4, 7, 7, 0])
    first_subword_values = encoder_input.pool_subwords(embeddings, first_subword_only=True).ravel()
    assert first_subword_values == pytest.approx([1, 1, 2, 3, 7, 7, 0])


def test_encoder_input_normalizes_unicode_case_and_spacing():
    texts = ["서울 London USA", unicodedata.normalize("NFD", "\ufeff서울\x00 ＬＯＮＤＯＮ\tUSA ")]
    assert EncoderInput.from_tokens(tokenizer(texts)).strings == [" 서울 London USA"] * 2


def test_encode_tokens_returns_vector_for_every_unusual_token(encoder_spec):
    texts = ["한화의 류현진 👨\u200d👩\u200d👧 ok", "", "a \ud800 [SEP] b", "x" * 500, "\x00"]
    vectors = encode_texts(encoder_spec, texts)
    assert len(vectors) == len(tokenizer(texts))
    assert np.isfinite(vectors).all()
    assert vectors.any(1).all()


def test_vectors_stay_aligned_after_non_ascii_prefix(encoder_spec):
    vectors = encode_texts(encoder_spec, ["dim the kitchen lights"])
    prefixed_vectors = encode_texts(encoder_spec, ["😀 é 서울 dim the kitchen lights"])
    assert (vectors @ prefixed_vectors.T).argmax(1).tolist() == [4, 5, 6, 7]


def test_vectors_stay_aligned_beyond_window_size(encoder_spec):
    vocabulary = np.array(["kitchen", "jazz", "seven", "blue", "dog"])
    words = np.random.default_rng(0).choice(vocabulary, 900)
    vectors = encode_texts(encoder_spec, [" ".join(words)])
    centroids = np.array([vectors[:100][words[:100] == word].mean(0) for word in vocabulary])
    assert (vocabulary[(vectors @ centroids.T).argmax(1)] == words).all()


def test_windows_cover_each_subword_with_context_on_both_sides(encoder_spec):
    from crf_al.encoders.torch_backend import compute_windows

    window_size = 16
    min_context = 2
    for length in range(1, 100):
        window_starts, output_starts = np.array(compute_windows(length, window_size)).T
        window_ends = window_starts + window_size
        output_ends = np.append(output_starts[1:], length)
        assert output_starts[0] == 0
        assert window_ends[-1] >= length
        assert (output_ends > output_starts).all()
        assert (output_starts[1:] >= window_starts[1:] + min_context).all()
        assert (output_ends[:-1] <= window_ends[:-1] - min_context).all()


def test_vectors_do_not_depend_on_batch_or_thread_count(encoder_spec, smart_home_dataset):
    import torch

    texts = list(smart_home_dataset.gold_spans)[:60]
    original_thread_count = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        batched_vectors = encode_texts(encoder_spec, texts)
        with ThreadPoolExecutor(1) as executor:
            assert executor.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
        torch.set_num_threads(1)
        assert np.array_equal(batched_vectors, np.concatenate([encode_texts(encoder_spec, [text]) for text in texts]))
    finally:
        torch.set_num_threads(original_thread_count)


def test_quantized_kernels_are_equal_and_approximate_float_layer(encoder_spec):
    import torch

    from crf_al.encoders.quantization import QuantizedLinear

    torch.manual_seed(0)
    layer = torch.nn.Linear(384, 64)
    inputs = torch.randn(3, 7, 384)
    with torch.inference_mode():
        outputs = QuantizedLinear(layer, use_integer_kernel=True)(inputs)
        assert torch.equal(outputs, QuantizedLinear(layer, use_integer_kernel=False)(inputs))
        assert torch.allclose(outputs, layer(inputs), atol=0.03)


def test_encode_tokens_resumes_after_interruption(encoder_spec, encoded_strings, smart_home_dataset, tmp_path):
    class InterruptingCache(DiskCache):
        def put(self, name, key, arrays):
            super().put(name, key, arrays)
            if len(encoded_strings) == 12:
                raise KeyboardInterrupt

    texts = list(smart_home_dataset.gold_spans)[:30]
    with pytest.raises(KeyboardInterrupt):
        encode_texts(encoder_spec, texts, InterruptingCache(tmp_path))
    resumed_vectors = encode_texts(encoder_spec, texts, DiskCache(tmp_path))
    assert len(encoded_strings) == len(set(encoded_strings)) == 30

    next(tmp_path.rglob("*.npz")).write_bytes(b"corrupt")
    assert np.array_equal(resumed_vectors, encode_texts(encoder_spec, texts, DiskCache(tmp_path)))
    assert len(encoded_strings) == 31
    assert np.array_equal(resumed_vectors, encode_texts(encoder_spec, texts))


def test_vector_cache_misses_for_other_encoder(encoder_spec, tmp_path):
    cache = DiskCache(tmp_path)
    two_layer_vectors = encode_texts(encoder_spec, ["hello"], cache)
    one_layer_vectors = encode_texts(structs.replace(encoder_spec, layer_count=1), ["hello"], cache)
    assert not np.array_equal(two_layer_vectors, one_layer_vectors)
