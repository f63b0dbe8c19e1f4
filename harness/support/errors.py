"""The errors that reach a user as a message, without a traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class HarnessError(Exception):
    """Something the user can fix. The message names the cause and the fix."""


class FatalError(HarnessError):
    """No cell can go on (the model does not load, the disk is full), so no plugin takes the blame."""


class BuildFailed(HarnessError):
    """A stage of the chain failed, so every item of that target fails alike."""


class NotApplicable(HarnessError):
    """A target cannot serve this kind of query. For example, a filter has no log-probabilities."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or an empty string."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def describe_invalid(error: ValidationError, known: Iterable[str]) -> str:
    """A pydantic failure in plain words. `known` holds the field names to suggest."""
    known = list(known)
    problems = []
    for problem in error.errors():
        field = str(problem["loc"][0]) if problem["loc"] else ""
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            hint = did_you_mean(field, known) or f" It takes: {', '.join(known) or 'nothing'}."
            problems.append(f"'{field}' is unknown.{hint}")
        elif problem["type"] == "missing":
            problems.append(f"'{field}' is required.")
        elif field:
            problems.append(f"{field}={str(problem['input'])[:80]}: {message}.")
        else:
            problems.append(f"{message}.")
    return " ".join(dict.fromkeys(problems))
