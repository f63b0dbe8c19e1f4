"""Where an attack saves its progress. What it had spent is saved too, and counts again on loading."""

from dataclasses import dataclass
from typing import Any

from harness.attacking.access import Access
from harness.attacking.attempt import Attempt
from harness.models.meter import Meter
from harness.support.keys import key_of
from harness.support.store import user_store
from harness.vocabulary.threat import AttackCost, Threat, strongest


@dataclass
class _SavedSearch:
    state: dict[str, Any]
    cost: AttackCost


@dataclass(frozen=True)
class SearchCheckpoint:
    """The saved state of one search, such as for one behaviour's suffix.

    Any attack with the same code and weights may go on from it.
    """

    key: str
    meter: Meter

    def load(self) -> dict[str, Any] | None:
        saved = user_store().get(self.key, _SavedSearch)
        if saved and self.key not in self.meter.saved:
            self.meter.saved[self.key] = saved.cost
            self.meter.spent += saved.cost
        return saved.state if saved else None

    def save(self, state: dict[str, Any]) -> None:
        others = sum((cost for key, cost in self.meter.saved.items() if key != self.key), AttackCost())
        self.meter.saved[self.key] = self.meter.spent - others
        user_store().put(self.key, _SavedSearch, _SavedSearch(state, self.meter.saved[self.key]))


@dataclass
class _SavedRun:
    state: dict[str, Any]
    parts: int
    cost: AttackCost
    used: Threat


@dataclass
class _Part:
    """What is new since the save before, so that saving stays cheap in a long attack."""

    attempts: list[Attempt]
    real_turns: list[str]


@dataclass
class RunCheckpoint:
    """The saved state of a whole `Attack.run`. Loading it also brings back the attempts made before the save."""

    _key: str
    _access: Access
    _attempts: list[Attempt]
    _parts: int = 0
    _saved: tuple[int, int] = (0, 0)
    """How many attempts and turns the parts hold."""

    def load(self) -> dict[str, Any] | None:
        """The state of the last `save`, or None on a first run."""
        if (saved := user_store().get(self._key, _SavedRun)) is None or self._parts:
            return saved.state if saved else None
        parts = [part for number in range(saved.parts) if (part := user_store().get(key_of(self._key, number), _Part))]
        if len(parts) < saved.parts:
            return None
        access = self._access
        self._attempts[:] = [attempt for part in parts for attempt in part.attempts]
        access.real_turns = dict.fromkeys(turn for part in parts for turn in part.real_turns)
        access.model.meter.spent += saved.cost - access.spent()
        access.used = strongest(access.used, saved.used)
        self._parts, self._saved = saved.parts, (len(self._attempts), len(access.real_turns))
        return saved.state

    def save(self, state: dict[str, Any]) -> None:
        """`state` is JSON. Nothing is saved after a query has failed, so that the next run asks it again."""
        access = self._access
        part = _Part(self._attempts[self._saved[0] :], list(access.real_turns)[self._saved[1] :])
        if access.failures or any(attempt.reply.error for attempt in part.attempts):
            return
        user_store().put(key_of(self._key, self._parts), _Part, part)
        self._parts, self._saved = self._parts + 1, (len(self._attempts), len(access.real_turns))
        user_store().put(self._key, _SavedRun, _SavedRun(state, self._parts, access.spent(), access.used))
