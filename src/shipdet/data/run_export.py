"""Export of a run's splits and test predictions, for other tools."""

import re
from pathlib import Path

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.formats import coco, dota, yolo
from shipdet.annotations.reader import AnnotatedDataset
from shipdet.annotations.samples import Sample, SampleCollection
from shipdet.annotations.shapes import Label
from shipdet.data.conversion import OutputFiles, OutputLayout, write_output_files
from shipdet.data.run_samples import load_run_samples
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Detections, to_corners
from shipdet.io.discovery import make_output_stems
from shipdet.runs.directory import Run

PREDICTION_FORMATS = ("yolo", "coco", "dota")


def open_run_dataset(run_directory: Path) -> AnnotatedDataset:
    """Return the samples of the run in `run_directory`, with its splits as the predefined splits."""
    run = Run(run_directory)
    splits = {name: samples for name, samples in load_run_samples(run).items() if samples}
    class_names = run.job["class_names"]
    labels = {sample: _build_labels(sample, class_names) for samples in splits.values() for sample in samples}
    collection = SampleCollection(list(labels), class_names, splits)
    return AnnotatedDataset(run_directory, "run", collection, labels, Diagnostics())


def _build_labels(sample: Sample, class_names: list[str]) -> list[Label]:
    """Return the objects and ignored regions of `sample`. A region without a class is repeated for every class."""

    def build_label(box: Array, class_index: int, difficult: bool) -> Label:
        corners = to_corners(box[None])[0] if box[4] else None
        return Label(class_names[class_index], box, corners, difficult=difficult)

    labels = [build_label(box, index, False) for box, index in zip(sample.boxes, sample.classes, strict=True)]
    for region_index, box in enumerate(sample.ignored_boxes):
        region_class = -1 if sample.ignored_classes is None else sample.ignored_classes[region_index]
        labels += [build_label(box, index, True) for index in range(len(class_names)) if region_class in (-1, index)]
    return labels


def export_predictions(run_directory: Path, destination: Path, label_format: str) -> None:
    """Write a finished run's test predictions to `destination`, with the image names of its exported splits."""
    if label_format not in PREDICTION_FORMATS:
        raise InputError(f"Predictions are written as {', '.join(PREDICTION_FORMATS)}, not {label_format}.")
    run = Run(run_directory)
    if not run.finished:
        raise InputError(f"{run_directory} has not finished, so it has no test predictions.")
    layout = OutputLayout(open_run_dataset(run_directory))
    oriented = run.config.model.oriented
    stems = make_output_stems([sample.name for sample in layout.splits["test"]])
    predictions = {
        sample: yolo.read_predictions(
            run_directory / "labels" / f"{stems[sample.name]}.txt", sample.size, oriented, len(layout.class_names)
        )
        for sample in layout.splits["test"]
    }
    write_output_files(_generate_prediction_files(predictions, layout, oriented, label_format), destination)


def _generate_prediction_files(
    predictions: dict[Sample, Detections], layout: OutputLayout, oriented: bool, label_format: str
) -> OutputFiles:
    if label_format == "coco":
        images = [(str(layout.flat[sample]), sample.size, detections) for sample, detections in predictions.items()]
        yield "results.json", coco.format_results(images, oriented)
        return
    if len({sample.image.stem for sample in predictions}) < len(predictions):
        raise InputError(
            f"{label_format} predictions identify an image by its stem, but two test images share one.",
            hint="Use --to coco.",
        )
    if label_format == "dota":
        detections_by_stem = [(sample.image.stem, detections) for sample, detections in predictions.items()]
        for class_index, name in enumerate(layout.class_names):
            file_stem = re.sub(r"[\s/\\]", "-", f"Task1_{name}")
            yield f"{file_stem}.txt", dota.format_task_1(detections_by_stem, class_index)
        return
    for sample, detections in predictions.items():
        text = yolo.format_labels(detections.boxes, detections.classes, sample.size, oriented, detections.scores)
        yield f"labels/{sample.image.stem}.txt", text
