"""Write docs/results.md from the records in benchmarks/results/."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.reporting.grid import markdown
from orchestrator.reporting.groups import Comparison, Group, compare
from orchestrator.reporting.outputs import read_places
from orchestrator.reporting.paper import PaperTable, TableOptions, lay_out
from orchestrator.store.location import Location
from orchestrator.store.parts import Row, settings_text

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"


def runs(*patterns: str) -> list[Row]:
    files = [file for one in patterns for file in sorted((HERE / "results").glob(f"{one}.json"))]
    return read_places([Location.of(file) for file in files])[1]


def group(pattern: str) -> Group:
    """The records whose file names match, averaged by the rules of any other report."""
    (comparison,) = compare(runs(pattern))
    (only,) = comparison.groups
    return only


def changes(pattern: str) -> dict[str, str]:
    """Titles for a search's trials, best first: how each departs from the first."""
    records = {Path(row.location.name).stem: row.record for row in runs(pattern) if row.record}
    start = next(iter(records.values())).config

    def title(config: Mapping[str, Any]) -> str:
        changed = {name: value for name, value in config.items() if value != start[name]}
        return settings_text(changed) if changed else "The start"

    best_first = sorted(records, key=lambda name: -(records[name].final_accuracy or 0))
    return {name: title(records[name].config) for name in best_first}


def table(
    rows: Sequence[str] | Mapping[str, str],
    metrics: str = "final,incremental",
    published: bool = False,
) -> str:
    """As `report` writes it, of the records that match these patterns. A mapping gives titles."""
    titles = rows if isinstance(rows, Mapping) else {}
    named = {row.location: title for one, title in titles.items() if title for row in runs(one)}

    def titled(comparison: Comparison) -> Comparison:
        groups = comparison.groups
        own = [replace(one, title=named.get(one.rows[0].location, one.title)) for one in groups]
        return replace(comparison, groups=own)

    asked = TableOptions(metrics=metrics, published=published, spread="deviation")
    (layout,) = lay_out([*map(titled, compare(runs(*rows)))], asked)
    return markdown(PaperTable(layout, asked).grid())


def render() -> str:
    environment = Environment(
        loader=FileSystemLoader(HERE),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("results.md.j2").render(
        group=group, table=table, changes=changes
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
