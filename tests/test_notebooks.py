import importlib.util
import zipfile

import nbformat
import pytest
from nbclient import NotebookClient

from tests.colab import NOTEBOOKS, run_first_cell
from tests.support import PROJECT_ROOT

# The checkout comes last on the path, so that the kernel imports the installed textrisk_tf.
SPEEDUP_CELL = f"""
import sys
sys.path.append({str(PROJECT_ROOT)!r})
from tests.graph_optimization import reduce_first_call_cost
reduce_first_call_cost()
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_in_quick_mode(path, request, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    installation_index = [cell.cell_type for cell in notebook.cells].index("code")
    notebook.cells.insert(installation_index + 1, nbformat.v4.new_code_cell(SPEEDUP_CELL))
    if "TEXTRISK_DATA" in path.read_text():
        monkeypatch.setenv("TEXTRISK_DATA", str(request.getfixturevalue("data_directory").resolve()))
    monkeypatch.setenv("TEXTRISK_QUICK", "1")
    monkeypatch.delenv("TEXTRISK_SERVER", raising=False)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert "text/html" in shown
    assert ("image/png" in shown) == ("plot_" in path.read_text())


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_wrong_upload_is_explained(path, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "claims.zip", "w") as archive:
        archive.writestr("claims.csv", "note\n")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match="That was not textrisk_tf"):
        run_first_cell(path, tmp_path / "claims.zip")
