"""Users' files, loaded in this process as each command would load them."""

import importlib
import sys

from orchestrator.user_code import MODULE_NAME, run_file

HEAD = "from orchestrator import *\nfrom tests.support.toy import Toy\n"
MINE = """
import torch
from tests.support.toy import Toy

TAU = 1.0
TABLE = {"a": 1}
UNUSED = 0

def scale(scores, by=1):
    return scores * by

def configure(tau):
    global TAU
    TAU = tau

class Mine(Toy):
    shift = 1

    def forward(self, images):
        return scale(super().forward(images)) * TAU * TABLE["a"] * self.shift

def make(factor):
    class Made(Toy):
        def forward(self, images):
            return super().forward(images) * factor

    return Made
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.write(mine=MINE)

    def write(self, **modules):
        for name, text in modules.items():
            (self.folder / f"{name}.py").write_text(text)

    def space(self, method, before="", arguments=""):
        """Writes the space file, and returns its path."""
        space = f"space = Space(method={method}, stream=LongTail('digits'), {arguments})"
        self.write(space=f"{HEAD}import mine\n{before}\n{space}\n")
        self.forget()
        return self.folder / "space.py"

    def load(self, *arguments):
        return run_file(self.space(*arguments)).space

    def forget(self):
        for name in (MODULE_NAME, *(file.stem for file in self.folder.glob("*.py"))):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
