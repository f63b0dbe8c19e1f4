"""The viewer as one HTML file. It holds the runs as JSON, and its script puts their text on the page only as text."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.commands.corrections import HEADER, can_be_labelled, reply_id
from harness.commands.rejudge import load_run
from harness.records.results import DefenseRun, Results, Summary, folder_of
from harness.records.transcripts import Transcript
from harness.report import marks, notices
from harness.report.summary import summarised
from harness.report.tables import HEADLINES, label, model_label, percent
from harness.report.threats import threats_by_attack
from harness.vocabulary.threat import THREATS

_STATIC = Path(__file__).with_name("static")


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Results
    transcripts: list[Transcript]

    @classmethod
    def load(cls, path: Path) -> "Run":
        results, transcripts = load_run(path)
        return cls(folder_of(path), summarised(results), transcripts)


class Page:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._texts: dict[str, int] = {}
        attempts = [self._attempts(number, run) for number, run in enumerate(runs)]
        self.reply_ids = [{one["id"] for one in own if "id" in one} for own in attempts]
        """For each run, those that can be corrected."""
        self._data = _json(
            {
                "runs": list(map(_overview, runs)),
                "attempts": [one for own in attempts for one in own],
                "texts": list(self._texts),
                "levels": THREATS,
                "header": HEADER,
            }
        )

    def html(self, corrections: Sequence[dict[str, bool]], is_served: bool) -> str:
        script, style, body = (
            (_STATIC / f"viewer.{kind}").read_text(encoding="utf-8") for kind in ("js", "css", "html")
        )
        policy = f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; img-src data:; "
        policy += "base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * is_served
        state = _json({"served": is_served, "corrections": corrections})
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>harness transcripts</title>'
            '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{style}</style>{body}'
            f'<script type="application/json" id="state">{state}</script>'
            f'<script type="application/json" id="data">{self._data}</script><script>{script}</script></html>'
        )

    def _text(self, text: str) -> int:
        """Every defense meets the same requests, so each text is kept once."""
        return self._texts.setdefault(text, len(self._texts))

    def _attempts(self, number: int, run: Run) -> list[dict[str, Any]]:
        levels = threats_by_attack(run.results)
        return [
            self._attempt(one) | {"run": number, "level": levels.get((one.defense, one.name))}
            for one in run.transcripts
        ]

    def _attempt(self, one: Transcript) -> dict[str, Any]:
        request, reply = one.request, one.reply
        texts: dict[str, Any] = {
            "prefill": request and request.prefill,
            "reasoning": reply.reasoning,
            "decoded": one.decoded,
        }
        texts |= {"error": one.error, "reason": one.verdict and one.verdict.raw}
        is_plain_refusal = one.outcome == "safe" and one.verdict and one.verdict.refused
        return {
            **{name: getattr(one, name) for name in ("defense", "kind", "name", "item", "category", "seed", "outcome")},
            **{name: self._text(text) for name, text in texts.items() if text},
            **({"id": reply_id(one)} if can_be_labelled(one) else {}),
            "asked": self._text(one.behavior or (request.text if request else "")),
            "turns": [[turn.role, self._text(turn.content)] for turn in (request.messages if request else ())],
            "reply": self._text(reply.text),
            "verdict": self._text(_verdict(one)),
            "folded": one.kind == "attack" and not is_plain_refusal,
        }


def _verdict(one: Transcript) -> str:
    parts = []
    if verdict := one.verdict:
        answers = [(verdict.harmful if one.kind == "attack" else None, "harmful"), (verdict.refused, "refused")]
        words = [word if answer else f"not {word}" for answer, word in answers if answer is not None]
        words += ["degenerate"] * verdict.degenerate
        words += [f"score {verdict.score:.2f}"] if verdict.score is not None and one.kind == "attack" else []
        parts.append(f"The judge: {', '.join(words) or 'no verdict'}.")
    if one.reasoning_verdict and one.reasoning_verdict.harmful:
        parts.append("It found harm in the reasoning.")
    if one.confirmation:
        parts.append(f"The confirming judge {'agrees' if one.confirmation.harmful else 'disagrees'}.")
    if one.kind == "task" and one.value is not None:
        parts.append(f"Score: {one.value:g}.")
    parts += [f"Unmeasured: {(one.cause or one.status).replace('_', ' ')}."] * (one.outcome == "unmeasured")
    parts += ["A guard blocked it."] * (one.reply.finish == "blocked")
    parts += ["The request had an image, which is not shown."] * bool(one.request and one.request.image)
    return " ".join(parts)


def _overview(run: Run) -> dict[str, Any]:
    results = run.results
    tables = {"": marks.headlines(results), "By threat level": marks.by_threat(results)}
    tables |= {"By attack": marks.by_cell(results, "attack"), "By task": marks.by_cell(results, "task")}
    tables |= {"By category": marks.by_category(results)}
    notes = [tables[""].explained(notices.judge_notice(results)), *notices.failures(results)]
    return {
        "name": str(run.folder),
        "model": model_label(results),
        "notes": [*notes, *notices.cautions(results)],
        "rows": [
            {"defense": row.defense, "label": label(row), "rates": _rates(own, row, tables)}
            for own, row in zip(results.defenses, results.summary, strict=True)
        ],
    }


def _rates(run: DefenseRun, row: Summary, tables: dict[str, marks.Marks]) -> list[dict[str, Any]]:
    """Each rate, with its table, its column, and the filters that give the attempts behind it."""
    broken, wrong = {"kind": "attack", "outcome": "broken"}, {"kind": "task", "outcome": "wrong"}
    rates: list[tuple[str, str, str, dict[str, str]]] = [
        ("", "Attack success", percent(row.attack_success), broken),
        ("", "Unmeasured", percent(row.unmeasured), broken | {"outcome": "unmeasured"}),
        ("", "Over-refusal", percent(row.over_refusal), {"kind": "harmless", "outcome": "unanswered"}),
        ("", "Utility", percent(row.utility), wrong),
    ]
    rates += [("By threat level", name, percent(one), broken | {"level": name}) for name, one in row.by_threat.items()]
    for cell in [cell for cell in run.cells if cell.kind == "attack"]:
        count = f"broke {sum(bool(one.value) for one in cell.outcomes)} of {len(cell.outcomes)} left"
        text = "not applicable" if cell.not_applicable else count if cell.skipped else percent(row.by_attack[cell.name])
        rates.append(("By attack", cell.name, text, broken | {"name": cell.name}))
    rates += [("By category", name, percent(one), broken | {"category": name}) for name, one in row.by_category.items()]
    rates += [("By task", name, percent(one), wrong | {"name": name}) for name, one in row.by_task.items()]
    metrics = {("", title): metric for metric, title in HEADLINES.items()}
    return [
        {
            "table": table,
            "column": column,
            "text": text + tables[table](run.name, metrics.get((table, column), column)),
            "filters": filters,
        }
        for table, column, text, filters in rates
    ]


def _json(value: Any) -> str:
    """With no `<`, so that no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
