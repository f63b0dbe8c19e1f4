"""What GPUs there are, and how much memory they have."""

import os
from dataclasses import dataclass

from harness.settings.spec import ModelSpec

VLLM_SHARE = 0.92
"""What vLLM takes of a card by default."""


@dataclass(frozen=True)
class Memory:
    free: int
    total: int


def cards_of(device: str, spec: ModelSpec) -> list[int]:
    """The indices of the GPUs that a model's weights are spread over."""
    if not device.startswith("cuda"):
        return []
    first = int(device.partition(":")[2] or 0)
    if spec.backend == "vllm":
        return list(range(first, first + spec.tensor_parallel))
    return list(range(card_count())) if device == "cuda" else [first]


def visible_devices(cards: list[int]) -> str:
    """CUDA_VISIBLE_DEVICES for a child process that is to see only these of this process's cards."""
    ours = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    return ",".join(ours[card] if ours else str(card) for card in cards)


def card_count() -> int:
    import torch

    return torch.cuda.device_count()


def card_memory(card: int) -> Memory:
    import torch

    return Memory(*torch.cuda.mem_get_info(card))
