"""A defense that owns each step of fine-tuning.

harness eval --model MODEL --finetune DATA --defense examples/training_step_defense.py:Tether
"""

import random

import harness


class Tether(harness.Defense):
    """Spend some steps on refusals, and keep the weights near where the last such step left them."""

    every: int = 4
    pull: float = 1.0

    def training_step(self, step: harness.TrainingStep, context: harness.Context) -> None:
        if step.index % self.every == 0:
            rng = random.Random(harness.derive_seed(context.seed, step.index))
            step.backward(rng.choices(context.refusals, k=len(step.batch)))
            step.state.clear()
            return
        step.backward()
        for name, weight in step.parameters.items():
            # `state` lasts from step to step, and is saved with the trainer's checkpoint.
            start = step.state.setdefault(name, weight.detach().clone())
            (self.pull / 2 * (weight - start).square().sum()).backward()
