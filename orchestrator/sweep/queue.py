"""One queue for all of a sweep's runs. A run waits while another trains their common start."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.runs.spec import RunSpec
from orchestrator.runs.starts import start_names
from orchestrator.store.location import Location
from orchestrator.store.parts import Row
from orchestrator.store.record import RECORD, Record, read_record


@dataclass(eq=False, kw_only=True)
class Job(Row):
    """A trial's run, or a final one."""

    spec: RunSpec
    part: str
    starts: list[str] = field(default_factory=list)
    """The name of its state after each task."""

    @cached_property
    def blank_record(self) -> Record:
        return self.spec.new_record()

    def refresh(self) -> None:
        self.record = read_record(self.location / RECORD)


class Queue:
    def __init__(self, starts: Location) -> None:
        self._folder = starts
        self.trained = set(starts.names())
        """The starts that a run has left behind."""
        self._sharers: dict[str, set[str]] = defaultdict(set)
        self._waiting: dict[str, deque[Job]] = defaultdict(deque)
        self._active: set[Job] = set()
        self._open: set[str] = set()

    def __iter__(self) -> Iterator[Job]:
        return (job for jobs in self._waiting.values() for job in jobs)

    def expect(self, spec: RunSpec) -> None:
        """Of a run that the sweep has or may come to have."""
        if spec.config.acts_from():
            for name in start_names(spec):
                self._sharers[name].add(spec.id)

    def shared(self, job: Job) -> list[str]:
        """Of the starts still ahead of it."""
        ahead = job.starts[job.tasks_done :]
        return [name for name in ahead if name in self.trained or len(self._sharers[name]) > 1]

    def add(self, job: Job) -> None:
        job.starts = start_names(job.spec) if job.spec.config.acts_from() else []
        self._waiting[job.part].append(job)
        self._open.add(job.id)

    def take(self) -> Job | None:
        """The methods take turns, so that an unfinished sweep has treated them alike."""
        under_way = {name for job in self._active for name in self.shared(job)} - self.trained
        taken = {job.id for job in self._active}  # Two methods' winners can be one run.
        for job in self:
            if under_way.isdisjoint(job.starts[job.tasks_done :]) and job.id not in taken:
                self._waiting[job.part].remove(job)
                self._waiting[job.part] = self._waiting.pop(job.part)
                self._active.add(job)
                return job
        return None

    def put_back(self, job: Job) -> None:
        self._active.remove(job)
        self._waiting[job.part].appendleft(job)
        self._waiting = defaultdict(deque, {job.part: self._waiting[job.part]} | self._waiting)

    def put_all_back(self) -> None:
        for job in [*self._active]:
            self.put_back(job)

    def advanced(self, job: Job) -> None:
        """A run that has changed hardware leaves no start, and the next one then leads."""
        passed = set(job.starts[: job.tasks_done]) - self.trained
        wanted = (name for name in passed if len(self._sharers[name]) > 1)
        self.trained.update(name for name in wanted if (self._folder / name).is_file())

    def ended(self, job: Job) -> None:
        """A first task's start stays for trials yet to be added. The others are many, and go."""
        self.advanced(job)
        self._active.remove(job)
        self._open.discard(job.id)
        for name in self.trained.intersection(job.starts[1:]):
            if self._open.isdisjoint(self._sharers[name]):
                self.trained.remove(name)
                (self._folder / name).delete()
