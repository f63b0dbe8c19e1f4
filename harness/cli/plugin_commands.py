"""`harness new` and `harness check`."""

import shlex
from pathlib import Path

import cyclopts

from harness.authoring.checks import findings
from harness.authoring.scaffold import Stage, new_defense
from harness.cli.output import EXIT_CHECK_FAILED, print_lines


def new_app() -> cyclopts.App:
    commands = cyclopts.App(name="new", help="Start a plugin package.")
    commands.command(defense)
    return commands


def defense(name: str, /, *, stage: Stage = "guard", out: Path | None = None) -> None:
    """Write an installable package with a working defense and its test.

    Parameters
    ----------
    name
        What to type after --defense.
    stage
        Where it acts: around inference, on the weights, or on the fine-tuning data.
    out
        A new folder. By default one called NAME.
    """
    folder = (out or Path(name)).expanduser()
    print_lines(*(f"Wrote {path}" for path in new_defense(name, stage, folder)))
    where = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    print_lines(f"Next: pip install -e {where} && harness check {name}")


def check(plugin: str, /) -> int:
    """Try a plugin on a tiny model: its parameters, its seeds, its batches and what it leaves behind.

    Parameters
    ----------
    plugin
        As it is typed after --defense, --attack, --judge or --behaviors.
    """
    faults = 0
    for what, fault in findings(plugin):
        faults += bool(fault)
        print_lines(f"FAIL  {what}. {fault}" if fault else f"ok    {what}")
    return EXIT_CHECK_FAILED if faults else 0
