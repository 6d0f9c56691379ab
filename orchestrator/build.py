"""Cut a long-tailed stream from a data set and write it as Parquet."""

import argparse
from functools import partial

from orchestrator import cli
from orchestrator.cluster.environment import prepare_environment, quiet_ray
from orchestrator.stopping import Stop
from orchestrator.streams.longtail import LongTail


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
    source, out = given.pop("data"), given.pop("out")
    recipe = LongTail(source, **given)

    from orchestrator.store.location import Location
    from orchestrator.store.manifest import PREVIEW
    from orchestrator.streams.decoding import Decoder
    from orchestrator.streams.draft import Drafter, built_stream, refuse_recutting
    from orchestrator.streams.preview import describe_classes, draw_preview
    from orchestrator.streams.writer import build_stream, refuse_foreign_folder

    built, out = built_stream(recipe), Location.of(out)
    refuse_recutting(recipe, given)
    refuse_foreign_folder(out)
    with Decoder(partial(quiet_ray, prepare_environment(None))) as decode:
        stream = build_stream(built or Drafter(decode).draft(recipe), out, cli.say, decode)
    cli.say("\n".join([*describe_classes(stream.manifest), *stream.manifest.describe()]))
    if not (out / PREVIEW).is_file():
        (out / PREVIEW).write(draw_preview(stream))
    cli.say(f"Fingerprint {stream.manifest.fingerprint[:12]}, in {out}. Look at {out / PREVIEW}")
    return 0


if __name__ == "__main__":
    cli.execute(main)
