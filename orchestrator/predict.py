"""Name the class of each image with a finished run. Prints the file, a tab, and the class."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import cli
from orchestrator.startup import heavy_imports
from orchestrator.stopping import Stop

if TYPE_CHECKING:
    from orchestrator.runs.predictor import Predictor


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", required=True, metavar="DIR", help="a final run, or a sweep")
    add("--method", metavar="NAME", help="which of a comparison's methods")
    add("--seed", type=int, metavar="N", help="which of a sweep's final runs (default: the first)")
    add("--task", type=int, metavar="N", help="the model after this task, if the run kept it")
    cli.add_code_option(parser)
    add(
        "--accept-changed-code",
        action="store_true",
        help="use the model although your code has changed since training",
    )


def open_model(arguments: argparse.Namespace) -> "Predictor":
    with heavy_imports():
        from orchestrator.runs.predictor import Predictor
        from orchestrator.store.parts import QUICK_WARNING

    names = ("run", "method", "seed", "task", "code", "accept_changed_code")
    model = Predictor(**{name: getattr(arguments, name) for name in names})
    if model.record.quick:
        print(QUICK_WARNING, file=sys.stderr)
    return model


def main(stop: Stop) -> int:
    parser = cli.make_parser("predict", __doc__)
    add_model_options(parser)
    add = parser.add_argument
    add("places", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    add("--top", type=int, metavar="K", help="print K classes, each with its probability")
    add("--temperature", type=float, metavar="T", help="with --top: divides the scores")
    arguments = parser.parse_args()
    if arguments.temperature is not None and arguments.top is None:
        parser.error("--temperature changes only the probabilities of --top")

    with heavy_imports():
        from orchestrator.runs.predictor import image_files

    files = [file for place in arguments.places for file in image_files(place)]
    model = open_model(arguments)
    if arguments.top is None:
        answers = model(files)
    else:
        answers = [
            "\t".join(f"{name}\t{share:.4f}" for name, share in row)
            for row in model.top(files, arguments.top, arguments.temperature)
        ]
    for file, answer in zip(files, answers, strict=True):
        print(file, answer, sep="\t")
    return 0


if __name__ == "__main__":
    cli.execute(main)
