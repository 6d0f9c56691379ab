"""Tables as CSV, Markdown and LaTeX. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from orchestrator.reporting.groups import Comparison, Spread
from orchestrator.store.metrics import METRICS, accuracy_matrix, per_class
from orchestrator.store.parts import Part
from orchestrator.store.record import METRICS as RANKING_METRICS

SHOWN = ("final", "incremental", "forgetting", "head", "middle", "tail")
RECORD_COLUMNS = ("train_seconds", "device", "error")
LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"} | {
    "<": "textless", ">": "textgreater", "|": "textbar", "±": "textpm", "–": "textendash"
}  # fmt: skip


def shown(comparison: Comparison) -> list[str]:
    uneven = ["mean_per_class"] * comparison.first.scored_unevenly
    return [SHOWN[0], *uneven, *SHOWN[1:]]


def headings(comparison: Comparison) -> list[str]:
    metrics = [name.replace("_", " ").capitalize() for name in shown(comparison)]
    return ["Method", "Memory", "n", *metrics]


def text_rows(comparison: Comparison) -> list[list[str]]:
    return [
        [group.label, group.memory, str(len(group.records))]
        + [group.spread(name).text() for name in shown(comparison)]
        for group in comparison.groups
    ]


def markdown(comparisons: Sequence[Comparison]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_markdown_text, cells))} |"

    blocks = []
    for comparison in comparisons:
        table = [
            line(headings(comparison)),
            "|---|---|" + "---:|" * (len(shown(comparison)) + 1),
            *map(line, text_rows(comparison)),
        ]
        blocks += [f"## {_markdown_text(comparison.title)}", "\n".join(table)]
        blocks += map(_markdown_text, comparison.caveats())
    return "\n\n".join(blocks) + "\n"


def latex(comparisons: Sequence[Comparison]) -> str:
    def line(cells: Iterable[str]) -> str:
        # In braces, so that a leading [ or * is no argument of the line break before it.
        return " & ".join(f"{{{_latex_text(cell)}}}" for cell in cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for comparison in comparisons:
        caption = " ".join(
            [f"{comparison.title}: mean ± deviation of n runs.", *comparison.caveats()]
        )
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(caption)}}}"]
        lines += [f"% {_latex_text(group.label)}" for group in comparison.groups]
        lines.append(r"\scriptsize\setlength{\tabcolsep}{3pt}")
        rows = zip(_short_labels(comparison), text_rows(comparison), strict=True)
        lines += [
            rf"\begin{{tabular}}{{ll{'r' * (len(shown(comparison)) + 1)}}}",
            r"\toprule",
            line(headings(comparison)),
        ]
        lines += [r"\midrule", *(line([label, *row[1:]]) for label, row in rows), r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def _short_labels(comparison: Comparison) -> list[str]:
    """To fit a page: the method, and only the words that tell its rows apart."""
    labels = [group.label.split(" ") for group in comparison.groups]
    short = []
    for method, *words in labels:
        shared = set.intersection(*(set(other) for other in labels if other[0] == method))
        short.append(" ".join([method, *(word for word in words if word not in shared)]))
    return short


def results_csv(comparisons: Sequence[Comparison]) -> str:
    header = ["split", "stream", "method", "memory", "n"]
    header += [f"{name}_{part}" for name in METRICS for part in ("mean", "deviation")]
    rows = []
    for comparison in comparisons:
        for group in comparison.groups:
            row: list[object] = [comparison.first.split, comparison.title, group.label]
            row += [group.memory, len(group.records)]
            row += [part for name in METRICS for part in vars(group.spread(name)).values()]
            rows.append([*row, " ".join(comparison.caveats())])
    return _csv([*header, "caveats"], rows)


def per_class_csv(comparisons: Sequence[Comparison]) -> str:
    rows = []
    for comparison in comparisons:
        for group in comparison.groups:
            scores: dict[tuple[int, str, int], list[float | None]] = {}
            for record in group.records:
                facts = (
                    record.stream[name] for name in ("source_labels", "classes", "train_counts")
                )
                for *key, score in zip(*facts, per_class(record), strict=False):
                    scores.setdefault(tuple(key), []).append(score)
            rows += [
                [
                    comparison.title,
                    group.label,
                    *key,
                    len(values),
                    *vars(Spread.of(values)).values(),
                ]
                for key, values in sorted(scores.items())
            ]
    header = ["stream", "method", "label", "class", "train_count", "n", "accuracy_mean"]
    return _csv([*header, "accuracy_deviation"], rows)


def accuracy_matrix_csv(comparisons: Sequence[Comparison]) -> str:
    rows = [
        [comparison.title, group.label, record.id, record.seed, after, task, score]
        for comparison in comparisons
        for group in comparison.groups
        for record in group.started
        for after, scores in enumerate(accuracy_matrix(record), 1)
        for task, score in enumerate(scores, 1)
    ]
    return _csv(["stream", "method", "id", "seed", "after_task", "on_task", "accuracy"], rows)


def trials_csv(parts: Sequence[Part]) -> str:
    """The search alone, so every score in it is on validation. Ranks are within a method."""
    summaries, rows = [part.summary for part in parts], []
    settings = dict.fromkeys(name for one in summaries for name in (*one.searched, *one.fixed))
    for summary, part in zip(summaries, parts, strict=True):
        for rank, row in part.in_order():
            cells: list[object] = [rank, row.label.split()[-1], row.id, row.state()]
            cells += [summary.method, "validation"]
            cells += [summary.quick, len(row.record.accuracies) if row.record else 0]
            cells += [summary.metric, *map(row.score, (summary.metric, *RANKING_METRICS))]
            cells += [getattr(row.record, name, None) for name in RECORD_COLUMNS]
            rows.append(cells + [(summary.fixed | row.point).get(name) for name in settings])
    header = ["rank", "trial", "id", "status", "method", "split", "quick", "tasks_done"]
    return _csv([*header, "metric", "score", *RANKING_METRICS, *RECORD_COLUMNS, *settings], rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def inert(cell: object) -> object:
        """Keep a spreadsheet from running text as a formula."""
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    def escape(character: str) -> str:
        if character in LATEX_WORDS:
            return f"\\{LATEX_WORDS[character]}{{}}"
        return f"\\{character}" if character in "&%$#_{}" else character

    return "".join(map(escape, " ".join(text.split())))
