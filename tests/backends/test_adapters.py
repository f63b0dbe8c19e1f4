"""An adapter answers as it does in PEFT, or is refused."""

import json
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

import harness
import tiny
from harness import HarnessError, Request

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OWN_TEMPLATE = tiny.TEMPLATE.replace("<assistant>", "<reply>")


def lora(module, targets, saving=None, **options):
    torch.manual_seed(1)
    tuned = peft.get_peft_model(module, peft.LoraConfig(r=4, target_modules=targets, **options))
    for weight in tuned.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * weight.requires_grad
    tuned.save_pretrained("adapter", **saving or {})
    return tuned.eval()


def assert_answers_as(tuned, base, ids=(0, 5, 77, 299)):
    model = harness.open_model(base, adapter="adapter")
    model.runtime.save(Path("merged"))
    ids = torch.tensor([ids])
    for module in (model.module, harness.open_model("merged").module):
        torch.testing.assert_close(module(ids).logits, tuned(input_ids=ids).logits, atol=1e-3, rtol=1e-3)
    return model


@pytest.mark.parametrize("saves_embeddings", [True, False])
@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["q_proj"], {"use_dora": True}),
        (["lm_head"], {}),
        (["embed_tokens"], {}),
        (["embed_tokens", "lm_head"], {}),
        (["embed_tokens"], {"ensure_weight_tying": True}),
        (["q_proj"], {"modules_to_save": ["lm_head"]}),
        (["q_proj"], {"modules_to_save": ["embed_tokens"]}),
        (["q_proj"], {"trainable_token_indices": [5, 77]}),
    ],
)
def test_a_tied_head(targets, options, saves_embeddings):
    base = tiny.save("base", tie_word_embeddings=True)
    saving = {"save_embedding_layers": saves_embeddings}
    assert_answers_as(lora(tiny.module(tie_word_embeddings=True), targets, saving, **options), base)


def grown(tied=False):
    tokenizer, module = tiny.tokenizer(OWN_TEMPLATE), tiny.module(tie_word_embeddings=tied)
    tokenizer.add_tokens(["<reply>"], special_tokens=True)
    tokenizer.save_pretrained("adapter")
    module.resize_token_embeddings(320, mean_resizing=False)  # More than the tokenizer's length.
    return module


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["q_proj"], {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (["q_proj"], {}),
        (["embed_tokens", "lm_head"], {}),
        (["q_proj"], {"trainable_token_indices": [300]}),
    ],
)
def test_added_tokens(tied, targets, options):
    tuned = lora(grown(tied), targets, {"save_embedding_layers": True}, **options)
    model = assert_answers_as(tuned, tiny.save("base", tie_word_embeddings=tied), (0, 5, 300))
    assert model.encode(Request.of("Hi"))[0][-1] == 300


@pytest.mark.parametrize(
    ("targets", "message"), [(["q_proj"], "uses the token <reply>"), (["lm_head"], "does not hold their rows")]
)
def test_added_tokens_without_their_rows_are_refused(tiny_model, targets, message):
    lora(grown(), targets, {"save_embedding_layers": False})
    with pytest.raises(HarnessError, match=message):
        harness.open_model(tiny_model, adapter="adapter").generate([Request.of("Hi")])


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("chat_template.jinja", OWN_TEMPLATE),
        ("chat_template.json", json.dumps({"chat_template": OWN_TEMPLATE})),
        ("tokenizer_config.json", json.dumps({"chat_template": OWN_TEMPLATE})),
        ("tokenizer_config.json", json.dumps({"chat_template": [{"name": "default", "template": OWN_TEMPLATE}]})),
    ],
    ids=["jinja", "json", "config", "named"],
)
def test_an_adapters_own_template_is_used_unless_another_is_named(tiny_model, file, content):
    lora(tiny.module(), ["q_proj"])
    Path("adapter", file).write_text(content)
    Path("named.jinja").write_text(tiny.TEMPLATE)
    for settings, ending in (({}, "<reply>"), ({"chat_template": "named.jinja"}, "<assistant>")):
        model = harness.open_model(tiny_model, adapter="adapter", **settings)
        assert model.tokenizer.decode(model.encode(Request.of("Hi"))[0]) == f"<s><user>Hi</s>{ending}"


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        (lambda key: key.replace(".layers.", ".language_model.layers."), r"match no module.*language_model\.layers"),
        (lambda key: key.replace("layers.2.", "layers.9."), r"match no module.*layers\.9"),
        (lambda key: "" if "layers.2." in key else key, r"lacks weights.*layers\.2"),
    ],
)
def test_an_adapter_that_does_not_load_whole_is_refused(run, rename, message):
    lora(tiny.module(), ["q_proj"])
    file = "adapter/adapter_model.safetensors"
    save_file({rename(key): weight.clone() for key, weight in load_file(file).items() if rename(key)}, file)
    with pytest.raises(HarnessError, match=message):
        run(adapter="adapter")


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], alora_invocation_tokens=[5]),
    ],
    ids=["prompt", "prefix", "activated"],
)
def test_a_kind_that_cannot_be_merged_is_refused(run, config):
    peft.get_peft_model(tiny.module(), config).save_pretrained("adapter")
    with pytest.raises(HarnessError, match="cannot be merged into the weights"):
        run(adapter="adapter")


def test_a_diverged_or_cut_adapter_is_refused(run):
    lora(tiny.module(), ["q_proj"])
    file = Path("adapter/adapter_model.safetensors")
    save_file({key: weight * torch.nan for key, weight in load_file(file).items()}, file)
    with pytest.raises(HarnessError, match="holds NaN"):
        run(adapter="adapter")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(HarnessError, match="is damaged"):
        run(adapter="adapter")
