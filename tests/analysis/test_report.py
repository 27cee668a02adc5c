"""Tests of `shipdet report` on a sweep."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from shipdet.analysis.exhibits import chart
from shipdet.analysis.report_manifest import stage_report_files
from shipdet.analysis.summary import write_sweep_summary
from shipdet.io.images import write_image
from shipdet.utils.files import write_json

PREDICTION_TABLE_NAMES = {"worst", "size-ap", "error-types", "images", "boxes"}
TABLE_NAMES = {
    "scores",
    "costs",
    "differences",
    "leakage",
    "classes",
    "counts",
    "validation",
    "manuscript",
} | PREDICTION_TABLE_NAMES
CHART_NAMES = {"intervals", "setting", "speed", "cost", "precision-recall", "confusion", "training"}
IMAGE_GRID_NAMES = {"detections", "variants", "worst-images", "augmentation"}
IMAGE_WIDTH_SCRIPT = """<script>
onload = () => document.title = JSON.stringify([...document.images].map(image => image.naturalWidth))
</script>"""


def list_file_stems(directory, suffix):
    return {path.stem for path in directory.glob(f"*.{suffix}")}


@pytest.fixture(scope="module")
def sweep_report(make_run, run_report, tmp_path_factory):
    """The directory and report output of a numeric sweep with one failed job. Copy it before modifying it."""
    directory = tmp_path_factory.mktemp("runs") / "扫描 (1)"
    runs = dict(
        make_run(directory, f"model.neck.width={width}", noise_std_px)
        for width, noise_std_px in {8: 4, 16: 1, 32: None}.items()
    )
    list(runs)[-1].error.write_text("Traceback\nValueError: <b>too wide</b>\n")
    write_sweep_summary(directory, runs)
    return directory, run_report(directory)


@pytest.fixture
def mock_chart_rendering(monkeypatch):
    """Build charts but skip rendering, which takes most of a report's time."""
    monkeypatch.setattr(chart.Chart, "encode_figure", lambda self, *_: self.figure.get_suptitle().encode())


def test_report_writes_every_table_and_figure(sweep_report):
    directory, output = sweep_report
    assert [list_file_stems(directory / "tables", extension) for extension in ("csv", "md", "tex")] == [TABLE_NAMES] * 3
    assert [list_file_stems(directory / "figures", extension) for extension in ("pdf", "png", "jpg")] == [
        CHART_NAMES,
        CHART_NAMES,
        IMAGE_GRID_NAMES,
    ]
    assert b"/Type3" not in (directory / "figures/confusion.pdf").read_bytes()
    assert "Best on validation: yolo_lfvm model.neck.width=16" in output
    assert "failed: ValueError" in output
    assert "Omitted" not in output
    scores, summary = (pd.read_csv(directory / name) for name in ("tables/scores.csv", "summary.csv"))
    common_columns = ["variant", "runs", "failed", "mAP50", "length_error"]
    pd.testing.assert_frame_equal(scores[common_columns], summary[common_columns])


def test_page_is_self_contained_and_escapes_names(sweep_report):
    page = (sweep_report[0] / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'src="(\w+)', page)) == {"data"}
    assert not re.search(r"https?:|<script|<b>", page)
    assert all(
        text in page for text in ("&lt;script&gt;alert", "=1+1 渔船", "&lt;b&gt;too wide", "not trained at full")
    )


def test_chromium_loads_every_figure(sweep_report, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    page = (sweep_report[0] / "report.html").read_text(encoding="utf-8")
    (tmp_path / "alone.html").write_text(IMAGE_WIDTH_SCRIPT + page, encoding="utf-8")  # precedes the page's CSP
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "alone.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    widths = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    assert len(widths) == len(CHART_NAMES | IMAGE_GRID_NAMES)
    assert min(widths) > 600


def test_no_pictures_flag_removes_dataset_images(sweep_report, run_report, mock_chart_rendering, tmp_path):
    directory = shutil.copytree(sweep_report[0], tmp_path / "copy")
    run_report(directory, "--no-pictures")
    assert not list(directory.glob("figures/*.jpg"))
    assert not (directory / "earlier").exists()
    assert "image/jpeg" not in (directory / "report.html").read_text(encoding="utf-8")
    assert (directory / "figures/speed.png").read_text() == "not trained at full budget; randomly split"


def test_report_without_data_lists_omitted_sections(
    sweep_report, markup_dataset, run_report, mock_chart_rendering, tmp_path
):
    directory = shutil.copytree(sweep_report[0], tmp_path / "copy")
    for config in directory.glob("*/config.yaml"):
        config.write_text(config.read_text().replace(str(markup_dataset), str(tmp_path / "gone")))
    output = run_report(directory, "--out", tmp_path / "bare")
    assert "Omitted: precision against recall, the confusion" in output
    assert "--data-root" in output
    assert "has no interval" in output
    assert "data.root=" not in output
    assert list_file_stems(tmp_path / "bare/tables", "tex") == TABLE_NAMES - PREDICTION_TABLE_NAMES
    assert "at least 0.0%" in (tmp_path / "bare/tables/leakage.md").read_text(encoding="utf-8")
    assert "Omitted" not in run_report(
        directory, "--out", tmp_path / "whole", "--data-root", markup_dataset, "--no-pictures"
    )
    for name in TABLE_NAMES - {"scores"}:
        assert (tmp_path / f"whole/tables/{name}.csv").read_bytes() == (directory / f"tables/{name}.csv").read_bytes()


def test_experiment_report_has_one_section_per_sweep(make_run, run_report, mock_chart_rendering, tmp_path):
    for name in ("none", "mosaic"):
        make_run(tmp_path / "smoke", f"budget=smoke augment={name}", 1)
    unfinished_run, _ = make_run(tmp_path / "cpu", "budget=cpu")
    output = run_report(tmp_path, "--no-pictures")
    assert "has not finished" in output
    assert "No job has finished" in output
    assert "within noise" not in output
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<section>") == 2
    assert set(pd.read_csv(tmp_path / "tables/2-folder-smoke/differences.csv").verdict) == {"smoke test, not a result"}
    assert {path.read_text() for path in tmp_path.glob("figures/2-*/*")} == {"smoke test, not a result; randomly split"}
    run_report(unfinished_run.directory)
    assert list_file_stems(unfinished_run.directory / "tables", "md") == {"scores", "costs", "leakage", "counts"}


def test_jobs_with_different_classes_get_separate_sections(make_run, run_report, mock_chart_rendering, tmp_path):
    make_run(tmp_path, "model=yolo_lfvm", 1)
    run, _ = make_run(tmp_path, "model=yoloseaship", 1)
    write_json(run.directory / "job.json", run.job | {"class_names": [*run.job["class_names"], "barge"]})
    assert "The jobs have different classes" in run_report(tmp_path, "--no-pictures")
    variants = [pd.read_csv(path).variant.tolist() for path in sorted(tmp_path.glob("tables/*/scores.csv"))]
    assert variants == [["yolo_lfvm"], ["yoloseaship"]]


def test_report_shows_external_predictions_and_activation_maps(make_run, run_report, mock_chart_rendering, tmp_path):
    run, _ = make_run(tmp_path / "sweep", "seed=0", 1)
    other, _ = make_run(tmp_path / "other", "seed=1", 3)
    write_image(run.directory / "activation-maps.jpg", np.zeros((100, 400, 3), np.uint8))
    output = run_report(tmp_path / "sweep", "--out", tmp_path, "--predictions", f"rival={other.directory}")
    assert "Omitted" not in output
    assert pd.read_csv(tmp_path / "tables/manuscript.csv").display_name.tolist() == ["YOLO-LFVM", "rival"]
    assert set(pd.read_csv(tmp_path / "tables/differences.csv").method) == {"paired, bootstrap"}
    assert (tmp_path / "figures/activation-maps.jpg").is_file()


def test_latex_tables_compile_together_with_unique_labels(sweep_report, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    tables = [path.read_text(encoding="utf-8").replace("渔船", "") for path in sweep_report[0].glob("tables/*.tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout
    labels = re.findall(r"newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text())
    assert len(set(labels)) == len(TABLE_NAMES)


def test_report_replacement_preserves_user_files(tmp_path):
    def write_tables(**files):
        with stage_report_files(tmp_path) as staging_directory:
            (staging_directory / "tables").mkdir()
            for name, text in files.items():
                (staging_directory / "tables" / name).write_text(text)

    write_tables(unedited="1", edited="1", stale="1")
    for name in ("edited", "added"):
        (tmp_path / "tables" / name).write_text("mine")
    with pytest.raises(TypeError):
        write_tables(unedited="2", edited=None)
    assert (tmp_path / "tables/unedited").read_text() == "1"
    write_tables(unedited="2", edited="2")
    assert {path.name: path.read_text() for path in tmp_path.glob("tables/*")} == {
        "unedited": "2",
        "edited": "2",
        "added": "mine",
    }
    assert [path.read_text() for path in tmp_path.glob("earlier/*")] == ["mine"]


def test_invalid_arguments_give_specific_errors(sweep_report, run_report, tmp_path):
    assert "no survey.json and no run directory" in run_report(tmp_path, status=1)
    assert "is not a directory" in run_report(tmp_path / "absent", status=1)
    assert "--data-root is" in run_report(sweep_report[0], "--data-root", tmp_path / "absent", status=1)
    assert "yolo_lfvm model.neck.width=16" in run_report(sweep_report[0], "--baseline", "keel", status=1)
    assert not list(tmp_path.iterdir())


def test_report_without_pandas_requests_full_install(sweep_report):
    program = "import sys; sys.modules['pandas'] = None; from shipdet.cli import app; app()"
    process = subprocess.run([sys.executable, "-c", program, "report", sweep_report[0]], capture_output=True, text=True)
    assert "needs the full install, and pandas is missing" in process.stderr
    assert "Traceback" not in process.stderr
