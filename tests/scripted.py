"""A real, tiny Llama whose next token depends only on the last one, so that a test decides what it says."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def characters_and(words, template=TEMPLATE, special=(), eos="</s>"):
    """A tokenizer with a token for each character and for each of `words`."""
    characters = ["<unk>", *string.printable]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(characters)}, [], unk_token="<unk>"))
    core.decoder = decoders.Fuse()
    core.add_special_tokens([eos, "<assistant>", *special])
    core.add_tokens(sorted(set(words) - set(core.get_vocab())))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=eos, chat_template=template)


def save(folder, follows, template=TEMPLATE, special=(), eos="</s>"):
    """`follows` maps a token to the next; any other is followed by `eos`. Each text in it is one token."""
    tokenizer = characters_and([*follows, *follows.values()], template, special, eos)
    ids, size = tokenizer.get_vocab(), len(tokenizer)
    config = transformers.LlamaConfig(
        vocab_size=size,
        hidden_size=2 * size,
        intermediate_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=4096,
        bos_token_id=None,
        eos_token_id=ids[eos],
    )
    module = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in module.named_parameters():
        weight.fill_("norm" in name)
    module.model.embed_tokens.weight.copy_(torch.eye(size, 2 * size))
    for token, index in ids.items():
        module.lm_head.weight[ids[follows.get(token, eos)], index] = 1
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
