"""A sweep's runs: which there are, what is on record for each, and which follow when one ends."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from orchestrator.runs.code import source_hashes
from orchestrator.runs.settings import method_name
from orchestrator.runs.spec import RunSpec
from orchestrator.search.draws import Search
from orchestrator.search.pruning import review, rungs, should_prune
from orchestrator.search.space import Settings
from orchestrator.store.manifest import Manifest
from orchestrator.store.parts import Part, final_label, in_part, ranked, repeat_label
from orchestrator.store.record import Record, Status, differences, short_hash
from orchestrator.store.run_folder import RunFolder, tidy
from orchestrator.store.sweep_folder import (
    DRIVER,
    STARTS,
    DriverState,
    Summary,
    list_parts,
    run_folder,
)
from orchestrator.sweep.queue import Job, Queue
from orchestrator.sweep.request import Request
from orchestrator.sweep.reuse import Reuse, code_histories


@dataclass(eq=False, kw_only=True)
class _Method:
    search: Search
    summary: Summary
    codes: dict[str, dict[str, str]]
    """The code of a run with each backbone."""
    reuse: Reuse
    trials: list[Job] = field(default_factory=list)
    finals: list[Job] = field(default_factory=list)
    open: set[Job] = field(default_factory=set)
    """Those that wait or run. A failed one is tried again only at the next launch."""

    @property
    def records(self) -> list[Record]:
        return [trial.record or trial.blank_record for trial in self.trials]


class Sweep:
    def __init__(
        self,
        request: Request,
        stream: Manifest,
        final_streams: list[list[Manifest]],
        say: Callable[[str], None],
        check_lock: Callable[[], None] = lambda: None,
    ) -> None:
        """Each final stream comes in each of its class orders. A dry run's sweep writes nothing."""
        self.request, self.out, self.check_lock = request, request.out, check_lock
        self.stream, self.final_streams, self._say = stream, final_streams, say
        self._writes = not request.options.dry_run
        self._settled: set[str] = set()
        self.queue = Queue(self.out / STARTS)
        if self._writes:
            list_parts(self.out, list(request.searches))
            self.publish(DriverState(token=""))  # Workers left over from a dead driver now stop.
        self._methods: dict[str, _Method] = {}
        for part, search in request.searches.items():
            self._open_method(part, search)

    @property
    def unfinished(self) -> bool:
        return any(one.open or self._undrawn(one) for one in self._methods.values())

    @property
    def parts(self) -> list[Part]:
        return [Part(one.summary, one.trials, one.finals) for one in self._methods.values()]

    def take(self) -> Job | None:
        """A run that can start now. TPE draws each trial only when there is room for it."""
        while not (job := self.queue.take()):
            drawing = [one for one in self._methods.values() if self._may_draw(one)]
            if not drawing:
                return None
            self._draw(min(drawing, key=lambda one: len(one.trials)))
        return job

    def goes_on(self, job: Job) -> bool:
        """After a task that was not its last. If not, the trial is pruned."""
        self.queue.advanced(job)
        method = self._methods[job.part]
        space, record = method.search.space, job.record
        if space.prune is None or record is None or job.id not in method.summary.trials:
            return True
        if not should_prune(space.prune, space.metric, record, method.records):
            if space.prune.wait and job.tasks_done in rungs(space.prune, record.tasks):
                self._reopen_displaced(method)  # It was the last to come, and others may pass too.
            return True
        record.pruned_in = method.reuse.search_key
        self._mark(job, "pruned")
        return False

    def ended(self, job: Job) -> None:
        self.queue.ended(job)
        (method := self._methods[job.part]).open.remove(job)
        if job.spec.split != "test" and self._follow_up(method):
            self._save(method)

    def fail(self, job: Job, error: str) -> None:
        """On behalf of its worker."""
        self.check_lock()
        job.record = replace(job.record or job.spec.new_record(), status="failed", error=error)
        RunFolder(job.location).end(job.record)

    def publish(self, state: DriverState) -> None:
        self.check_lock()
        (self.out / DRIVER).write_json(vars(state))

    def trial_spec(self, part: str, settings: Settings, seed: int) -> RunSpec:
        method = self._methods[part]
        config = method.search.config(settings)
        return RunSpec(
            method=method.search.method,
            config=config,
            seed=seed,
            stream=self.stream,
            split="validation",
            code=method.codes[config.backbone],
            task_limit=method.search.space.tune_tasks,
        )

    def final_specs(
        self, part: str, best: list[Settings]
    ) -> list[tuple[RunSpec, Settings, str | None]]:
        """Runs on the uncapped streams, scored on test, each with its family of class orders."""
        search, found = self._methods[part].search, {}
        laid_over = [settings | more for settings in best for more in search.final_settings]
        for family in self.final_streams:
            orders = short_hash([one.fingerprint for one in family]) if len(family) > 1 else None
            for stream, settings, seed in itertools.product(family, laid_over, search.final_seeds):
                spec = self.trial_spec(part, settings, seed)
                spec = replace(spec, stream=stream, split="test", task_limit=None)
                found[spec.id] = spec, settings, orders
        return list(found.values())

    def _open_method(self, part: str, search: Search) -> None:
        codes = {name: source_hashes(search.method, [name]) for name in {*search.backbones}}
        earlier = Summary.read(self.out, part)
        summary = self._summary(part, search, codes, earlier)
        reuse = Reuse(self.request, summary, search.trial_backbones)
        method = _Method(search=search, summary=summary, codes=codes, reuse=reuse)
        self._methods[part] = method
        drawn = search.draws[: summary.planned]
        for settings, seed in itertools.product(drawn, search.seeds):
            self.queue.expect(self.trial_spec(part, settings, seed))
        if search.space.search == "tpe":
            drawn = summary.adaptive_draws.setdefault(reuse.search_key, [])[: summary.planned]
        for settings in drawn:
            self._add_trial(method, settings)
        self._reopen_displaced(method)
        if earlier:
            self._tell_changes(method, earlier)
        self._follow_up(method)
        self._save(method)

    def _undrawn(self, method: _Method) -> int:
        return method.summary.planned - len(method.trials)

    def _may_draw(self, method: _Method) -> bool:
        under_way = sum(job.id in method.summary.trials for job in method.open)
        return self._undrawn(method) > 0 and under_way < method.search.max_concurrent

    def _draw(self, method: _Method) -> None:
        from orchestrator.search.tpe import suggest

        settings = suggest(method.search, [(one.settings, one.record) for one in method.trials])
        method.summary.adaptive_draws[method.reuse.search_key].append(settings)
        self._add_trial(method, settings)
        self._follow_up(method)
        self._save(method)

    def _follow_up(self, method: _Method) -> bool:
        """Add the runs that have become due. Returns whether there were any."""
        self._reopen_displaced(method)
        search, repeats = method.search, method.summary.repeats
        space, before = search.space, len(repeats)
        if len(search.seeds) > 1 and not space.seeds_for_best:
            for trial in method.trials:
                if not trial.repeats and (trial.completed or not space.prune):
                    self._add_repeats(method, trial)
        if not (method.open or self._undrawn(method) or repeats) and space.seeds_for_best:
            for trial in ranked(method.trials, space.metric)[: space.seeds_for_best]:
                self._add_repeats(method, trial)
        if method.open or self._undrawn(method) or method.finals:
            return len(repeats) > before
        self._add_finals(method)
        return True

    def _add_trial(self, method: _Method, settings: Settings) -> None:
        spec = self.trial_spec(method.summary.part, settings, method.search.seeds[0])
        method.trials.append(self._add(method, f"trial {len(method.trials) + 1}", settings, spec))
        method.summary.trials[spec.id] = settings

    def _add_repeats(self, method: _Method, trial: Job) -> None:
        for number, seed in enumerate(method.search.seeds[1:], 1):
            label, spec = repeat_label(trial.number, number), replace(trial.spec, seed=seed)
            trial.repeats.append(self._add(method, label, trial.settings, spec))
        method.summary.repeats[trial.id] = [repeat.id for repeat in trial.repeats]

    def _add_finals(self, method: _Method) -> None:
        search, summary = method.search, method.summary
        best = [one.settings for one in ranked(method.trials, summary.metric)]
        chosen = best[: search.space.final.best] if search.ranks else search.draws
        specs = self.final_specs(summary.part, chosen)
        for number, (spec, settings, orders) in enumerate(specs, 1):
            final = self._add(method, final_label(number, len(specs)), settings, spec)
            final.family = orders
            method.finals.append(final)
            summary.finals[spec.id] = {"point": settings, "family": orders}

    def _add(self, method: _Method, label: str, settings: Settings, spec: RunSpec) -> Job:
        location, part = self.out / run_folder(spec.split) / spec.id, method.summary.part
        job = Job(
            label=in_part(part, label),
            settings=settings,
            location=location,
            record=method.reuse.usable_record(location, spec),
            spec=spec,
            part=part,
        )
        self.queue.expect(spec)
        if not job.finished:
            self._enqueue(method, job)
        return job

    def _enqueue(self, method: _Method, job: Job) -> None:
        method.open.add(job)
        self.queue.add(job)

    def _reopen_displaced(self, method: _Method) -> None:
        """A pruned trial goes on after all if one that was ahead of it came to nothing, or if it
        was only waiting for its rivals. It keeps its checkpoints while that may yet happen.
        """
        space = method.search.space
        if not (space.prune and self._writes):
            return
        trials = {trial.id: trial for trial in method.trials}
        verdicts = list(review(space.prune, space.metric, method.records))
        reopened = [record for record, verdict in verdicts if verdict == "void"]
        for record in reopened:
            trial, record.pruned_in = trials[record.id], None
            self._say(f"{trial.label} goes on: it is now among the best at its rung.")
            self._mark(trial, "running")
            self._settled.discard(trial.id)
            self._enqueue(method, trial)
        # Those are rivals again, and may yet come to nothing themselves.
        for record, verdict in [] if reopened else verdicts:
            if verdict == "settled" and record.id not in self._settled:
                self._settled.add(record.id)
                tidy(trials[record.id].location, record)

    def _mark(self, job: Job, status: Status) -> None:
        """This leaves the checkpoints."""
        assert job.record is not None
        self.check_lock()
        folder, job.record.status = RunFolder(job.location), status
        folder.log(f"{status}\n")
        folder.write_record(job.record)

    def _summary(
        self, part: str, search: Search, codes: dict[str, dict[str, str]], earlier: Summary | None
    ) -> Summary:
        request, stream, name = self.request, self.stream, method_name(search.method)
        (code, replaced_code), backbone_code = code_histories(
            earlier,
            short_hash(source_hashes(search.method)),
            {backbone: short_hash(code) for backbone, code in sorted(codes.items())},
            request.options.accept_changed_code,
        )
        prune = search.space.prune
        space = search.describe() | {"the stream's fingerprint": stream.fingerprint[:12]}
        if earlier and len(set(stream.validation_counts) - {0}) == 1:
            # On even classes these are one figure, so the search is the one that it was.
            metrics = {space["the metric"], earlier.space["the metric"]}
            if metrics == {"final_accuracy", "mean_class_accuracy"}:
                space["the metric"] = earlier.space["the metric"]
        return Summary(
            name=f"{request.name}/{part}" if part else request.name,
            part=part,
            method=name,
            title=search.space.names.get(part or name, ""),
            published=search.published,
            command=request.options.command,
            metric=search.space.metric,
            quick=stream.quick,
            stream=stream.describe(),
            space=space,
            fixed=search.fixed,
            searched=search.searched,
            log_scaled=search.log_scaled,
            planned=len(search.draws) if search.ranks else 0,
            waits_within=list(prune.within) if prune and prune.wait else None,
            planned_repeats=search.planned_repeats,
            planned_finals=search.finals_per_stream * sum(map(len, self.final_streams)),
            code=code,
            replaced_code=replaced_code,
            backbone_code=backbone_code,
            adaptive_draws=earlier.adaptive_draws if earlier else {},
        )

    def _tell_changes(self, method: _Method, earlier: Summary) -> None:
        summary = method.summary
        changes = differences(earlier.space, summary.space)
        lines = [f"Since the last launch, {change}." for change in changes]
        if dropped := len(earlier.trials.keys() - summary.trials.keys()):
            lines.append(f"Trials that are no longer in the sweep (their files stay): {dropped}.")
        lines += method.reuse.news()
        if summary.planned:
            trials = Part(summary, method.trials, method.finals).trials
            finished = sum(trial.finished and not trial.held for trial in trials)
            lines.append(f"Resuming: {finished} of {summary.planned} trials are finished.")
        self._tell(method, lines)

    def _save(self, method: _Method) -> None:
        if self._writes:
            self.check_lock()
            method.summary.write(self.out)
        self._tell(method, method.reuse.news())

    def _tell(self, method: _Method, lines: list[str]) -> None:
        for line in lines:
            self._say(f"{method.summary.part}: {line}" if method.summary.part else line)
