import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.reporting import sheets
from orchestrator.reporting.groups import compare
from orchestrator.reporting.outputs import Report, read_places
from orchestrator.reporting.tables import results_latex
from orchestrator.store.location import Location
from orchestrator.store.parts import Row
from tests.support.commands import Command
from tests.support.properties import seeded
from tests.support.records import as_rows, make_record

LOW, HIGH = [[8], [9, 3], [2, 1, 9]], [[8], [9, 3], [5, 4, 9]]
HOSTILE = ("<b>", "=1+1", "a_b&c%")


def save(folder, *records):
    for number, record in enumerate(records):
        Location.of(folder / f"{number}.json").write_json(vars(record))
    return [Location.of(folder / f"{number}.json") for number in range(len(records))]


def rows(file):
    return list(csv.DictReader(file.open(encoding="utf-8")))


def test_latex_rows_name_only_what_tells_them_apart(tmp_path):
    records = [
        make_record(LOW, method=method, config=chosen, chosen=chosen)
        for method, chosen in (("a", {"p": 1, "q": 2}), ("a", {"p": 1, "q": 3}), ("b", {"p": 1}))
    ]
    table = results_latex(Report(*read_places(save(tmp_path, *records))).comparisons)
    assert re.findall(r"^\{(.*?)\}", table, re.MULTILINE) == ["Method", "a q=2", "a q=3", "b"]
    assert "% a p=1 q=2" in table


def test_only_seeds_are_averaged(tmp_path):
    places = save(
        tmp_path,
        make_record(LOW, split="validation"),
        make_record(LOW),
        make_record(LOW),
        make_record(HIGH, seed=1),
        make_record(LOW[:1], seed=2, status="running"),
        make_record(HIGH, config={"memory_size": 500}, chosen={"memory_size": 500}),
        make_record(HIGH, seed=3, fingerprint="0" * 64),
    )
    texts = Report(*read_places(places)).texts()
    table = list(csv.DictReader(io.StringIO(texts["results.csv"])))
    assert [(row["split"], row["method"], row["n"], row["final_mean"]) for row in table] == [
        ("test", "delta", "2", "50.0"),
        ("test", "delta memory_size=500", "1", "60.0"),
        ("test", "delta", "1", "60.0"),
        ("validation", "delta", "1", "40.0"),
    ]
    assert float(table[0]["final_deviation"]) == pytest.approx(200**0.5)
    for name in ("results.csv", "results.md", "results.tex", "report.html"):
        text = texts[name]
        assert "memory budgets are unequal" in text and "Left out of delta: 1 unfinished" in text
    assert "| delta | 2,000 in all | 2 | 50.00 ± 14.14 |" in texts["results.md"]
    assert table[2]["caveats"] == ""


def test_runs_of_different_code_are_not_averaged(tmp_path):
    places = save(tmp_path, make_record(LOW), make_record(HIGH, seed=1, code={"a": "b"}))
    (comparison,) = Report(*read_places(places)).comparisons
    assert len({group.label for group in comparison.groups}) == 2


def test_one_id_with_other_weights_is_shown_twice_and_named(tmp_path):
    ours, theirs = make_record(LOW, weights_sha256="a"), make_record(HIGH, weights_sha256="b")
    places = save(tmp_path, ours, theirs, theirs, make_record(LOW[:1], status="running"))
    (comparison,) = Report(*read_places(places)).comparisons
    assert [(one.label, one.spread("final_accuracy").text()) for one in comparison.groups] == [
        ("delta [0.json]", "40.00"),
        ("delta [1.json]", "60.00"),
    ]
    (caveat,) = comparison.caveats()
    assert all(str(word) in caveat for word in (ours.id, *places[:2]))


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc")), min_size=1))
def test_each_distinct_run_counts_once_and_no_seed_twice_in_a_row(runs):
    given = [
        Row(
            label="",
            settings={},
            location=Location.of(f"/{number}"),
            record=make_record(LOW, seed=seed, weights_sha256=weights),
        )
        for number, (seed, weights) in enumerate(runs)
    ]
    (comparison,) = compare(given)
    rows = [[(one.seed, one.weights_sha256) for one in row.records] for row in comparison.groups]
    assert sorted(run for row in rows for run in row) == sorted(set(runs))
    assert all(len(dict(row)) == len(row) for row in rows)
    assert len({group.label for group in comparison.groups}) == len(rows)


def test_something_else_is_refused(tmp_path):
    with pytest.raises(BadInput, match="neither a sweep nor a run"):
        read_places([Location.of(tmp_path)])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    record = make_record(LOW, names=HOSTILE, source="<b>a_b&c%|", method="=$\\frac{$")
    Command(folder, "report", *save(folder, record)).finish()
    return folder / "report"


def test_names_stay_text(hostile):
    assert {row["class"] for row in rows(hostile / "per_class.csv")} == {"<b>", "'=1+1", "a_b&c%"}
    assert rows(hostile / "results.csv")[0]["method"] == "'=$\\frac{$"
    assert r"\<b\>a\_b\&c%\|" in (hostile / "results.md").read_text()
    table = (hostile / "results.tex").read_text()
    assert r"$<$b$>$a\_b\&c\%$|$" in table
    assert r"{=\$$\backslash$frac\{\$} &" in table
    assert r"{=\$$\backslash$frac\{\$} &" in (hostile / "table.tex").read_text()
    assert r"| =\$\\frac{\$ |" in (hostile / "table.md").read_text()
    figures = {file.stem: file.read_bytes()[:4] for file in hostile.glob("figures/*")}
    assert set(figures.values()) == {b"%PDF"} and "accuracy-by-task" in figures


def test_large_accuracy_matrices_go_whole_into_parquet(monkeypatch):
    comparisons = compare(as_rows(make_record(LOW), make_record(HIGH, seed=1)))
    (whole,) = sheets.accuracy_matrix_files(comparisons).values()
    whole = pd.read_csv(io.BytesIO(whole))
    assert whole.accuracy.tolist()[:6] == [80, 90, 30, 20, 10, 90]
    monkeypatch.setattr(sheets, "MOST_MATRIX_ROWS", 11)
    last, stored = map(io.BytesIO, sheets.accuracy_matrix_files(comparisons).values())
    assert pd.read_parquet(stored).to_dict("records") == whole.to_dict("records")
    assert pd.read_csv(last).to_dict("records") == whole.query("after_task == 3").to_dict("records")
