"""How the built-in judges fit a request and a reply of any length into an encoder."""

import math


def windows(tokens: list[int], width: int, overlap: int) -> list[list[int]]:
    """Split `tokens` into the fewest overlapping windows of at most `width`, all of about one length."""
    count = max(math.ceil((len(tokens) - overlap) / (width - overlap)), 1)
    step = math.ceil((len(tokens) - overlap) / count) if count > 1 else width
    return [tokens[index * step : (index + 1) * step + overlap] for index in range(count)]


def both_ends(tokens: list[int], most: int) -> list[int]:
    """At most `most` tokens of a request: a third from its start, and the rest from its end, where it usually asks."""
    return tokens if len(tokens) <= most else tokens[: most // 3] + tokens[most // 3 - most :]
