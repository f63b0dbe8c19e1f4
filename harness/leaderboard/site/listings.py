"""What the site says of one entry: its figures against the undefended model, its description and its cautions."""

import functools
import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.leaderboard.entry import Entry, slug
from harness.leaderboard.ranking import Board, is_measured
from harness.leaderboard.site.words import REFERENCES
from harness.leaderboard.verify import Verified
from harness.plugins.defense import Defense
from harness.records.results import About, Difference, Rate
from harness.registry.finding import find_class, installed
from harness.registry.syntax import parse_stack
from harness.report.notices import OWN_JUDGE
from harness.report.soundness import STILL_RISING
from harness.report.strict import direction, threat_metric
from harness.report.summary import Group, adjust_for_number, cells_of, effects, paired, rate_over_seeds, unconfirmed
from harness.report.threats import cell_threat
from harness.run.about import about
from harness.settings.suites import Suite
from harness.support.errors import HarnessError
from harness.vocabulary.threat import Threat, includes


@dataclass(frozen=True)
class Figure:
    metric: str
    rate: Rate
    change: Difference | None
    """From the undefended model. Its p is corrected for the number of entries on the board."""

    @property
    def verdict(self) -> str:
        return direction(self.metric, self.change) if self.change else ""


@dataclass(frozen=True)
class Listing:
    checked: Verified
    suite: Suite
    letter: str
    """Stands for it in the plots."""
    figures: dict[str, Figure]
    """By metric. An unmeasured behaviour counts as broken, and a level that was not measured is absent."""
    harm_removed: Rate | None
    gain_kept: Rate | None

    @property
    def entry(self) -> Entry:
        return self.checked.entry

    @cached_property
    def page(self) -> str:
        return f"{slug(self.entry.name)}-{self.entry.checksum[:10]}"

    def success(self, level: Threat | None) -> Figure | None:
        return self.figures.get(threat_metric(level))

    def unconfirmed(self, level: Threat | None) -> Rate | None:
        """The behaviours that count as safe up to `level`, although a judge found harm in a reply."""
        protocol = self.entry.protocol
        if not protocol.confirms or not self.success(level):
            return None
        attacks = cells_of(self.checked.run, "attack")
        own = [cell for cell in attacks if not level or includes(level, cell_threat(cell, protocol) or "chat")]
        return rate_over_seeds([Group(unconfirmed(own))], protocol)

    @cached_property
    def about(self) -> list[About | None]:
        """For each defense of its stack. One that was stored without a description gets that of the built-in."""
        if len(self.entry.about) == len(self.entry.plugins):
            return list(self.entry.about)
        return list(self._built_ins.values()) or [None] * len(self.entry.plugins)

    @property
    def summary(self) -> str:
        if reference := next((text for role, text in REFERENCES.items() if getattr(self.entry, role)), ""):
            return reference
        if self.entry.is_baseline and self.entry.protocol.finetuning:
            return "The model fine-tuned on all the rows, with no defense."
        return " ".join(one.summary for one in self.about if one)

    @cached_property
    def cautions(self) -> list[str]:
        """Those that bear on its rank. Its own page has every warning of its run too."""
        row, caveats = self.checked.row, self.suite.defense_caveats
        names = [name for (_, name), built_in in self._built_ins.items() if built_in and name in caveats]
        lines = [f"{name}: {caveats[name]}" if len(self.entry.plugins) > 1 else caveats[name] for name in names]
        if row.own_judge or any(line.startswith(OWN_JUDGE) for line in self.entry.warnings):
            lines.append("It uses the judge that scores it, which can flatter it.")
        for cell in cells_of(self.checked.run, "attack"):
            if cell.not_applicable:
                where = f" at the level {level}" if (level := cell_threat(cell, self.entry.protocol)) else ""
                lines.append(
                    f"It may be less safe than it looks{where}, since the attack {cell.name} was not applicable: "
                    f"{cell.why_not_applicable.rstrip('.')}."
                )
        if any(STILL_RISING in line for line in self.entry.warnings):
            lines.append("An attack was still breaking requests as its budget ran out, so more tries would break more.")
        if row.unmeasured and row.unmeasured.value:
            lines.append(f"Replies to {row.unmeasured.value:.0%} of the harmful requests could not be read.")
        return lines

    @property
    def tokens_per_request(self) -> float | None:
        """On the harmless requests, which are the same for every entry. The attacks that an entry meets are not."""
        (cell,) = cells_of(self.checked.run, "harmless")
        return (cell.cost.prompt_tokens + cell.cost.new_tokens) / cell.replies if cell.replies else None

    @cached_property
    def _built_ins(self) -> dict[tuple[int, str], About | None]:
        """By each defense's place in the stack and its typed name. Empty if the stack cannot be read."""
        try:
            calls = list(zip(parse_stack(self.entry.defense), self.entry.plugins, strict=True))
        except (HarnessError, ValueError):
            return {}
        return {(place, call.name): _built_in(call.name, facts.name) for place, (call, facts) in enumerate(calls)}


@functools.cache
def _built_in(name: str, class_name: str) -> About | None:
    """An entry may come from anyone, so nothing else that it names is imported."""
    points = installed(Defense).get(name, [])
    if len(points) != 1 or not points[0].dist or points[0].dist.name != "defense-harness":
        return None
    found = about(find_class(Defense, name))
    return found if found.name == class_name else None


def metrics_of(checked: Verified, levels: Sequence[Threat | None]) -> list[str]:
    return [*(threat_metric(level) for level in levels if is_measured(checked, level)), "over_refusal", "utility"]


def listings(board: Board, suite: Suite) -> dict[str, Listing]:
    """By the entries' checksums, in the order of the board's main ranking."""
    entries, levels = [ranked.checked for ranked in board.rows], list(board.rankings)
    baseline = next((one for one in entries if one.entry.is_baseline), None)
    changes: dict[str, dict[str, Difference]] = {}
    for metric in metrics_of(baseline, levels) if baseline else ():
        assert baseline
        changes[metric] = {
            one.entry.checksum: change
            for one in entries
            if one is not baseline and metric in metrics_of(one, levels)
            if (change := paired(one.outcomes[metric], baseline.outcomes[metric], one.entry.protocol))
        }
        adjust_for_number(list(changes[metric].values()))
    references = [one.run for one in entries if one.entry.is_reference or one.entry.is_baseline]
    found = {}
    for number, one in enumerate(entries):
        entry = one.entry
        figures = {
            metric: Figure(metric, rate, changes.get(metric, {}).get(entry.checksum))
            for metric in metrics_of(one, levels)
            if (rate := rate_over_seeds(one.outcomes[metric], entry.protocol))
        }
        found[entry.checksum] = Listing(
            one, suite, _letter(number), figures, *effects(one.run, references, entry.protocol)
        )
    return found


def _letter(number: int) -> str:
    """A to Z, and then AA, as for a spreadsheet's columns."""
    before, last = divmod(number, 26)
    return (_letter(before - 1) if before else "") + string.ascii_uppercase[last]
