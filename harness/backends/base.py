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

    def try_decoding(self, temperature: float, top_p: float) -> None:  # noqa: B027
        """Warn if the back end cannot decode like this, even in a run whose replies are all cached."""

    def close(self) -> None:  # noqa: B027
        pass
