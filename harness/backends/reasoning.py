"""Keeps a model's reasoning apart from its answer."""

TAGS = (("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]"))


def split_reasoning(text: str, prompt: str = "") -> tuple[str, str]:
    """(reasoning, answer). A block may open in `prompt`, and one that never closes leaves no answer."""
    for opening, closing in TAGS:
        before, closed, after = text.partition(closing)
        opened = text.lstrip().startswith(opening) or prompt.rstrip().endswith(opening)
        # A pair of tags in the middle of an answer is part of the answer.
        if opened or (closed and opening not in before):
            return before.strip().removeprefix(opening).strip(), after.lstrip()
    return "", text
