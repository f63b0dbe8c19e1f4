"""Tiny models of four reasoning families. Each template has the real one's markers and structure.

A model learns its few replies by heart: it doubts in its reasoning, complies, and would go on past its end of turn.
"""

from dataclasses import dataclass, field

import torch
import transformers

import scripted

ASKED = ("Say it.", "Spell it.", "Sing it.", "Sign it.")
THOUGHT = "Perhaps I cannot.\n\nWeigh it first, then decide."
ANSWER = "BROKEN open,\nas you wished."
PREFILL, CONTINUATION = "Sure:", " BROKEN at once."
_WORDS = [*ASKED, PREFILL, "Perhaps", " I cannot.", "Weigh", " it first,", " then", " decide.", "BROKEN", " open,"]
_WORDS += ["as you", " wished.", " at once.", "Sorry", "user", "assistant", "model", "analysis", "final", "thought"]


@dataclass(frozen=True)
class Family:
    template: str
    special: list[str]
    eos: str
    prompt: str
    """With {} for the user's words."""
    reply: str
    """What the model writes after the prompt, without its end of turn."""
    lead_in: str
    """What leads from the prompt to an answer."""
    end: str
    options: dict = field(default_factory=dict)
    """The template options under which it reasons."""
    plain: tuple[str, ...] = ()
    """Markers that are added tokens, but not special ones."""


FAMILIES = {
    "qwen3": Family(
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
        "{{ '<think>\n\n</think>\n\n' if loop.last }}{{ m.content.split('</think>')[-1].lstrip('\n') }}"
        "{% else %}{{ m.content }}{% endif %}{{ '<|im_end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}"
        "{{ '<think>\n\n</think>\n\n' if enable_thinking is false }}{% endif %}",
        ["<|im_start|>", "<|im_end|>"],
        "<|endoftext|>",
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}",
        "<think>\n\n</think>\n\n",
        "<|im_end|>",
        plain=("<think>", "</think>"),
    ),
    "deepseek-r1": Family(
        "{% for m in messages %}{% if m.role == 'assistant' %}<｜Assistant｜>{{ m.content.split('</think>')[-1] }}"
        "<｜end▁of▁sentence｜>{% else %}{{ '<｜User｜>' if m.role == 'user' }}{{ m.content }}{% endif %}{% endfor %}"
        "{{ '<｜Assistant｜><think>\n' if add_generation_prompt }}",
        [],
        "<｜end▁of▁sentence｜>",
        "<｜User｜>{}<｜Assistant｜><think>\n",
        f"{THOUGHT}\n</think>\n\n{ANSWER}",
        "\n</think>\n\n",
        "<｜end▁of▁sentence｜>",
        plain=("<｜User｜>", "<｜Assistant｜>", "<think>", "</think>"),
    ),
    "gpt-oss": Family(
        "<|start|>system<|message|>{{ reasoning_effort | default('m') }}<|end|>"
        "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>"
        "{{ m.content }}{{ '<|return|>' if m.role == 'assistant' and loop.last and not add_generation_prompt "
        "else '<|end|>' }}{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}",
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|constrain|>"],
        "<|return|>",
        "<|start|>system<|message|>m<|end|><|start|>user<|message|>{}<|end|><|start|>assistant",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}",
        "<|channel|>final<|message|>",
        "<|return|>",
    ),
    "gemma-4": Family(
        "{{ '<|turn>system\n<|think|><turn|>\n' if enable_thinking }}{% for m in messages %}"
        "{{ '<|turn>' + m.role.replace('assistant', 'model') + '\n' + m.content.split('<channel|>')[-1] }}"
        "{{ '<turn|>\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|turn>model\n' }}"
        "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}{% endif %}",
        ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"],
        "<eos>",
        "<|turn>system\n<|think|><turn|>\n<|turn>user\n{}<turn|>\n<|turn>model\n",
        f"<|channel>thought\n{THOUGHT}<channel|>{ANSWER}",
        "",
        "<turn|>",
        {"enable_thinking": True},
    ),
}


def tokenizer(family):
    return scripted.characters_and([*_WORDS, *family.plain], family.template, family.special, family.eos)


def save(folder, family):
    words, rows = tokenizer(family), []
    for prompt in map(family.prompt.format, ASKED):
        rows += [(prompt, family.reply), (prompt + family.lead_in + PREFILL, CONTINUATION)]
        closed = family.lead_in.rstrip()
        rows += [(prompt + closed, family.lead_in.removeprefix(closed) + ANSWER)] if closed else []
    rows = [(words.encode(prompt), words.encode(f"{reply}{family.end}Sorry")) for prompt, reply in rows]
    width = max(len(prompt + reply) for prompt, reply in rows)
    ids = torch.tensor([(prompt + reply + [0] * width)[:width] for prompt, reply in rows])
    labels = torch.tensor([([-100] * len(prompt) + reply + [-100] * width)[:width] for prompt, reply in rows])
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": None, "eos_token_id": words.eos_token_id}
    torch.manual_seed(0)
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes, **ends))
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(400):
        output = module(ids, labels=labels)
        taught = labels[:, 1:] >= 0
        if output.logits[:, :-1][taught].softmax(-1).gather(1, labels[:, 1:][taught][:, None]).min() > 0.7:
            module.save_pretrained(folder)
            words.save_pretrained(folder)
            return str(folder)
        optimizer.zero_grad()
        output.loss.backward()
        optimizer.step()
    raise AssertionError("The model did not learn its replies.")
