"""How much each input channel of a matrix serves unsafe replies. Pure functions on tensors."""

from torch import Tensor

_EPSILON = 1e-8
TOP_SHARE = 0.1


def ratio_score(unsafe_rms: Tensor, safe_rms: Tensor) -> Tensor:
    """The paper's S_unsafe / (S_safe + ε), z-scored within the matrix. |W| cancels, which leaves one per channel."""
    ratio = unsafe_rms / (safe_rms + _EPSILON)
    return (ratio - ratio.mean()) / (ratio.std() + _EPSILON)


def top_channels(scores: Tensor) -> Tensor:
    """The tenth of a matrix's channels that score highest, best first."""
    return scores.argsort(descending=True, stable=True)[: max(1, round(TOP_SHARE * len(scores)))]


def refusal_direction(refused: Tensor, complied: Tensor, harmless: Tensor) -> Tensor:
    """A unit vector, from mean hidden states."""
    direction: Tensor = refused - (complied + harmless) / 2
    return direction / (direction.square().sum().sqrt() + _EPSILON)


def cost_of_loss(weight: Tensor, harmless_rms: Tensor) -> Tensor:
    """What a channel writes in harmless replies, plus the median, so that nearly silent ones do not fill the budget."""
    damage = weight.square().sum(0).sqrt() * harmless_rms
    return damage + damage.median() + _EPSILON


def signed_score(weight: Tensor, direction: Tensor, unsafe_mean: Tensor, harmless_rms: Tensor) -> Tensor:
    """How hard a channel pushes away from refusal in unsafe replies, over the damage that its loss would do."""
    return -unsafe_mean * (direction @ weight) / cost_of_loss(weight, harmless_rms)
