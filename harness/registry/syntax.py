"""The way plugins are named: `name:key=value,key=[a,b]+other`."""

import re
from dataclasses import dataclass

from harness.support.errors import HarnessError

_FILE_PLUGIN = re.compile(r"(.+?\.py)(?::(?!\s*[\w-]+\s*=)(\w+))?(?::(.*))?", re.DOTALL)
# A plus sign inside a number such as 1e+3 does not start a new defense.
_STACK = re.compile(r"(?<!\d[eE])\+|\+(?!\d)")
_NEXT_PARAMETER = re.compile(r"[,:](?=\s*[A-Za-z_][\w-]*\s*=)")
_COMMA = re.compile(",")


@dataclass(frozen=True)
class Call:
    name: str
    parameters: dict[str, str]
    """Values as typed, with their quotes and brackets."""

    def __str__(self) -> str:
        parameters = ",".join(f"{key}={value}" for key, value in self.parameters.items())
        return f"{self.name}:{parameters}" if parameters else self.name


def parse_stack(text: str) -> list[Call]:
    return [parse_call(part) for part in _split(text, _STACK)]


def parse_call(text: str) -> Call:
    text = text.strip()
    if (found := _FILE_PLUGIN.fullmatch(text)) and not re.match(r"[\w-]+:[\w-]+=", text):
        name, rest = ":".join(filter(None, found.group(1, 2))), found[3] or ""
    else:
        drive = 2 if re.match(r"[A-Za-z]:[\\/]", text) else 0
        name, _, rest = text[drive:].partition(":")
        name = text[:drive] + name
    if not name.strip():
        raise HarnessError(f"A name is missing in '{text}'. Write name, name:key=value or first+second.")
    parameters: dict[str, str] = {}
    for part in _split(rest, _NEXT_PARAMETER) if rest.strip() else []:
        key, equals, value = part.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or not key.isidentifier():
            raise HarnessError(f"Cannot read '{part}' in '{text}'. Write parameters as name:key=value,key=value.")
        if key in parameters:
            raise HarnessError(f"'{key}' is given twice in '{text}'. To try several values, write {key}=[a,b].")
        parameters[key] = value.strip()
    return Call(name.strip(), parameters)


def list_items(value: str) -> list[str] | None:
    """The items of `[a,b]`, or None if the value is not a list."""
    if not (value.startswith("[") and value.endswith("]")):
        return None
    return [item.strip() for item in _split(value[1:-1], _COMMA) if item.strip()]


def unquote(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Split outside quotes and brackets. These open only at the start of a value, so "don't" needs no care."""
    parts, start, depth, quote, previous = [], 0, 0, "", ""
    for index, character in enumerate(text):
        at_value = previous in ("", "=") or ((depth > 0 or separator is _COMMA) and previous in "[,")
        if quote:
            quote = "" if character == quote else quote
        elif character in "\"'" and at_value:
            quote = character
        elif character == "[" and at_value:
            depth += 1
        elif character == "]" and depth:
            depth -= 1
        elif not depth and separator.match(text, index):
            parts.append(text[start:index])
            start = index + 1
        if not character.isspace():
            previous = character
    if quote or depth:
        raise HarnessError(f"'{text}' lacks a closing {quote or ']'}.")
    return [*parts, text[start:]]
