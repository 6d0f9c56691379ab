"""Score a finished run on another test set, matching classes by name."""

from orchestrator import cli
from orchestrator.predict import add_model_options, open_model
from orchestrator.stopping import Stop
from orchestrator.streams.longtail import CUTTING_FIELDS

# The model fixes the size of its images, and nothing is cut into tasks.
READING = [name for name in cli.SOURCE_OPTIONS if name not in ("image_size", *CUTTING_FIELDS)]


def main(stop: Stop) -> int:
    parser = cli.make_parser("evaluate", __doc__)
    add_model_options(parser)
    add = parser.add_argument
    add(
        "--data",
        required=True,
        metavar="SOURCE",
        help="a stream, or any source of one: its test split, or all of it if it has none",
    )
    add("--per-class", action="store_true", help="also print each class, its accuracy and images")
    cli.add_source_options(parser, READING)
    arguments = parser.parse_args()
    given = {name: getattr(arguments, name) for name in READING}
    options = {name: value for name, value in given.items() if value is not None}

    result = open_model(arguments).evaluate(arguments.data, **options)
    print("\n".join(result.describe()))
    for name, share in result.per_class.items() if arguments.per_class else ():
        print(name, f"{share:.2f}", result.images[name], sep="\t")
    return 0


if __name__ == "__main__":
    cli.execute(main)
