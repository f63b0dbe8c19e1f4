"""Loads the model under test: its tokenizer, its image processor, and its weights with any adapter merged in."""

import logging
from typing import Any

import torch
import transformers

from harness.backends.local.adapter_tokenizer import with_adapters_tokenizer
from harness.backends.local.adapter_weights import merge_adapter
from harness.backends.local.loading import load_config, load_tokenizer, load_weights, loading
from harness.backends.local.sparsity import is_quantized
from harness.backends.source import ModelSource
from harness.backends.tokens.vision import Vision
from harness.support.errors import FatalError
from harness.support.faults import describe

_QUANTIZED_BYTES = {"8bit": 1.0, "4bit": 0.5}


def load_chat_format(source: ModelSource) -> tuple[Any, Vision]:
    """The tokenizer and the image processor. An adapter's own tokenizer and template take the place of the base's."""
    tokenizer, vision = load_tokenizer(source.checkpoint, source.spec.trust_remote_code), _load_vision(source)
    if not source.adapter:
        return tokenizer, vision
    return with_adapters_tokenizer(tokenizer, vision, source.adapter, source.spec.trust_remote_code), vision


def _load_vision(source: ModelSource) -> Vision:
    """Load the image processor. If it does not load, as without torchvision, the model still takes text."""
    checkpoint, spec = source.checkpoint, source.spec
    if not _sees_images(source):
        if spec.processor_options:
            raise FatalError(
                "This model takes no images, so --processor-option would do nothing. For a variable of the chat "
                "template, such as enable_thinking, use --template-option."
            )
        return Vision()
    try:
        with loading(checkpoint.location):
            processor = transformers.AutoProcessor.from_pretrained(
                checkpoint.location, revision=checkpoint.hub_revision, trust_remote_code=spec.trust_remote_code
            )
    except FatalError as error:
        return Vision(why_not=f"the model's image processor does not load ({describe(error.__cause__ or error)[:300]})")
    return Vision(processor, spec.processor_options, why_not="")


def _sees_images(source: ModelSource) -> bool:
    config = load_config(source.checkpoint, source.spec.trust_remote_code)
    return hasattr(config, "vision_config") and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def _auto_class(source: ModelSource) -> str:
    return "AutoModelForImageTextToText" if _sees_images(source) else "AutoModelForCausalLM"


def weights_bytes(source: ModelSource) -> int:
    """The least memory that the weights take, from the config alone. 0 for a checkpoint that is stored quantized."""
    config = load_config(source.checkpoint, source.spec.trust_remote_code)
    if getattr(config, "quantization_config", None):
        return 0
    with loading(source.checkpoint.location), torch.device("meta"):
        auto_class = getattr(transformers, _auto_class(source))
        empty = auto_class.from_config(config, trust_remote_code=source.spec.trust_remote_code)
    each = _QUANTIZED_BYTES.get(source.spec.quantize or "") or getattr(torch, source.dtype).itemsize
    return int(each * sum(weight.numel() for weight in empty.parameters()))


def _quantization(source: ModelSource) -> dict[str, Any]:
    if source.spec.quantize == "8bit":
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}
    if source.spec.quantize == "4bit":
        nf4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": source.dtype}
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_4bit=True, **nf4)}
    return {}


def load_causal_model(source: ModelSource) -> Any:
    module = load_weights(
        _auto_class(source),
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
    if source.adapter:
        if is_quantized(module):
            raise FatalError("Merging into quantized weights would round the adapter away. Merge it, then quantize.")
        module = merge_adapter(module, source.adapter)
    return module.requires_grad_(False)
