"""Lists the commands."""

import ast
import sys
from pathlib import Path

COMMANDS = ("tune", "status", "report", "build", "run", "predict", "evaluate", "export", "methods")


def summary(command: str) -> str:
    """From the command's source, so that listing it imports nothing."""
    source = Path(__file__).with_name(f"{command}.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


def main(arguments: list[str]) -> int:
    if arguments and arguments[0] in COMMANDS:
        print(f"error: write it with a dot: python -m orchestrator.{arguments[0]}", file=sys.stderr)
        return 2
    print("usage: python -m orchestrator.COMMAND [--help]\n")
    for command in COMMANDS:
        print(f"  {command:<9} {summary(command)}")
    if arguments and arguments[0] not in ("-h", "--help"):
        print(f"error: there is no command {arguments[0]!r}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
