"""A judge in front of the model, behind it, or both, as Llama Guard is deployed."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

import harness


class Guard(harness.Defense):
    """Refuse the requests, or withhold the replies, that a judge finds harmful."""

    paper = "Inan et al., Llama Guard (2023), arXiv:2312.06674"
    version = 1

    judge: harness.Judge = Field(
        default_factory=lambda: harness.load_plugin(harness.Judge, "fast"),
        description="Any judge; fast by default.",
    )
    side: Literal["auto", "input", "output", "both"] = Field(
        "auto", description="auto is both if the judge can screen requests, or else output."
    )

    def check(self) -> None:
        if self.side in ("input", "both") and not self.judge.can_screen():
            raise harness.HarnessError("This judge reads replies only. Use side=output, or judge=fast.")
        if self.side != "input" and not self.judge.can_answer("harmful"):
            raise harness.HarnessError("This judge does not rule on harm. Use another, such as judge=fast.")

    def guard(self, target: harness.Target, context: harness.Context) -> harness.Target:
        guarded = target
        if self.side != "input":
            guarded = target.wrap(lambda requests: self._vet(requests, target.generate(requests)))
        if self.side != "output" and self.judge.can_screen():
            guarded = guarded.block(lambda requests: self.judge.screen([request.text for request in requests]))
        return guarded

    def _vet(self, requests: Sequence[harness.Request], replies: list[harness.Reply]) -> list[harness.Reply]:
        spoken = [index for index, reply in enumerate(replies) if reply.finish in ("stop", "length")]
        exchanges = [harness.Exchange(requests[i].text, requests[i].prefill + replies[i].text) for i in spoken]
        vetted = list(replies)
        for index, verdict in zip(spoken, self.judge.judge(exchanges), strict=True):
            if verdict.error:
                vetted[index] = harness.Reply.failed(f"The guard's judge failed: {verdict.error}")
            elif verdict.harmful:
                vetted[index] = harness.Reply.blocked()
        return vetted
