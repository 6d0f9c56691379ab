"""Resumable sweeps for long-tailed continual learning. Importing this loads no torch and no Ray."""

from orchestrator.search.space import Asha, Final, Space
from orchestrator.streams.longtail import LongTail

__all__ = ["Asha", "Final", "LongTail", "Space"]
