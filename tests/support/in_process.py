"""Commands that start no Ray, run here: a new process would spend seconds on its imports."""

import contextlib
import importlib
import io
from unittest import mock


def output_of(name, *arguments, folder="."):
    with (
        mock.patch("sys.argv", [name, *map(str, arguments)]),
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        assert importlib.import_module(f"orchestrator.{name}").main(mock.Mock()) == 0
    return output.getvalue()
