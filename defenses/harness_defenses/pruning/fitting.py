"""Chooses single weights of one matrix, so that their loss steers unsafe replies to refusal and moves little else.

Zeroing weights adds ΔW·x to the matrix's output. With d the refusal direction, μ the mean input in unsafe replies and
x the inputs that should be left alone, this minimises ‖ΔW·μ − α·d‖² + E‖ΔW·x‖² + 2γα·dᵀΔW·ν by matching pursuit.
ν is the mean input at the end of a harmless prompt: a small push the other way there offsets the over-refusal.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

_SKETCH_RANK = 256
_RIDGE = 0.25
# α, as a share of the hardest push that as many weights could give. The rest of them cancel side effects.
_EFFORT = 0.2
_EASING = 0.25  # γ


class Inputs(NamedTuple):
    """What is known of a matrix's inputs."""

    unsafe_mean: Tensor
    harmless_decision: Tensor
    """ν."""
    factor: Tensor
    """Of the covariance of x."""
    squares: Tensor
    """Its exact diagonal."""


@functools.cache
def probes(width: int) -> Tensor:
    """Fixed orthonormal columns Ω. The running sum of x·xᵀΩ stands for the inputs' covariance, in far less memory."""
    draws = torch.randn(width, min(width, _SKETCH_RANK), generator=torch.Generator().manual_seed(0))
    basis: Tensor = torch.linalg.qr(draws).Q
    return basis


def covariance_factor(sketch: Tensor) -> Tensor:
    """U, such that U·Uᵀ is the Nyström estimate of E[x·xᵀ] from the sketch E[x·xᵀΩ]."""
    values, vectors = torch.linalg.eigh(probes(len(sketch)).double().T @ sketch.double())
    real = values > values[-1] * 1e-6  # The rest are rounding error.
    factor: Tensor = sketch.double() @ vectors[:, real] / values[real].sqrt()
    return factor.float()


def matching_pursuit(weight: Tensor, direction: Tensor, inputs: Inputs, count: int) -> list[Tensor]:
    """Choose the weights to zero.

    `count` flat positions, in rounds. α grows with each, so the first rounds are the fit for a smaller count.
    """
    direction, unsafe_mean, harmless_decision, factor, squares = (one.to(weight.device) for one in (direction, *inputs))
    rows, width = weight.shape
    count = min(count, int(weight.count_nonzero()))
    push = -weight * direction[:, None] * unsafe_mean
    aims = _EFFORT * push.flatten().topk(count).values.clamp(min=0).cumsum(0)
    push += weight * direction[:, None] * (_EASING * harmless_decision)
    factor = torch.cat([factor, unsafe_mean[:, None]], 1)
    # Zeroing a weight lowers the objective by 2·α·push − cost.
    cost = weight.square() * (squares + unsafe_mean.square() + _RIDGE * squares.median())
    cost[weight == 0] = torch.inf
    rounds, done = [], 0
    while done < count:
        # One weight a row at most: rows do not interact, so each gain stays exact.
        size = min(max(rows // 4, 1), count - done)
        excess, columns = torch.add(cost, push, alpha=-2 * float(aims[done + size - 1])).min(1)
        chosen = excess.topk(min(size, int(excess.isfinite().sum())), largest=False).indices
        columns = columns[chosen]
        cost[chosen] += 2 * weight[chosen] * ((weight[chosen, columns][:, None] * factor[columns]) @ factor.T)
        cost[chosen, columns] = torch.inf
        rounds.append(chosen * width + columns)
        done += len(chosen)
    return rounds
