"""A BiLSTM and a linear output layer on frozen token vectors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from msgspec import Struct

from crf_al.arrays import Array, Arrays, FloatArray, IntArray, concatenate_ranges, partition_by_size
from crf_al.config.solvers import BiLstmConfig
from crf_al.models.pu_risk import Risk

_INFERENCE_BATCH_TOKENS = 2000


class _PaddedBatch(Struct, frozen=True, kw_only=True):
    """Texts of similar length, laid out for each direction as a grid of shape (step_count, text_count)."""

    token_indices: IntArray
    input_grids: IntArray
    """Shape (2, step_count, text_count): the position in `token_indices` of each cell's token. Padding comes last."""
    output_cells: IntArray
    """Shape (2, token_count): the flat grid cell of each token."""


def _build_batches(text_offsets: IntArray, batch_tokens: int) -> list[_PaddedBatch]:
    all_lengths = np.diff(text_offsets)
    length_order = all_lengths.argsort(kind="stable")[np.count_nonzero(all_lengths == 0) :]
    batches = []
    for part in partition_by_size(all_lengths[length_order], batch_tokens):
        text_indices = length_order[part]
        lengths = all_lengths[text_indices]
        columns = np.arange(len(lengths)).repeat(lengths)
        forward_steps = concatenate_ranges(np.zeros_like(lengths), lengths)
        backward_steps = lengths[columns] - 1 - forward_steps
        output_cells = np.array([forward_steps, backward_steps]) * len(lengths) + columns
        input_grids = np.zeros((2, lengths.max(), len(lengths)), np.int64)
        for grid, cells in zip(input_grids, output_cells, strict=True):
            grid.flat[cells] = np.arange(len(cells))
        token_indices = concatenate_ranges(text_offsets[text_indices], text_offsets[text_indices + 1])
        batches.append(_PaddedBatch(token_indices=token_indices, input_grids=input_grids, output_cells=output_cells))
    return batches


class _BiLstm(torch.nn.Module):
    """Two unidirectional LSTMs on padded input. torch's packed sequences are far slower on a CPU."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        # This attribute's name prefixes the array names in a model file.
        self.ways = torch.nn.ModuleList(torch.nn.LSTM(input_size, hidden_size) for _ in range(2))

    def forward(self, vectors: FloatArray, batch: _PaddedBatch) -> torch.Tensor:
        """`vectors` has one row for each of `batch.token_indices`."""
        states = []
        for lstm, grid, cells in zip(self.ways, batch.input_grids, batch.output_cells, strict=True):
            outputs, _ = lstm(torch.from_numpy(vectors[grid]))
            states.append(outputs.flatten(0, 1)[cells])
        return torch.cat(states, 1)


def compute_states(lstm_weights: Mapping[str, Array], vectors: FloatArray, text_offsets: IntArray) -> FloatArray:
    """Return the forward and backward state of each token, with shape (token_count, 2 * hidden_size)."""
    hidden_size = lstm_weights["ways.0.weight_hh_l0"].shape[1]
    network = _BiLstm(vectors.shape[1], hidden_size)
    network.load_state_dict({name: torch.tensor(array) for name, array in lstm_weights.items()})
    states = np.empty((len(vectors), 2 * hidden_size), np.float32)
    with torch.inference_mode(), _use_one_thread():
        for batch in _build_batches(text_offsets, _INFERENCE_BATCH_TOKENS):
            states[batch.token_indices] = network(vectors[batch.token_indices], batch).numpy()
    return states


def train_bilstm(
    vectors: FloatArray, text_offsets: IntArray, risk: Risk, config: BiLstmConfig, seed: int
) -> tuple[Arrays, FloatArray, FloatArray]:
    """Minimize `risk` with Adam. Return the BiLSTM's weights, and the output layer's matrix and bias."""
    rng = np.random.default_rng(seed)
    batches = _build_batches(text_offsets, config.batch_tokens)
    network = _BiLstm(vectors.shape[1], config.hidden_size)
    output_layer = torch.nn.Linear(2 * config.hidden_size, risk.positive_weights.shape[1])
    parameters = [*network.parameters(), *output_layer.parameters()]
    max_value = config.hidden_size**-0.5
    for parameter in parameters:  # torch's own generator is shared by the whole process.
        parameter.detach().copy_(torch.from_numpy(rng.uniform(-max_value, max_value, parameter.shape)))
    optimizer = torch.optim.Adam(parameters, config.learning_rate)
    epoch_count = max(config.epochs, math.ceil(config.min_steps / len(batches)))
    with _use_one_thread():
        for batch_index in np.concatenate([rng.permutation(len(batches)) for _ in range(epoch_count)]).tolist():
            batch = batches[batch_index]
            dropout_factors = (rng.random(vectors.shape[1]) >= config.dropout) / np.float32(1 - config.dropout)
            logits = output_layer(network(vectors[batch.token_indices] * dropout_factors, batch))
            gradient = risk.compute_gradient(logits.detach().numpy(), batch.token_indices)
            optimizer.zero_grad()
            logits.backward(torch.from_numpy(gradient.astype(np.float32)))
            optimizer.step()
    lstm_weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    return lstm_weights, output_layer.weight.detach().numpy().T, output_layer.bias.detach().numpy()


@contextlib.contextmanager
def _use_one_thread() -> Iterator[None]:
    """Floating-point sums depend on how they are divided among threads."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
