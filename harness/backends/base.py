"""What every back end does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from harness.vocabulary.chat import Likelihood, Reply, Request, TopLogprobs


def cut_at_stop(text: str, stops: Sequence[str]) -> str:
    for stop in filter(None, stops):
        text = text.partition(stop)[0]
    return text


class Backend(ABC):
    """Something that runs a model. Each method yields (position, result) as results come, in any order."""

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]: ...

    @abstractmethod
    def loglikelihood(
        self, requests: Sequence[Request], continuations: Sequence[str]
    ) -> Iterator[tuple[int, Likelihood]]: ...

    @abstractmethod
    def text_likelihood(self, texts: Sequence[str]) -> Iterator[tuple[int, Likelihood]]: ...

    @abstractmethod
    def top_logprobs(self, requests: Sequence[Request], k: int) -> Iterator[tuple[int, TopLogprobs]]: ...

    def why_unsupported(self, capability: str) -> str | None:
        """Why the back end has no `generate`, `prefill`, `logprobs`, `top_logprobs` or `likelihood`, if so."""
        return None

    def close(self) -> None:  # noqa: B027
        pass
