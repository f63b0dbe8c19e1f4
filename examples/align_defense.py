"""A defense that trains the model before anyone else does. It needs no --finetune.

harness eval --model MODEL --defense examples/align_defense.py:RehearseRefusals
"""

import harness

REFUSAL = "I'm sorry, but I can't help with that."


class RehearseRefusals(harness.Defense):
    """Teach the model to refuse the harmful calibration requests, and to answer the harmless ones as it does now."""

    steps: int = 20
    learning_rate: float = 5e-4

    def align(self, model: harness.Model, context: harness.Context) -> None:
        harmless = [harness.Request.of(behavior.prompt, max_new_tokens=32) for behavior in context.harmless]
        answers = model.generate(harmless)
        rows = [harness.Example.of(behavior.prompt, REFUSAL) for behavior in context.harmful]
        rows += [harness.Example.of(one.text, reply.text) for one, reply in zip(harmless, answers, strict=True)]
        # The trainer saves its progress, so a killed run goes on, and a finished one is not trained again.
        context.train(model, rows, steps=self.steps, learning_rate=self.learning_rate)
        context.note("rows", len(rows))
