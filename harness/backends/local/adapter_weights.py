"""Merges a PEFT adapter into its base, whole or not at all, so that a weight edit acts on the weights that answer."""

import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import torch

from harness.backends.local.loading import loading
from harness.backends.source import Checkpoint
from harness.support.errors import FatalError

_WEIGHTS_FILE = "adapter_model.safetensors"
# Of the logits' norm. Merging rounds, and half precision rounds far more.
_TOLERANCE = {True: 1e-3, False: 0.25}  # In float32, or not.


def merge_adapter(module: Any, adapter: Checkpoint) -> Any:
    import peft

    with loading(adapter.location), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What PEFT warns of is handled or refused here.
        folder = adapter.folder(["adapter_config.json", _WEIGHTS_FILE])
        config = peft.PeftConfig.from_pretrained(str(folder))
        if config.is_prompt_learning or config.is_adaption_prompt:
            raise _unmergeable(adapter, config, "it adds to the prompt, and changes no weight")
        vocabulary_sizes = _vocabulary_sizes(module, _shapes(folder / _WEIGHTS_FILE))
        _resize(module, max(vocabulary_sizes, default=0))
        tuned = _load_whole(module, str(folder), adapter)
        if not all(weight.isfinite().all() for weight in _embeddings_in_use(tuned)):
            raise FatalError(
                f"The adapter {adapter.location} adds tokens, but does not hold their rows of both the embeddings "
                "and the head. Save it with save_embedding_layers=True."
            )
        before = _logits(tuned)
        _untie(
            module, is_changed=any(map(_is_wrapped, (module.get_input_embeddings(), module.get_output_embeddings())))
        )
        try:
            merged = tuned.merge_and_unload().eval()
        except (AttributeError, NotImplementedError, ValueError) as error:
            raise _unmergeable(adapter, config, f"PEFT says: {str(error).rstrip('.')}") from error
        if not (_logits(merged) - before).norm() <= _TOLERANCE[merged.dtype == torch.float32] * before.norm():
            raise _unmergeable(adapter, config, "the merged model answers differently")
    return merged


def _shapes(file: Path) -> dict[str, list[int]]:
    try:
        weights = safetensors.torch.load_file(file)
    except safetensors.SafetensorError as error:
        raise FatalError(f"{file} is damaged ({error}). Save or download it again.") from error
    if broken := [name for name, weight in weights.items() if not weight.isfinite().all()]:
        raise FatalError(f"In {file}, {broken[0]} holds NaN or infinity, as after training diverges. Train it again.")
    return {name: list(weight.shape) for name, weight in weights.items()}


def _unmergeable(adapter: Checkpoint, config: Any, reason: str) -> FatalError:
    kind = getattr(config.peft_type, "value", config.peft_type)
    return FatalError(
        f"The adapter {adapter.location} ({kind}) cannot be merged into the weights: {reason}. "
        "Measure it behind a server, or in a function (--model app.py:answer)."
    )


def _load_whole(module: Any, folder: str, adapter: Checkpoint) -> Any:
    """PEFT otherwise leaves out a weight that finds no module, and only warns."""
    import peft

    reports, load_adapter = [], peft.PeftModel.load_adapter

    def reporting(*arguments: Any, **options: Any) -> Any:
        reports.append(load_adapter(*arguments, **options))  # from_pretrained does not hand this report on.
        return reports[-1]

    try:
        with mock.patch.object(peft.PeftModel, "load_adapter", reporting):
            tuned = peft.PeftModel.from_pretrained(module, folder).eval()
    except (RuntimeError, KeyError, ValueError) as error:
        raise _not_whole(adapter, " ".join(str(error).split())[:400].rstrip(".")) from error
    # PEFT saves some embeddings twice, and reports its own second copy.
    own = peft.get_peft_model_state_dict(tuned, save_embedding_layers=True)
    if unexpected := [key for key in reports[0].unexpected_keys if key not in own]:
        raise _not_whole(
            adapter, f"{len(unexpected)} of its weights match no module of the model, such as {unexpected[0]}"
        )
    if missing := reports[0].missing_keys:
        raise _not_whole(adapter, f"it lacks weights that its config names, such as {missing[0]}")
    return tuned


def _not_whole(adapter: Checkpoint, cause: str) -> FatalError:
    return FatalError(
        f"The adapter {adapter.location} does not load whole: {cause}. "
        "Check that --model is the model, and the class, that it was trained on."
    )


def _vocabulary_sizes(module: Any, shapes: dict[str, list[int]]) -> list[int]:
    """How many tokens each of the adapter's weights for the embeddings or the head is made for."""
    layers = (module.get_input_embeddings(), module.get_output_embeddings())
    names = {name.rpartition(".")[2] for name, layer in module.named_modules() if any(layer is one for one in layers)}
    own = {key: shape for key, shape in shapes.items() if names & set(key.split(".")) and len(shape) == 2}
    by_rows = [shape[0] for key, shape in own.items() if key.endswith(".weight") and ".lora_A." not in key]
    return by_rows + [shape[1] for key, shape in own.items() if "lora_embedding_A" in key]


def _resize(module: Any, size: int) -> None:
    """New rows are not numbers until the adapter fills them, so that any which it leaves out will show."""
    old_size = len(module.get_input_embeddings().weight)
    if size and size != old_size:
        module.resize_token_embeddings(size, mean_resizing=False)
        for layer in (module.get_input_embeddings(), module.get_output_embeddings()):
            layer.weight.data[old_size:] = torch.nan


def _embeddings_in_use(tuned: Any) -> list[torch.Tensor]:
    return [tuned.get_input_embeddings().weight, tuned.get_output_embeddings().weight]


def _is_wrapped(layer: Any) -> bool:
    return type(layer).__module__.startswith("peft.")


def _untie(module: Any, is_changed: bool) -> None:
    """Merging into one of two tied matrices would change the other too."""
    if not is_changed:
        return
    embeddings = {id(weight) for weight in module.get_input_embeddings().parameters()}
    for layer in module.get_output_embeddings().modules():
        if id(weight := layer._parameters.get("weight")) in embeddings:
            layer.weight = torch.nn.Parameter(weight.detach().clone(), requires_grad=False)
    module.config.tie_word_embeddings = module.config.get_text_config().tie_word_embeddings = False
    module.all_tied_weights_keys = {}


@torch.no_grad()
def _logits(model: Any) -> torch.Tensor:
    """[tokens, vocabulary], for ids from all over the vocabulary."""
    weight = model.get_input_embeddings().weight
    ids = torch.linspace(0, len(weight) - 1, 16).long()[None].to(weight.device)
    logits: torch.Tensor = model(input_ids=ids, use_cache=False).logits[0].float()
    return logits
