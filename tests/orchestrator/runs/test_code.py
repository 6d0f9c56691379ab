import importlib
import sys

import pytest

from algos import METHODS
from orchestrator.cluster.shipping import stage_code
from orchestrator.runs.code import source_hashes

METHOD = '''
from algos.learner import Learner
from mine.parts import scale
import unrelated

FACTOR = 0
SAMPLES = 4

class Mine(Learner):
    """A method."""
    def forward(self, images):
        import lazy
        return scale(images) * FACTOR  # why

space = dict(method=Mine, samples=SAMPLES, other=unrelated.VALUE)
'''
FILES = {
    "method.py": METHOD,
    "mine/__init__.py": "",
    "mine/parts.py": "from . import deep\ndef scale(x): return 2 * x",
    "mine/deep.py": "DEPTH = 1",
    "mine/data.bin": "",
    "lazy.py": "LATE = 1",
    "unrelated.py": "VALUE = 1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("method")
    for name in ("method", "mine", "mine.parts", "mine.deep", "lazy", "unrelated"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("method.py", "# why", "# another comment", []),
        ("method.py", "A method.", "Other words.", []),
        ("method.py", "SAMPLES = 4", "SAMPLES = 8", []),
        ("unrelated.py", "1", "2", []),
        ("method.py", "FACTOR = 0", "FACTOR = 0.0", ["method"]),
        ("method.py", "* FACTOR", "+ FACTOR", ["method"]),
        ("method.py", "SAMPLES = 4", "Mine.training = False", ["method"]),
        ("mine/deep.py", "1", "2", ["mine.deep"]),
        ("lazy.py", "1", "2", ["lazy"]),
    ],
)
def test_only_edits_that_can_change_a_result_count(project, tmp_path, file, old, new, changed):
    before = source_hashes(project.Mine)
    (tmp_path / file).write_text(FILES[file].replace(old, new))
    assert [
        name for name, value in source_hashes(project.Mine).items() if value != before[name]
    ] == changed


def test_a_method_depends_on_its_parts_and_the_engine_but_on_no_other_method():
    modules = set(source_hashes(METHODS["delta"]))
    assert {"algos.online.delta", "algos.engine", "algos.parts.losses"} <= modules
    assert not {"algos.offline.tae", "algos.parts.centroids"} & modules


def test_workers_get_the_imported_modules_and_no_data(project, tmp_path):
    stage_code([METHODS["er"]], project, tmp_path / "staged")
    staged = {str(file.relative_to(tmp_path / "staged")) for file in tmp_path.glob("staged/**/*.*")}
    users = {name for name in staged if not name.startswith(("algos/", "orchestrator/"))}
    assert users == set(FILES) - {"method.py", "mine/data.bin"}
    assert "algos/engine.py" in staged
