"""A sweep's own two files. Reading them needs neither torch nor Ray."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.store.location import Location

FORMAT = 1
SUMMARY, DRIVER = "sweep.json", ".driver.json"
TRIALS, FINAL, STREAMS, SET_ASIDE = "trials", "final", "streams", "set-aside"
OUTPUTS = TRIALS_CSV, FINAL_CSV, REPORT = "trials.csv", "final.csv", "report.html"
RAY_LOG, PARTS, STARTS = "ray.log", "methods", "starts"


@dataclass(kw_only=True)
class Summary:
    """Which of the folder's runs make up the sweep as it was last launched.

    It is `sweep.json`. In a comparison that file lists the parts, and each has its own.
    """

    format: int = FORMAT
    name: str
    method: str
    part: str = ""
    title: str = ""
    """What the space wants tables to call the method."""
    published: bool = False
    """Whether a comparison holds the method at fixed settings, beside tuned ones."""
    command: str = ""
    """What launched the sweep, if a command did."""
    metric: str
    quick: bool
    stream: list[str]
    """In words."""
    space: dict[str, str]
    """In words, to tell the next launch what differs."""
    fixed: dict[str, Any]
    searched: list[str]
    log_scaled: list[str] = field(default_factory=list)
    """The searched settings that are drawn log-uniformly."""
    planned: int
    trials: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each trial's ID and searched settings, in the order drawn."""
    waits_within: list[str] | None = None
    """If trials wait for each other at rungs, the settings in which rivals agree."""
    planned_repeats: int = 0
    repeats: dict[str, list[str]] = field(default_factory=dict)
    """For a trial's ID, the IDs of its runs with the space's other seeds."""
    planned_finals: int
    finals: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Once the search is over, each final run's ID, `point` and `family` of class orders."""
    code: list[str]
    """Hashes of the code whose results count: the current one last, after any accepted ones."""
    replaced_code: list[str] = field(default_factory=list)
    """What `code` was before the last edit that was not accepted."""
    backbone_code: dict[str, list[list[str]]] | None = None
    """Those two lists for each backbone that is not built in. None in a sweep from the time when
    `code` covered all of its backbones."""
    adaptive_draws: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """What TPE has drawn, for each search that this folder has seen."""

    @classmethod
    def read(cls, out: Location, part: str = "") -> "Summary | None":
        content = _summary_file(out, part).read_json(FORMAT)
        return None if content is None or "parts" in content else cls(**content)

    @classmethod
    def read_all(cls, out: Location) -> list["Summary"]:
        parts = ((out / SUMMARY).read_json(FORMAT) or {}).get("parts", [""])
        return [summary for part in parts if (summary := cls.read(out, part))]

    def accepted_code(self, backbone: str) -> list[str]:
        own = (self.backbone_code or {}).get(backbone)
        return own[0] if own else self.code

    def write(self, out: Location) -> None:
        _summary_file(out, self.part).write_json(vars(self))


def list_parts(out: Location, parts: list[str]) -> None:
    if parts != [""]:
        (out / SUMMARY).write_json({"format": FORMAT, "parts": parts})


def _summary_file(out: Location, part: str) -> Location:
    return out / PARTS / f"{part}.json" if part else out / SUMMARY


@dataclass(kw_only=True)
class DriverState:
    """How the driver speaks to workers, which poll this file, and to `status`."""

    token: str
    stopping: bool = False
    active: list[str] = field(default_factory=list)
    awaiting: str | None = None
    stalled: dict[str, float] = field(default_factory=dict)
    """For each such run, the seconds without progress after which its worker is ended."""

    @classmethod
    def read(cls, out: Location) -> "DriverState | None":
        content = (out / DRIVER).read_json()
        return None if content is None else cls(**content)


def run_folder(split: str) -> str:
    return FINAL if split == "test" else TRIALS
