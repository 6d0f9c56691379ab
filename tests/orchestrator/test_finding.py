"""`python -m orchestrator` and `python -m orchestrator.methods`."""

import re
import subprocess
import sys

import pytest

from algos import METHODS
from orchestrator.__main__ import main
from orchestrator.errors import BadInput
from orchestrator.methods import describe
from orchestrator.runs.catalogue import settings
from orchestrator.runs.settings import make_config
from tests.support.commands import ROOT

OWN = '''
from dataclasses import dataclass
from algos.acting import Later
from algos.config import Weight
from tests.support.toy import Toy, ToyConfig

@dataclass(frozen=True, kw_only=True)
class SharpConfig(ToyConfig):
    tau: Later[Weight] = 2.0
    """How <b>sharp</b>
    it is."""
    lr: float = 0.5

class Sharp(Toy):
    """Sharpens the scores."""
    Config = SharpConfig
'''


def test_every_command_is_listed_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    files = (ROOT / "orchestrator").glob("[a-z]*.py")
    commands = {file.stem for file in files if "cli.execute(main)" in file.read_text()}
    assert set(re.findall(r"^  (\w+) +\w", done.stdout, re.MULTILINE)) == commands
    assert not re.search(r"\| +(torch|pandas|ray)$", done.stderr, re.MULTILINE)


def test_a_command_after_a_space_is_corrected(capsys):
    assert main(["tune", "--quick"]) == 2
    assert "python -m orchestrator.tune" in capsys.readouterr().err


def test_the_listed_defaults_can_be_typed_back_in():
    assert re.findall(r"^  (\w+) ", describe(), re.MULTILINE) == list(METHODS)
    for method in METHODS.values():
        typed = {one.name: one.default for one in settings(method.Config)}
        assert make_config(method, typed) == make_config(method, {})


def test_a_users_method_is_described_like_ours(own_code):
    own_code.write(sharp=OWN)
    file = str(own_code.folder / "sharp.py")
    assert re.search(r"Your own.*\n  Sharp +Sharpens the scores.\n\n", describe(code=file))
    text = describe("Sharp", file)
    assert "tau = 2.0  (at least 0; acts from task 2)\n    How <b>sharp</b> it is." in text
    assert "lr = 0.5\n    Learning rate." in text
    with pytest.raises(BadInput, match="Did you mean 'tae'"):
        describe("tea")
