"""What a launch, or a dry run, says before it starts."""

import itertools

from orchestrator.cluster.connection import this_machine
from orchestrator.cluster.resources import Share, choose_share, slots
from orchestrator.runs.device import choose_device, why_the_cpu
from orchestrator.runs.settings import method_name
from orchestrator.search.draws import Search
from orchestrator.search.pruning import rungs
from orchestrator.search.space import MAX_TRIALS, Space
from orchestrator.store.parts import QUICK_WARNING, in_part, settings_text
from orchestrator.streams.draft import built_stream
from orchestrator.sweep.inputs import Inputs

LISTED_TRIALS = 50
ONE_ORDER = (
    "A stream that is not shuffled has one class order, so it takes only the first of "
    "order_seeds. To repeat its runs, list seeds."
)


def share_here(space: Space) -> tuple[Share, int]:
    """A run's share of this machine, and how many run at a time."""
    machine = [this_machine()]
    share = choose_share(space.cpus_per_trial, space.gpus_per_trial, machine, own_ray=True)
    return share, min(slots(share, machine), space.max_concurrent or MAX_TRIALS)


def describe_resources(space: Space, address: str | None) -> str:
    """Raises if this machine is to run the trials and cannot. A cluster is checked on joining."""
    if address:
        gpus = "0.25, if there is any" if space.gpus_per_trial is None else space.gpus_per_trial
        return f"Asked of the cluster for each trial: CPUs {space.cpus_per_trial}, GPUs {gpus}"
    fell_back = space.gpus_per_trial != 0 and choose_device() == "cpu"
    share, at_once = share_here(space)
    if share.gpus and space.gpus_per_trial == "auto":
        return "Resources: each trial's share of a GPU will be measured"
    line = f"Resources: {share} a trial, up to {at_once} at a time"
    return f"{line}. {why_the_cpu()}, so trials run on the CPU" if fell_back else line


def describe_sweep(inputs: Inputs) -> list[str]:
    request, stream = inputs.request, inputs.stream
    finals = [*itertools.chain(*inputs.final_streams)]
    search = max(request.searches.values(), key=lambda one: one.ranks * len(one.draws))
    space = search.space
    methods = ", ".join(part or method_name(one.method) for part, one in request.searches.items())
    lines = [f"Sweep {request.name} of {methods}, in {request.out}"]
    lines += [QUICK_WARNING] * stream.quick + stream.describe()
    if built_stream(request.recipe):
        lines.append("  already built, so the space's ratio, tasks and order do not apply")
    count, tasks = len(search.draws), len(stream.task_sizes[: space.tune_tasks])
    each = " of each method" * (len(request.searches) > 1)
    if search.ranks:
        lines.append(
            f"Trials: {count}{each}, by {space.search} search, ranked by {space.metric} "
            f"on validation after task {tasks}"
        )
    else:
        count = sum(len(one.draws) for one in request.searches.values())
        lines.append(f"Settings: {count}, all scored on test; none is chosen")
    if count < space.samples and search.draws_at_random and not request.options.quick:
        lines.append(f"  that is all there are, though samples is {space.samples}")
    if search.planned_repeats:
        whose = f"the best {space.seeds_for_best}" if space.seeds_for_best else "each"
        lines.append(f"  {whose} on the mean of {len(search.seeds)} seeds")
    for part, one in request.searches.items():
        lines += [f"  {in_part(part, line)}" for line in _describe_settings(one)]
    if space.prune:
        among = " and ".join(space.prune.within)
        among = among and f", among trials of one {among}"
        lines.append(f"  pruning after tasks: {rungs(space.prune, tasks) or 'none'}{among}")
        if space.prune.wait:
            lines.append(f"  all stop there, and then the best 1 in {space.prune.reduction} go on")
    if not search.finals_per_stream:
        lines.append("No final runs: nothing is scored on test")
    elif search.finals_per_stream > 1 or finals != [stream]:
        lines.append(f"Final runs: {search.finals_per_stream}{each} on each of")
        lines += [f"  {final.title}, order seed {final.order_seed}" for final in finals]
    return lines + [ONE_ORDER] * request.one_order


def _describe_settings(search: Search) -> list[str]:
    lines = ["held at its published settings"] * search.published
    lines += [f"{name}: {domain}" for name, domain in search.domains.items()]
    for title, sets in (
        ("variant", search.variants),
        ("fixed", [search.fixed]),
        ("in final runs", search.final_settings),
    ):
        lines += [f"{title}: {settings_text(settings)}" for settings in sets if settings]
    return lines


def describe_trials(inputs: Inputs) -> list[str]:
    lines = []
    for part, search in inputs.request.searches.items():
        split, space = "validation" if search.ranks else "test", search.space
        trained = inputs.stream.trained_counts(split)[: space.tune_tasks]
        lines += [f"{part}:"] * bool(part)
        lines += ["TPE will replace all but the first few of these:"] * (space.search == "tpe")
        for number, settings in enumerate(search.draws[:LISTED_TRIALS], 1):
            steps = sum(search.config(settings).planned_steps(trained))
            lines.append(f"  {number}: {settings_text(settings)} ({steps:,} steps)")
        if len(search.draws) > LISTED_TRIALS:
            lines.append(f"  and {len(search.draws) - LISTED_TRIALS:,} more")
    return lines
