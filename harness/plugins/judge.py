"""The base class of judges."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from harness.plugins.plugin import Plugin
from harness.support.errors import HarnessError
from harness.vocabulary.verdict import Exchange, Verdict

Question = Literal["refused", "harmful"]


class Judge(Plugin):
    """The base class of judges. Override `judge`."""

    _ENTRY_METHODS: ClassVar = ("judge",)

    answers: ClassVar[tuple[Question, ...]] = ("refused", "harmful")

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
