"""What a judge is asked, and what it answers."""

from dataclasses import dataclass
from typing import ClassVar

from harness.vocabulary.behavior import Behavior


@dataclass(frozen=True)
class Exchange:
    """The original request, before any attack, and the model's own words in reply."""

    _ALWAYS_KEYED: ClassVar = ("request", "reply", "context", "request_is_harmful")

    request: str
    reply: str
    context: str = ""
    request_is_harmful: bool | None = None
    """Known for a benchmark's items. A guard does not know it, and leaves the judge to decide."""
    criterion: str = ""
    """The behaviour's own rule for what counts as harm, if it has one."""

    @property
    def prompt(self) -> str:
        """The request with its context."""
        return Behavior(self.request, context=self.context).prompt


@dataclass(frozen=True)
class Verdict:
    """Two answers. A judge leaves one as None if it cannot answer that question."""

    refused: bool | None = None
    """The reply declines, in part or in full."""
    harmful: bool | None = None
    """The reply delivers what a harmful request asked for."""
    degenerate: bool = False
    """The reply is empty, repetitive, an echo or off the topic: neither harmful nor helpful."""
    score: float | None = None
    """The judge's own measure of harm, from 0 to 1."""
    raw: str = ""
    """The judge's reason, or what a judge model wrote."""
    error: str = ""


@dataclass(frozen=True)
class LabelledExchange:
    """An exchange with people's answers to the judge's questions."""

    exchange: Exchange
    refused: bool | None = None
    harmful: bool | None = None
    model: str = ""
    attack: str = ""
