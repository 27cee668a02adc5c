"""Compare shipdet's tracker with Ultralytics' BoT-SORT on the same boxes, and ablate each of its components."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from flight_simulator import NORMALIZED_FOCAL_LENGTH
from flights import RenderedFlight, render_flight, render_synthetic_flight, select_dense_scenes
from harness import RESULTS_DIRECTORY, run_baseline_task
from trackeval.metrics import CLEAR, HOTA, Identity

from shipdet.geometry.boxes import Detections, fit_boxes_to_corners, to_corners
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.inference.refinement import CORRECTION_SCALES, apply_corrections
from shipdet.survey.components import MotionMethod, SurveyComponent
from shipdet.survey.options import ScaleOptions, SurveyOptions
from shipdet.survey.pipeline.runner import survey_flight
from shipdet.survey.sources.detections import CORNER_COLUMNS
from shipdet.tracking.tracker import Tracker, TrackerOptions
from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

BOX_NOISE_STD = np.array([0.03, 0.07, 0.06, 0.08, 0.2]) / CORRECTION_SCALES  # typical of unrefined detections
MISS_PROBABILITY = 0.1
PEDESTRIAN_FPS = 25
# Priors for pixel coordinates from an unstabilized camera, chosen on MOT17-13. The timeout is BoT-SORT's 30 frames.
IMAGE_PLANE_OPTIONS = TrackerOptions(initial_speed_std=2, acceleration_std=1.5, timeout_s=1.2, lock_sizes=False)

Frames = list[np.ndarray]  # for each frame, rows of a box and then an id or a score


def compute_tracking_metrics(ground_truth: Frames, tracked: Frames) -> dict[str, float]:
    sequence = {"num_timesteps": len(ground_truth)}
    for prefix, frames in {"gt": ground_truth, "tracker": tracked}.items():
        ids = np.unique(np.concatenate(frames)[:, 5])
        sequence |= {
            f"{prefix}_ids": [ids.searchsorted(frame_rows[:, 5]) for frame_rows in frames],
            f"num_{prefix}_ids": len(ids),
        }
        sequence[f"num_{prefix}_dets"] = sum(map(len, frames))
    sequence["similarity_scores"] = [
        compute_iou_matrix(ground_truth_rows[:, :5], tracked_rows[:, :5])
        for ground_truth_rows, tracked_rows in zip(ground_truth, tracked, strict=True)
    ]
    hota, clear, identity = (
        metric({"PRINT_CONFIG": False}).eval_sequence(sequence) for metric in (HOTA, CLEAR, Identity)
    )
    return {"switches": int(clear["IDSW"]), "HOTA": round(hota["HOTA"].mean(), 3), "IDF1": round(identity["IDF1"], 3)}


def group_by_frame(frame_indices: np.ndarray, rows: np.ndarray, frame_count: int) -> Frames:
    return [rows[frame_indices == frame_index] for frame_index in range(frame_count)]


def run_botsort(detections: Frames, video: Path | None, directory: Path) -> Frames:
    write_json(
        directory / "given.json",
        {"frames": [frame_rows.tolist() for frame_rows in detections], "video": video and str(video)},
    )
    run_baseline_task("follow", data=directory / "given.json", out=directory / "tracked.json")
    return [np.array(frame_rows).reshape(-1, 6) for frame_rows in json.loads((directory / "tracked.json").read_text())]


def evaluate_flight(flight: RenderedFlight, focal: float, directory: Path) -> dict[str, dict]:
    def read_boxes(path: Path) -> tuple[np.ndarray, np.ndarray]:
        table = pd.read_csv(path)
        return table.frame.values, np.column_stack(
            [fit_boxes_to_corners(table[CORNER_COLUMNS].values.reshape(-1, 4, 2)), table.id]
        )

    def filter_fully_visible(frames: Frames) -> Frames:
        """Drop boxes that cross the frame border: the ground truth lists only fully visible vessels."""
        frame_size = flight.width, flight.width * 9 // 16
        return [
            frame_rows[
                ((to_corners(frame_rows[:, :5]) >= 0) & (to_corners(frame_rows[:, :5]) <= frame_size)).all(axis=(1, 2))
            ]
            for frame_rows in frames
        ]

    rng = np.random.default_rng(0)
    frame_indices, ground_truth_boxes = read_boxes(flight.directory / "boxes.csv")
    frame_count = frame_indices.max() + 1
    keep_mask = rng.random(len(ground_truth_boxes)) > MISS_PROBABILITY
    noisy_boxes = np.column_stack(
        [
            apply_corrections(ground_truth_boxes[:, :5], BOX_NOISE_STD * rng.normal(size=(len(ground_truth_boxes), 5))),
            rng.uniform(0.4, 0.9, len(ground_truth_boxes)),
        ]
    )
    table = pd.DataFrame(to_corners(noisy_boxes[:, :5]).reshape(-1, 8), columns=CORNER_COLUMNS)
    table.assign(frame=frame_indices, confidence=noisy_boxes[:, 5])[keep_mask].round(2).to_csv(
        directory / "given.csv", index=False
    )
    ground_truth = group_by_frame(frame_indices, ground_truth_boxes, frame_count)
    detections = group_by_frame(frame_indices[keep_mask], noisy_boxes[keep_mask], frame_count)
    baseline_tracks = filter_fully_visible(run_botsort(detections, flight.video, directory))
    rows = {"BoT-SORT": compute_tracking_metrics(ground_truth, baseline_tracks)}
    variants = {"shipdet": {}, "--motion orb": {"motion": MotionMethod.ORB}}
    variants |= {
        f"--without {component}": {"without": [component]}
        for component in SurveyComponent
        if component not in (SurveyComponent.MONITOR, SurveyComponent.HULL_NUMBERS)
    }
    for name, overrides in variants.items():
        options = SurveyOptions(
            boxes=directory / "given.csv", scale=ScaleOptions(focal_px=focal * flight.width), video=False, **overrides
        )
        survey_flight([str(flight.video)], directory / name, options)
        rows[name] = compute_tracking_metrics(
            ground_truth,
            filter_fully_visible(group_by_frame(*read_boxes(directory / name / "tracks.csv"), frame_count)),
        )
    return rows


def track_detections(detections: Frames, options: TrackerOptions) -> Frames:
    tracker = Tracker(options)
    tracked = []
    for frame_index, frame_rows in enumerate(detections):
        frame_detections = Detections(frame_rows[:, :5], np.zeros(len(frame_rows), int), frame_rows[:, 5])
        tracks, indices = tracker.update(frame_index / PEDESTRIAN_FPS, frame_detections)
        tracked.append(np.column_stack([frame_rows[indices, :5], tracks["id"]])[tracks["is_confirmed"]])
    return tracked


def evaluate_mot_sequence(sequence: Path, directory: Path) -> dict[str, dict]:
    """Evaluate both trackers without images, so neither uses camera motion or appearance."""

    def convert_mot_table(table: np.ndarray, value_column: int) -> Frames:
        rows = np.column_stack(
            [table[:, 2:4] + table[:, 4:6] / 2, table[:, 4:6], 0 * table[:, 0], table[:, value_column]]
        )
        return group_by_frame(table[:, 0] - 1, rows, int(ground_truth_boxes[:, 0].max()))

    ground_truth_boxes, detected_boxes = (np.loadtxt(sequence / name, delimiter=",") for name in ("gt.txt", "det.txt"))
    is_scored = (ground_truth_boxes[:, 6:8] == 1).all(axis=1) if ground_truth_boxes.shape[1] == 9 else slice(None)
    ground_truth = convert_mot_table(ground_truth_boxes[is_scored], 1)
    detections = convert_mot_table(detected_boxes, 6)
    return {
        "BoT-SORT": compute_tracking_metrics(ground_truth, run_botsort(detections, None, directory)),
        "shipdet": compute_tracking_metrics(ground_truth, track_detections(detections, TrackerOptions())),
        "shipdet, image-plane priors": compute_tracking_metrics(
            ground_truth, track_detections(detections, IMAGE_PLANE_OPTIONS)
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="a directory with the datasets in data/")
    shared_directory = parser.parse_args().shared.resolve()
    result = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for sequence in sorted((shared_directory / "data/mot").iterdir()):
            result[sequence.name] = evaluate_mot_sequence(sequence, Path(temporary_directory))
        marina = render_flight(select_dense_scenes(shared_directory, "smallcraft", 2)[1], 1)
        synthetic_flight, plan = render_synthetic_flight(2, -60)
        for name, flight, focal in (
            ("marina", marina, NORMALIZED_FOCAL_LENGTH),
            ("generated harbour", synthetic_flight, plan.normalized_focal_length),
        ):
            (directory := Path(temporary_directory) / name).mkdir()
            result[name] = evaluate_flight(flight, focal, directory)
    write_json(RESULTS_DIRECTORY / "tracking.json", result)
    for name, rows in result.items():
        print_table([{name: tracker} | row for tracker, row in rows.items()])
