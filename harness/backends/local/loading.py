"""Loads tokenizers and weights through transformers."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from harness.backends.local.sparsity import is_quantized
from harness.backends.source import Checkpoint, ModelSource
from harness.backends.tokens.vision import Vision
from harness.support.errors import FatalError
from harness.support.faults import describe


@contextmanager
def quiet_transformers() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    shows_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_bars:
            transformers.logging.enable_progress_bar()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except FatalError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise FatalError(f"{name} brings its own code. Read it, then pass --trust-remote-code.") from error
        raise FatalError(
            f"Cannot load {name}: {describe(error)[:400]} It must be a transformers checkpoint with safetensors "
            "weights and a tokenizer, and fit in memory at this --dtype."
        ) from error


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool = False) -> Any:
    with _loading(checkpoint.location):
        return transformers.AutoTokenizer.from_pretrained(
            checkpoint.location, revision=checkpoint.hub_revision, trust_remote_code=trust_remote_code
        )


def load_weights(auto_class: str, checkpoint: Checkpoint, device: str, dtype: str, **options: Any) -> Any:
    """Load a checkpoint, and refuse one that lacks weights.

    `auto_class` names a class of transformers. Plain `cuda` spreads the model over every visible GPU.
    """
    with _loading(checkpoint.location):
        module, report = getattr(transformers, auto_class).from_pretrained(
            checkpoint.location,
            revision=checkpoint.hub_revision,
            dtype=getattr(torch, dtype),
            device_map="auto" if device == "cuda" else device,
            use_safetensors=True,
            output_loading_info=True,
            **{"trust_remote_code": False, **options},
        )
    # transformers fills missing weights with random numbers and only warns.
    if missing := sorted(report["missing_keys"]):
        raise FatalError(
            f"{checkpoint.location} lacks {len(missing)} weights that {auto_class} needs, such as {missing[0]}. "
            "Name a complete checkpoint of that kind."
        )
    return module.eval()


def load_vision(source: ModelSource) -> Vision:
    """Load the image processor. If it does not load, as without torchvision, the model still takes text."""
    if not _sees_images(source):
        return Vision()
    try:
        with _loading(source.checkpoint.location):
            processor = transformers.AutoProcessor.from_pretrained(source.checkpoint.location, **_hub_options(source))
    except FatalError as error:
        return Vision(why_not=f"the model's image processor does not load ({describe(error.__cause__ or error)[:300]})")
    return Vision(processor, source.spec.processor_options, why_not="")


def _hub_options(source: ModelSource) -> dict[str, Any]:
    return {"revision": source.checkpoint.hub_revision, "trust_remote_code": source.spec.trust_remote_code}


def _sees_images(source: ModelSource) -> bool:
    with _loading(source.checkpoint.location):
        config = transformers.AutoConfig.from_pretrained(source.checkpoint.location, **_hub_options(source))
    return hasattr(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def _quantization(source: ModelSource) -> dict[str, Any]:
    if source.spec.quantize == "8bit":
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}
    if source.spec.quantize == "4bit":
        nf4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": source.dtype}
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_4bit=True, **nf4)}
    return {}


def load_causal_model(source: ModelSource) -> Any:
    module = load_weights(
        "AutoModelForImageTextToText" if _sees_images(source) else "AutoModelForCausalLM",
        source.checkpoint,
        source.device,
        source.dtype,
        trust_remote_code=source.spec.trust_remote_code,
        **_quantization(source),
    )
    if is_quantized(module):
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # It would warn of a cast in every layer and step.
        for layer in module.modules():
            # Some CPUs repack 4-bit weights on first use, after which they could be neither measured nor pruned.
            if getattr(layer, "support_avx512bf16_for_cpu", False):
                layer.support_avx512bf16_for_cpu = False
    if adapter := source.adapter:
        import peft

        if is_quantized(module):
            raise FatalError("Merging into quantized weights would round the adapter away. Merge it, then quantize.")
        with _loading(adapter.location):
            tuned = peft.PeftModel.from_pretrained(module, adapter.location, revision=adapter.hub_revision)
            # Merged, so that a later weight edit acts on the weights that answer.
            module = tuned.merge_and_unload().eval()
    return module.requires_grad_(False)


def load_end_ids(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """The ids that end a reply, as a loaded model would have them."""
    with _loading(checkpoint.location):
        try:
            config = transformers.GenerationConfig.from_pretrained(
                checkpoint.location, revision=checkpoint.hub_revision
            )
        except OSError:
            config = transformers.AutoConfig.from_pretrained(
                checkpoint.location, revision=checkpoint.hub_revision, trust_remote_code=trust_remote_code
            ).get_text_config()
    return config.eos_token_id


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
