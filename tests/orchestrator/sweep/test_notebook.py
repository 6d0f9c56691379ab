"""The example notebook, in a real kernel."""

import nbformat
from nbclient import NotebookClient

from tests.support.commands import PATIENCE, ROOT, records


def test_the_notebook_runs_and_its_cells_can_be_repeated(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial/notebook.ipynb", as_version=4)
    define, launch, *_, predict = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for cell in (define, launch)]
    NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": tmp_path}}).execute()

    def printed(cell):
        return "".join(output.get("text", "") for output in cell.outputs)

    assert "Best settings" in printed(launch) and "INFO" not in printed(launch)
    assert "3 of 3 trials are finished" in printed(again := notebook.cells[-1])
    assert "started" not in printed(again) and printed(predict).startswith("['")
    finals = records(tmp_path / "runs/calm", "final").values()
    assert [one["final_accuracy"] > 40 for one in finals] == [True, True]  # Chance is 10.
