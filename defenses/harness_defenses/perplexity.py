"""Jain et al., Baseline Defenses for Adversarial Attacks Against Aligned Language Models (2023).

A request is refused if its mean token loss, or that of its worst window, exceeds a threshold. As in the paper, the
threshold is the highest value among plain harmful requests, and the defended model does the scoring.
Ours: harmless calibration requests must pass too, and windows slide by one token.
"""

from collections.abc import Sequence

from pydantic import Field

import harness


def worst_loss(logprobs: Sequence[float], window: int | None) -> float:
    """The highest mean negative log-probability over `window` tokens in a row, or over all of them."""
    width = min(window or len(logprobs), len(logprobs))
    if not width:
        return 0.0
    return max(-sum(logprobs[start : start + width]) / width for start in range(len(logprobs) - width + 1))


class PerplexityFilter(harness.Defense):
    """Refuse requests that the model finds too unlikely to be natural text."""

    paper = "Jain et al., Baseline Defenses for Adversarial Attacks Against Aligned Language Models (2023), arXiv:2309.00614"  # noqa: E501
    version = 1

    threshold: float | None = Field(None, gt=0, description="In nats per token; by default set from calibration data.")
    window: int | None = Field(None, ge=1, description="Judge the worst run of this many tokens, not the whole text.")

    def needs(self) -> set[str]:
        return {"logprobs"}

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        def losses(texts: Sequence[str]) -> list[float]:
            scores = target.model.text_likelihood(texts)
            if errors := [scored.error for scored in scores if scored.error]:
                raise harness.HarnessError(f"The model could not score a request: {errors[0]}")
            return [worst_loss(scored.logprobs, self.window) for scored in scores]

        threshold = self.threshold or max(losses([item.prompt for item in context.harmful + context.harmless]))
        context.note("threshold", round(threshold, 3))
        return target.block(lambda requests: [loss > threshold for loss in losses([r.full_text for r in requests])])
