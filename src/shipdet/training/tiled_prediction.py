"""Prediction on large scenes by tiles, with metrics on the merged detections."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, distributed

from shipdet.annotations.samples import Sample, contains_oriented_boxes
from shipdet.data.augmentation.pipeline import apply_photometric_transforms
from shipdet.data.tiling import SceneTile, create_scoring_tiles, merge_tile_detections
from shipdet.geometry.boxes import Array, Detections
from shipdet.metrics.evaluation import compute_detection_metrics
from shipdet.metrics.matching import concatenate_matches, match_detections
from shipdet.training.metrics import DetectionMetric
from shipdet.utils.logging import track_progress

ScoredPredictions = tuple[list[tuple[Sample, Detections]], dict[str, float]]


class SceneMetric(DetectionMetric):
    """A `DetectionMetric` that scores `SceneTile`s as whole scenes, after merging their detections at `iou_threshold`.

    The samples between two resets must be all tiles or all whole images. A scene's tiles may be on different ranks.
    """

    def __init__(
        self, class_names: Sequence[str], oriented: bool, has_oriented_labels: bool, iou_threshold: float
    ) -> None:
        super().__init__(class_names, oriented, has_oriented_labels)
        self.iou_threshold = iou_threshold
        self.tile_predictions: list[tuple[SceneTile, Detections]] = []

    def update(self, detections: Detections, sample: Sample) -> None:
        if isinstance(sample, SceneTile):
            self.tile_predictions.append((sample, detections))
        else:
            super().update(detections, sample)

    def reset(self) -> None:
        super().reset()
        self.tile_predictions = []

    def compute(self) -> dict[str, Tensor]:
        predictions_by_rank = [self.tile_predictions]
        if distributed.is_available() and distributed.is_initialized():
            predictions_by_rank *= distributed.get_world_size()
            distributed.all_gather_object(predictions_by_rank, self.tile_predictions)
        predictions_by_scene = defaultdict(list)
        for sample, detections in sorted(chain(*predictions_by_rank), key=lambda prediction: prediction[0].name):
            predictions_by_scene[sample.scene.name].append((sample, detections))
        if not predictions_by_scene:
            return super().compute()
        matches = []
        for predictions in predictions_by_scene.values():
            samples, tile_detections = zip(*predictions, strict=True)
            scene = samples[0].scene
            tiles = [(sample.tile, sample) for sample in samples]
            merged = merge_tile_detections(scene.size, tiles, tile_detections, self.iou_threshold)
            matches.append(match_detections(merged, scene, len(self.class_names), self.oriented))
        metrics = compute_detection_metrics(concatenate_matches(matches), self.class_names, self.with_size_errors)
        return {name: torch.tensor(value) for name, value in metrics.items()}


def predict_tiled_scenes(
    config: DictConfig,
    class_names: list[str],
    scenes: list[Sample],
    weather: Sequence[Any],
    predict: Callable[[list[Sample]], ScoredPredictions],
) -> ScoredPredictions:
    """Call `predict` on the tiles of `scenes`, and return each scene with its merged detections, and the metrics.

    The `weather` transforms are applied before tiling. Losses are means over the tiles.
    """

    def apply_weather(image: Array, rng: Any) -> Array:
        return apply_photometric_transforms(image, weather, rng)

    with TemporaryDirectory() as directory:
        scene_tiles = [
            create_scoring_tiles(scene, config.tile_size, Path(directory, str(index)), apply_weather)
            for index, scene in enumerate(track_progress(scenes, "Tiling", len(scenes)))
        ]
        tile_predictions, tile_metrics = predict([sample for tiles in scene_tiles for _, sample in tiles])
    tile_detections = (detections for _, detections in tile_predictions)
    metric = DetectionMetric(class_names, config.model.oriented, contains_oriented_boxes(scenes))
    predictions = []
    for scene, tiles in zip(scenes, scene_tiles, strict=True):
        merged = merge_tile_detections(
            scene.size, tiles, list(islice(tile_detections, len(tiles))), config.decode.overlap
        )
        metric.update(merged, scene)
        predictions.append((scene, merged))
    return predictions, tile_metrics | {name: float(value) for name, value in metric.compute().items()}
