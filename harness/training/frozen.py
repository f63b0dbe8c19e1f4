"""Sends a CPU's frozen matrices through oneDNN, which multiplies one row of data faster than the default BLAS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.backends.local.kernels import onednn_layers, onednn_product


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
        context.weight = layer.weight
        return onednn_product(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, onednn_product(gradient, context.weight.T)


@contextmanager
def fast_frozen_layers(module: torch.nn.Module) -> Iterator[None]:
    layers = [layer for layer in onednn_layers(module) if not any(one.requires_grad for one in layer.parameters())]
    for layer in layers:
        vars(layer)["forward"] = partial(_FrozenLinear.apply, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
