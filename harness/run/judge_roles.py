"""Tells which judges have the last word on a run, and which a defense uses inside itself."""

from harness.judges.exact import Exact
from harness.judges.two_tier import TwoTier
from harness.plugins.identity import fingerprint
from harness.plugins.judge import Judge, judges_within
from harness.plugins.plugin import Plugin, setting
from harness.support.keys import key_of


def judges_used(plugin: Plugin) -> list[str]:
    return [key for judge in judges_within(plugin) for key in _keys(judge)]


def deciders(judge: Judge) -> list[str]:
    """The keys of the judges that have the last word."""
    return [key for one in _deciding(judge) for key in _keys(one)]


def reads_tokens(judge: Judge) -> int | None:
    return min(filter(None, (setting(one, "reads_tokens", None) for one in _deciding(judge))), default=None)


def _deciding(judge: Judge) -> list[Judge]:
    # A strict fast tier can overrule the careful one.
    parts = [judge.careful] if isinstance(judge, TwoTier) and not judge.strict else judge.parts()
    return [judge, *(one for part in parts if isinstance(part, Judge) for one in _deciding(part))]


def _keys(judge: Judge) -> list[str]:
    """Its fingerprint, and a hash of its weights, which stays the same on another device or at another threshold."""
    weights = judge.depends_on()
    return [fingerprint(judge), *([key_of(type(judge).__qualname__, weights)] if weights else [])]


def secrets_of(judge: Judge) -> list[str]:
    """What the judge looks for, and no report may show."""
    return [secret for one in judges_within(judge) if isinstance(one, Exact) for secret in one.secrets]
