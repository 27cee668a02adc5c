"""Runs the notebooks in a Jupyter kernel on synthetic data."""

import ast
import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from shipdet.io.images import write_image
from shipdet.runs.directory import Run
from shipdet.utils.files import write_json

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def execute_notebook(tmp_path, monkeypatch):
    """A function that runs a notebook with overridden parameters and returns the HTML output of each cell."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))

    def run_notebook(name, **parameters):
        notebook = nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", 4)
        parameter_cell, *cells = (cell for cell in notebook.cells if cell.cell_type == "code")
        parameter_cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
        return [cell.outputs[-1].data["text/html"] for cell in cells]

    return run_notebook


@pytest.mark.parametrize("path", sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_has_no_outputs_and_no_logic(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    for node in (node for cell in cells for node in ast.walk(ast.parse(cell.source))):
        assert not isinstance(node, ast.comprehension | ast.Lambda | ast.BinOp | ast.IfExp)
        assert not isinstance(node, ast.stmt) or isinstance(node, ast.Assign | ast.Expr | ast.ImportFrom)
        assert not isinstance(node, ast.ImportFrom) or node.module.startswith("shipdet.analysis")


def test_explore_data_notebook_displays_images_and_statistics(execute_notebook, synthetic_dataset):
    outputs = execute_notebook(
        "explore_data", overrides=["data=folder", f"data.root={synthetic_dataset}", "augment=standard"]
    )
    assert ["<img" in html for html in outputs] == [True, False, True, False, True]
    assert "fishing vessel" in outputs[1]
    assert "the 20 images into 20 groups" in outputs[3]


def test_read_ablation_notebook_displays_tables_and_charts(execute_notebook, trained_run, tmp_path):
    """Two copies of one trained run serve as two variants."""
    for name in ("first", "second"):
        run = Run(shutil.copytree(trained_run[1].directory, tmp_path / "sweep" / name))
        write_json(run.directory / "job.json", run.job | {"job": name, "overrides": [f"+label={name}"]})
        with (run.directory / "config.yaml").open("a") as config:
            config.write(f"label: {name}\n")
        write_image(run.directory / "activation-maps.jpg", np.zeros((100, 400, 3), np.uint8))
    outputs = execute_notebook("read_ablation", sweep_directory="sweep")
    assert "yolov8n_obb +label=second" in outputs[0]
    assert "withheld" in outputs[0]
    assert f"{run.result['parameters']:,}" in outputs[1]
    assert "+0.000" in outputs[2]
    assert f"{run.result['test']['mAP50']:.3f}" in outputs[7]
    assert sum("<img" in html for html in outputs) == 8


def test_measurement_errors_notebook_displays_errors_and_reduced_jitter(execute_notebook):
    error_table, chart, tracks, jitter_table = execute_notebook(
        "measurement_errors", folder="study", flight={"seconds": 6, "width": 800}
    )
    assert "<img" in chart
    assert "<img" in tracks
    assert ">mean<" in error_table
    raw_values, smoothed_values = (
        list(map(float, re.findall(r">([\d.]+)<", row))) for row in jitter_table.split("<tr>")[2:]
    )
    assert len(smoothed_values) == 5
    assert all(smoothed < raw for raw, smoothed in zip(raw_values[2:], smoothed_values[2:], strict=True))
