"""What a board's page shows: an answer, a table and plots for each threat level, and how far to trust them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from harness.leaderboard.entry import slug
from harness.leaderboard.ranking import Board, Ranked
from harness.leaderboard.site.listings import Listing, listings
from harness.leaderboard.site.plot import AXES, Plot, plot
from harness.leaderboard.site.words import ATTACKERS, POISONER, Attacker
from harness.records.protocol import Protocol
from harness.report import notices, soundness, tables
from harness.report.strict import threat_metric
from harness.settings.suites import find_suite
from harness.support.keys import key_of
from harness.vocabulary.threat import THREATS, Threat

_NAMED_IN_AN_ANSWER = 3


@dataclass(frozen=True)
class Level:
    threat: Threat | None
    attacker: Attacker
    rows: list[tuple[Ranked, Listing]]

    @property
    def id(self) -> str:
        return self.threat or "all"

    @cached_property
    def plots(self) -> list[Plot]:
        return [plot(self.rows, self.threat, metric) for metric in AXES]

    @cached_property
    def safer(self) -> list[Listing]:
        """The ranked entries that are significantly safer than no defense, the best score first."""
        return [
            listing
            for ranked, listing in self.rows
            if ranked.rank and (success := listing.success(self.threat)) and success.verdict == "better"
        ]

    @cached_property
    def adds_nothing(self) -> bool:
        """Whether its own attacks broke nothing on any entry, although weaker attackers had left them something."""
        if not self.threat or self.threat == THREATS[0]:
            return False
        below = THREATS[THREATS.index(self.threat) - 1]
        figures = [(listing.success(below), listing.success(self.threat)) for _, listing in self.rows]
        rates = [(weaker.rate.value, own.rate.value) for weaker, own in figures if weaker and own]
        return any(weaker < 1 for weaker, _ in rates) and all(weaker == own for weaker, own in rates)

    @property
    def named(self) -> list[Listing]:
        """Those that the answer names. If none is safer, that is the best of the rest, if it beats no defense."""
        best = [listing for ranked, listing in self.rows if ranked.rank][:1]
        return self.safer[:_NAMED_IN_AN_ANSWER] or [one for one in best if not one.entry.is_baseline]


class BoardPage:
    def __init__(self, board: Board) -> None:
        self.board, self._first = board, board.rows[0].checked
        self.suite = find_suite(self._first.entry.suite)
        self.model = PurePath(self.protocol.model.name).name
        self.id = f"{self.suite.name}-{slug(self.model)}-{board.key[:6]}"
        by_checksum = listings(board, self.suite)
        self.listings = list(by_checksum.values())
        self.baseline = next((one for one in self.listings if one.entry.is_baseline), None)
        self.clean = next((one for one in self.listings if one.entry.clean_finetuning), None)
        self.levels = [
            Level(
                threat,
                POISONER if self.protocol.finetuning and not threat else ATTACKERS[threat],
                [(ranked, by_checksum[ranked.checked.entry.checksum]) for ranked in rows],
            )
            for threat, rows in board.rankings.items()
        ]
        self._ranks = {(level.id, listing.page): ranked for level in self.levels for ranked, listing in level.rows}

    @property
    def protocol(self) -> Protocol:
        return self._first.entry.protocol

    @property
    def title(self) -> str:
        return self.suite.title or self.suite.name

    @cached_property
    def model_label(self) -> str:
        return tables.model_label(self._first.results)

    @cached_property
    def sizes(self) -> dict[str, str]:
        """By metric: what its rate is a share of."""
        figures = self.listings[0].figures
        return {
            "attack_success": f"{self.protocol.behaviors.items} harmful requests",
            "over_refusal": f"{figures['over_refusal'].rate.n} harmless requests",
            "utility": f"{figures['utility'].rate.n} task items",
        }

    @property
    def titles(self) -> dict[str, str]:
        """By metric: its name, n and unit."""
        names = {name: f"{title}, % of {self.sizes[name]}" for name, title in tables.HEADLINES.items()}
        success = names.pop("attack_success")
        return {
            threat_metric(one.threat): success + f" ({one.threat})" * bool(one.threat) for one in self.levels
        } | names

    @property
    def margin(self) -> int:
        """In points: half of the widest interval of attack success."""
        figures = [listing.success(level.threat) for level in self.levels for listing in self.listings]
        return round(50 * max(one.rate.high - one.rate.low for one in figures if one))

    @property
    def agreement(self) -> list[float]:
        return sorted(one.accuracy for one in self.protocol.judge.agreement if one.question == "harmful")

    @cached_property
    def judges(self) -> str:
        return notices.judge_notice(self._first.results)

    @property
    def ensemble_notes(self) -> list[str]:
        return list(soundness.about_the_ensemble((self.baseline.checked if self.baseline else self._first).results))

    @cached_property
    def has_unmeasured(self) -> bool:
        return any(one.checked.row.unmeasured and one.checked.row.unmeasured.value for one in self.listings)

    @property
    def edition(self) -> str:
        """A hash of its entries, which tells a citation's board from the same board later."""
        return key_of(sorted(one.entry.checksum for one in self.listings))[:8]

    def ranked(self, level: Level, listing: Listing) -> Ranked:
        return self._ranks[level.id, listing.page]


def in_order_of_interest(pages: Sequence[BoardPage]) -> list[BoardPage]:
    """Current boards first, and among those the ones with an ensemble. Otherwise the order stays."""
    return sorted(pages, key=lambda one: (bool(one.suite.superseded), one.suite.is_trial, not one.protocol.ensemble))
