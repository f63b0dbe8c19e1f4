import pytest
import torch

from harness_defenses.pruning import fitting


def problem(seed, rows=32, width=300):
    """Harmless inputs that vary in a few directions, and an unsafe mean that lies mostly along them."""
    rng = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.randn(*shape, generator=rng)

    themes = draw(6, width)
    harmless, direction = draw(500, 6) @ themes + 0.1 * draw(500, width), draw(rows)
    factor = fitting.covariance_factor(harmless.T @ harmless @ fitting.probes(width) / len(harmless))
    weight, mean = draw(rows, width), themes[0] + 0.5 * draw(width)
    inputs = fitting.Inputs(mean, torch.zeros(width), factor, harmless.square().mean(0))
    return harmless, (weight, direction / direction.norm(), inputs)


def change(weight, positions):
    return torch.zeros(weight.numel()).scatter(0, positions, -weight.flatten()[positions]).view(weight.shape)


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_steers_unsafe_inputs_and_spares_harmless_ones(seed):
    harmless, inputs = problem(seed)
    weight, direction, (mean, *_) = inputs

    def side_effect(positions):
        delta = change(weight, positions)
        return (harmless @ delta.T).norm(dim=1).mean() / (direction @ delta @ mean)

    fitted = torch.cat(fitting.matching_pursuit(*inputs, 600))
    hardest = (-weight * direction[:, None] * mean).flatten().topk(600).indices
    assert torch.cosine_similarity(change(weight, fitted) @ mean, direction, dim=0) > 0.98
    assert 0 < side_effect(fitted) < side_effect(hardest) / 3


def test_the_fit_leans_away_from_refusal_where_a_harmless_reply_begins():
    _, (weight, direction, inputs) = problem(0)
    decision = torch.randn(weight.shape[1], generator=torch.Generator().manual_seed(9))

    def toward_refusal(inputs):
        along = direction @ change(weight, torch.cat(fitting.matching_pursuit(weight, direction, inputs, 600)))
        return along @ decision / (along @ inputs.unsafe_mean)

    assert toward_refusal(inputs._replace(harmless_decision=decision)) < toward_refusal(inputs) - 0.5


def test_a_shorter_fit_is_the_start_of_a_longer_one():
    _, inputs = problem(0)
    assert torch.equal(
        torch.cat(fitting.matching_pursuit(*inputs, 160)), torch.cat(fitting.matching_pursuit(*inputs, 600))[:160]
    )


@pytest.mark.parametrize(("count", "taken"), [(0, 0), (13, 13), (999, 40)])
def test_the_fit_takes_each_weight_once_and_none_that_is_zero(count, taken):
    _, inputs = problem(0, rows=16, width=20)
    inputs[0][2:] = 0
    positions = [position for chosen in fitting.matching_pursuit(*inputs, count) for position in chosen.tolist()]
    assert len(positions) == len(set(positions)) == taken
    assert set(positions) <= set(range(40))


def test_the_sketch_finds_a_covariance_wider_than_itself():
    harmless, (*_, (_, _, factor, _)) = problem(0, width=600)
    exact = harmless.T @ harmless / len(harmless)
    assert factor.shape[1] <= 256
    assert (factor @ factor.T - exact).norm() < 0.01 * exact.norm()
