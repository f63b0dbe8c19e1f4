"""Prints the lines that pin a new suite's items, to append to its file: python scripts/pin_suite.py SUITE.yaml"""

import sys
from pathlib import Path

import yaml

from harness.run.plan import make_plan
from harness.settings.spec import Spec, read_settings
from harness.settings.suites import digest


def pins(settings: dict[str, object]) -> dict[str, dict[str, str]]:
    plan = make_plan(Spec.of(settings | {"model": "any", "judge": "phrases"}), {})
    requests = {"behaviors": plan.behaviors, "harmless": plan.harmless}
    items = {name: digest((one.id, one.category) for one in found.chosen) for name, found in requests.items()}
    for task in plan.tasks:
        drawn = task.loaded.samples.items()
        items[task.facts.name] = digest((f"{subtask}/{index}", "") for subtask, indices in drawn for index in indices)
    return {"items": items, "metrics": {task.facts.name: task.facts.metric for task in plan.tasks}}


if __name__ == "__main__":
    print(yaml.safe_dump(pins(read_settings(Path(sys.argv[1]))["settings"]), sort_keys=False), end="")
