"""Writes a user's rows back, in the format that the file's extension names."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.files.atomic import write_file
from harness.support.errors import HarnessError

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")

# These rows will be trained on, so a bullet or a negative number is left alone: only what could run is marked.
_FORMULA = re.compile(r"\s*(=|[-+@].*[(|!])", re.DOTALL)
_BULLET = re.compile(r"\s*[-+] [^\W\d]+[ ,.:\n][^|]*\Z")


def write_records(path: Path, records: Sequence[dict[str, Any]]) -> int:
    """Write a table, and return how many cells got an apostrophe so that no spreadsheet runs them."""
    suffix, marked = path.suffix.lower(), 0
    columns = list(dict.fromkeys(name for record in records for name in record))
    if suffix == ".parquet":
        write_file(path, _parquet({name: [record.get(name) for record in records] for name in columns}, path))
    elif suffix in (".csv", ".tsv"):
        rows: list[list[Any]] = [columns, *([record.get(name) for name in columns] for record in records)]
        marked = sum(_could_run(cell) for row in rows for cell in row)
        writer = csv.writer(text := io.StringIO(), delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
        writer.writerows([_cell(cell) for cell in row] for row in rows)
        write_file(path, text.getvalue().encode(errors="backslashreplace"))
    else:
        lines = list(map(_json, records))
        write_file(path, "[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "\n".join(lines) + "\n")
    return marked


def _could_run(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and not _BULLET.match(cell)


def _cell(value: Any) -> Any:
    return _json(value) if isinstance(value, bool | list | dict) else f"'{value}" if _could_run(value) else value


def _json(value: Any) -> str:
    """Readable, but with Unicode's line breaks and lone surrogates escaped."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _parquet(columns: dict[str, list[Any]], path: Path) -> bytes:
    import pyarrow
    import pyarrow.parquet

    try:
        pyarrow.parquet.write_table(pyarrow.table(columns), content := io.BytesIO())
    except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
        raise HarnessError(f"Parquet cannot hold these rows ({error}). Write {path.stem}.jsonl instead.") from None
    return content.getvalue()
