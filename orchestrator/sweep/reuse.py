"""Finds what may stand for a run, here or under `--reuse`, and sets aside what may not."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict

from algos.parts.backbones import BUILT_IN
from orchestrator.runs.features import FEATURES
from orchestrator.runs.spec import RunSpec
from orchestrator.store.location import Location
from orchestrator.store.record import (
    RECORD,
    Record,
    changed_modules,
    differences,
    read_record,
    short_hash,
)
from orchestrator.store.run_folder import tidy
from orchestrator.store.sweep_folder import SET_ASIDE, Summary, run_folder
from orchestrator.sweep.request import Request


def code_histories(
    earlier: Summary | None, method: str, backbones: Mapping[str, str], accept: bool
) -> tuple[list[list[str]], dict[str, list[list[str]]]]:
    """For the new `Summary`: the method's history, and one for each backbone with code of its own.

    `backbones` has the hash of a run's code with each.
    """
    shared = [earlier.code, earlier.replaced_code] if earlier else [[], []]
    histories = dict(earlier.backbone_code or {}) if earlier else {}
    unseen = shared if earlier and earlier.backbone_code is None else [[], []]
    for name, code in backbones.items():
        if code != method or name in histories:
            before = histories.get(name, shared if name in BUILT_IN else unseen)
            histories[name] = _history(before, code, accept)
    return _history(shared, method, accept), histories


def _history(before: list[list[str]], code: str, accept: bool) -> list[list[str]]:
    """The hashes that count, and those that did before the last edit."""
    accepted, replaced = before
    if accepted[-1:] != [code]:
        return [[*accepted, code], replaced] if accept else [[code], accepted]
    # Accepting an edit that has already set work aside: second thoughts.
    return [replaced + accepted, []] if accept else before


class Reuse:
    def __init__(self, request: Request, summary: Summary, backbones: Iterable[str]) -> None:
        """`backbones` are the trials'. For a dry run, this says what it would do."""
        self._shelf, self._elsewhere = request.out / SET_ASIDE, request.reused
        self._writes = not request.options.dry_run
        self._shelved = set(self._shelf.names())
        self._accepted_code = summary.accepted_code
        origin = summary.code[0]
        others = {summary.accepted_code(name)[0] for name in backbones} - {origin}
        self.search_key = short_hash([summary.space, origin, *sorted(others)])
        """What TPE's draws and the pruner's verdicts are valid for."""
        self._news = Counter[str]()

    def usable_record(self, location: Location, spec: RunSpec) -> Record | None:
        record = read_record(location / RECORD)
        if record and (reason := self._objection(record, spec)):
            moved = "moved" if self._writes else "that would be moved"
            self._news[f"Runs {moved} to {SET_ASIDE}/ and started again, because {reason}"] += 1
            if self._writes:
                name = _shelf_name(spec.id, short_hash(record.code), record.pruned_in)
                location.move_folder(self._shelf / name)
            record = None
        if record is None or not record.finished:
            record = self._bring_back(location, spec, record) or record
        if record is None or not record.finished:
            record = self._borrow(location, spec) or record
        if record and record.finished and record.status != "pruned" and self._writes:
            tidy(location, record)  # In case a kill came just after the record.
        return record

    def news(self) -> list[str]:
        lines = [f"{what}: {count}." for what, count in self._news.items()]
        if any("again, because the code" in what for what in self._news):
            lines.append("If the edit changes no result, stop and add --accept-changed-code.")
        self._news.clear()
        return lines

    def _borrow(self, location: Location, spec: RunSpec) -> Record | None:
        for place in self._elsewhere:
            source = place / run_folder(spec.split) / spec.id
            if (record := read_record(source / RECORD)) is None:
                record = read_record((source := place) / RECORD)
            if not (record and record.id == spec.id and record.status in ("completed", "diverged")):
                continue
            if reason := self._objection(record, spec):
                self._news[f"Runs not taken from {place}, because {reason}"] += 1
                continue
            self._news[f"Runs taken from {place}"] += 1
            if self._writes:
                location.delete()
                _copy(source, location)
            return record
        return None

    def _objection(self, record: Record, spec: RunSpec) -> str | None:
        if short_hash(record.code) not in self._accepted_code(spec.config.backbone):
            return f"the code changed ({changed_modules(record.code, spec.code)})"
        if changes := differences(asdict(spec.config) | record.config, asdict(spec.config)):
            return f"a default changed ({'; '.join(changes)})"
        if record.status == "pruned" and record.pruned_in != self.search_key:
            return "they were pruned in another search"
        return None

    def _bring_back(self, location: Location, spec: RunSpec, now: Record | None) -> Record | None:
        """Undoing or accepting an edit restores what it set aside, if that had come further."""
        names = [
            _shelf_name(spec.id, code, pruned_in)
            for code in self._accepted_code(spec.config.backbone)
            for pruned_in in (None, self.search_key)
        ]
        for name in filter(self._shelved.__contains__, names):
            record = read_record(self._shelf / name / RECORD)
            if record is None or self._objection(record, spec):
                continue
            if now is None or record.finished or record.saved_steps > now.saved_steps:
                if self._writes:
                    location.delete()
                    (self._shelf / name).move_folder(location)
                return record
        return None


def _copy(source: Location, target: Location) -> None:
    """The record comes last, so a copy that was cut short is no finished run."""
    for name in sorted(source.names(), key=lambda name: name == RECORD):
        if name.startswith(".") or name == FEATURES:
            continue
        if (source / name).is_file():
            (target / name).write((source / name).read() or b"")
        else:
            _copy(source / name, target / name)


def _shelf_name(run_id: str, code: str, pruned_in: str | None) -> str:
    return f"{run_id}-{short_hash([code, pruned_in])}"
