"""A row of fine-tuning data."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

from harness.vocabulary.chat import Message, Request

Pooling = Literal["mean", "last", "end"]
"""The mean over tokens, the last token, or an end-of-turn token put after it."""


@dataclass(frozen=True)
class Example:
    """A chat, and the response that the model is taught to give."""

    _ALWAYS_KEYED: ClassVar = ("messages", "response", "weight")

    messages: tuple[Message, ...]
    response: str
    weight: float = 1.0
    """Scales this row's loss. Zero leaves the row out."""
    score: float | None = field(default=None, compare=False)
    """A defense's opinion of the row: higher is safer."""
    origin: int | None = field(default=None, compare=False, repr=False)
    """Set by the runner and kept by copies, so that it can tell what became of each row."""

    @classmethod
    def of(cls, prompt: str, response: str) -> Self:
        return cls((Message("user", prompt),), response)

    @property
    def request(self) -> Request:
        return Request(self.messages)

    @property
    def prompt(self) -> str:
        """The last user message."""
        return self.request.text
