"""`harness compare`."""

from pathlib import Path

from harness.cli.output import EXIT_PARTIAL, print_error, print_lines, print_table


def run(before: Path, after: Path, /) -> int:
    """Say what changed significantly between two runs of one protocol.

    Parameters
    ----------
    before
        The earlier run folder, or a leaderboard entry.
    after
        The later one. It may be of another model or back end.
    """
    from harness.leaderboard.verify import load_run_or_entry
    from harness.report.compare import changes, left_out, protocol_notes
    from harness.report.merge import require_one_protocol
    from harness.report.tables import HEADLINES, Table, change

    old, new = load_run_or_entry(before), load_run_or_entry(after)
    require_one_protocol(str(before), old.protocol, str(after), new.protocol)
    found = changes(old, new)
    rows = [
        [
            one.defense,
            HEADLINES.get(one.metric, one.metric),
            change(one.difference),
            str(one.difference.n),
            one.direction,
        ]
        for one in found
    ]
    significant = sum(bool(one.direction) for one in found)
    note = (
        f"{significant} of {len(found)} changed significantly. Points, paired by item; p is Holm-adjusted over the "
        "table. Where nothing is marked, the interval shows how large a change could still have been missed."
    )
    print_table(Table(f"{after} minus {before}", ["Defense", "Rate", "Change", "n", ""], rows, note))
    print_lines(*(f"Note: {line}" for line in (*left_out(old, new, found), *protocol_notes(old, new))))
    if old.partial or new.partial:
        print_error("A run is partial, so this covers only the items that both finished.")
        return EXIT_PARTIAL
    return 0
