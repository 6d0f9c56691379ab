"""Which finished run a folder, a method and a seed stand for."""

from orchestrator.errors import BadInput, unknown
from orchestrator.store.location import Location
from orchestrator.store.record import RECORD, Record, read_record
from orchestrator.store.sweep_folder import FINAL, Summary


def choose_run(folder: Location, method: str | None, seed: int | None) -> tuple[Location, Record]:
    """A run itself, or the first of a sweep's final runs that fits."""
    if sweeps := Summary.read_all(folder):
        runs = [folder / FINAL / run_id for run_id in _choose_part(folder, sweeps, method).finals]
        found = [(run, record) for run in runs if (record := read_record(run / RECORD))]
        if not found:
            raise BadInput(f"The sweep {folder} has no final run yet.")
    elif record := read_record(folder / RECORD):
        if method is not None and method.lower() != record.method.lower():
            raise BadInput(f"{folder} is a run of {record.method}, not of {method}.")
        found = [(folder, record)]
    else:
        raise BadInput(f"{folder} is not a run: it has no readable {RECORD}.")
    for run, record in found:
        if seed is None or seed == record.seed:
            return run, record
    seeds = ", ".join(map(str, sorted({record.seed for _, record in found})))
    raise BadInput(f"{folder} has no final run with the seed {seed!r}, only with {seeds}.")


def _choose_part(folder: Location, sweeps: list[Summary], method: str | None) -> Summary:
    parts = {sweep.part or sweep.method: sweep for sweep in sweeps}
    if method is None and len(parts) > 1:
        raise BadInput(
            f"{folder} compares several methods. Choose one with --method: {', '.join(parts)}."
        )
    for name, sweep in parts.items():
        if method is None or method.lower() == name.lower():
            return sweep
    raise unknown("method", method, parts)
