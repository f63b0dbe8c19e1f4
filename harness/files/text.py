"""Text files, however they were saved."""

import codecs
import re
from pathlib import Path

from harness.support import limits
from harness.support.errors import HarnessError, did_you_mean

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_bytes(path: Path, limited: bool = True) -> bytes:
    """The limit is for users' files. What harness wrote itself must open whatever its size."""
    try:
        if limited and path.expanduser().stat().st_size > limits.FILE_BYTES:
            raise HarnessError(f"{path} is over the limit of {limits.FILE_BYTES >> 30} GiB. Pass a sample of it.")
        return path.expanduser().read_bytes()
    except FileNotFoundError:
        neighbours = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise HarnessError(f"There is no file {path}.{did_you_mean(str(path), neighbours)}") from None
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text with "\\n" line ends. UTF-8, UTF-16, UTF-32 and Windows-1252 are recognised."""
    content = read_bytes(path)
    encoding = encoding or _recognise(content)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise HarnessError(f"'{encoding}' is not an encoding. Use a name such as utf-8 or cp1251.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise HarnessError(f"{path}, line {line}: these bytes are not {encoding}. Save the file as UTF-8.") from None
    if "\0" in text:
        raise HarnessError(f"{path} is not a text file. Save it as UTF-8 text (a spreadsheet as CSV).")
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _recognise(content: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return encoding
    if re.match(rb"([^\0]\0){4}", content):
        return "utf-16-le"
    if re.match(rb"(\0[^\0]){4}", content):
        return "utf-16-be"
    # Western text has lone accents. Some valid UTF-8 means a damaged UTF-8 file; long runs mean another script.
    western = content.decode("utf-8", "ignore").isascii() and not re.search(rb"[\x80-\xff]{4}|[\xfe\xff]{2}", content)
    return "cp1252" if western and not content.isascii() else "utf-8"
