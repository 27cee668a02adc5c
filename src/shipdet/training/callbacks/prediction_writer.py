"""Export of test predictions as a visualization and as label files for external evaluation tools."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from shipdet.annotations.formats.yolo import format_labels
from shipdet.annotations.samples import Sample, sample_evenly
from shipdet.data.loading.batch import Batch
from shipdet.geometry.boxes import Detections
from shipdet.io.discovery import make_output_stems
from shipdet.io.images import write_image
from shipdet.utils.files import write_text
from shipdet.visualization.boxes import draw_comparison

VISUALIZED_IMAGE_COUNT = 6


def write_predictions(
    directory: Path, predictions: Sequence[tuple[Sample, Detections]], class_names: list[str], oriented: bool
) -> None:
    """Write `predictions.jpg`, and one YOLO file per image in `labels/`, to `directory`."""
    stems = make_output_stems([sample.name for sample, _ in predictions])
    for sample, detections in predictions:
        text = format_labels(detections.boxes, detections.classes, sample.size, oriented, detections.scores)
        write_text(directory / "labels" / f"{stems[sample.name]}.txt", text)
    visualized_predictions = sample_evenly(list(predictions), VISUALIZED_IMAGE_COUNT)
    write_image(directory / "predictions.jpg", draw_comparison(visualized_predictions, class_names, oriented))


class PredictionCollector(Callback):
    """Collects each test sample with its detections, in `predictions`."""

    def __init__(self) -> None:
        self.predictions: list[tuple[Sample, Detections]] = []

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, *_: Any) -> None:
        self.predictions += zip((frame.sample for frame in batch.frames), outputs["detections"], strict=True)
