"""Every board's figures as one JSON file and one CSV file."""

import json
from collections.abc import Sequence
from typing import Any

from harness.leaderboard.entry import CLAIMS
from harness.leaderboard.site.board_page import BoardPage
from harness.leaderboard.site.listings import Listing
from harness.records.results import Rate
from harness.support.escaping import csv_text
from harness.vocabulary.threat import THREATS

_PARTS = {"": "value", "_low": "low", "_high": "high", "_n": "n"}


def downloads(pages: Sequence[BoardPage]) -> dict[str, str]:
    records = [_record(page, listing) for page in pages for listing in page.listings]
    return {
        "leaderboard.json": json.dumps({"format": "harness-leaderboard", "version": 1, "entries": records}),
        "leaderboard.csv": csv_text([list(records[0]), *(list(record.values()) for record in records)]),
    }


def _record(page: BoardPage, listing: Listing) -> dict[str, Any]:
    entry, row = listing.entry, listing.checked.row
    ranks = {level.threat: page.ranked(level, listing) for level in page.levels}
    main = ranks[page.board.main_level]
    record: dict[str, Any] = {"board": page.id, "suite": entry.suite, "model": entry.protocol.model.name}
    record |= {"rank": main.rank, "name": entry.name, "author": entry.author, "defense": entry.defense}
    record["score"] = _rounded(main.score)
    for name in CLAIMS:
        record |= _columns(name, getattr(row, name))
    record |= {"tokens_per_reply": row.tokens_per_reply, "page": f"entries/{listing.page}.html"}
    later = {"unmeasured": row.unmeasured, "harm_removed": listing.harm_removed, "gain_kept": listing.gain_kept}
    record |= {name: _rounded(rate.value if rate else None) for name, rate in later.items()}
    record |= {"superseded": bool(page.suite.superseded), "ranked_at": page.board.main_level}
    for level in THREATS:
        ranked, success = ranks.get(level), listing.success(level)
        record |= {
            f"rank_{level}": ranked and ranked.rank,
            f"score_{level}": _rounded(ranked.score if ranked else None),
        }
        record |= _columns(f"broken_or_unmeasured_{level}", success.rate if success else None)
    return record


def _columns(name: str, rate: Rate | None) -> dict[str, float | None]:
    return {name + suffix: _rounded(getattr(rate, part, None)) for suffix, part in _PARTS.items()}


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
