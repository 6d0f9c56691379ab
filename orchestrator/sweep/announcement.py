"""What a launch, or a dry run, says before it starts."""

from collections.abc import Sequence

from orchestrator.cluster.connection import this_machine
from orchestrator.cluster.resources import choose_share, slots
from orchestrator.runs.device import choose_device, why_the_cpu
from orchestrator.runs.settings import method_name
from orchestrator.search.draws import Search
from orchestrator.search.pruning import rungs
from orchestrator.store.manifest import Manifest
from orchestrator.store.parts import QUICK_WARNING, in_part, settings_text
from orchestrator.streams.draft import built_stream
from orchestrator.sweep.request import Request

LISTED_TRIALS = 50


def describe_resources(request: Request) -> str:
    """Raises if this machine is to run the trials and cannot. A cluster is checked on joining."""
    space = request.search.space
    if request.address:
        gpus = "0.25, if there is any" if space.gpus_per_trial is None else space.gpus_per_trial
        return f"Asked of the cluster for each trial: CPUs {space.cpus_per_trial}, GPUs {gpus}"
    fell_back = space.gpus_per_trial != 0 and choose_device() == "cpu"
    machine = [this_machine()]
    share = choose_share(space.cpus_per_trial, space.gpus_per_trial, machine, own_ray=True)
    if share.gpus and space.gpus_per_trial == "auto":
        return "Resources: each trial's share of a GPU will be measured"
    usual = sum(search.max_concurrent for search in request.searches.values())
    at_once = min(slots(share, machine), space.max_concurrent or usual)
    line = f"Resources: {share} a trial, up to {at_once} at a time"
    return f"{line}. {why_the_cpu()}, so trials run on the CPU" if fell_back else line


def describe_sweep(request: Request, stream: Manifest, finals: Sequence[Manifest]) -> list[str]:
    search, space = request.search, request.search.space
    methods = ", ".join(part or method_name(one.method) for part, one in request.searches.items())
    lines = [f"Sweep {request.space_file.name} of {methods}, in {request.out}"]
    lines += [QUICK_WARNING] * stream.quick + stream.describe()
    if built_stream(request.recipe):
        lines.append("  already built, so the space's ratio, tasks and order do not apply")
    count, tasks = len(search.points), len(stream.task_sizes[: space.tune_tasks])
    each = " of each method" * (len(request.searches) > 1)
    if search.ranks:
        lines.append(
            f"Trials: {count}{each}, by {space.search} search, ranked by {space.metric} "
            f"on validation after task {tasks}"
        )
    else:
        count = sum(len(one.points) for one in request.searches.values())
        lines.append(f"Settings: {count}, all scored on test; none is chosen")
    if count < space.samples and search.draws_at_random and not request.quick:
        lines.append(f"  that is all there are, though samples is {space.samples}")
    for part, one in request.searches.items():
        lines += [f"  {in_part(part, line)}" for line in _describe_settings(one)]
    if space.prune:
        lines.append(f"  pruning after tasks: {rungs(space.prune, tasks) or 'none'}")
    if search.finals_per_stream > 1 or list(finals) != [stream]:
        lines.append(f"Final runs: {search.finals_per_stream}{each} on each of")
        lines += [f"  {final.title}, order seed {final.order_seed}" for final in finals]
    return lines


def _describe_settings(search: Search) -> list[str]:
    lines = [f"{name}: {domain}" for name, domain in search.domains.items()]
    for title, sets in (
        ("variant", search.variants),
        ("fixed", [search.fixed]),
        ("in final runs", search.final_settings),
    ):
        lines += [f"{title}: {settings_text(settings)}" for settings in sets if settings]
    return lines


def describe_steps(request: Request, stream: Manifest, finals: Sequence[Manifest]) -> list[str]:
    return [
        line
        for part, search in request.searches.items()
        for line in [f"{part}:"] * bool(part) + _describe_steps(search, stream, finals)
    ]


def _describe_steps(search: Search, stream: Manifest, finals: Sequence[Manifest]) -> list[str]:
    split = "validation" if search.ranks else "test"
    trained = stream.trained_counts(split)[: search.space.tune_tasks]
    steps = [sum(config.planned_steps(trained)) for config in search.configs]
    lines = ["TPE will replace all but the first few of these:"] * (search.space.search == "tpe")
    for number, point in enumerate(search.points[:LISTED_TRIALS]):
        lines.append(f"  {number + 1}: {settings_text(point)} ({steps[number]:,} steps)")
    if len(steps) > LISTED_TRIALS:
        lines.append(f"  and {len(steps) - LISTED_TRIALS:,} more")
    if search.ranks:
        runs = search.finals_per_stream * len(finals)
        return [*lines, f"Steps: {sum(steps):,} in all, before any pruning. Final runs: {runs}"]
    total = len(search.final_seeds) * sum(
        sum(search.config(point | settings).planned_steps(final.trained_counts(split)))
        for final in finals
        for point in search.points
        for settings in search.final_settings
    )
    return [*lines, f"Steps: {total:,} in all"]
