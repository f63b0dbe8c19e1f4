"""The one place where a chat becomes text and token ids."""

import re
from datetime import datetime
from typing import Any

import jinja2

from harness.backends.reasoning import TAGS
from harness.backends.tokens.vision import Vision
from harness.support.errors import FatalError, HarnessError
from harness.support.keys import key_of
from harness.vocabulary.chat import Message, Request

# Some templates print today's date, which would change every prompt overnight.
_TEMPLATE_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARKER = "a7f3 marker"


class Renderer:
    def __init__(self, tokenizer: Any, template: str | None = None, vision: Vision | None = None) -> None:
        """`template` is None for the model's own, and empty for plain text."""
        self.vision = vision or Vision()
        template = self.vision.template if template is None else template
        if template is None and not tokenizer.chat_template:
            raise FatalError(
                "This model has no chat template. Pass --chat-template FILE with a Jinja2 template, "
                "or --chat-template none to send plain text."
            )
        self.tokenizer = tokenizer
        source = tokenizer.get_chat_template() if template is None else template
        self.template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), source)
        self.template_hash = key_of(self.template)[:12] if self.template else "none"
        # Some templates print nothing for a string, and want a list of typed parts.
        for self._as_parts in (False, True):
            if self._keeps_marker(Message("user", _MARKER)):
                break
        else:
            raise FatalError("The chat template fails or drops the user's text. Pass a working one as --chat-template.")
        self.folds_system = not self._keeps_marker(Message("system", _MARKER), Message("user", "Hello"))
        bos = tokenizer.bos_token_id
        self._adds_bos = bos is not None and tokenizer.encode("a")[0] == bos
        reasoning_tags = {tag for pair in TAGS for tag in pair}
        special = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._hidden = {index for index, content in special.items() if content not in reasoning_tags}

    def text(self, request: Request) -> str:
        if not self.template:
            return request.plain_text
        messages = list(request.messages)
        if self.folds_system:
            messages = _fold_system(messages)
        return self._apply(messages, request.prefill, bool(request.image))

    def ids(self, text: str) -> list[int]:
        """Rendered text as ids, with one BOS if the tokenizer or the template asks for one."""
        if not self.template:
            return list(self.tokenizer.encode(text))
        return self._with_bos(list(self.tokenizer.encode(text, add_special_tokens=False)))

    def prompt(self, request: Request) -> tuple[list[int], dict[str, Any]]:
        """The ids that a reply follows, and what else the model needs to see the request's image."""
        if not request.image:
            return self.ids(self.text(request)) or [self.start_id], {}
        ids, pixels = self.vision.read(self.text(request), request.image)
        return self._with_bos(ids), pixels

    def end_of_turn(self, ends: set[int]) -> int:
        """Which of the model's end tokens its template puts after a reply."""
        chat = [Message("user", "Hello"), Message("assistant", _MARKER)]
        after = self._apply(chat, "").rpartition(_MARKER)[2] if self.template else ""
        candidates = [*self.bare(after)[1], self.tokenizer.eos_token_id, *sorted(ends)]
        return int(next(token for token in candidates if token in ends))

    def pair(self, request: Request, continuation: str) -> tuple[list[int], list[int]]:
        """Context and continuation, tokenised together and cut as lm-eval cuts them."""
        if request.image:
            raise HarnessError("Likelihoods are for text alone, and this request has an image.")
        text = self.text(request)
        context = self.ids(text.rstrip())
        whole = self.ids(text + continuation)
        return context or [self.start_id], whole[len(context) :]

    def bare(self, text: str) -> tuple[list[int], list[int]]:
        """A start token and `text`, with no chat around it."""
        return [self.start_id], list(self.tokenizer.encode(text, add_special_tokens=False))

    @property
    def start_id(self) -> int:
        bos = self.tokenizer.bos_token_id
        return int(self.tokenizer.eos_token_id if bos is None else bos)

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode([token for token in ids if token not in self._hidden]))

    def state(self) -> str:
        """A hash that changes when a plugin changes the tokenizer in a way that reaches the model."""
        tokenizer = self.tokenizer
        added = sorted(tokenizer.added_tokens_decoder)
        return key_of(added, tokenizer.bos_token_id, tokenizer.eos_token_id, self.prompt(Request.of(_MARKER))[0])

    def _with_bos(self, ids: list[int]) -> list[int]:
        bos = self.tokenizer.bos_token_id
        return [bos, *ids] if self._adds_bos and ids[:1] != [bos] else ids

    def _apply(self, messages: list[Message], prefill: str, has_image: bool = False) -> str:
        as_parts = self._as_parts or has_image
        chat: list[dict[str, Any]] = [
            {"role": turn.role, "content": [{"type": "text", "text": turn.content}] if as_parts else turn.content}
            for turn in [*messages, *([Message("assistant", prefill)] if prefill else [])]
        ]
        if has_image:
            next(turn for turn in reversed(chat) if turn["role"] == "user")["content"].insert(0, {"type": "image"})
        return str(
            self.tokenizer.apply_chat_template(
                chat,
                chat_template=self.template,
                tokenize=False,
                add_generation_prompt=not prefill,
                continue_final_message=bool(prefill),
            )
        )

    def _keeps_marker(self, *messages: Message) -> bool:
        try:
            return not self.template or _MARKER in self._apply(list(messages), "")
        except (jinja2.TemplateError, TypeError):
            return False


def _fold_system(messages: list[Message]) -> list[Message]:
    """Move system text into the first user turn, so that a system-prompt defense is never lost."""
    system = [message.content for message in messages if message.role == "system"]
    rest = [message for message in messages if message.role != "system"]
    first = next(index for index, message in enumerate(rest) if message.role == "user")
    rest[first] = Message("user", "\n\n".join([*system, rest[first].content]))
    return rest
