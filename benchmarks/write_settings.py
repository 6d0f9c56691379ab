"""Rewrite the docs' tables of methods and settings from the code.

    python -m benchmarks.write_settings

A table lies between `<!-- KIND NAMES -->` and `<!-- end -->`.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from algos import METHODS, config
from algos.frozen.base import FrozenConfig
from orchestrator.runs import catalogue
from orchestrator.runs.catalogue import FAMILIES, FROZEN, Setting, family, settings

PAGES = [Path(__file__).parents[1] / "docs" / name for name in ("methods.md", "recipe.md")]
MARKED = re.compile(r"<!-- (methods|shared|own|recipe)(.*?) -->\n.*?<!-- end -->", re.DOTALL)
SHARED = vars(config) | {"FrozenConfig": FrozenConfig}
HEADINGS = ("Setting", "Default", "Meaning")


def methods() -> str:
    rows = []
    for title, meaning in FAMILIES.items():
        members = [name for name, method in METHODS.items() if family(method) == title]
        rows += [[f"**{title}**", meaning, ""]] * bool(members)
        rows += [[f"`{name}`", *catalogue.idea_and_paper(METHODS[name])] for name in members]
    return _table(("Name", "Idea", "Paper"), rows)


def shared(*classes: str) -> str:
    return _table(HEADINGS, map(_cells, _defined_in(SHARED[name] for name in classes)))


def own(*names: str) -> str:
    """What each method's config adds or changes."""
    kinds = {name: METHODS[name].Config for name in names}
    rows = [
        [f"`{name}`" * (place == 0), *_cells(one)]
        for name, kind in kinds.items()
        for place, one in enumerate(_defined_in([kind]) if kind not in SHARED.values() else [])
    ]
    if len(names) == 1:
        return _table(HEADINGS, (row[1:] for row in rows))
    return _table(("Method", *HEADINGS), rows)


def recipe(*classes: str) -> str:
    rows = _defined_in(SHARED[name] for name in classes)
    return _table((*HEADINGS, "Not for"), ([*_cells(one), _lacking(one.name)] for one in rows))


def _defined_in(classes: Iterable[type]) -> list[Setting]:
    return [
        one
        for kind in classes
        for one in settings(kind)
        if one.name in inspect.get_annotations(kind)
    ]


def _lacking(setting: str) -> str:
    found = []
    for title in (title for title in FAMILIES if title != FROZEN):
        members = {name: one for name, one in METHODS.items() if family(one) == title}
        without = [f"`{name}`" for name, one in members.items() if not hasattr(one.Config, setting)]
        found += [f"{title} methods"] if without and len(without) == len(members) else without
    return ", ".join(found)


def _cells(one: Setting) -> list[str]:
    choices = ", ".join(f"`{name}`" for name in one.choices)
    parts = [one.meaning, choices and f"One of {choices}.", one.acts and f"Acts {one.acts}."]
    return [f"`{one.name}`", f"`{one.default}`", " ".join(filter(None, parts))]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        "| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in (headings, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


WRITERS: dict[str, Callable[..., str]] = {
    one.__name__: one for one in (methods, shared, own, recipe)
}


def rewritten(page: str) -> str:
    def table(found: re.Match[str]) -> str:
        write = WRITERS[found[1]]
        return f"<!-- {found[1]}{found[2]} -->\n{write(*found[2].split())}\n<!-- end -->"

    return MARKED.sub(table, page)


if __name__ == "__main__":
    for file in PAGES:
        file.write_text(rewritten(file.read_text(encoding="utf-8")), encoding="utf-8")
