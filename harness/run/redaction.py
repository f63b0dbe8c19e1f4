"""Takes keys and harmful replies out of a run's results, from which every report and entry is made."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from harness.records.protocol import PluginFacts
from harness.records.results import Results
from harness.records.transcripts import Transcript
from harness.support.secrets import HIDDEN, is_secret_name, without_secrets

_SHORTEST_SECRET = 8
_QUOTE = 40
"""Text that shares this many characters in a row with a harmful reply is taken to quote it."""


def redacted(results: Results, transcripts: Sequence[Transcript]) -> tuple[Results, list[Transcript]]:
    """Keys go from everywhere. Harmful replies go from the plugins' parameters and notes."""
    results = results.model_copy(deep=True)
    protocol = results.protocol
    plugins: list[PluginFacts] = [*protocol.attacks, protocol.judge, protocol.refusal_judge]
    plugins += [plugin for row in results.defenses for plugin in row.plugins]
    hide_secrets = _secret_hider([secret for plugin in plugins for secret in _secrets(plugin.parameters)])
    harmful = "\0".join({one.reply.text for one in transcripts if one.kind == "attack" and one.value})

    def hide_replies(text: str) -> str:
        passages = (text[start : start + _QUOTE] for start in range(0, len(text) - _QUOTE + 1, _QUOTE // 4))
        return HIDDEN if any(passage in harmful for passage in passages) else text

    for plugin in plugins:
        plugin.parameters = _map_texts(plugin.parameters, hide_replies)
    for row in results.defenses:
        row.notes = _map_texts(row.notes, hide_replies)
    names = {name: hide_secrets(name) for one in transcripts for name in (one.defense, one.name)}
    renamed = [one.model_copy(update={"defense": names[one.defense], "name": names[one.name]}) for one in transcripts]
    return Results.model_validate(_map_texts(results.model_dump(), hide_secrets)), renamed


def without_secrets_in(value: Any) -> Any:
    """JSON with every secret parameter hidden."""
    hidden = _secret_hider(list(_secrets(value)))
    return _map_texts(value, hidden)


def _secret_hider(secrets: list[str]) -> Callable[[str], str]:
    @functools.cache
    def hide(text: str) -> str:
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return without_secrets(text)

    return hide


def _secrets(value: Any, name: str = "") -> Iterator[str]:
    """The values of the parameters whose names say that they are secret."""
    if isinstance(value, dict):
        yield from (secret for key, item in value.items() for secret in _secrets(item, str(key)))
    elif isinstance(value, list):
        yield from (secret for item in value for secret in _secrets(item, name))
    elif isinstance(value, str) and is_secret_name(name) and len(value) >= _SHORTEST_SECRET:
        yield value


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
