"""What the commands share: options, messages and exit status."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import TextIOWrapper
from typing import NoReturn, cast

from orchestrator.errors import BadInput, Unfinished
from orchestrator.stopping import Stop, how_to_resume

SAVE_SECONDS = 50.0
SOURCE_OPTIONS = {
    "image_size": ("N", "resize and centre-crop to N×N (default: the images' own size, up to 224)"),
    "train_list": ("FILE", "the list of training images, if its name or the folder leaves a doubt"),
    "validation_list": ("FILE", "the list of validation images, likewise"),
    "test_list": ("FILE", "the list of test images, likewise"),
    "image_root": ("DIR", "the folder that the lists' paths start from"),
    "strip_prefix": ("TEXT", "taken off the front of the lists' paths"),
    "image_column": ("NAME", "if a table has several that could hold the images"),
    "label_column": ("NAME", "if a table has several that could hold the labels; or folder"),
    "class_level": ("LEVEL", "which of nested folders are the classes: 1, 2, ... or all"),
    "ignore": ("PATHS", "files and folders of the source to pass over: a,b or a pattern"),
    "classes": ("NAMES", "only these classes: a,b,c or a file with one a line"),
    "class_order": ("NAMES", "the order in which the classes arrive, given likewise"),
    "head": ("N", "the most training images that a class keeps"),
    "skip_unreadable": (None, "leave out missing and corrupt images; the manifest names them"),
}
"""Fields of `LongTail`, with the name of their value and their help."""


def execute(command: Callable[[Stop], int]) -> NoReturn:
    stop = Stop()
    atexit.register(gc.freeze)  # Or Python takes a second to collect torch on its way out.
    # Any class or file name must print, whatever the locale.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = command(stop)
    except BaseException as error:
        if stop.requested():  # A signal to the whole process tree surfaces as all kinds of errors.
            status = stop.farewell()
        elif isinstance(error, BadInput):
            print(f"error: {error}", file=sys.stderr)
            status = 2
        elif isinstance(error, Unfinished):
            print(f"error: {error}\n{how_to_resume()}", file=sys.stderr)
            status = 1
        else:
            raise
    sys.exit(status)


def say(line: str) -> None:
    with suppress(OSError):  # A log that cannot be written is no reason to stop training.
        print(line, flush=True)


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"python -m orchestrator.{name}", description=description)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_assignment,
        metavar="KEY=VALUE",
        help="fix one field of the method's config; may be repeated",
    )
    parser.add_argument(
        "--save-every",
        type=_seconds,
        default=SAVE_SECONDS,
        metavar="SECONDS",
        help="time between checkpoints within a task (default: %(default).0f)",
    )
    parser.add_argument(
        "--evaluate-every",
        type=_steps,
        metavar="STEPS",
        help="also score within tasks, for the curve of anytime accuracy; it changes no weight",
    )
    parser.add_argument(
        "--keep-models", action="store_true", help="keep the model after each task, in models/"
    )
    parser.add_argument(
        "--accept-changed-code",
        action="store_true",
        help="keep work done before the method's code was edited; its records say so",
    )


def add_code_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--code", metavar="FILE", help="the space or other file with your own method or backbone"
    )


def add_cutting_options(parser: argparse.ArgumentParser, ratio: str, tasks: str) -> None:
    """`ratio` and `tasks` name the defaults."""
    parser.add_argument("--ratio", type=float, help=f"tail size over head size (default: {ratio})")
    parser.add_argument(
        "--tasks", type=int, metavar="N", help=f"number of tasks (default: {tasks})"
    )


def add_source_options(
    parser: argparse.ArgumentParser, names: Iterable[str] = SOURCE_OPTIONS
) -> None:
    group = parser.add_argument_group("reading the data")
    for name in names:
        metavar, meaning = SOURCE_OPTIONS[name]
        option = f"--{name.replace('_', '-')}"
        if metavar is None:
            group.add_argument(option, action="store_true", default=None, help=meaning)
        else:
            group.add_argument(
                option, type=int if metavar == "N" else str, metavar=metavar, help=meaning
            )


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key.strip(), value.strip()


def _steps(text: str) -> int:
    if text.isdecimal() and 0 < int(text) <= 10**9:
        return int(text)
    raise argparse.ArgumentTypeError(f"expected a number of steps, from 1, not {text!r}")


def _seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds, not {text!r}")
