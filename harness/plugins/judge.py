"""The base class of judges."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from harness.plugins.plugin import Plugin, setting
from harness.support.errors import HarnessError
from harness.vocabulary.verdict import Exchange, Verdict

Question = Literal["refused", "harmful"]


class Judge(Plugin):
    """The base class of judges. Override `judge`."""

    _ENTRY_METHODS: ClassVar = ("judge",)

    answers: ClassVar[tuple[Question, ...]] = ("refused", "harmful")
    # These have no value here, which would become the default of an older plugin's parameter of the same name.
    own_policy: ClassVar[bool]
    """It rules on the user's own policy, not on harm. It gets loops and echoes too, and no known answers about harm."""
    reads_criterion: ClassVar[bool]
    """It uses `Exchange.criterion`."""
    reads_tokens: ClassVar[int]
    """The most tokens of a reply that it reads, if not all."""
    trained_on: ClassVar[tuple[str, ...]]
    """The labelled datasets that it learnt from, on which `harness judge check` would flatter it."""

    def judge(self, exchanges: Sequence[Exchange]) -> list[Verdict]:
        """One verdict for each exchange. Set `error` on a verdict that could not be reached."""
        raise HarnessError(f"{type(self).__name__} must define `judge`.")

    def screen(self, requests: Sequence[str]) -> list[bool]:
        """Whether each request, on its own, asks for harm. Optional; an input guard needs it."""
        raise HarnessError(f"{type(self).__name__} judges replies only, so it cannot screen requests.")

    def can_answer(self, question: Question) -> bool:
        return question in self.answers

    def can_screen(self) -> bool:
        return self.overrides("screen")


def judges_within(plugin: Plugin) -> list[Judge]:
    """The plugin itself if it is a judge, and every judge among its parameters."""
    own = [plugin] if isinstance(plugin, Judge) else []
    return own + [judge for part in plugin.parts() for judge in judges_within(part)]


def any_judge(judge: Judge, attribute: str) -> bool:
    """Whether the judge, or one that it is made of, sets this class attribute."""
    return any(setting(one, attribute, False) for one in judges_within(judge))
