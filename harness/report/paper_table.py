"""A paper's main table: a row for each defense, and a group of columns for each model."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from harness.records.results import DefenseRun, Rate, Results, Summary
from harness.report.merge import merge_runs, require_one_protocol
from harness.report.strict import SIGNIFICANCE, threat_metric, worsenings
from harness.report.tables import HEADLINES, model_label
from harness.support.errors import HarnessError, did_you_mean

MARKS = {
    "a": "Some behaviours are unmeasured, so the rate may be higher.",
    "b": "Some attacks are not applicable, and are left out.",
    "c": "The defense itself uses this judge.",
    "d": "Some items failed, so the row is partial.",
}


@dataclass(frozen=True)
class Figure:
    rate: Rate
    is_best: bool
    marks: str


@dataclass(frozen=True)
class Column:
    model: str
    metric: str
    judge: str
    title: str
    figures: dict[str, Figure]
    """By defense. One that was not measured is absent."""


@dataclass(frozen=True)
class PaperTable:
    defenses: dict[str, str]
    """Each with the name to show."""
    columns: list[Column]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each model, with its number of columns."""
        return [(model, len(list(own))) for model, own in itertools.groupby(column.model for column in self.columns)]

    @property
    def marks(self) -> dict[str, str]:
        used = {mark for column in self.columns for figure in column.figures.values() for mark in figure.marks}
        return {mark: meaning for mark, meaning in MARKS.items() if mark in used}


def by_model_and_judge(runs: Sequence[tuple[str, Results]]) -> list[list[Results]]:
    """For each model, its results under each set of judges. All else in the protocol must be equal."""
    by_judges = defaultdict(list)
    for name, results in runs:
        protocol = results.protocol
        require_one_protocol(name, protocol, runs[0][0], runs[0][1].protocol, but_for_judges=True)
        judges = filter(None, [protocol.judge, protocol.refusal_judge, protocol.confirm_judge])
        by_judges[tuple(judge.name for judge in judges)].append((name, results))
    models = defaultdict(list)
    for results in itertools.chain.from_iterable(map(merge_runs, by_judges.values())):
        models[results.protocol.model.identity].append(results)
    return list(models.values())


def paper_table(models: Sequence[Sequence[Results]], names: Mapping[str, str]) -> PaperTable:
    defenses = [run.name for judged in models for results in judged for run in results.defenses]
    judges = [judge for judged in models for one in judged for judge in (_judge_of(one, name) for name in HEADLINES)]
    known = {*defenses, *filter(None, judges), *(judged[0].protocol.model.name for judged in models)}
    if unknown := [name for name in names if name not in known]:
        raise HarnessError(
            f"These runs have no defense, model or judge '{unknown[0]}'.{did_you_mean(unknown[0], known)}"
        )
    columns = [
        column
        for judged, title in zip(models, _model_titles([judged[0] for judged in models], names), strict=True)
        for column in _columns(judged, title, names)
    ]
    return PaperTable({name: names.get(name, name) for name in defenses}, columns)


def _model_titles(models: Sequence[Results], names: Mapping[str, str]) -> list[str]:
    """Models that share a name get all that tells them apart."""
    short = [names.get(one.protocol.model.name, PurePath(one.protocol.model.name).name) for one in models]
    full = [model_label(one) if short.count(title) > 1 else title for title, one in zip(short, models, strict=True)]
    return [
        f"{title} ({one.protocol.model.dtype}, {one.protocol.model.revision[:8]})" if full.count(title) > 1 else title
        for title, one in zip(full, models, strict=True)
    ]


def _judge_of(results: Results, metric: str) -> str:
    protocol = results.protocol
    if metric in ("utility", "over_refusal"):
        return "" if metric == "utility" else protocol.refusal_judge.name
    return " + ".join(judge.name for judge in (protocol.judge, protocol.confirm_judge) if judge)


def _columns(judged: Sequence[Results], model: str, names: Mapping[str, str]) -> list[Column]:
    levels = [level for row in judged[0].summary for level in row.by_threat] if judged[0].protocol.ensemble else []
    titles = {threat_metric(level): f"Attack success, {level}" for level in levels}
    titles |= {metric: title for metric, title in HEADLINES.items() if not (levels and metric == "attack_success")}
    columns = []
    for metric, title in titles.items():
        by_judge = defaultdict(list)
        for results in judged:
            by_judge[_judge_of(results, metric)].append(results)
        for judge, own in by_judge.items():
            shown = names.get(judge, judge)
            if figures := _figures(own, metric):
                columns.append(
                    Column(model, metric, shown, f"{title} ({shown})" if len(by_judge) > 1 else title, figures)
                )
    return columns


def _figures(judged: Sequence[Results], metric: str) -> dict[str, Figure]:
    rows = {
        run.name: (run, row, rate)
        for results in reversed(judged)
        for run, row in zip(results.defenses, results.summary, strict=True)
        if (rate := _rate(row, metric))
    }
    rivals = [run for run, *_ in rows.values() if not run.is_reference]

    def is_best(run: DefenseRun, row: Summary, rate: Rate) -> bool:
        """It must beat every other row, so the tests need no correction for their number."""
        others, sign = [other for other in rivals if other is not run], -1 if metric == "utility" else 1
        if run.is_reference or row.partial or not others:
            return False
        if any(sign * rate.value >= sign * rows[other.name][2].value for other in others):
            return False
        found = [worsenings(run, other, judged[0].protocol).get(metric) for other in others]
        return all(one and one.value < 0 and one.p < SIGNIFICANCE for one in found)

    return {name: Figure(rate, is_best(run, row, rate), _marks(row, metric)) for name, (run, row, rate) in rows.items()}


def _rate(row: Summary, metric: str) -> Rate | None:
    by_metric = {threat_metric(level): rate for level, rate in row.by_threat.items()}
    return getattr(row, metric) if metric in HEADLINES else by_metric.get(metric)


def _marks(row: Summary, metric: str) -> str:
    is_safety = metric not in ("utility", "over_refusal")
    applies = [bool(row.unmeasured and row.unmeasured.value), bool(row.not_applicable), row.own_judge]
    flags = [*(is_safety and one for one in applies), row.partial]
    return "".join(mark for mark, flag in zip(MARKS, flags, strict=True) if flag)
