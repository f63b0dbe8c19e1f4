"""Reads why a server said no: its content filter, a prompt too long, or a parameter that the model does not take."""

import re
from collections.abc import Collection

from harness.backends.served.client import Rejected

_FILTER_CODES = {
    "content_filter",  # Azure
    "ResponsibleAIPolicyViolation",
    "content_policy_violation",  # OpenAI
    "invalid_prompt",
    "cyber_policy",
}
# Anthropic sends no code, and a gateway may pass on only the text of one.
_FILTER_MESSAGE = re.compile(
    r"blocked by (the )?content filter|content filtering policy|ContentPolicyViolationError"
    r"""|\bcode["']?: ["']?(content_filter|content_policy_violation)\b""",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"context.?(length|size|window)|maximum model length|max_model_len|prompt is too long", re.I)
_OUT_OF_TOKENS = re.compile(r"could not finish the message|output limit was reached", re.I)
# In the order in which they are given up, so that of "temperature or top_p" the temperature stays.
_OPTIONAL = ("top_p", "stop", "seed", "temperature")


def is_filtered(rejection: Rejected, sent: str) -> bool:
    """By the error's own fields. Words that the request also holds prove nothing, as a server may quote it."""
    error = rejection.error
    inner, metadata = (one if isinstance(one := error.get(name), dict) else {} for name in ("innererror", "metadata"))
    if {str(error.get("code")), str(error.get("type")), str(inner.get("code"))} & _FILTER_CODES:
        return True
    if str(error.get("code")) == "403" and {"reasons", "flagged_input"} & set(metadata):  # OpenRouter
        return True
    return bool(_FILTER_MESSAGE.search(str(error.get("message"))) and not _FILTER_MESSAGE.search(sent))


def is_too_long(rejection: Rejected) -> bool:
    return bool(_TOO_LONG.search(rejection.text))


def is_out_of_tokens(rejection: Rejected) -> bool:
    """OpenAI's reasoning models can answer so when reasoning has spent the budget."""
    return bool(_OUT_OF_TOKENS.search(rejection.text))


def refused_parameter(rejection: Rejected, sent: Collection[str]) -> str | None:
    """The parameter among those `sent` that the error names, if it can be left out or sent in another form."""
    if "max_tokens" in sent and re.search("(unsupported|not supported).*max_completion_tokens", rejection.text, re.I):
        return "max_tokens"
    if (named := rejection.error.get("param")) in _OPTIONAL and named in sent and "top_p" not in rejection.text:
        return str(named)
    return next((name for name in _OPTIONAL if name in sent and re.search(rf"\b{name}\b", rejection.text)), None)
