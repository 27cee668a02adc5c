"""Runs the files and commands in the guides, with a reduced training budget."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.data.harbours.flight import FlightPlan, write_flight
from shipdet.utils.files import write_text

REPOSITORY = Path(__file__).parents[1]


def get_known_length_m():
    return 1.03 * pd.read_csv("known/vessels.csv").length_m[0]


def run_guide(guide, command, *overrides, env=None):
    """Write each code block of `guide` that is preceded by a file name, and run each line of its shell blocks."""
    text = (REPOSITORY / "docs" / guide).read_text(encoding="utf-8")
    for name, language, block in re.findall(r"(?:In `(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if name:
            write_text(Path(name), block)
        for arguments in map(shlex.split, block.splitlines() if language == "sh" else []):
            if arguments[:3] == ["python", "-m", "shipdet.train"]:
                command("train", *arguments[3:], "budget=smoke", "logger=csv", *overrides, cwd=Path.cwd(), env=env)
                continue
            assert arguments[0] == "shipdet"
            if arguments[1] == "calibrate":  # it refuses the guide's example length, which is not this vessel's
                arguments[arguments.index("--length") + 1] = str(get_known_length_m())
            result = CliRunner().invoke(app, arguments[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output


def test_researcher_guide_produces_latex_tables_from_installed_wheel(run_module, tmp_path, monkeypatch):
    site_directory, working_directory = tmp_path / "site", tmp_path / "work"
    pip_arguments = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site_directory,
        REPOSITORY,
    ]
    subprocess.run([sys.executable, "-m", "pip", *pip_arguments], check=True)
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    env = {"PYTHONPATH": str(site_directory)}
    assert str(site_directory / "shipdet/conf") in run_module(
        "train", "--info", "searchpath", cwd=working_directory, env=env
    )
    run_guide("guide-researcher.md", run_module, "budget.epochs=1", env=env)
    summary = pd.read_csv("runs/gate/demo-smoke/summary.csv")
    assert summary[["variant", "runs"]].to_numpy().tolist() == [["yolov8n_obb", 1], ["gated", 1]]

    text = (REPOSITORY / "docs/guide-researcher.md").read_text(encoding="utf-8").replace("demo-cpu", "demo-smoke")
    convert, _, _, report, compile_latex = "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL)).splitlines()
    _, command, run_pattern, *options = shlex.split(convert)
    assert CliRunner().invoke(app, [command, *map(str, Path().glob(run_pattern)), *options]).exit_code == 0
    # Ultralytics is not a dependency, so the test labels replace its predictions, in the format that it writes.
    for path in Path("splits/labels/test").glob("*.txt"):
        lines = path.read_text().splitlines()
        write_text(Path("yolo/test/labels", path.name), "".join(f"{line} 0.9\n" for line in lines))
    result = CliRunner().invoke(app, shlex.split(report)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    for name in ("manuscript", "differences"):
        table = Path(f"gate/tables/{name}.tex").read_text()
        assert "gated" in table
        assert "YOLO11n" in table
    if shutil.which("pdflatex"):
        subprocess.run(shlex.split(compile_latex), check=True, capture_output=True)
        assert Path("paper.pdf").is_file()


def test_officer_guide_produces_register_and_comparison(run_module, synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(synthetic_dataset / "images", "photos")
    write_flight(Path("flight"), FlightPlan(duration_s=6, width_px=800, frame_rate=4, sweep_m=15))
    for name in ("known.MP4", "known.SRT", "DJI_0042.MP4", "DJI_0042.SRT"):
        shutil.copy(Path("flight/flight").with_suffix(Path(name).suffix), name)
    shutil.copy("flight/truth.csv", "licences.csv")
    run_guide("guide-officer.md", run_module, "budget.image_size=512", "budget.epochs=1", "budget.learning_rate=1e-4")
    assert json.loads(Path("photos/00000.json").read_text())["shapes"]
    calibration_register, survey_register = (pd.read_csv(f"{name}/vessels.csv") for name in ("known", "harbour"))
    assert survey_register.focal_px[0] == pytest.approx(
        calibration_register.focal_px[0] * calibration_register.length_m[0] / get_known_length_m(), rel=0.05
    )
    assert json.loads(Path("drone.json").read_text())["known_length_count"] == 1
    assert set(survey_register.id) == set(pd.read_csv("differences.csv").id.dropna())
