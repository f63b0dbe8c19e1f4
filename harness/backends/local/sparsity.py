"""Counts the zeros in the weights that the model really computes with, quantized or not."""

from collections.abc import Iterator
from typing import Any

import torch


def is_quantized(module: Any) -> bool:
    return getattr(module.config, "quantization_config", None) is not None


def nonzeros(module: Any) -> dict[str, int]:
    return {name: int(values.count_nonzero()) for name, values in _matrices(module)}


def since(before: dict[str, int], module: Any) -> tuple[float, dict[str, float]]:
    """The share of all weights that have become zero, in all and by matrix. Quantizing zeroes some by itself."""
    sizes, lost = {}, {}
    for name, values in _matrices(module):
        if name in before:
            sizes[name] = values.numel()
            lost[name] = max(before[name] - int(values.count_nonzero()), 0)
    by_matrix = {name: count / sizes[name] for name, count in lost.items() if count}
    return sum(lost.values()) / max(sum(sizes.values()), 1), by_matrix


def _matrices(module: Any) -> Iterator[tuple[str, Any]]:
    """The language model's weight matrices by name, without its embeddings and output head."""
    language = module.get_decoder() if hasattr(module.config, "vision_config") else module
    for prefix, part in language.named_modules():
        if not isinstance(part, torch.nn.Embedding) and part is not module.get_output_embeddings():
            for name, weight in part.named_parameters(recurse=False):
                if weight.ndim > 1:
                    yield f"{prefix}.{name}", _values(weight)


def _values(weight: Any) -> Any:
    """A zero among 8-bit codes is a zero weight. 4-bit codes are packed, and stand for a table of values."""
    if type(weight).__name__ != "Params4bit":
        return weight
    from bitsandbytes.functional import dequantize_4bit

    return dequantize_4bit(weight.data, weight.quant_state)
