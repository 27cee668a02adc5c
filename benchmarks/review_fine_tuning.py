"""Test whether fine-tuning on one reviewed flight improves a second flight over the same marina.

The reviewer is simulated from the ground truth. Both flights are rendered from one test image, so the vessels are the
same and only the path differs: the gain is an upper bound for a harbor that changes between flights.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from flight_simulator import score_register
from flights import RenderedFlight, render_flight, select_dense_scenes
from harness import MACHINE_DESCRIPTION, RESULTS_DIRECTORY, SHIPDET_EXECUTABLE
from scipy.optimize import linear_sum_assignment

from shipdet.geometry.boxes import Array, fit_boxes_to_corners
from shipdet.geometry.homography import transform_points
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.register.records import VesselRecord
from shipdet.review.edits import EditRequest
from shipdet.review.exports import write_export
from shipdet.review.mosaic import compute_view_costs
from shipdet.review.workspace import OpenSurvey
from shipdet.survey.sources.detections import CORNER_COLUMNS
from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

MIN_IOU = 0.5
EPOCH_COUNT = 40  # under two minutes on one core


def run_survey(flight: RenderedFlight, model: str | Path, directory: Path) -> None:
    command = [SHIPDET_EXECUTABLE, "survey", flight.video, "--model", model, "--no-video", "--out", directory]
    subprocess.run(command, check=True)


def project_true_boxes(flight: RenderedFlight, survey: OpenSurvey) -> Array:
    """Return the box (n, 5) of each true vessel on the survey plane, from the keyframe that the map shows there."""
    table = pd.read_csv(flight.directory / "boxes.csv")
    views = []
    for keyframe in survey.mosaic.metadata.keyframes:
        rows = table[table.frame == keyframe.frame_index]
        pixels = rows[list(CORNER_COLUMNS)].to_numpy().reshape(-1, 4, 2)
        boxes = fit_boxes_to_corners(transform_points(np.array(keyframe.homography), pixels))
        views += zip(compute_view_costs(keyframe, boxes[:, :2]), rows.id, boxes.tolist(), strict=True)
    return np.array(list({vessel_id: box for _, vessel_id, box in sorted(views, reverse=True)}.values()))


def match_records(records: list[VesselRecord], true_boxes: Array) -> dict[int, int]:
    """Return the index of the true box of each record that has one, by id."""
    records = [record for record in records if len(record.outline) == 4]
    iou = compute_iou_matrix(np.array([record.box for record in records]).reshape(-1, 5), true_boxes)
    pairs = zip(*linear_sum_assignment(iou, maximize=True), strict=True)
    return {records[row].id: column for row, column in pairs if iou[row, column] >= MIN_IOU}


def simulate_review(flight: RenderedFlight, survey: OpenSurvey) -> None:
    """Confirm the true vessels, reject the others, and add the missed ones."""
    true_boxes = project_true_boxes(flight, survey)
    records = survey.session.read_snapshot().listed_records
    matches = match_records(records, true_boxes)
    edits = [
        {"action": "confirm", "ids": list(matches)},
        {"action": "reject", "ids": [record.id for record in records if record.id not in matches]},
        *({"action": "add", "box": box} for box in np.delete(true_boxes, list(matches.values()), axis=0).tolist()),
    ]
    for edit in edits:
        survey.session.apply_edit(
            EditRequest(revision=survey.session.read_snapshot().revision, reviewer="simulated", **edit)
        )
    survey.session.flush_outputs()


def compare_models(shared_directory: Path, directory: Path) -> list[dict[str, object]]:
    label_path = select_dense_scenes(shared_directory, "smallcraft", 1)[0]
    first_flight, second_flight = (render_flight(label_path, index) for index in (0, 1))
    run_survey(first_flight, "overhead", directory / "reviewed")
    survey = OpenSurvey(directory / "reviewed")
    survey.mosaic.is_finished.wait()
    simulate_review(first_flight, survey)
    shutil.unpack_archive(write_export(survey, "labels", "en", ""), directory / "labels")
    overrides = [
        "data=folder",
        f"data.root={directory / 'labels'}",
        "start=overhead",
        f"budget.epochs={EPOCH_COUNT}",
        f"hydra.run.dir={directory / 'run'}",
    ]
    subprocess.run([sys.executable, "-m", "shipdet.train", *overrides, "logger=csv"], check=True)
    subprocess.run([SHIPDET_EXECUTABLE, "export", directory / "run", "--out", directory / "tuned.onnx"], check=True)
    rows: list[dict[str, object]] = []
    for name, model in {"pretrained": "overhead", "fine-tuned": directory / "tuned.onnx"}.items():
        run_survey(second_flight, model, directory / name)
        metrics, _ = score_register(second_flight.directory, directory / name / "vessels.csv")
        rows.append({"model": name, **metrics})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with data/smallcraft")
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = compare_models(parser.parse_args().shared, Path(temporary_directory))
    write_json(RESULTS_DIRECTORY / "review-fine-tuning.json", {"machine": MACHINE_DESCRIPTION, "rows": rows})
    print_table(rows)
