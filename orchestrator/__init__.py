"""Resumable sweeps for long-tailed continual learning. Importing this loads no torch and no Ray."""

import importlib
from typing import TYPE_CHECKING, Any

from orchestrator.errors import BadInput, Unfinished
from orchestrator.search.space import Asha, Final, Published, Space
from orchestrator.streams.longtail import LongTail

if TYPE_CHECKING:
    from orchestrator.build import make_stream as make_stream
    from orchestrator.results import Results as Results
    from orchestrator.runs.predictor import Predictor as Predictor

__all__ = ["Asha", "BadInput", "Final", "LongTail", "Published", "Space", "Unfinished"]
_ON_FIRST_USE = {"Predictor": "runs.predictor", "Results": "results", "make_stream": "build"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
    return getattr(importlib.import_module(f"orchestrator.{_ON_FIRST_USE[name]}"), name)
