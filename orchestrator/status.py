"""Show a sweep, live or dead, from its files."""

import sys

from orchestrator import cli
from orchestrator.stopping import Stop


def main(stop: Stop) -> int:
    parser = cli.make_parser("status", __doc__)
    parser.add_argument("sweep", metavar="SWEEP", help="the sweep's folder or URI")
    parser.add_argument("--all", action="store_true", help="every row, however large the sweep")
    arguments = parser.parse_args()

    from orchestrator.reporting.terminal import (
        SHOWN_ROWS,
        closing_lines,
        make_console,
        progress_line,
        ranking_table,
    )
    from orchestrator.store.location import Location
    from orchestrator.store.locks import is_locked
    from orchestrator.store.parts import Part
    from orchestrator.store.record import LOG
    from orchestrator.store.sweep_folder import STREAMS, SUMMARY, TRIALS, DriverState

    out = Location.of(arguments.sweep)
    if not (out / SUMMARY).is_file() and (out / STREAMS).names():
        cli.say(f"{out} has not finished building its stream, and has no trials yet.")
        return 0
    results = Part.read(out)
    driver = (DriverState.read(out) or DriverState(token="")) if is_locked(out) else None
    if driver:
        cli.say(f"{out} is running.")
    elif all(part.complete for part in results):
        cli.say(f"{out} is complete.")
    else:
        cli.say(f"{out} is unfinished and not running. Repeat its command to resume it.")
    limit = None if arguments.all else SHOWN_ROWS
    for part in results:
        if part.trials or not part.complete:
            make_console(sys.stdout).print(ranking_table(part, driver, limit))
    cli.say("\n".join([progress_line(results, driver), *closing_lines(results)]))
    cli.say(f"Logs: {out / TRIALS / 'ID' / LOG}")
    return 0


if __name__ == "__main__":
    cli.execute(main)
