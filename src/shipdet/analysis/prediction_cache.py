"""Cached access to a run's images, test predictions and per-image match results."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np
from hydra.errors import InstantiationException

from shipdet.analysis.runs.external import ExternalRun
from shipdet.analysis.runs.metrics import MAP_METRICS
from shipdet.analysis.runs.variants import get_flat_config
from shipdet.analysis.scoring import contains_angles
from shipdet.analysis.statistics.bootstrap import compute_bootstrap_metrics, sample_bootstrap_weights
from shipdet.analysis.statistics.leakage import SplitDigests, compute_leakage_fraction, get_test_group_indices
from shipdet.annotations.formats.yolo import read_predictions
from shipdet.annotations.predictions import read_prediction_source
from shipdet.annotations.samples import Sample, contains_oriented_boxes
from shipdet.data.run_samples import load_run_samples
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Detections
from shipdet.io.discovery import make_output_stems
from shipdet.metrics.error_analysis import ScoredImage
from shipdet.metrics.evaluation import compute_detection_metrics, evaluate_detections
from shipdet.metrics.matching import concatenate_matches
from shipdet.metrics.protocols import COCO, ScoringProtocol
from shipdet.runs.directory import Run
from shipdet.utils.files import compute_json_digest

MAP_TOLERANCE = 0.01  # Label files round scores, which can reorder near ties and change the mAP.


class PredictionCache:
    """Computes each value on first access and caches it. An unavailable value raises `InputError` with the cause."""

    def __init__(self, data_root: str | None = None, protocol: ScoringProtocol = COCO) -> None:
        self.data_root = data_root
        self.protocol = protocol
        self._cache: dict[Hashable, Any] = {}

    def _get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._cache:
            try:
                self._cache[key] = compute()
            except InputError as error:
                self._cache[key] = error
        if isinstance(self._cache[key], InputError):
            raise self._cache[key]
        return self._cache[key]

    def _get_split_digest(self, run: Run) -> str:
        return self._get_or_compute(
            ("digest", run), lambda: compute_json_digest([run.job["data"], run.job["format_version"], run.splits])
        )

    def load_samples(self, run: Run) -> dict[str, list[Sample]]:
        """Return the training, validation and test samples of `run`, by split name."""

        def load() -> dict[str, list[Sample]]:
            hint = "If the data has moved, give its directory as --data-root."
            stored_root = get_flat_config(run).get("data.root")
            root = self.data_root if stored_root else None
            if stored_root and not Path(str(root or stored_root)).expanduser().is_dir():
                raise InputError(f"{root or stored_root} is not a directory.", hint=hint)
            try:
                return load_run_samples(run, root)
            except (InputError, InstantiationException) as error:
                cause = error.cause if isinstance(error, InputError) else str(error.__cause__ or error)
                raise InputError(f"{cause.rstrip('.')}.", hint=hint) from error

        return self._get_or_compute(("samples", self._get_split_digest(run)), load)

    def load_all_samples(self, run: Run) -> list[Sample]:
        """Return the samples of all splits of `run`."""
        return [sample for samples in self.load_samples(run).values() for sample in samples]

    def _compute_for_splits[Value](self, run: Run, compute: Callable[[SplitDigests, list[Sample]], Value]) -> Value:
        key = (compute, self._get_split_digest(run))
        return self._get_or_compute(key, lambda: compute(run.splits, self.load_all_samples(run)))

    def get_leakage_fraction(self, run: Run) -> float:
        """Return the fraction of test images with a near-duplicate in the training split."""
        return self._compute_for_splits(run, compute_leakage_fraction)

    def get_test_groups(self, run: Run) -> Array:
        """Return the 0-based near-duplicate group index (images,) of each test image."""
        return np.unique(self._compute_for_splits(run, get_test_group_indices), return_inverse=True)[1]

    def load_external_detections(self, run: ExternalRun) -> dict[str, Detections]:
        """Return the detections of `run` on the images of all splits, by image name."""

        def load() -> dict[str, Detections]:
            samples = self.load_all_samples(run)
            detections = read_prediction_source(
                run.prediction_path, samples, run.job["class_names"], self.load_samples(run)["test"]
            )
            return dict(zip((sample.name for sample in samples), detections, strict=True))

        return self._get_or_compute(("external", run), load)

    def score_images(self, run: Run, weather: str | None = None) -> list[ScoredImage[Sample]]:
        """Match the saved test predictions of `run` to the labels, optionally those made under `weather`."""

        def score_images() -> list[ScoredImage[Sample]]:
            samples = self.load_samples(run)["test"]
            oriented = get_flat_config(run)["model.oriented"]
            if isinstance(run, ExternalRun):
                detections = [self.load_external_detections(run)[sample.name] for sample in samples]
                oriented = oriented and contains_angles(detections)
            else:
                detections = _read_saved_detections(run, samples, weather)
            return [
                ScoredImage(image_detections, sample, len(run.job["class_names"]), oriented, self.protocol)
                for image_detections, sample in zip(detections, samples, strict=True)
            ]

        return self._get_or_compute(("scored", run, weather), score_images)

    def compute_test_metrics(self, run: Run, weather: str | None = None) -> dict[str, float]:
        """Return the metrics of the images of `score_images`."""
        images = self.score_images(run, weather)
        with_size_errors = images[0].oriented or contains_oriented_boxes(image.sample for image in images)
        matches = concatenate_matches([image.matches for image in images])
        return compute_detection_metrics(matches, run.job["class_names"], with_size_errors, self.protocol)

    def resample_metrics(self, run: Run, weather: str | None, group_indices: Array) -> dict[str, Array]:
        """Return bootstrap replicates of the test metrics. Runs with equal `group_indices` use the same resamples."""

        def resample_metrics() -> dict[str, Array]:
            weights = sample_bootstrap_weights(group_indices.max() + 1, np.random.default_rng(0))
            matches = [image.matches for image in self.score_images(run, weather)]
            return compute_bootstrap_metrics(matches, group_indices, weights, self.protocol)

        return self._get_or_compute(("resamples", run, weather, group_indices.tobytes()), resample_metrics)


def _read_saved_detections(run: Run, samples: list[Sample], weather: str | None) -> list[Detections]:
    """Read the test predictions of `run`, and check that they reproduce its recorded metrics."""
    label_directory = (run.directory / "weather" / weather if weather else run.directory) / "labels"
    class_names = run.job["class_names"]
    oriented = get_flat_config(run)["model.oriented"]
    stems = make_output_stems([sample.name for sample in samples])
    detections = [
        read_predictions(label_directory / f"{stems[sample.name]}.txt", sample.size, oriented, len(class_names))
        for sample in samples
    ]
    recorded = run.result["weather"][weather] if weather else run.result["test"]
    recomputed = evaluate_detections(detections, samples, class_names, oriented)
    if any(abs(recomputed[name] - recorded[name]) > MAP_TOLERANCE for name in MAP_METRICS):
        cause = "They or the data's labels have changed."
        if run.job["format_version"] == 1:
            cause += (
                " Version 1 runs misread YOLO pose labels and CVAT projects with several resolutions. "
                "For those, the recorded scores cannot be recomputed: train the model again."
            )
        raise InputError(
            f"The predictions of {run.directory.name} now score mAP50 {recomputed['mAP50']:.3f}, where it recorded "
            f"{recorded['mAP50']:.3f}. {cause}"
        )
    return detections
