"""Running a pretrained transformer encoder on the CPU."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from crf_al.arrays import FloatArray
from crf_al.encoders.alignment import SubwordEmbeddings
from crf_al.encoders.model_spec import EncoderSpec
from crf_al.encoders.quantization import has_integer_kernel, quantize_module
from crf_al.errors import InputError

ResultT = TypeVar("ResultT")
_MAX_WINDOW_SUBWORDS = 256
"""The cost of attention is quadratic in the window size."""
_BATCH_SUBWORDS = 320
"""Larger batches exceed the CPU cache, and are slower."""
_LOAD_OPTIONS: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_load_lock = threading.Lock()


class TransformerEncoder:
    """A string's vectors are bit-identical in any batch, because nothing is padded and quantized sums are exact."""

    def __init__(self, directory: Path, layer_count: int) -> None:
        config = transformers.AutoConfig.from_pretrained(directory, **_LOAD_OPTIONS)
        if config.is_encoder_decoder or config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
            raise ValueError(f"a {config.model_type} model is not a BERT-like encoder")
        if getattr(config, "quantization_config", None):
            raise ValueError("it is already quantized")
        config.num_hidden_layers = min(layer_count, config.num_hidden_layers)
        config._attn_implementation = None  # A configuration may name a kernel to download from the hub.
        self.model, loading_info = transformers.AutoModel.from_pretrained(
            directory, config=config, use_safetensors=True, output_loading_info=True, **_LOAD_OPTIONS
        )
        if missing_keys := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {missing_keys[0]}")
        quantize_module(self.model.float().eval(), has_integer_kernel())
        self.hidden_size: int = config.hidden_size
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **_LOAD_OPTIONS).backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is ordinary text.
        if self._tokenizer.get_vocab_size() <= len(self._tokenizer.get_added_tokens_decoder()):
            raise ValueError("its tokenizer has no vocabulary")
        sample = self._tokenizer.encode("a")
        content_indices = [index for index, is_special in enumerate(sample.special_tokens_mask) if not is_special]
        self._prefix_ids = sample.ids[: content_indices[0]]
        self._suffix_ids = sample.ids[content_indices[-1] + 1 :]
        max_positions = config.max_position_embeddings - 2  # RoBERTa's position ids start at 2.
        self.window_size = min(_MAX_WINDOW_SUBWORDS, max_positions) - len(self._prefix_ids) - len(self._suffix_ids)

    def encode_strings(self, strings: Sequence[str]) -> Iterator[tuple[int, SubwordEmbeddings]]:
        """Yield the index and the embeddings of each string, in order of length."""
        encodings = self._tokenizer.encode_batch(list(strings), add_special_tokens=False)
        subword_ids = [encoding.ids for encoding in encodings]
        get_length = list(map(len, subword_ids)).__getitem__
        batches = []
        for length, indices in itertools.groupby(sorted(range(len(strings)), key=get_length), get_length):
            while batch_indices := list(itertools.islice(indices, max(1, _BATCH_SUBWORDS // (length + 2)))):
                batches.append(batch_indices)

        def encode_batch(batch_indices: list[int]) -> list[tuple[int, SubwordEmbeddings]]:
            batch_vectors = self._run_model([subword_ids[index] for index in batch_indices])
            results = []
            for index, vectors in zip(batch_indices, batch_vectors, strict=True):
                character_ranges = np.array(encodings[index].offsets, np.int32).reshape(-1, 2)
                results.append((index, SubwordEmbeddings.from_vectors(character_ranges, vectors)))
            return results

        for batch_results in _map_in_threads(encode_batch, batches):
            yield from batch_results

    def _run_model(self, subword_ids: list[list[int]]) -> FloatArray:
        """Return vectors of shape (string_count, length, hidden_size), for strings of equal length."""
        length = len(subword_ids[0])
        vectors = np.empty((len(subword_ids), length, self.hidden_size), np.float32)
        for start, output_start in compute_windows(length, self.window_size):
            end = min(length, start + self.window_size)
            input_ids = torch.tensor([[*self._prefix_ids, *row[start:end], *self._suffix_ids] for row in subword_ids])
            with torch.inference_mode():
                states = self.model(input_ids=input_ids).last_hidden_state.numpy()
            shift = len(self._prefix_ids) - start
            vectors[:, output_start:end] = states[:, output_start + shift : end + shift]
        return vectors


def _map_in_threads(function: Callable[[list[int]], ResultT], batches: Sequence[list[int]]) -> Iterator[ResultT]:
    """Yield the result of each batch, in order. One thread per batch is faster than torch's threads per operator."""
    thread_count = torch.get_num_threads()
    if not 1 < thread_count <= len(batches):
        yield from map(function, batches)
        return
    executor = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield from executor.map(function, batches)
    finally:
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # The initializer also changed the default of threads that start later.


def compute_windows(length: int, window_size: int) -> list[tuple[int, int]]:
    """Return the start of each sliding window, and the index from which its output is used: mid-overlap."""
    if length <= window_size:
        return [(0, 0)] if length else []
    starts = [*range(0, length - window_size, window_size - window_size // 4), length - window_size]
    return [(0, 0), *((start, (start + previous + window_size) // 2) for previous, start in itertools.pairwise(starts))]


def load_encoder(spec: EncoderSpec) -> TransformerEncoder:
    with _load_lock:
        return _load_cached_encoder(spec)


@functools.lru_cache(maxsize=2)
def _load_cached_encoder(spec: EncoderSpec) -> TransformerEncoder:
    directory = spec.find_directory()
    try:
        with _suppress_logging():
            return TransformerEncoder(directory, spec.layer_count)
    except MemoryError:
        raise
    except Exception as error:  # transformers, tokenizers and safetensors each have their own exception types.
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"The encoder {spec.name} cannot be used ({reason}). Choose a BERT-like model without custom code."
        ) from error


@contextlib.contextmanager
def _suppress_logging() -> Iterator[None]:
    """transformers would otherwise list every weight of the dropped layers."""
    logging: Any = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
