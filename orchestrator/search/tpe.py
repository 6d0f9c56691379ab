"""Optuna's TPE, rebuilt from our records for every draw, so it has no state to lose."""

from collections.abc import Sequence
from functools import partial

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from orchestrator.errors import BadInput
from orchestrator.runs.settings import check_value
from orchestrator.search.domains import Choice, Domain
from orchestrator.search.draws import Search
from orchestrator.search.space import Settings
from orchestrator.store.metrics import measure, merit
from orchestrator.store.record import Record, short_hash

RANDOM_START = 5
ASKS = 20


def suggest(search: Search, history: Sequence[tuple[Settings, Record | None]]) -> Settings:
    """The next settings, given every draw so far and what is known of it."""
    tried = [settings for settings, _ in history]
    distributions = {name: _distribution(domain) for name, domain in search.domains.items()}
    evidence = [
        _as_trial(settings, record, distributions, search.space.metric)
        for settings, record in history
        if record and record.finished
    ]
    if len(history) >= RANDOM_START and evidence:
        seed = int(short_hash([search.space.seed, len(history)])[:8], 16)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(evidence)
        for _ in range(ASKS):
            settings = _runnable(search, study.ask(distributions).params)
            if settings is not None and settings not in tried:
                return settings
    return next(settings for settings in search.draws if settings not in tried)


def _distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    return FloatDistribution(domain.low, domain.ceiling, log=domain.log)


def _runnable(search: Search, asked: Settings) -> Settings | None:
    try:
        settings = {
            name: asked[name]
            if isinstance(domain, Choice)
            else check_value(search.method, name, domain.snap(asked[name]))
            for name, domain in search.domains.items()
        }
        search.config(settings)
    except BadInput:
        return None
    return settings


def _as_trial(
    settings: Settings, record: Record, distributions: dict[str, BaseDistribution], metric: str
) -> FrozenTrial:
    value = None if record.status == "diverged" else measure(record, metric, len(record.accuracies))
    trial = partial(create_trial, params=settings, distributions=distributions)
    if value is None:  # Pruned with no score ranks below everything else.
        return trial(state=TrialState.PRUNED)
    if record.status == "pruned":
        reached = {len(record.accuracies): merit(metric, value)}
        return trial(state=TrialState.PRUNED, intermediate_values=reached)
    return trial(value=merit(metric, value))
