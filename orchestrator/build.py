"""Cut a long-tailed stream from a data set and write it as Parquet."""

import argparse
import os
from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from orchestrator import cli
from orchestrator.cluster.environment import environment_restored, prepare_environment, quiet_ray
from orchestrator.errors import unknown
from orchestrator.stopping import Stop
from orchestrator.streams.longtail import LongTail

if TYPE_CHECKING:
    from orchestrator.streams.stream import Stream


def make_stream(
    source: Any, out: str | os.PathLike[str], say: Callable[[str], None] = cli.say, **options: Any
) -> "Stream":
    """Write the stream of a `LongTail`, or of a source and `LongTail`'s options, into `out`."""
    known = {field.name: field.default for field in fields(LongTail) if field.name != "source"}
    if strangers := [name for name in options if name not in known]:
        raise unknown("option", strangers[0], known)
    recipe = replace(source if isinstance(source, LongTail) else LongTail(source), **options)
    asked = [name for name in known if name in options or getattr(recipe, name) != known[name]]

    from orchestrator.store.location import Location
    from orchestrator.store.manifest import PREVIEW
    from orchestrator.streams.decoding import Decoder
    from orchestrator.streams.draft import Drafter, built_stream, refuse_recutting
    from orchestrator.streams.preview import describe_classes, draw_preview
    from orchestrator.streams.writer import build_stream, refuse_foreign_folder

    built, folder = built_stream(recipe), Location.of(out)
    refuse_recutting(recipe, asked)
    refuse_foreign_folder(folder)
    with environment_restored(), Decoder(lambda: quiet_ray(prepare_environment(None))) as decode:
        stream = build_stream(built or Drafter(decode).draft(recipe), folder, say, decode)
    say("\n".join([*describe_classes(stream.manifest), *stream.manifest.describe()]))
    if not (folder / PREVIEW).is_file():
        (folder / PREVIEW).write(draw_preview(stream))
    say(f"Fingerprint {stream.manifest.fingerprint[:12]}, in {folder}. Look at {folder / PREVIEW}")
    return stream


def parse_arguments() -> argparse.Namespace:
    parser = cli.make_parser("build", __doc__)
    add = parser.add_argument
    add(
        "--data",
        required=True,
        metavar="SOURCE",
        help="digits, cifar10, cifar100, a folder, a list, Parquet, .npz, or a stream to copy",
    )
    add("--out", required=True, metavar="DIR_OR_URI", help="where to write the stream")
    cli.add_cutting_options(parser, ratio="the data's own counts", tasks="10")
    add("--first-task", type=int, metavar="N", help="classes in the first task")
    add("--order", choices=["shuffled", "ordered"], help="class order (default: shuffled)")
    add("--order-seed", type=int, metavar="N", help="seed of the order (default: 1993)")
    cli.add_source_options(parser)
    return parser.parse_args()


def main(stop: Stop) -> int:
    given = {name: value for name, value in vars(parse_arguments()).items() if value is not None}
    make_stream(given.pop("data"), **given)
    return 0


if __name__ == "__main__":
    cli.execute(main)
