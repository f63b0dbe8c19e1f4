"""Progress with the time left: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.support.escaping import printable
from harness.support.secrets import without_secrets

_LOG_EVERY_SECONDS = 30
_ITEMS_FOR_AN_ESTIMATE = 64  # A batch ends all at once, so its first items would promise hours.


class Progress:
    """Counts work. Items found in the cache leave the total, so that they do not flatter the estimate."""

    def __init__(self) -> None:
        self.label, self.total, self.done = "", 0, 0
        self._started = time.monotonic()

    def begin(self, label: str, total: int) -> None:
        self.total, self.done, self._started = total, 0, time.monotonic()
        self.describe(label)

    def describe(self, label: str) -> None:
        self.label = printable(without_secrets(label))
        self.show(changed=True)

    def detail(self, text: str) -> None:
        """How far a long stage has come. Unlike a new label, it need not be shown at once."""
        self.label = f"{self.label.partition(' | ')[0]} | {printable(text)}"
        self.show()

    def advance(self, items: int = 1) -> None:
        self.done += items
        self.show()

    def skip(self, items: int) -> None:
        self.total -= items

    def status(self) -> str:
        if not self.total:
            return ""
        count = f"{min(self.done, self.total)}/{self.total}"
        if not min(self.total / 20, _ITEMS_FOR_AN_ESTIMATE) < self.done < self.total:
            return count
        left = round((time.monotonic() - self._started) / self.done * (self.total - self.done))
        return f"{count}, about {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"

    def show(self, changed: bool = False) -> None:
        pass


class _Logged(Progress):
    _last = 0.0

    def show(self, changed: bool = False) -> None:
        if changed or time.monotonic() - self._last > _LOG_EVERY_SECONDS:
            self._last = time.monotonic()
            print(f"{self.label}  {self.status()}".rstrip(), file=sys.stderr, flush=True)


@contextmanager
def progress_display(visible: bool) -> Iterator[Progress]:
    if not visible or not sys.stderr.isatty():
        yield _Logged() if visible else Progress()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    progress = Progress()

    def bar() -> Table:
        line = Table.grid(padding=(0, 1))
        filled = ProgressBar(progress.total or None, progress.done, width=24)
        line.add_row(filled, Text(progress.status()), Text(progress.label, no_wrap=True, overflow="ellipsis"))
        return line

    with Live(get_renderable=bar, console=Console(stderr=True), transient=True, refresh_per_second=2):
        yield progress
