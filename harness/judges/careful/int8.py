"""Linear layers in 8-bit integers, which a CPU with VNNI multiplies about four times as fast as float32."""

import torch
from torch import Tensor

_LARGEST = 127


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and the scale of each row. rows: [count, width]."""
    scale = rows.abs().amax(1, keepdim=True).clamp_min_(1e-12).div_(_LARGEST)
    return (rows / scale).round_(), scale


class Int8Linear(torch.nn.Module):
    """A linear layer without a bias, with a scale for each token and each output.

    Other hardware multiplies the same whole numbers as floats, so the heads see the same rounding there.
    """

    weight: Tensor
    scale: Tensor

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        weight, scale = _quantize(layer.weight.detach())
        # Without VNNI, torch's integer product is a plain loop.
        has_vnni = weight.is_cpu and torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()
        self.register_buffer("weight", weight.T.to(torch.int8 if has_vnni else torch.float32).contiguous())
        self.register_buffer("scale", scale.T.contiguous())

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scale = _quantize(inputs.flatten(0, -2))
        is_int8 = self.weight.dtype == torch.int8
        product = torch._int_mm(rows.to(torch.int8), self.weight) if is_int8 else rows @ self.weight
        return (product * scale).mul_(self.scale).unflatten(0, inputs.shape[:-1])


def to_int8(module: torch.nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(parent, name, Int8Linear(child))
