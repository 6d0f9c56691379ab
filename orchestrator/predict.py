"""Name the class of each image with a finished run. Prints the file, a tab, and the class."""

import sys
from pathlib import Path

from orchestrator import cli
from orchestrator.stopping import Stop


def main(stop: Stop) -> int:
    parser = cli.make_parser("predict", __doc__)
    parser.add_argument("--run", required=True, metavar="DIR", help="a final run, or a sweep")
    parser.add_argument("places", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    cli.add_code_option(parser)
    parser.add_argument(
        "--accept-changed-code",
        action="store_true",
        help="predict although your code has changed since training",
    )
    arguments = parser.parse_args()

    from orchestrator.runs.predictor import Predictor, image_files
    from orchestrator.store.parts import QUICK_WARNING

    files = [file for place in arguments.places for file in image_files(place)]
    predictor = Predictor(
        arguments.run, code=arguments.code, accept_changed_code=arguments.accept_changed_code
    )
    names = predictor(files)
    if predictor.record.quick:
        print(QUICK_WARNING, file=sys.stderr)
    for file, name in zip(files, names, strict=True):
        print(file, name, sep="\t")
    return 0


if __name__ == "__main__":
    cli.execute(main)
