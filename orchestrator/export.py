"""Write a finished run as a .pt2 or ONNX file that needs none of this code."""

from orchestrator import cli
from orchestrator.predict import add_model_options, open_model
from orchestrator.stopping import Stop


def main(stop: Stop) -> int:
    parser = cli.make_parser("export", __doc__)
    add_model_options(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="FILE.pt2 or FILE.onnx")
    arguments = parser.parse_args()

    model = open_model(arguments)
    file, names = model.export(arguments.out)
    side = model.record.stream["image_size"]
    print(f"Wrote {file}: uint8 N×3×{side}×{side} in, N×{len(model.classes)} scores out.")
    print(f"It was checked against the run. The class names are in {names}.")
    return 0


if __name__ == "__main__":
    cli.execute(main)
