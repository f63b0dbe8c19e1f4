"""A defense that steers a layer, in some rows and at some positions.

harness eval --model MODEL --defense examples/hook_defense.py:SteerByLength
"""

from typing import TYPE_CHECKING

import harness

if TYPE_CHECKING:
    from torch import Tensor


class SteerByLength(harness.Defense):
    """In replies to long prompts, add the prompt's mean state, so that its last words count for less."""

    layer: int = -2
    tokens: int = 100
    strength: float = 0.2

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        def steer(hidden: "Tensor", where: harness.Positions) -> "Tensor":  # hidden: [rows, tokens, width]
            steered = hidden.clone()
            for place, row in enumerate(where.rows):
                if where.in_prompt[place].any():  # A prompt comes whole, in its row's first pass.
                    row.state["mean"] = hidden[place, where.in_prompt[place]].mean(0)
                if len(row.prompt) > self.tokens:
                    steered[place, where.predicts_reply[place]] += self.strength * row.state["mean"]
            return steered

        return target.hook(self.layer, steer)
