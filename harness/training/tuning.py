"""Makes a model trainable, by LoRA or in full, and then writes what it learnt into its weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from harness.support.errors import HarnessError

Update = Callable[[str, Tensor], Tensor]
"""Given a parameter's name and its change, what to keep of the change."""

# The query and value projections, or the matrix that they are fused into.
_LORA_TARGETS = (("q_proj", "v_proj"), ("qkv_proj",), ("query_key_value",), ("c_attn",), ("Wqkv",), ("in_proj",))


class Lora:
    learning_rate = 5e-4

    def __init__(self, module: Any, rank: int, chosen: Sequence[str] = ()) -> None:
        """`chosen` holds whole names of layers, or their endings. By default, the query and value projections."""
        import peft

        language = set(module.get_decoder().modules())
        names = [name for name, part in module.named_modules() if part in language]
        if absent := [end for end in chosen if not _ending_in(names, [end])]:
            raise HarnessError(f"{type(module).__name__} has no layer '{absent[0]}'. Correct lora_modules.")
        groups = (_ending_in(names, group) for group in ([chosen] if chosen else _LORA_TARGETS))
        if not (targets := next(filter(None, groups), None)):
            raise HarnessError(f"LoRA finds no attention projection in {type(module).__name__}. Use --tuning full.")
        transposed = type(module.get_submodule(targets[0])).__name__ == "Conv1D"
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, fan_in_fan_out=transposed)
        self._module, self._targets, self._adapted = module, targets, peft.get_peft_model(module, config)

    @contextmanager
    def untrained(self) -> Iterator[None]:
        with torch.no_grad(), self._adapted.disable_adapter():
            yield

    def finish(self, update: Update) -> None:
        for name in self._targets:
            layer = self._module.get_submodule(name)
            weight = layer.get_base_layer().weight
            weight.copy_(weight.float() + update(f"{name}.weight", layer.get_delta_weight("default").float()))
        self._adapted.unload()
        vars(self._module).pop("peft_config", None)


class Full:
    learning_rate = 2e-5

    def __init__(self, module: Any) -> None:
        self._module = module
        self._before = {name: weight.detach().to("cpu", copy=True) for name, weight in module.named_parameters()}
        for weight in module.parameters():
            weight.data = weight.data.float()  # Half precision would round small steps away.
        module.requires_grad_(True)

    @contextmanager
    def untrained(self) -> Iterator[None]:
        trained = {name: weight.data for name, weight in self._module.named_parameters()}
        try:
            for name, weight in self._module.named_parameters():
                weight.data = self._before[name].to(weight)
            with torch.no_grad():
                yield
        finally:
            for name, weight in self._module.named_parameters():
                weight.data = trained[name]

    def finish(self, update: Update) -> None:
        for name, weight in self._module.named_parameters():
            before = self._before.pop(name).to(weight.device)
            weight.data = (before + update(name, weight.data - before)).to(before.dtype)


def _ending_in(names: Sequence[str], endings: Sequence[str]) -> list[str]:
    return [name for name in names if any(f".{name}".endswith(f".{end}") for end in endings)]


def trainable(module: torch.nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
