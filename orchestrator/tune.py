"""Run a sweep: rank trials on validation, then score the winner on test. Repeat it to resume."""

import argparse
import re
import shlex
import sys
from dataclasses import replace
from fractions import Fraction

from orchestrator import cli
from orchestrator.cluster.environment import prepare_environment
from orchestrator.startup import heavy_imports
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
    add("--dry-run", action="store_true", help="say what would run, for how long, in what space")
    add("--debug", action="store_true", help="run the first trial in this process; keep nothing")
    add(
        "--reuse",
        action="append",
        metavar="SWEEP_OR_RUN",
        help="copy its finished runs that have the same ID and code; may be repeated",
    )
    add("--samples", type=int, metavar="N", help="draws from the space; raise it to add trials")
    add("--address", help="join this Ray cluster (auto or HOST:PORT) instead of starting one")
    add("--gpus-per-trial", type=fraction, metavar="F", help="0 to 1, such as 0.25 or 1/3, or auto")
    add("--cpus-per-trial", type=int, metavar="N", help="cores, and threads, of a trial")
    add("--max-concurrent", type=int, metavar="N", help="trials at a time (default: all that fit)")
    cli.add_training_options(parser)
    cli.add_source_options(parser)
    return parser.parse_args()


def main(stop: Stop) -> int:
    given = vars(parse_arguments())
    given |= {"address": prepare_environment(given["address"]), "set": dict(given["set"])}

    with heavy_imports():
        from orchestrator.search.space_file import load_space_file
        from orchestrator.sweep.launch import launch
        from orchestrator.sweep.request import Options, make_request

    file = load_space_file(given.pop("space"))
    command = shlex.join(["python", "-m", "orchestrator.tune", *map(_public, sys.argv[1:])])
    options = replace(Options.of(given), command=command)
    return 0 if launch(make_request(file.space, options, file.name, file.module), stop) else 1


def _public(word: str) -> str:
    """A URI's credentials and options may be secret, and the command goes into the report."""
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", word) if "://" in word else word


if __name__ == "__main__":
    cli.execute(main)
