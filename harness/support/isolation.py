"""Keeps one item's failure from taking its batch with it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from harness.support.errors import BuildFailed, FatalError, HarnessError, NotApplicable
from harness.support.faults import FAULTS, item_error_of

Item = TypeVar("Item")
Result = TypeVar("Result")


def one_each(results: Sequence[Result], inputs: Sequence[object], who: str) -> list[Result]:
    """Return `results`, after checking that there is one for each input."""
    results = list(results)
    if len(results) != len(inputs):
        raise HarnessError(f"{who} returned {len(results)} results for {len(inputs)} inputs; return one for each.")
    return results


def isolated(
    work: Callable[[Sequence[Item]], Sequence[Result]],
    items: Sequence[Item],
    kind: type,
    failed: Callable[[str], Result],
) -> list[Result]:
    """Return `work(items)`. If it raises, halve the batch until the items at fault stand alone and get `failed`."""
    if not items:
        return []
    try:
        results = one_each(work(items), items, "The plugin")
        if wrong := [result for result in results if not isinstance(result, kind)]:
            raise HarnessError(f"The plugin returned a {type(wrong[0]).__name__} where a {kind.__name__} is needed.")
        return results
    except (FatalError, BuildFailed, NotApplicable):
        raise
    except FAULTS as error:
        if len(items) == 1:
            return [failed(item_error_of(error))]
    half = len(items) // 2
    return isolated(work, items[:half], kind, failed) + isolated(work, items[half:], kind, failed)
