"""`Space.run`: a launch that leaves the caller's process as it found it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from orchestrator.cluster.environment import environment_restored, prepare_environment
from orchestrator.errors import Unfinished
from orchestrator.results import Results
from orchestrator.search.space import Space
from orchestrator.stopping import borrowed_signals
from orchestrator.sweep.launch import launch
from orchestrator.sweep.request import Options, make_request


def run_space(space: Space, given: Mapping[str, Any]) -> Results:
    options = Options.of(given)
    with borrowed_signals() as stop, environment_restored():
        request = make_request(
            space, replace(options, address=prepare_environment(options.address))
        )
        complete = launch(request, stop)
    if options.debug and not complete:
        raise Unfinished("The trial did not complete. Its log is above.")
    if not complete:
        raise Unfinished(
            f"Not every run of {request.out} has completed; the causes are above. Run it again "
            "to retry them, or read what there is with Results.open."
        )
    places = [] if options.dry_run or options.debug else [request.out]
    return Results(places, methods=[search.method for search in request.searches.values()])
