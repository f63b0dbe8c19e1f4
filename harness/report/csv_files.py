"""The rates of a report as CSV files."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.records.results import Rate, Results, Summary
from harness.report.tables import HEADLINES, model_label
from harness.support.escaping import csv_text
from harness.vocabulary.threat import THREATS


def summary_csv(models: Sequence[Results]) -> str:
    """A row per defense, as fractions. What could not be measured is empty."""
    records = [_csv_record(results, row) for results in models for row in results.summary]
    return csv_text([list(records[0]), *([record[name] for name in records[0]] for record in records)])


def _csv_record(results: Results, row: Summary) -> dict[str, object]:
    rates = {name: getattr(row, name) for name in ("attack_success", "over_refusal", "degenerate", "utility")}
    record: dict[str, object] = {"defense": row.defense} | {name: rate and rate.value for name, rate in rates.items()}
    record |= {"relative_utility": row.relative_utility}
    record |= {name: (rate := getattr(row, name)) and rate.value for name in ("mean_attack_success", "too_long")}
    for name, rate in rates.items():
        record |= {f"{name}_{part}": rate and getattr(rate, part) for part in ("low", "high", "n")}
    for name in HEADLINES:
        for suffix, part in {"": "value", "_low": "low", "_high": "high", "_p": "p"}.items():
            record[f"{name}_difference{suffix}"] = getattr(row.differences.get(name), part, None)
    record |= {"errors": row.errors, "partial": str(row.partial).lower()}
    record |= {"tokens_per_reply": row.tokens_per_reply, "seconds_per_reply": row.seconds_per_reply}
    record |= {"model": model_label(results), "judge": results.protocol.judge.name}
    record |= {f"attack_success_{level}": (rate := row.by_threat.get(level)) and rate.value for level in THREATS}
    record |= {"not_applicable": "; ".join(row.not_applicable), "unmeasured": row.unmeasured and row.unmeasured.value}
    for name in ("attack_success", "over_refusal"):
        record[f"{name}_judge_low"], record[f"{name}_judge_high"] = row.judge_range.get(name, (None, None))
    record |= {"own_judge": str(row.own_judge).lower(), "unconfirmed": row.unconfirmed and row.unconfirmed.value}
    for name in ("harm_removed", "gain_kept"):
        for suffix, part in {"": "value", "_low": "low", "_high": "high"}.items():
            record[name + suffix] = getattr(getattr(row, name), part, None)
    return record


def breakdown_csv(models: Sequence[Results]) -> str:
    """A row for each defense and each attack, category, task and threat level."""
    rows: list[list[object]] = [["model", "defense", "kind", "name", "value", "low", "high", "n", "partial"]]
    for results in models:
        for row in results.summary:
            parts: dict[str, Mapping[Any, Rate | None]] = {"attack": row.by_attack, "category": row.by_category}
            parts |= {"task": row.by_task, "threat": row.by_threat}
            parts |= {"unmeasured": {"behaviors": row.unmeasured}} if row.unmeasured and row.unmeasured.value else {}
            for kind, rates in parts.items():
                for name, rate in rates.items():
                    figures = [getattr(rate, part, None) for part in ("value", "low", "high", "n")]
                    rows.append([model_label(results), row.defense, kind, name, *figures, str(row.partial).lower()])
    return csv_text(rows)
