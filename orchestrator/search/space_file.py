"""Finds and runs a space file."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType

from orchestrator.errors import BadInput, unknown
from orchestrator.search.space import Asha, Final, Space
from orchestrator.streams.longtail import LongTail
from orchestrator.user_code import explain, run_file

SHIPPED = Path(__file__).parents[2] / "search_spaces"


@dataclass(frozen=True)
class SpaceFile:
    name: str
    module: ModuleType
    space: Space


def load_space_file(name_or_path: str) -> SpaceFile:
    path = _find(name_or_path)
    module = run_file(path, _explain)
    space = getattr(module, "space", None)
    if not isinstance(space, Space):
        raise BadInput(f"{path} must define space = Space(...).")
    return SpaceFile(path.stem, module, space)


def _explain(error: BaseException) -> str:
    keyword = re.match(r"(\w+).__init__\(\) got an unexpected keyword argument '(\w+)'", str(error))
    for kind in (Space, LongTail, Asha, Final):
        if keyword and keyword[1] == kind.__name__:
            error = unknown(
                f"{keyword[1]} field", keyword[2], [field.name for field in fields(kind)]
            )
    return explain(error)


def _find(name_or_path: str) -> Path:
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path.resolve()
    shipped = {file.stem: file for file in SHIPPED.rglob("[!_]*.py")}
    if name_or_path in shipped:
        return shipped[name_or_path]
    if path.suffix or len(path.parts) > 1:
        names = ", ".join(sorted(shipped))
        raise BadInput(f"There is no file {path}. The shipped spaces go by name: {names}.")
    raise unknown("space", name_or_path, shipped)
