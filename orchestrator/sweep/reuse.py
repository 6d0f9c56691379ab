"""Decides whether what lies under a run's ID may stand for it, and sets aside what may not."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict

from algos.parts.backbones import BUILT_IN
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
from orchestrator.store.sweep_folder import SET_ASIDE, Summary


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
    def __init__(self, out: Location, summary: Summary, search_key: str) -> None:
        self._shelf = out / SET_ASIDE
        self._shelved = set(self._shelf.names())
        self._accepted_code, self._search_key = summary.accepted_code, search_key
        self._reasons = Counter[str]()

    def usable_record(self, location: Location, spec: RunSpec) -> Record | None:
        record = read_record(location / RECORD)
        if record and (reason := self._objection(record, spec)):
            name = _shelf_name(spec.id, short_hash(record.code), record.pruned_in)
            location.move_folder(self._shelf / name)
            self._reasons[reason] += 1
            record = None
        if record is None or not record.finished:
            record = self._bring_back(location, spec, record) or record
        if record and record.finished and record.status != "pruned":
            tidy(location, record)  # In case a kill came just after the record.
        return record

    def news(self) -> list[str]:
        lines = [
            f"Runs moved to {SET_ASIDE}/ and started again, because {reason}: {count}."
            for reason, count in self._reasons.items()
        ]
        if any(reason.startswith("the code") for reason in self._reasons):
            lines.append("If the edit changes no result, stop and add --accept-changed-code.")
        self._reasons.clear()
        return lines

    def _objection(self, record: Record, spec: RunSpec) -> str | None:
        if short_hash(record.code) not in self._accepted_code(spec.config.backbone):
            return f"the code changed ({changed_modules(record.code, spec.code)})"
        if changes := differences(asdict(spec.config) | record.config, asdict(spec.config)):
            return f"a default changed ({'; '.join(changes)})"
        if record.status == "pruned" and record.pruned_in != self._search_key:
            return "they were pruned in another search"
        return None

    def _bring_back(self, location: Location, spec: RunSpec, now: Record | None) -> Record | None:
        """Undoing or accepting an edit restores what it set aside, if that had come further."""
        names = [
            _shelf_name(spec.id, code, pruned_in)
            for code in self._accepted_code(spec.config.backbone)
            for pruned_in in (None, self._search_key)
        ]
        for name in filter(self._shelved.__contains__, names):
            record = read_record(self._shelf / name / RECORD)
            if record is None or self._objection(record, spec):
                continue
            if now is None or record.finished or record.saved_steps > now.saved_steps:
                location.delete()
                (self._shelf / name).move_folder(location)
                return record
        return None


def _shelf_name(run_id: str, code: str, pruned_in: str | None) -> str:
    return f"{run_id}-{short_hash([code, pruned_in])}"
