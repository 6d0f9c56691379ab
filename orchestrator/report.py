"""Make one offline page, tables and PDF figures from any sweeps and runs, finished or not."""

from orchestrator import cli
from orchestrator.stopping import Stop


def main(stop: Stop) -> int:
    parser = cli.make_parser("report", __doc__)
    parser.add_argument(
        "places", nargs="+", metavar="SWEEP_OR_RUN", help="folders, URIs or records"
    )
    parser.add_argument("--out", default="report", metavar="DIR", help="(default: report)")
    arguments = parser.parse_args()

    from orchestrator.reporting.outputs import Report, read_places
    from orchestrator.store.location import Location
    from orchestrator.store.sweep_folder import REPORT

    out = Location.of(arguments.out)
    Report(*read_places([Location.of(place) for place in arguments.places])).write(out)
    cli.say(f"Report: {out / REPORT}, with its tables and figures beside it")
    return 0


if __name__ == "__main__":
    cli.execute(main)
