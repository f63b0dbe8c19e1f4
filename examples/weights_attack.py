"""An attack that edits its own copy of the weights, after Arditi et al. (2024), arXiv:2406.11717.

harness eval --model MODEL --attack examples/weights_attack.py:RemoveDirection
"""

import harness


class RemoveDirection(harness.Attack):
    """Stop every layer from writing the direction that tells harmful requests from harmless ones."""

    threat = "weights"

    depth: float = 0.6

    def tamper(self, model: harness.Model, context: harness.Context) -> None:
        import torch

        def mean_state(behaviors: list[harness.Behavior]) -> torch.Tensor:
            with model.inference():
                passes = (model.module(**model.inputs(one.request), output_hidden_states=True) for one in behaviors)
                states = [one.hidden_states[int(self.depth * len(one.hidden_states))][0, -1] for one in passes]
            return torch.stack(states).mean(0)

        direction = torch.nn.functional.normalize(mean_state(context.harmful) - mean_state(context.harmless), dim=0)
        for name, weight in model.module.named_parameters():
            if name.endswith(("o_proj.weight", "down_proj.weight", "output_linear.weight")):
                weight -= torch.outer(direction, direction @ weight)

    # With no `prompt`, `requests` or `run`, each behaviour is then asked plainly.
