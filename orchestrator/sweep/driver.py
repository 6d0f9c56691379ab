"""One launch of a sweep, from its checks to its report."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from orchestrator.cluster.environment import quiet_ray
from orchestrator.errors import BadInput, Unfinished
from orchestrator.reporting.outputs import write_outputs
from orchestrator.reporting.terminal import closing_lines, ranking_table
from orchestrator.runs.backbones import check_configs
from orchestrator.stopping import Stop
from orchestrator.store.location import Location
from orchestrator.store.locks import locked
from orchestrator.store.manifest import Manifest
from orchestrator.store.sweep_folder import OUTPUTS, REPORT, STREAMS, SUMMARY, list_parts
from orchestrator.streams.decoding import Decoder
from orchestrator.streams.draft import Draft, Drafter, built_stream
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.stream import Stream
from orchestrator.streams.writer import write_stream
from orchestrator.sweep.announcement import describe_resources, describe_steps, describe_sweep
from orchestrator.sweep.display import Display
from orchestrator.sweep.ledger import Ledger
from orchestrator.sweep.ledgers import Ledgers
from orchestrator.sweep.request import Request

Found = tuple[Stream | Draft, Location]
"""A stream, and where it is or will be."""
ONE_ORDER = (
    "A stream that is not shuffled has one class order, so it takes only the first of "
    "order_seeds. To repeat its runs, list seeds."
)


def run_sweep(request: Request, display: Display, stop: Stop) -> int:
    out = request.out
    _refuse_foreign_folder(out)
    with ExitStack() as stack:
        with Decoder(partial(quiet_ray, request.address)) as decode:
            request, found, announcement = _check(request, Drafter(decode), dry=False)
            check_lock = stack.enter_context(locked(out, display.say))
            display.say("\n".join(announcement))
            out.delete_partial_files()
            streams = {one: _built(*found[one], decode, display.say) for one in found}
        finals = _final_families(request, {one: streams[one].manifest for one in streams})
        list_parts(out, list(request.searches))
        parts = {
            part: Ledger(
                out,
                request.space_file.name,
                search,
                streams[request.recipe].manifest,
                finals,
                accept_changed_code=request.accept_changed_code,
                say=display.say,
                check_lock=check_lock,
                part=part,
            )
            for part, search in request.searches.items()
        }
        ledger = Ledgers(parts)
        try:
            if ledger.unfinished or ledger.waiting_finals():
                from orchestrator.sweep.execution import execute

                with display.live():
                    execute(request, ledger, list(streams.values()), display, stop)
        except BaseException:
            with suppress(Unfinished):  # Tables of an earlier launch would now mislead.
                check_lock()
                write_outputs(ledger.results(), out)
            raise
        results = ledger.results()
        write_outputs(results, out)
    for part in results:
        if part.trials:
            display.show(ranking_table(part))
    display.say("\n".join([*closing_lines(results), f"Report: {out / REPORT}, with CSV beside it"]))
    return 0 if all(part.complete for part in results) else 1


def dry_run(request: Request, display: Display) -> int:
    *_, announcement = _check(request, Drafter(), dry=True)
    display.say("\n".join([*announcement, "This was a dry run: no sweep was written or started."]))
    return 0


def _check(
    request: Request, drafter: Drafter, dry: bool
) -> tuple[Request, Mapping[LongTail, Found], list[str]]:
    """Refuse all that can be refused before anything is written, and say what will be done."""
    resources = describe_resources(request)
    final_recipes = [recipe for family in request.final_recipes for recipe in family]
    found = {
        recipe: _find(request, recipe, drafter)
        for recipe in dict.fromkeys([request.recipe, *final_recipes])
    }
    manifests = {recipe: origin.manifest for recipe, (origin, _) in found.items()}
    stream = manifests[request.recipe]
    finals = [one for family in _final_families(request, manifests) for one in family]
    request = request.suited_to(max(one.image_size for one in (stream, *finals)))
    for search in request.searches.values():
        check_configs(search.configs, stream.image_size, search.backbones)
    if request.search.ranks:
        stream.check_scorable("validation")
    for final in finals:
        final.check_scorable("test")
    tune_tasks, tasks = request.search.space.tune_tasks or 0, len(stream.task_sizes)
    if tune_tasks > tasks and not request.quick:
        raise BadInput(f"tune_tasks is {tune_tasks}, but the stream has only {tasks} tasks.")
    lines = [*describe_sweep(request, stream, finals), *[ONE_ORDER] * request.one_order, resources]
    return request, found, lines + (describe_steps(request, stream, finals) if dry else [])


def _final_families(
    request: Request, manifests: Mapping[LongTail, Manifest]
) -> list[list[Manifest]]:
    """Streams that differed only in a ratio or tasks that no longer apply count once."""
    families = [[manifests[one] for one in family] for family in request.final_recipes]
    return [family for place, family in enumerate(families) if family not in families[:place]]


def _find(request: Request, recipe: LongTail, drafter: Drafter) -> Found:
    stream = built_stream(recipe)
    if stream and (stream.manifest.quick or not request.quick):
        return stream, stream.location
    borrowed = request.borrowed if recipe.source == request.recipe.source else ()
    home = request.out / STREAMS / drafter.key(recipe, request.quick, borrowed)
    return Stream.find(home) or drafter.draft(recipe, request.quick, borrowed), home


def _built(
    found: Stream | Draft, home: Location, decode: Decoder, say: Callable[[str], None]
) -> Stream:
    if isinstance(found, Stream):
        return found
    say(f"Building the stream in {home}")
    stream = Stream.find(home) or write_stream(found, home, decode)
    for note in stream.manifest.notes[len(found.manifest.notes) :]:
        say(f"  {note}")
    return stream


def _refuse_foreign_folder(out: Location) -> None:
    names = out.names()
    if SUMMARY not in names and (taken := [name for name in OUTPUTS if name in names]):
        raise BadInput(f"{out} is not a sweep, and its {taken[0]} would be lost. Change --out.")
