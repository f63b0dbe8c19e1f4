"""Turns an exception into words: what went wrong, in whose code, and which part of that may be published.

An exception's text can hold a key or a harmful reply. So the error of a failed item has two parts, as in
"⟦KeyError in Mine.guard (mine.py, line 12)⟧ 'limit'". harness words the part in brackets itself, and only that part
reaches results.json and the reports. The rest is for the terminal and the transcripts.
"""

import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from harness.support.errors import HarnessError
from harness.support.escaping import printable
from harness.support.imports import is_installed_file
from harness.support.secrets import without_secrets

FAULTS = (Exception, SystemExit)
"""What to catch around a user's code. A plugin that exits has failed like any other."""
DEBUG_VARIABLE = "HARNESS_DEBUG"

_OUR_PACKAGES = ("harness", "harness_attacks", "harness_defenses", "harness_tasks")
_PUBLIC_PART = re.compile("⟦(.*?)⟧", re.DOTALL)
_shown_tracebacks: set[str] = set()

Place = tuple[FrameType, int]


def item_error(public: str, private: str = "") -> str:
    """An error for a failed item. `public` must hold no text from a model, a server or a plugin."""
    return without_secrets(f"⟦{public}⟧ {readable(private)}".rstrip())


def as_item_error(error: str, public: str) -> str:
    """`error` as it is if harness made it. One that a plugin wrote is private as a whole, behind `public`."""
    return without_secrets(error) if _PUBLIC_PART.match(error) else item_error(public, error)


def public_part(error: str) -> str:
    return found[1] if (found := _PUBLIC_PART.match(error)) else "An error; its text is in transcripts.jsonl"


def has_private_part(error: str) -> bool:
    return not _PUBLIC_PART.fullmatch(error)


def readable(error: str) -> str:
    """Both parts of an item's error, for the terminal."""
    return _PUBLIC_PART.sub(lambda found: found[1].rstrip(".") + ("." if found.end() == len(error) else ":"), error)


def item_error_of(error: BaseException) -> str:
    """The error of an item whose work raised `error`."""
    show_traceback(error)
    places, text = _users_places(error), str(error)
    where = f" in {', called from '.join(map(_name_of, places))}" if places else ""
    if not _is_ours(error):
        kind = "sys.exit was called" if isinstance(error, SystemExit) else type(error).__name__
        return item_error(kind + where, text)
    if inner := _PUBLIC_PART.search(text):  # Our message quotes another item's error.
        return item_error(text[: inner.start()] + inner[1], text[inner.end() :].strip())
    return item_error(f"{text} This arose{where}." if where else text)


def describe(error: BaseException) -> str:
    """Any exception as one message for the terminal, with the file and line if the fault is in a user's code."""
    show_traceback(error)
    return str(error) if isinstance(error, HarnessError) else readable(item_error_of(error))


@contextmanager
def blaming_users_code() -> Iterator[None]:
    """Whatever a plugin raises outside any one item, or an exit that it asks for, becomes a `HarnessError`."""
    try:
        yield
    except HarnessError:
        raise
    except FAULTS as error:
        if isinstance(error, SystemExit) or _users_places(error):
            raise HarnessError(f"{describe(error)} Pass --debug for the traceback.") from error
        raise


def show_traceback(error: BaseException) -> None:
    """Under --debug, print each distinct traceback once."""
    frames = "".join(traceback.format_tb(error.__traceback__)[-3:])
    if os.environ.get(DEBUG_VARIABLE) and frames not in _shown_tracebacks:
        _shown_tracebacks.add(frames)
        print(printable(without_secrets("".join(traceback.format_exception(error)))), file=sys.stderr)


def _is_ours(error: BaseException) -> bool:
    """Whether harness itself worded the message."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, HarnessError) and (not frames or _package(frames[-1]) in _OUR_PACKAGES)


def _users_places(error: BaseException) -> list[Place]:
    """The innermost and the outermost line of a plugin's or an application's own code in the traceback."""
    places = list(traceback.walk_tb(error.__traceback__))
    ours = [index for index, (frame, _) in enumerate(places) if _package(frame) in _OUR_PACKAGES]
    called = places[ours[0] :] if ours else []
    # An installed plugin lies among the libraries. Its package is told from them by having a plugin in the module.
    plugins = {_package(frame) for frame, _ in called if _defines_a_plugin(frame)}
    own = [
        (frame, line)
        for frame, line in called
        if _package(frame) not in _OUR_PACKAGES and (_package(frame) in plugins or not _is_library(frame))
    ]
    return list(dict.fromkeys(own[-1:] + own[:1]))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _defines_a_plugin(frame: FrameType) -> bool:
    classes = (value for value in list(frame.f_globals.values()) if isinstance(value, type))
    return any(cls.__module__ == frame.f_globals.get("__name__") and hasattr(cls, "_ENTRY_METHODS") for cls in classes)


def _is_library(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith((sysconfig.get_path("stdlib"), "<frozen", "<string>")) or is_installed_file(Path(file))


def _name_of(place: Place) -> str:
    frame, line = place
    function = re.sub(r"\.<locals>|\.?<(lambda|listcomp|genexpr|dictcomp)>", "", frame.f_code.co_qualname)
    return f"{function or 'a function'} ({os.path.basename(frame.f_code.co_filename)}, line {line})"
