"""Detection sources for a survey: a model, or a CSV file of precomputed boxes."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, to_corners
from shipdet.inference.detector import Detector
from shipdet.inference.refinement import RefinerNetwork
from shipdet.inference.tiling import select_input_sides
from shipdet.io.csv_tables import read_table
from shipdet.survey.sources.frames import SampledFrame
from shipdet.utils.process import get_cpu_count

MIN_CONFIDENCE = 0.12  # sufficient to continue a track
DEFAULT_SIZE_ERRORS = (0.04, 0.08)  # relative length and beam errors, if the model's metadata has none
CORNER_COLUMNS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


class QuadDetections(NamedTuple):
    corners: Array  # (n, 4, 2), in image pixels
    classes: Array
    scores: Array


class DetectionSource(Protocol):
    name: str
    class_names: list[str]
    refiner: RefinerNetwork | None
    size_stds: tuple[float, float]  # relative standard deviations of a length and a beam
    is_fine_tuned: bool

    def __call__(self, sampled_frame: SampledFrame, gsd_m: float | None, resolution_scale: float) -> QuadDetections: ...


class ModelDetectionSource:
    """Runs a model on the full frame at the sizes from `select_input_sides`."""

    def __init__(self, model: str) -> None:
        thread_count = max(get_cpu_count() // 2, 1)  # decoding, detection and refinement run concurrently
        self.detector = Detector(model, MIN_CONFIDENCE, refine=False, thread_count=thread_count)
        info = self.detector.info
        if not info.oriented:
            raise InputError(f"--model {model} gives axis-aligned boxes, which have no length. Use an oriented one.")
        self.name = Path(model).name
        self.class_names = info.class_names
        self.refiner: RefinerNetwork | None = self.detector.backend.refine_crops if info.refiner else None
        # The standard deviation of a normal error is 1.25 times its mean absolute value.
        length_error = info.length_error or DEFAULT_SIZE_ERRORS[0]
        beam_error = info.beam_error or DEFAULT_SIZE_ERRORS[1]
        self.size_stds = (1.25 * length_error, 1.25 * beam_error)
        self.is_fine_tuned = info.fine_tuned

    def __call__(self, sampled_frame: SampledFrame, gsd_m: float | None, resolution_scale: float) -> QuadDetections:
        long_sides_px = select_input_sides(
            max(sampled_frame.image.shape[:2]), self.detector.info.image_size, gsd_m, resolution_scale
        )
        detections = self.detector.detect_at_sizes(sampled_frame.image, long_sides_px)
        return QuadDetections(to_corners(detections.boxes), detections.classes, detections.scores)


class FileDetectionSource:
    """Reads boxes from a CSV file with columns `frame`, `x1` to `y4`, and optionally `class` and `confidence`."""

    refiner: RefinerNetwork | None = None
    size_stds = (0.005, 0.01)
    is_fine_tuned = False

    def __init__(self, path: Path) -> None:
        self.name = path.name
        rows = read_table(path, ["frame", *CORNER_COLUMNS])
        if not rows:
            raise InputError(f"{path}: it has column names, but no boxes")
        self.class_names = sorted({row.get_text("class") or "ship" for row in rows})
        self.rows_by_frame: dict[int, list[list[float]]] = defaultdict(list)
        for row in rows:
            frame, *corners = map(row.parse_number, ["frame", *CORNER_COLUMNS])
            if not np.isfinite([frame, *corners]).all():
                raise InputError(f"{row.location}: the frame or a corner is missing")
            label = self.class_names.index(row.get_text("class") or "ship")
            score = row.parse_number("confidence")
            self.rows_by_frame[int(frame)].append([*corners, label, 1 if np.isnan(score) else score])

    def __call__(self, sampled_frame: SampledFrame, gsd_m: float | None, resolution_scale: float) -> QuadDetections:
        table = np.array(self.rows_by_frame.get(sampled_frame.frame_index, [])).reshape(-1, 10)
        return QuadDetections(table[:, :8].reshape(-1, 4, 2), table[:, 8].astype(int), table[:, 9])
