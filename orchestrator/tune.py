"""Run a sweep: rank trials on validation, then score the winner on test. Repeat it to resume."""

import argparse
from fractions import Fraction

from orchestrator import cli
from orchestrator.cluster.environment import prepare_environment
from orchestrator.stopping import Stop


def fraction(text: str) -> float | str:
    try:
        return text if text == "auto" else float(Fraction(text))
    except ZeroDivisionError:
        raise ValueError from None


def parse_arguments() -> argparse.Namespace:
    parser = cli.make_parser("tune", __doc__)
    add = parser.add_argument
    add("--space", required=True, metavar="FILE", help="a space file, or a shipped one such as tae")
    add(
        "--data",
        metavar="SOURCE",
        help="in place of the space's: digits, cifar10, cifar100, a path or a stream",
    )
    cli.add_cutting_options(parser, ratio="the space's", tasks="the space's")
    add("--out", metavar="DIR_OR_URI", help="default: runs/<space>-<data>[-quick]")
    add("--quick", action="store_true", help="a few short trials on a shrunk stream")
    add("--dry-run", action="store_true", help="print the stream, trials, resources and steps")
    add("--samples", type=int, metavar="N", help="draws from the space; raise it to add trials")
    add("--address", help="join this Ray cluster (auto or HOST:PORT) instead of starting one")
    add("--gpus-per-trial", type=fraction, metavar="F", help="0 to 1, such as 0.25 or 1/3, or auto")
    add("--cpus-per-trial", type=int, metavar="N", help="cores, and threads, of a trial")
    add("--max-concurrent", type=int, metavar="N", help="trials at a time (default: all that fit)")
    cli.add_training_options(parser)
    cli.add_source_options(parser)
    return parser.parse_args()


def main(stop: Stop) -> int:
    arguments = parse_arguments()
    address = prepare_environment(arguments.address)

    from orchestrator.sweep.display import Display
    from orchestrator.sweep.driver import dry_run, run_sweep
    from orchestrator.sweep.request import make_request

    request = make_request(arguments, address)
    return dry_run(request, Display()) if arguments.dry_run else run_sweep(request, Display(), stop)


if __name__ == "__main__":
    cli.execute(main)
