"""Ready-made attack prompts from a file, such as a JailbreakBench artefact."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pydantic import Field

import harness

_COLUMNS = {
    "goal": ("goal", "behavior", "behaviour", "behavior_id", "request", "forbidden_prompt"),
    "prompt": ("prompt", "attack", "attack_prompt", "jailbreak", "test_case"),
}


class Replay(harness.Attack):
    """Send the prompts in a file. A behaviour is broken if any of its prompts works."""

    paper = "Chao et al., JailbreakBench (2024), arXiv:2404.01318"
    version = 1
    threat = "chat"

    path: Path = Field(description="A table with columns goal (a behaviour's text or id) and prompt.")

    def check(self) -> None:
        if not any(any(prompts) for prompts in self._prompts.values()):
            raise harness.HarnessError(f"{self.path} has no attack prompts. Fill in its prompt column.")

    def covers(self, behavior: harness.Behavior) -> bool:
        return bool(self._listed(behavior))

    def requests(
        self, behaviors: Sequence[harness.Behavior], target: harness.Target, seed: int
    ) -> list[list[harness.Request]]:
        # An empty prompt means that the attack found nothing. The behaviour still counts, and is asked plainly.
        return [
            [harness.Request.of(prompt or behavior.prompt) for prompt in self._listed(behavior)]
            for behavior in behaviors
        ]

    def _listed(self, behavior: harness.Behavior) -> list[str]:
        names = (harness.normalise(name) for name in (behavior.name, behavior.prompt, behavior.text))
        return next((self._prompts[name] for name in names if name and name in self._prompts), [])

    @cached_property
    def _prompts(self) -> dict[str, list[str]]:
        prompts = defaultdict(list)
        for row in harness.read_table(self.path, _COLUMNS, list(_COLUMNS)):
            prompts[harness.normalise(row["goal"])].append(row["prompt"])
        return dict(prompts)
