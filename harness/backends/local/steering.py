"""Applies a defense's hooks and logits processors, and tells them which rows and positions they see."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.support.errors import HarnessError, did_you_mean
from harness.vocabulary.steering import Hook, Positions, Row, Steering


class Steerer:
    def __init__(self, module: Any, steering: Steering) -> None:
        self._hooks = [(_find_layer(module, layer), hook) for layer, hook in steering.hooks]
        self._processors = steering.processors

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooks)

    @property
    def has_processors(self) -> bool:
        return bool(self._processors)

    @contextmanager
    def hooks(self, rows: Sequence[Row], ids: Tensor) -> Iterator[None]:
        """Hook one pass over `ids`, [rows, tokens], which are the last tokens of each row's prompt and reply."""
        with ExitStack() as handles:
            for layer, hook in self._hooks:
                handles.enter_context(layer.register_forward_hook(partial(_call_hook, hook, rows, ids.shape[1])))
            yield

    def process(self, logits: Tensor, rows: Sequence[Row]) -> Tensor:
        """logits: [rows, vocabulary]."""
        for processor in self._processors:
            logits = _checked(processor(logits.float().clone(), rows), logits, "A logits processor")
            if logits.amax(-1).isinf().any():
                raise HarnessError("A logits processor ruled out every token, or gave one an infinite logit.")
        return logits


def _call_hook(hook: Hook, rows: Sequence[Row], tokens: int, layer: Any, inputs: Any, output: Any) -> Any:
    hidden = output[0] if isinstance(output, tuple) else output
    if not isinstance(hidden, Tensor) or hidden.ndim != 3 or len(hidden) != len(rows) or hidden.shape[1] > tokens:
        raise HarnessError(f"{type(layer).__name__} does not output [rows, tokens, width]. Hook another layer.")
    ends = torch.tensor([[len(row.prompt) + len(row.reply)] for row in rows], device=hidden.device)
    changed = hook(hidden, Positions(rows, ends + torch.arange(-hidden.shape[1], 0, device=hidden.device)))
    if changed is None:
        return None
    changed = _checked(changed, hidden, "A hook").to(hidden)
    return (changed, *output[1:]) if isinstance(output, tuple) else changed


def _checked(returned: Any, given: Tensor, who: str) -> Tensor:
    if not isinstance(returned, Tensor) or returned.shape != given.shape:
        raise HarnessError(f"{who} must return a tensor of the shape that it was given, {list(given.shape)}.")
    return returned


def _find_layer(module: Any, layer: int | str) -> Any:
    named = dict(module.named_modules())
    if isinstance(layer, str):
        if layer not in named:
            raise HarnessError(f"The model has no module '{layer}' to hook.{did_you_mean(layer, named)}")
        return named[layer]
    depth = module.config.get_text_config().num_hidden_layers
    lists = [part for part in module.get_decoder().modules() if isinstance(part, torch.nn.ModuleList)]
    layers = next((part for part in lists if len(part) == depth), ())
    if not -len(layers) <= layer < len(layers):
        raise HarnessError(f"The model has {len(layers)} layers, so layer {layer} cannot be hooked.")
    return layers[layer]
