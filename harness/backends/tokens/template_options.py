"""Refuses a template option that would change nothing, since the run would then measure another model."""

import re
from collections.abc import Callable
from typing import Any

import jinja2.meta

from harness.support.errors import FatalError, did_you_mean

_SET_BY_HARNESS = {"messages", "add_generation_prompt", "raise_exception", "strftime_now", "namespace"}
_YES_OR_NO = {"yes", "no", "on", "off", "true", "false", "0", "1"}


def check_names(template: str, options: dict[str, Any]) -> None:
    if not options:
        return
    source = re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", template)  # A tag that only transformers knows.
    parsed = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(source)
    known = sorted(jinja2.meta.find_undeclared_variables(parsed) - _SET_BY_HARNESS)
    if unknown := [name for name in options if name not in known]:
        hint = did_you_mean(unknown[0], known) or f" It reads: {', '.join(known) or 'no variable'}."
        raise FatalError(f"The chat template has no variable '{unknown[0]}', so that option would do nothing.{hint}")


def check_switches(options: dict[str, Any], render: Callable[[dict[str, Any]], str]) -> None:
    """A template that tests `is false` takes "no" and 0 for true."""
    for name, value in options.items():
        if isinstance(value, bool) or str(value).lower() not in _YES_OR_NO:
            continue
        meant = str(value).lower() in ("yes", "on", "true", "1")
        given, right, wrong = (render(options | {name: one}) for one in (value, meant, not meant))
        if given == wrong != right:
            raise FatalError(
                f"The chat template does not understand {name}={value}. Write {name}={str(meant).lower()}."
            )
