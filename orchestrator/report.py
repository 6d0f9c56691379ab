"""Make one offline page, tables and PDF figures from any sweeps and runs, finished or not."""

from orchestrator import cli
from orchestrator.stopping import Stop


def main(stop: Stop) -> int:
    parser = cli.make_parser("report", __doc__)
    parser.add_argument(
        "places", nargs="+", metavar="SWEEP_OR_RUN", help="folders, URIs or records"
    )
    parser.add_argument("--out", default="report", metavar="DIR", help="(default: report)")
    table = parser.add_argument_group("the paper's table")
    table.add_argument(
        "--metrics", default="", metavar="A,B", help="such as final,tail (default: what fits)"
    )
    table.add_argument(
        "--columns",
        default="",
        metavar="A,B",
        help="conditions or settings, outermost first (default: the conditions that vary)",
    )
    table.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only runs with this condition or setting; may be repeated",
    )
    table.add_argument("--published", action="store_true", help="add the papers' own figures")
    table.add_argument(
        "--spread",
        default="interval",
        metavar="KIND",
        help="after ±: interval (default) or deviation",
    )
    table.add_argument("--label", default="tab:results", help="in LaTeX (default: %(default)s)")
    arguments = vars(parser.parse_args())
    places, out = arguments.pop("places"), arguments.pop("out")
    if bad := [one for one in arguments["where"] if "=" not in one]:
        parser.error(f"--where expects NAME=VALUE, not {bad[0]!r}")
    arguments["where"] = dict(one.split("=", 1) for one in arguments["where"])

    from orchestrator.reporting.outputs import Report, read_places
    from orchestrator.reporting.paper import TableOptions
    from orchestrator.store.location import Location
    from orchestrator.store.sweep_folder import REPORT

    options, out = TableOptions(**arguments), Location.of(out)
    notes = Report(*read_places([Location.of(place) for place in places]), options).write(out)
    cli.say("\n".join([*notes, f"Report: {out / REPORT}, with table.tex and figures beside it"]))
    return 0


if __name__ == "__main__":
    cli.execute(main)
