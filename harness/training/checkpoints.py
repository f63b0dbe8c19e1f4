"""The state of a training run, as one safetensors file in the cache."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from harness.files.atomic import write_file

Tensors = dict[str, Tensor]


def save(
    path: Path,
    weights: Tensors,
    optimizer: torch.optim.Optimizer | None,
    states: Sequence[Tensors],
    steps: int,
    cost: Sequence[float],
) -> None:
    """Write a checkpoint.

    `states` are those of the plugins that own the step. A finished run needs neither them nor its optimiser.
    """
    tensors = {"steps": torch.tensor(steps), "cost": torch.tensor(cost, dtype=torch.float64)}
    tensors |= {f"weight/0/{name}": weight for name, weight in weights.items()}
    for index, moments in optimizer.state_dict()["state"].items() if optimizer else ():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    for index, state in enumerate(states):
        # Copied, since safetensors refuses tensors that share memory.
        tensors |= {f"state/{index}/{name}": torch.as_tensor(value).clone() for name, value in state.items()}
    write_file(path, safetensors.torch.save({name: one.detach().cpu().contiguous() for name, one in tensors.items()}))


def restore(
    path: Path, weights: Tensors, optimizer: torch.optim.Optimizer, states: Sequence[Tensors]
) -> tuple[int, list[float]]:
    """Load in place. Returns the number of steps taken so far, and their cost. A damaged file counts as no steps."""
    try:
        tensors = safetensors.torch.load_file(path)
    except (FileNotFoundError, safetensors.SafetensorError):
        return 0, []
    steps, cost, device = int(tensors.pop("steps")), tensors.pop("cost").tolist(), next(iter(weights.values())).device
    moments: dict[int, Tensors] = {}
    for key, value in tensors.items():
        kind, index, name = key.split("/", 2)
        if kind == "weight":
            weights[name].data.copy_(value)
        elif kind == "optimizer":
            moments.setdefault(int(index), {})[name] = value.clone()
        else:
            states[int(index)][name] = value.to(device, copy=True)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return steps, cost
