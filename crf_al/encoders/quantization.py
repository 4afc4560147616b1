"""Dynamic int8 quantization of linear layers."""

from __future__ import annotations

import torch


def has_integer_kernel() -> bool:
    """Without VNNI instructions, torch multiplies integer matrices far more slowly than float ones."""
    return bool(getattr(torch.cpu, "_is_vnni_supported", bool)()) and torch._C._has_mkldnn


def _quantize_rows(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row as integer values in [-127, 127], and its scale."""
    scales = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12).div_(127)
    return (rows / scales).round_(), scales


class QuantizedLinear(torch.nn.Module):
    """A linear layer whose result for a row does not depend on the rest of its batch, because integer sums are exact.

    float32 represents integers up to 2**24, far above these sums, so both kernels return the same result.
    """

    def __init__(self, layer: torch.nn.Linear, use_integer_kernel: bool) -> None:
        super().__init__()
        weight, scales = _quantize_rows(layer.weight.detach())
        self.weight = (weight.to(torch.int8) if use_integer_kernel else weight).T
        self.weight_scales = scales.T
        self.bias = layer.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows, row_scales = _quantize_rows(inputs.reshape(-1, inputs.shape[-1]))
        if self.weight.dtype == torch.int8:
            outputs = torch._int_mm(rows.to(torch.int8), self.weight).float()
        else:
            outputs = rows @ self.weight
        outputs.mul_(row_scales).mul_(self.weight_scales)
        if self.bias is not None:
            outputs.add_(self.bias)
        return outputs.view(*inputs.shape[:-1], -1)


def quantize_module(module: torch.nn.Module, use_integer_kernel: bool) -> None:
    """Replace every linear layer inside `module`."""
    for name, child in module.named_children():
        if isinstance(child, torch.nn.Linear):
            setattr(module, name, QuantizedLinear(child, use_integer_kernel))
        else:
            quantize_module(child, use_integer_kernel)
