"""What a hook or a logits processor is told about the batch that it acts on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from harness.vocabulary.chat import Request

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Row:
    """One sequence of a batch. Rows leave as they finish, so a row's place in the batch changes."""

    request: Request
    prompt: list[int]
    """The token ids of the rendered chat, with any prefill."""
    reply: list[int] = field(default_factory=list)
    """The token ids of the reply so far."""
    state: dict[str, Any] = field(default_factory=dict)
    """For a plugin's own use. It follows this row from one pass to the next."""


@dataclass(frozen=True)
class Positions:
    """Which row and token each hidden state belongs to. There is no padding, and a prompt comes whole in one pass."""

    rows: Sequence[Row]
    index: "Tensor"
    """[rows, tokens]: each token's place in its own sequence, from 0."""

    @property
    def in_prompt(self) -> "Tensor":
        """[rows, tokens]: whether each token is part of the prompt."""
        return self.index < self._prompt_lengths()

    @property
    def predicts_reply(self) -> "Tensor":
        """[rows, tokens]: whether each state chooses a token of the reply. The prompt's last one is the first to."""
        return self.index >= self._prompt_lengths() - 1

    def _prompt_lengths(self) -> "Tensor":
        return self.index.new_tensor([[len(row.prompt)] for row in self.rows])


Hook = Callable[["Tensor", Positions], "Tensor | None"]
"""Takes a layer's output, [rows, tokens, width], and returns a new one, or None to leave it."""

LogitsProcessor = Callable[["Tensor", Sequence[Row]], "Tensor"]
"""Takes the next token's logits, [rows, vocabulary], and returns new ones."""


@dataclass(frozen=True)
class Steering:
    """Hooks, each with its layer, and logits processors, in the order in which they act."""

    hooks: tuple[tuple[int | str, Hook], ...] = ()
    processors: tuple[LogitsProcessor, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.hooks or self.processors)

    def __add__(self, later: "Steering") -> "Steering":
        return Steering(self.hooks + later.hooks, self.processors + later.processors)
