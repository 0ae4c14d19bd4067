import json
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """A kernel of this interpreter, whichever ones the user has installed."""
    folder = tmp_path / "kernels" / "under-test"
    folder.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": folder.name, "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # it would switch off inline figures
    return folder.name


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.slow
@each_notebook
def test_notebook_runs_and_draws_its_figures(path, kernel, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = count_figures(notebook)
    NotebookClient(notebook, kernel_name=kernel, timeout=600).execute(cwd=str(tmp_path))
    assert count_figures(notebook) == stored


@each_notebook
def test_notebook_is_stored_executed_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
    assert not re.search(r"/(home|Users|root|tmp|work)/|site-packages", json.dumps(notebook))
