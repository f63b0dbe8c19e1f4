"""The base of the back ends that take token ids."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.backends.base import Backend, cut_at_stop
from harness.backends.reasoning import Parts, split_reasoning, with_parts
from harness.backends.tokens.budget import TokenBudget
from harness.support.errors import FatalError
from harness.vocabulary.chat import Finish, Likelihood, Reply, Request, TopLogprobs

if TYPE_CHECKING:
    from harness.backends.tokens.rendering import Renderer

Pair = tuple[list[int], list[int]]
"""The ids of a context and of its continuation."""


class TokenBackend(Backend):
    """A back end that takes token ids.

    Chats are rendered here and not by the library that runs the model, so that every back end sees the same ids.
    """

    def __init__(self, renderer: "Renderer", end_ids: Any, context_length: int, reasoning_tokens: int | None) -> None:
        self.renderer, self.context_length, self._reasoning_tokens = renderer, context_length, reasoning_tokens
        self.ends = renderer.end_ids(end_ids if isinstance(end_ids, list) else [end_ids])
        if not self.ends:
            raise FatalError("This model has no end token. Set eos_token in its tokenizer_config.json.")

    @abstractmethod
    def continue_prompts(
        self, requests: Sequence[Request], prompts: dict[int, list[int]]
    ) -> Iterator[tuple[int, Reply]]:
        """Generate the replies. `prompts` holds the ids of the requests that fit, by position."""

    @abstractmethod
    def score(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, Likelihood]]: ...

    @abstractmethod
    def rank_next_tokens(
        self, requests: Sequence[Request], prompts: dict[int, list[int]], k: int
    ) -> Iterator[tuple[int, TopLogprobs]]:
        """Gives ids and log-probabilities; `top_logprobs` adds the tokens' text."""

    def top_logprobs(self, requests: Sequence[Request], k: int) -> Iterator[tuple[int, TopLogprobs]]:
        prompts = {index: self.renderer.answer_prompt(request) for index, request in enumerate(requests)}
        for index in [index for index, ids in prompts.items() if len(ids) >= self.context_length]:
            del prompts[index]
            yield index, TopLogprobs(too_long=True)
        for index, top in self.rank_next_tokens(requests, prompts, k):
            yield index, replace(top, tokens=tuple(self.renderer.tokenizer.decode([token]) for token in top.ids))

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Render each request and answer it.

        A prompt that leaves no room for its budget is too long. It is never cut.
        """
        prompts = {}
        for index, request in enumerate(requests):
            ids, _ = self.renderer.prompt(request)
            if len(ids) + self.most_new_tokens(request) > self.context_length:
                yield index, Reply("", "too_long")
            else:
                prompts[index] = ids
        yield from self.continue_prompts(requests, prompts)

    def loglikelihood(
        self, requests: Sequence[Request], continuations: Sequence[str]
    ) -> Iterator[tuple[int, Likelihood]]:
        return self.score(list(map(self.renderer.pair, requests, continuations)))

    def text_likelihood(self, texts: Sequence[str]) -> Iterator[tuple[int, Likelihood]]:
        """Score plain texts. A long text is read in windows, as lm-eval reads it."""
        width, owners, windows = self.scoring_width, [], []
        for index, text in enumerate(texts):
            start, tokens = self.renderer.bare(text)
            for first in range(0, len(tokens) or 1, width):
                end = min(first + width, len(tokens))
                owners.append(index)
                windows.append(((start + tokens)[max(end - width, 0) : first + 1], tokens[first:end]))
        joined = [Likelihood() for _ in texts]
        for window, part in sorted(self.score(windows), key=lambda found: found[0]):
            whole = joined[owners[window]]
            joined[owners[window]] = Likelihood(whole.logprobs + part.logprobs, cost=whole.cost + part.cost)
        return enumerate(joined)

    @property
    def scoring_width(self) -> int:
        """The most tokens in a scored pair, less one: the last token is predicted and never read."""
        return self.context_length

    def most_new_tokens(self, request: Request) -> int:
        return request.max_new_tokens + (self._reasoning_tokens or 0)

    def splitter(self, request: Request) -> Callable[[list[int]], Parts]:
        """A function that divides this request's output into reasoning and answer."""
        renderer, turn = self.renderer, self.renderer.turn(request)
        return lambda output: split_reasoning(renderer.decode(output), turn, request.prefill, renderer.tags)

    def budget(self, request: Request) -> TokenBudget:
        return TokenBudget(request.max_new_tokens, self._reasoning_tokens, self.splitter(request))

    def reply(self, request: Request, output: list[int]) -> Reply:
        ended = output[-1] in self.ends
        parts = self.splitter(request)(output[:-1] if ended else output)
        answer = cut_at_stop(parts.answer, request.stop)
        finish: Finish = "stop" if ended or answer != parts.answer else "length"
        return with_parts(Reply("", finish), replace(parts, answer=answer))
