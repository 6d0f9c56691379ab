"""List the methods, or one method's settings with their defaults and meanings."""

from orchestrator import cli
from orchestrator.stopping import Stop


def describe(name: str | None = None, code: str | None = None) -> str:
    from algos import METHODS
    from orchestrator.runs.catalogue import describe_method, describe_methods
    from orchestrator.runs.own import load_method, own_methods

    if name is not None:
        return "\n".join(describe_method(load_method(name, code)))
    lines = describe_methods(METHODS | own_methods(code))
    return "\n".join([*lines, "", "For a method's settings: python -m orchestrator.methods NAME"])


def main(stop: Stop) -> int:
    parser = cli.make_parser("methods", __doc__)
    parser.add_argument("name", nargs="?", metavar="NAME")
    cli.add_code_option(parser)
    cli.say(describe(**vars(parser.parse_args())))
    return 0


if __name__ == "__main__":
    cli.execute(main)
