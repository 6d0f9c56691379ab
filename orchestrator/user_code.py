"""Runs a Python file that the user named: a space, or a file with their method or backbone."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from orchestrator.errors import BadInput

# Fixed, so that a file called random.py shadows nothing and renaming a file changes no hash.
MODULE_NAME = "space_file"
_ENVIRONMENT = dict(os.environ)


def changed_variables() -> set[str]:
    """The environment variables that this process has set."""
    return {name for name, value in os.environ.items() if _ENVIRONMENT.get(name) != value}


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"


def run_file(path: Path, explain: Callable[[BaseException], str] = explain) -> ModuleType:
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    module.__file__ = str(path)
    # The modules beside it come first, as for a script; afterwards they must shadow no library.
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise BadInput(f"{path}{''.join(lines[-1:])}: {explain(error)}") from None
    finally:
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))
    return module
