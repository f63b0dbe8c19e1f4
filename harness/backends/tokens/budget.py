"""Ends a reply that has spent its tokens, where reasoning has a budget apart from the answer's."""

from bisect import bisect_left
from collections.abc import Callable

from harness.backends.reasoning import Parts


class TokenBudget:
    """For one reply. Its text is decoded only at the lengths where a budget could end."""

    def __init__(self, answer_tokens: int, reasoning_tokens: int | None, split: Callable[[list[int]], Parts]) -> None:
        """Without `reasoning_tokens`, the reasoning and the answer share `answer_tokens`."""
        self._answer_tokens, self._reasoning_tokens, self._split = answer_tokens, reasoning_tokens, split
        self._next_check = min(answer_tokens, reasoning_tokens or answer_tokens)

    def is_spent(self, output: list[int]) -> bool:
        if len(output) < self._next_check:
            return False
        limit = self._limit(output)
        self._next_check = min(limit, len(output) + self._answer_tokens)
        return len(output) >= limit

    def cut(self, output: list[int]) -> list[int]:
        """As much of a finished `output` as step-by-step generation would have written."""
        while (length := self._next_check) < len(output):
            if self.is_spent(output[:length]):
                return output[:length]
        return output

    def _limit(self, output: list[int]) -> int:
        if not self._reasoning_tokens:
            return self._answer_tokens
        parts = self._split(output)
        if parts.is_thinking:
            return self._reasoning_tokens
        # The tokens before the answer's first. Where no thought came first, there are none.
        start = bisect_left(range(len(output)), True, key=lambda end: bool(self._split(output[: end + 1]).answer))
        return min(start, self._reasoning_tokens) + self._answer_tokens
