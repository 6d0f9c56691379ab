import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.reporting.figures import draw, pdf
from orchestrator.reporting.grid import markdown
from orchestrator.reporting.groups import compare
from orchestrator.reporting.latex import latex
from orchestrator.reporting.outputs import Report
from orchestrator.reporting.paper import PaperTable, TableOptions, lay_out
from orchestrator.store.curves import CURVES, SCHEMA, encode_curves, with_task
from orchestrator.store.location import Location
from tests.support.properties import seeded
from tests.support.records import as_rows, simulated, write_sweep

RANDOM = np.random.default_rng(0)
NINE = ("onpro", "scr", "aser", "prs", "cbrs", "gss", "ltcil", "er", "delta")


def run(method, skill=0.5, settings=(), **changes):
    chosen = dict(settings)
    return simulated(RANDOM, skill, method=method, config=chosen, chosen=chosen, **changes)


def grid(*records, sweeps=(), **options):
    asked = TableOptions(**options)
    return PaperTable(lay_out(compare(as_rows(*records), sweeps), asked)[0], asked).grid()


def names(table):
    return [row[0].text for row in table.rows]


@pytest.fixture(scope="module")
def table1():
    """DELTA's Table 1: nine methods by six conditions, and five seeds."""
    cifar = {"source": "cifar100", "images": 100, "train_seconds": 9}
    return [
        run(
            method,
            (place + 1) / 12,
            {"memory_size": memory},
            tasks=tasks,
            classes=100 // tasks,
            seed=seed,
            **cifar,
        )
        for place, method in enumerate(NINE)
        for tasks, memory, seed in itertools.product((10, 20), (500, 1000, 2000), range(5))
    ]


def test_methods_go_down_and_conditions_across(table1):
    table = grid(*table1, published=True)
    assert names(table) == "OnPro SCR ASER PRS CBRS GSS LT-CIL ER DELTA".split()  # noqa: SIM905
    assert table.spans()[0] == [("", 1), ("10 tasks", 3), ("20 tasks", 3)]
    assert [text for text, _ in table.spans()[1][1:4]] == ["M = 500", "M = 1,000", "M = 2,000"]
    *others, best = table.rows
    assert all(cell.bold and not cell.mark for cell in best[1:])
    assert all(cell.mark and not cell.bold for row in others for cell in row[1:])
    scores = [record.final_accuracy for record in table1[-5:]]
    assert best[-1].text == f"{np.mean(scores):.2f}"
    assert best[-1].after == f"± {2.776 * np.std(scores, ddof=1) / 5**0.5:.2f}"
    assert all(words in table.caption for words in ("5 seeds", "ρ = 0.01", "CIFAR-100", "test"))
    assert "| DELTA (published) | 20.25 | 21.06 | 22.47 | 16.53 | 17.71 | 19.93 |" in markdown(
        table
    )
    assert len(table.quoted) == 8 and "Raghavan" in table.notes[0]


def test_options_choose_metrics_and_columns(table1):
    table = grid(*table1, metrics="tail,forgetting", columns="memory", where={"memory": "500"})
    assert table.headings[1:3] == [["10 tasks", "Tail"], ["10 tasks", "Forgetting"]]
    assert len(table.headings) == 5 and table.rows[0][2].number != table.rows[0][1].number
    assert min(table.rows, key=lambda row: row[2].number)[2].bold
    assert grid(*table1, columns=["memory", "tasks"]).spans()[0][1] == ("M = 500", 2)
    assert names(grid(*table1, columns="tasks"))[0] == "OnPro, memory_size=500"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "tial"}, "Unknown metric 'tial'"),
        ({"columns": "ration"}, "Did you mean 'ratio'"),
        ({"where": {"ratio": 0.3}}, "The values are: 0.01"),
        ({"published": True}, "Nothing published matches"),
        ({"spread": "sd"}, "Unknown spread"),
        ({"label": r"}\bad"}, "A label has only"),
    ],
)
def test_bad_options_get_one_message(options, message):
    with pytest.raises(BadInput, match=message):
        grid(run("er"), **options)


def test_an_ablation_is_a_table_of_its_variants():
    variants = [
        {"reweight": a, "centroids": b} for a, b in ((False, False), (True, False), (True, True))
    ]
    table = grid(*(run("tae", settings=one) for one in variants))
    assert table.headings[:2] == [["reweight"], ["centroids"]]
    assert ["".join(cell.text for cell in row[:2]) for row in table.rows] == ["––", "✓–", "✓✓"]
    assert "variants of TaE" in table.caption and "too few seeds" in table.caption


def test_only_tuned_settings_may_differ_along_a_row(tmp_path):
    finals = [run("er", settings={"lr": ratio}, ratio=ratio) for ratio in (0.1, 0.01)]
    assert len(grid(*finals).rows) == 2
    sweeps = [
        write_sweep(
            tmp_path / one.id,
            [run("er", settings=one.chosen, split="validation")],
            [one],
            searched=["lr"],
            title="Replay",
        )
        for one in finals
    ]
    sweeps.append(write_sweep(tmp_path / "held", finals=[run("scr")], published=True))
    table = grid(sweeps=sweeps)
    assert names(table) == ["Replay", "SCR†"] and "published settings" in table.notes[0]
    assert "differ between columns" in table.caption


def test_a_method_without_a_memory_stands_in_each_memorys_column():
    table = grid(
        run("lwf"),
        *(run("er", settings={"memory_size": size}) for size in (50, 100)),
        metrics="final",
    )
    assert table.rows[0][1].number == table.rows[0][2].number is not None
    assert "The same runs stand in several columns for LwF." in table.notes


@seeded
@given(
    st.sets(
        st.tuples(
            st.sampled_from(["er", "Mine"]),
            st.sampled_from([None, 50, 100]),
            st.sampled_from([0.1, 0.100001]),
            st.sampled_from([None, 0.1]),
            st.integers(1, 2),
            st.sampled_from("ab"),
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(["", "lr", "ratio", "memory,lr"]),
)
def test_no_run_is_lost_or_mixed_and_every_row_and_column_has_its_own_name(runs, columns):
    records = [
        run(method, settings={"memory_size": size, "lr": lr}, order_seed=order, code={"a": code})
        for method, size, lr, _, order, code in sorted(runs, key=str)
    ]
    for record, (*_, ratio, _, _) in zip(records, sorted(runs, key=str), strict=True):
        record.stream["ratio"], record.fingerprint = ratio, f"{ratio}{record.fingerprint}"
    options = TableOptions(columns=columns)
    (layout,) = lay_out(compare(as_rows(*records)), options)
    placed = {id(group.first) for line in layout.lines for group in line.groups.values()}
    assert placed == set(map(id, records))
    assert len({line.name for line in layout.lines}) == len(layout.lines)
    assert len({tuple(layout.headings(one)) for one in layout.columns}) == len(layout.columns)
    for column in layout.columns:
        assert len({one.first.fingerprint for one in layout.lines_in(column).values()}) == 1
    for line in layout.lines:
        assert len({(one.first.method, one.first.code["a"]) for one in line.groups.values()}) == 1
    assert latex([PaperTable(layout, options).grid()]).count(r"\label") == 1


def test_figures_keep_a_methods_style_and_plot_against_what_varies(table1):
    charts = Report([], as_rows(*table1[::5])).charts()
    styles = {(one.name, one.style) for chart in charts.values() for one in chart.legend.values()}
    assert len(styles) == 10 == len({style.marker for _, style in styles})
    delta = charts["accuracy-against-memory-20-tasks"].legend["DELTA"]
    assert (delta.x, delta.y) == ([500, 1000, 2000], [one.final_accuracy for one in table1[-15::5]])
    chance = charts["accuracy-by-task-10-tasks-m-500"].legend["Chance"]
    assert (chance.y[0], chance.y[-1]) == (10, 1)
    assert "accuracy-against-training-time-10-tasks-m-500" in charts
    by_p = Report([], as_rows(*(run("tae", settings={"p": p}) for p in (0.3, 0.1)))).charts()
    assert by_p["accuracy-against-p"].legend["TaE"].x == [0.1, 0.3]


@pytest.fixture(scope="module")
def sweep_charts(tmp_path_factory):
    out, rates = Location.of(tmp_path_factory.mktemp("sweep")), (0.01, 0.03, 0.1, 0.02)
    trials = [run("er", settings={"lr": x, "wd": x, "p": x}, split="validation") for x in rates]
    final = run("er", settings=trials[0].chosen)
    cells = [[label, label, 3] for label in range(6)]
    (out / "final" / final.id / "confusion.json").write_json({"format": 1, "cells": cells})
    points = [(step, "loss/ce", 1 / step if step < 900 else np.nan) for step in range(1, 901)]
    (out / "final" / final.id / CURVES).write(
        encode_curves(with_task(SCHEMA.empty_table(), 1, points))
    )
    known = {"searched": ["lr", "wd", "p"], "log_scaled": ["lr"], "space": {"wd": "log-uniform"}}
    return Report([write_sweep(out.path, trials, [final], **known)]).charts()


def test_log_axes_class_names_and_training_curves(sweep_charts):
    axes = [draw(sweep_charts[f"search-test-score-against-{x}"]).axes[0] for x in ("lr", "wd", "p")]
    assert [one.get_xscale() for one in axes] == ["log", "log", "linear"]
    ticks = draw(sweep_charts["confusion-er"]).axes[0].get_yticklabels()
    assert [one.get_text() for one in ticks] == [f"class {label}" for label in range(6)]
    (loss,) = sweep_charts["training-loss-ce"].series
    assert len(loss.x) <= 200 and loss.x[-1] == 899 and loss.y == tuple(sorted(loss.y))[::-1]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_tables_and_figures_fit_a_two_column_article(table1, sweep_charts, tmp_path):
    report = Report([], as_rows(*table1), TableOptions(published=True))
    texts, charts = report.texts(), report.charts()
    hostile = [run(r"[*]\bad{_$#%&~^<γ" + "x" * 90 * n, source="a_b%") for n in range(2)]
    grids = [
        grid(*table1, metrics="final,incremental,tail,model_bytes", label="wide"),
        grid(*(run("tae", settings={"p": p, "ced": p % 2 == 0}) for p in range(70)), label="tall"),
        grid(*hostile, label="hostile"),
        grid(run("er"), run("tae"), label="narrow"),
    ]
    assert r"\begin{table}" in latex(grids[-1:]) and r"\begin{table*}" in texts["table.tex"]
    assert latex(grids[:1]).count(r"\toprule") > 1
    figures = [charts[f"accuracy-{one}-10-tasks-m-500"] for one in ("by-task", "by-class-size")]
    figures += [charts["accuracy-against-memory-10-tasks"], sweep_charts["confusion-er"]]
    body = [texts["table.tex"], texts["results.tex"], latex(grids), r"\clearpage"]
    for chart in figures:
        (tmp_path / f"{chart.name}.pdf").write_bytes(pdf(chart))
        body.append(rf"\noindent\includegraphics{{{chart.name}}}\par")
    head = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([head, "Text.", *body, r"\end{document}"]))
    command = [
        "pdflatex",
        "-interaction=nonstopmode",
        "-halt-on-error",
        "-no-shell-escape",
        "paper",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert not re.findall("Overfull.*|Float too large.*", done.stdout)
