"""Write docs/results.md from the records in benchmarks/results/."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.reporting.groups import Group, compare
from orchestrator.reporting.outputs import read_places
from orchestrator.store.location import Location
from orchestrator.store.metrics import accuracy
from orchestrator.store.parts import settings_text, value_text

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"


def groups(*patterns: str) -> list[Group]:
    """The records whose file names match, averaged by the rules of any other report."""
    files = sorted(file for one in patterns for file in (HERE / "results").glob(f"{one}.json"))
    _, runs = read_places([Location.of(file) for file in files])
    return [group for comparison in compare(runs) for group in comparison.groups]


def render() -> str:
    environment = Environment(
        loader=FileSystemLoader(HERE),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(value=value_text, settings=settings_text)
    return environment.get_template("results.md.j2").render(groups=groups, accuracy=accuracy)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
