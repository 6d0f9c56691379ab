"""The driver's account of a sweep: its trials, what is on record for each, and its final runs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.runs.code import source_hashes
from orchestrator.runs.settings import method_name
from orchestrator.runs.spec import RunSpec
from orchestrator.search.draws import Point, Search
from orchestrator.search.pruning import review, should_prune
from orchestrator.store.location import Location
from orchestrator.store.manifest import Manifest
from orchestrator.store.parts import Part, Row, final_label, in_part, ranked
from orchestrator.store.record import RECORD, Status, differences, read_record, short_hash
from orchestrator.store.run_folder import RunFolder, tidy
from orchestrator.store.sweep_folder import DRIVER, DriverState, Summary, run_folder
from orchestrator.sweep.reuse import Reuse, code_histories

Family = Sequence[Manifest]
"""One stream in each of the class orders that its final score is averaged over."""


@dataclass(eq=False, kw_only=True)
class Trial(Row):
    spec: RunSpec
    part: str

    def refresh(self) -> None:
        self.record = read_record(self.location / RECORD)


class Ledger:
    def __init__(
        self,
        out: Location,
        name: str,
        search: Search,
        stream: Manifest,
        final_streams: Sequence[Family],
        *,
        accept_changed_code: bool,
        say: Callable[[str], None],
        check_lock: Callable[[], None] = lambda: None,
        part: str = "",
    ) -> None:
        self._part = part
        self.out, self.search, self.check_lock = out, search, check_lock
        self._say = lambda line: say(f"{part}: {line}" if part else line)
        self.trials: list[Trial] = []
        self.finals: list[Trial] = []
        self._final_streams = final_streams
        self.codes = {
            name: source_hashes(search.method, [name]) for name in dict.fromkeys(search.backbones)
        }
        """The code of a run with each backbone."""
        self._settled: set[str] = set()
        self.template = RunSpec(
            method=search.method,
            config=search.configs[0],
            seed=search.space.seed,
            stream=stream,
            split="validation",
            code=self.codes[search.configs[0].backbone],
            task_limit=search.space.tune_tasks,
        )
        """What the search's trials have in common: all but the config and the code."""

        earlier = Summary.read(out, part)
        self.publish(DriverState(token=""))  # Workers left over from a dead driver now stop.
        self.summary = self._new_summary(name, earlier, accept_changed_code)
        origin = self.summary.code[0]
        others = {self.summary.accepted_code(name)[0] for name in search.trial_backbones} - {origin}
        self._key = short_hash([self.summary.space, origin, *sorted(others)])
        self._reuse = Reuse(out, self.summary, self._key)
        points = search.points
        if search.space.search == "tpe":
            points = self.summary.adaptive_draws.setdefault(self._key, [])
        for point in points[: self.summary.planned]:
            self._add(point)
        self.reopen_displaced()
        if earlier:
            self._tell_changes(earlier)
        if not self.unfinished:
            self.choose_finals()
        self._save()

    @property
    def unfinished(self) -> int:
        return self.summary.planned - sum(trial.finished for trial in self.trials)

    def waiting(self) -> Iterator[Trial]:
        """The trials still to run. TPE draws each only when there is room for it."""
        yield from [trial for trial in self.trials if not trial.finished]
        while len(self.trials) < self.summary.planned:
            from orchestrator.search.tpe import suggest

            point = suggest(self.search, [(trial.point, trial.record) for trial in self.trials])
            self.summary.adaptive_draws[self._key].append(point)
            trial = self._add(point)
            self._save()
            if not trial.finished:
                yield trial

    def prune_if_behind(self, trial: Trial) -> bool:
        space = self.search.space
        if space.prune is None or trial.spec.split == "test" or trial.record is None:
            return False
        others = [other.record for other in self.trials if other is not trial and other.record]
        if not should_prune(space.prune, space.metric, trial.record, others):
            return False
        trial.record.pruned_in = self._key
        self._mark(trial, "pruned")
        return True

    def reopen_displaced(self) -> list[Trial]:
        """The pruned trials that go on after all, because one ahead of them came to nothing.

        A pruned trial keeps its checkpoints until none that is ahead of it is still running.
        """
        space, reopened = self.search.space, []
        trials = {trial.id: trial for trial in self.trials}
        records = [trial.record for trial in self.trials if trial.record]
        verdicts = list(review(space.prune, space.metric, records)) if space.prune else []
        for record, verdict in verdicts:
            trial = trials[record.id]
            if verdict == "void":
                self._say(f"{trial.label} goes on: the trials that displaced it no longer count.")
                record.pruned_in = None
                self._mark(trial, "running")
                self._settled.discard(trial.id)
                reopened.append(trial)
        if reopened:  # They are rivals again, and may yet come to nothing themselves.
            return reopened
        for record, verdict in verdicts:
            if verdict == "settled" and record.id not in self._settled:
                self._settled.add(record.id)
                tidy(trials[record.id].location, record)
        return []

    def close(self, trial: Trial, status: Status, error: str | None = None) -> None:
        """End a run on behalf of its worker."""
        self.check_lock()
        folder = RunFolder(trial.location)
        trial.record = replace(trial.record or trial.spec.new_record(), status=status, error=error)
        folder.end(trial.record)

    def _mark(self, trial: Trial, status: Status) -> None:
        """Unlike `close`, this leaves the checkpoints."""
        assert trial.record is not None
        self.check_lock()
        folder, trial.record.status = RunFolder(trial.location), status
        folder.log(f"{status}\n")
        folder.write_record(trial.record)

    def choose_finals(self) -> list[Trial]:
        """The best settings, as runs on the uncapped streams that are scored on test."""
        if self.finals:
            return self.finals
        search = self.search
        best = ranked(self.trials, self.summary.metric)[: search.space.final.best]
        points = [trial.point for trial in best] if search.ranks else search.points
        points = [point | settings for point in points for settings in search.final_settings]
        streams = [(family, stream) for family in self._final_streams for stream in family]
        wanted = {}
        for (family, stream), point, seed in itertools.product(streams, points, search.final_seeds):
            spec = replace(self._spec(point), seed=seed, stream=stream)
            spec = replace(spec, split="test", task_limit=None)
            orders = short_hash([one.fingerprint for one in family]) if len(family) > 1 else None
            wanted[spec.id] = (spec, point, orders)
        for number, (spec, point, orders) in enumerate(wanted.values(), 1):
            final = self._open(final_label(number, len(wanted)), point, spec)
            final.family = orders
            self.finals.append(final)
            self.summary.finals[spec.id] = {"point": point, "family": orders}
        self._save()
        return self.finals

    def publish(self, state: DriverState) -> None:
        self.check_lock()
        (self.out / DRIVER).write_json(vars(state))

    def results(self) -> Part:
        return Part(self.summary, self.trials, self.finals)

    def _new_summary(self, name: str, earlier: Summary | None, accept_code: bool) -> Summary:
        search, stream = self.search, self.template.stream
        (code, replaced_code), backbone_code = code_histories(
            earlier,
            short_hash(source_hashes(search.method)),
            {name: short_hash(code) for name, code in self.codes.items()},
            accept_code,
        )
        space = search.describe() | {"the stream's fingerprint": stream.fingerprint[:12]}
        if earlier and len(set(stream.validation_counts) - {0}) == 1:
            # On even classes these are one figure, so the search is the one that it was.
            metrics = {space["the metric"], earlier.space["the metric"]}
            if metrics == {"final_accuracy", "mean_class_accuracy"}:
                space["the metric"] = earlier.space["the metric"]
        return Summary(
            name=f"{name}/{self._part}" if self._part else name,
            part=self._part,
            method=method_name(search.method),
            metric=search.space.metric,
            quick=stream.quick,
            stream=stream.describe(),
            space=space,
            fixed=search.fixed,
            searched=search.searched,
            planned=len(search.points) if search.ranks else 0,
            planned_finals=search.finals_per_stream * sum(map(len, self._final_streams)),
            code=code,
            replaced_code=replaced_code,
            backbone_code=backbone_code,
            adaptive_draws=earlier.adaptive_draws if earlier else {},
        )

    def _spec(self, point: Point) -> RunSpec:
        config = self.search.config(point)
        return replace(self.template, config=config, code=self.codes[config.backbone])

    def _add(self, point: Point) -> Trial:
        trial = self._open(f"trial {len(self.trials) + 1}", point, self._spec(point))
        self.trials.append(trial)
        self.summary.trials[trial.id] = point
        return trial

    def _open(self, label: str, point: Point, spec: RunSpec) -> Trial:
        location = self.out / run_folder(spec.split) / spec.id
        record = self._reuse.usable_record(location, spec)
        label, part = in_part(self._part, label), self._part
        return Trial(
            label=label, point=point, location=location, record=record, spec=spec, part=part
        )

    def _tell_changes(self, earlier: Summary) -> None:
        for change in differences(earlier.space, self.summary.space):
            self._say(f"Since the last launch, {change}.")
        if dropped := len(earlier.trials.keys() - self.summary.trials.keys()):
            self._say(f"Trials that are no longer in the sweep (their files stay): {dropped}.")
        self._tell_set_aside()
        if planned := self.summary.planned:
            self._say(f"Resuming: {planned - self.unfinished} of {planned} trials are finished.")

    def _save(self) -> None:
        self.check_lock()
        self.summary.write(self.out)
        self._tell_set_aside()

    def _tell_set_aside(self) -> None:
        for line in self._reuse.news():
            self._say(line)
