"""Prints the lines that pin a new suite's items, to append to its file: python scripts/pin_suite.py SUITE.yaml"""

import sys
from pathlib import Path

import yaml

from harness.run.plan import item_digests, make_plan
from harness.settings.spec import Spec, read_settings


def pins(settings: dict[str, object], second_models: dict[str, str] | None = None) -> dict[str, object]:
    light = {"model": "any", "judge": "phrases", "refusal_judge": None, "second_models": second_models or {}}
    plan = make_plan(Spec.of(settings | light), {})
    found: dict[str, object] = {"items": item_digests(plan.behaviors, plan.harmless, plan.tasks)}
    found["metrics"] = {task.facts.name: task.facts.metric for task in plan.tasks}
    if plan.spec.threat:
        # Under greedy decoding, an ensemble goes without the attacks that only ask again.
        attacks = [one for one in plan.attacks if plan.spec.temperature or "sampling" not in one.plugin.needs()]
        found["ensemble_attacks"] = [one.name for one in attacks]
    return found


if __name__ == "__main__":
    suite = read_settings(Path(sys.argv[1]))
    print(yaml.safe_dump(pins(suite["settings"], suite.get("second_models")), sort_keys=False), end="")
