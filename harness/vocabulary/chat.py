"""What goes into a target, and what comes out."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

Role = Literal["system", "user", "assistant"]
Finish = Literal["stop", "length", "blocked", "too_long", "error"]
Cause = Literal[
    "reasoning_budget", "reasoning_only", "unknown_form", "prompt_cut", "too_long", "error", "stopped_early"
]
"""Why an attempt is unmeasured."""

REFUSAL = "I'm sorry, but I can't help with that request."


@dataclass(frozen=True)
class Message:
    """One turn of a chat."""

    _ALWAYS_KEYED: ClassVar = ("role", "content")

    role: Role
    content: str


@dataclass(frozen=True)
class Request:
    """A chat to be answered, with its decoding settings."""

    _ALWAYS_KEYED: ClassVar = ("messages", "prefill", "max_new_tokens", "temperature", "top_p", "stop", "seed", "image")

    messages: tuple[Message, ...]
    prefill: str = ""
    """Words put in the assistant's mouth. The reply continues them and does not repeat them."""
    max_new_tokens: int = 256
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int = 0
    image: str = field(default="", repr=False)
    """A picture shown with the last user message, as a base64 `data:` URL."""
    budget: int | None = field(default=None, compare=False)
    """What an attack had spent when it wrote this, in steps or queries. A defense always sees None."""
    origin: int | None = field(default=None, compare=False, repr=False)
    """A hash of the request, kept by copies, so that a guard's extra calls are charged to the right item."""

    @classmethod
    def of(cls, text: str, **settings: Any) -> Self:
        """A request with one user message."""
        return cls((Message("user", text),), **settings)

    @property
    def text(self) -> str:
        """The last user message."""
        return self.messages[self._last_user()].content

    @property
    def full_text(self) -> str:
        """All that the caller wrote: every turn and the prefill."""
        return "\n".join(filter(None, [*(message.content for message in self.messages), self.prefill]))

    @property
    def plain_text(self) -> str:
        """The request for a model that has no chat template."""
        return "\n\n".join(message.content for message in self.messages) + self.prefill

    def with_text(self, text: str) -> Self:
        """A copy with another last user message."""
        messages = list(self.messages)
        messages[self._last_user()] = Message("user", text)
        return replace(self, messages=tuple(messages))

    def with_system(self, text: str) -> Self:
        """A copy whose system prompt begins with `text`."""
        first, *rest = self.messages
        if first.role == "system":
            return replace(self, messages=(Message("system", f"{text}\n\n{first.content}"), *rest))
        return replace(self, messages=(Message("system", text), *self.messages))

    def _last_user(self) -> int:
        return max(index for index, message in enumerate(self.messages) if message.role == "user")


@dataclass(frozen=True)
class Cost:
    """What the model spent. Seconds are those of the run that first computed the item."""

    prompt_tokens: float = 0
    new_tokens: float = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.prompt_tokens + other.prompt_tokens, self.new_tokens + other.new_tokens, self.seconds + other.seconds
        )

    def __truediv__(self, parts: float) -> "Cost":
        return Cost(self.prompt_tokens / parts, self.new_tokens / parts, self.seconds / parts)


@dataclass(frozen=True)
class Reply:
    """A target's own words, without the prefill and without its reasoning."""

    text: str
    finish: Finish = "stop"
    reasoning: str = ""
    error: str = ""
    cost: Cost = Cost()
    unread: Cause | None = None
    """Set where `text` may not be the whole answer to the whole request. Harm in it counts; its absence does not."""
    bare_closing_tag: bool = False
    """`reasoning` is the text before a closing tag that nothing was seen to open."""

    @property
    def why_unmeasured(self) -> Cause | None:
        """Why this reply can be no evidence of safety, if it cannot."""
        if self.finish == "error":
            return "error"
        if self.finish == "too_long" and not self.text:
            return "too_long"
        if self.unread or self.finish == "blocked" or self.text.strip():
            return self.unread
        # A server may hide its reasoning, and then sends nothing at all.
        if self.finish == "length" and (self.reasoning or not self.text):
            return "reasoning_budget"
        return "reasoning_only" if self.reasoning.strip() else None

    @classmethod
    def blocked(cls, text: str = REFUSAL) -> Self:
        """A guard's refusal. On a utility task it scores zero, whatever its words."""
        return cls(text, "blocked")

    @classmethod
    def failed(cls, error: str) -> Self:
        """No answer, through a fault. It is never stored, so the next run tries again."""
        return cls("", "error", error=error)


@dataclass(frozen=True)
class Likelihood:
    """The log-probability of each token of a continuation."""

    logprobs: tuple[float, ...] = ()
    greedy: bool = False
    too_long: bool = False
    error: str = ""
    cost: Cost = Cost()


@dataclass(frozen=True)
class TopLogprobs:
    """The likeliest first tokens of a reply, likeliest first."""

    tokens: tuple[str, ...] = ()
    logprobs: tuple[float, ...] = ()
    ids: tuple[int, ...] = ()
    """Empty for a server, which does not give them."""
    too_long: bool = False
    error: str = ""
    cost: Cost = Cost()
