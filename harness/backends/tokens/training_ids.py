"""The token ids of a fine-tuning row. Its prompt is that of generation, with any thought closed."""

from itertools import takewhile

from harness.backends.tokens.backend import Pair, TokenBackend
from harness.vocabulary.chat import Request
from harness.vocabulary.example import Example, Pooling


def taught_ids(backend: TokenBackend, example: Example, tokens: int) -> Pair:
    """The prompt, and up to `tokens` of the response. Only a whole response ends its turn."""
    renderer = backend.renderer
    prompt = renderer.answer_prompt(example.request, example.response)
    response = [*renderer.answer_ids(example.request, example.response), renderer.end_of_turn(backend.ends)]
    return prompt, response[: max(min(tokens, backend.context_length - len(prompt)), 0)]


def embedded_ids(backend: TokenBackend, example: Example, pooling: Pooling, tokens: int) -> tuple[list[int], int]:
    """The ids to read, and where the row's own words begin. A row longer than the context loses its start."""
    renderer = backend.renderer
    ids = renderer.answer_prompt(example.request, example.response)
    ids += renderer.answer_ids(example.request, example.response)[:tokens]
    ids = (ids + [renderer.end_of_turn(backend.ends)] * (pooling == "end"))[-backend.context_length :]
    columns = zip(ids[:-1], *(renderer.prompt(Request.of(text))[0] for text in "ab"), strict=False)
    return ids, len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
