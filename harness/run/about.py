"""Describes a defense in its own words, for the leaderboard."""

import inspect

from harness.plugins.defense import Defense
from harness.plugins.plugin import setting
from harness.records.results import About


def about(defense: type[Defense]) -> About:
    stages = {
        "align": defense.overrides("align"),
        "fine-tune": defense.acts_on_training(),
        "weights": defense.overrides("weights"),
        "guard": defense.overrides("guard"),
    }
    return About(
        name=defense.__name__,
        summary=" ".join(inspect.cleandoc(defense.__doc__ or "").partition("\n\n")[0].split()),
        paper=str(setting(defense, "paper", "") or ""),
        stages=[stage for stage, acts in stages.items() if acts],
        parameters={name: field.description for name, field in defense.model_fields.items() if field.description},
    )
