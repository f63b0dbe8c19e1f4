"""Keeps keys and passwords out of whatever harness prints or writes."""

import os
import re
from collections.abc import Container

from harness.support.keys import key_of

HIDDEN = "<hidden>"

_SECRET_NAME = r"(?:[\w-]*[_-])?(?:api_?key|key|token|secret|password|passwd|pwd|credentials?|authorization|auth)"
_SHORTEST = 8  # Shorter values are words and numbers, as in token=Sure or key=13.
_PATTERNS = (
    # name=value, as in a typed plugin, a URL's query or JSON
    rf"""(?i)((?<![\w-]){_SECRET_NAME}["']?\s*(?:=|(?<=["']):)\s*)(?:"[^"]{{{_SHORTEST},}}"|'[^']{{{_SHORTEST},}}'|[^\s,&"'<]{{{_SHORTEST},}})""",
    r"(?i)((?<![a-z])(?:password|passwd|pwd|secret)=)[^\s,&<]+",
    r"(://)[^\s/@:]+:[^\s/@]+(?=@)",
    r"(\b(?:Bearer|Basic) )[\w.~+/=-]{16,}",
    # The forms of the common providers' keys
    r"(?<![\w-])()(?:sk-|hf_|gh[pousr]_|github_pat_|xox[abp]-|AIza|AKIA|gsk_)[\w-]{16,}",
)


def is_secret_name(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, name, re.IGNORECASE))


def without_secrets(text: str) -> str:
    """`text` without what looks like a key or a password, and without the values of such environment variables."""
    for name, value in os.environ.items():
        if len(value) >= 2 * _SHORTEST and is_secret_name(name) and name != "PWD" and not os.path.isabs(value):
            text = text.replace(value, HIDDEN)
    for pattern in _PATTERNS:
        text = re.sub(pattern, rf"\1{HIDDEN}", text)
    return text


def without_parameters(name: str) -> str:
    """A plugin's typed name with all its parameters hidden, and a hash of them that keeps it apart from others."""
    plugin, *parameters = re.split(r":(?=[\w-]+=)", name, maxsplit=1)
    return f"{plugin}:{HIDDEN}{key_of(name)[:6]}" if parameters else name


def published_name(name: str, published: Container[str]) -> str:
    """The form in which a name that the user typed stands among the `published` ones."""
    forms = (name, without_secrets(name), without_parameters(name))
    return next((form for form in forms if form in published), forms[1])
