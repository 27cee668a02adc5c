"""Conversion of a dataset to another label format."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.formats import anylabeling, coco, dota, voc, yolo
from shipdet.annotations.formats.yolo_metadata import CLASS_ORDER_FILE, format_yolo_metadata
from shipdet.annotations.image_index import IMAGE_AND_LABEL_DIRECTORIES, count_common_prefix
from shipdet.annotations.predefined_splits import SPLIT_NAMES
from shipdet.annotations.reader import AnnotatedDataset
from shipdet.annotations.samples import Sample
from shipdet.annotations.shapes import Label, is_inside_image
from shipdet.errors import InputError, wrap_write_errors
from shipdet.utils.files import write_atomically
from shipdet.utils.logging import track_progress

OutputFiles = Iterator[tuple[PurePosixPath | str, str | Path]]  # (relative path, text or source file to copy)
LAYOUT_DIRECTORIES = {*IMAGE_AND_LABEL_DIRECTORIES, *SPLIT_NAMES}
SPLIT_PRIORITY = ("test", "train", "val")  # an image in several splits is stored in the first, as in training


class OutputLayout:
    """Each sample's output split and relative path, without the directories specific to the source format."""

    def __init__(self, dataset: AnnotatedDataset) -> None:
        self.labels, self.class_names = dataset.labels, dataset.collection.class_names
        self.splits = dataset.collection.predefined_splits
        self.split_names = dict.fromkeys(self.labels, "")
        for name in reversed(SPLIT_PRIORITY):
            self.split_names |= dict.fromkeys(self.splits.get(name, []), name)
        subdirectories = {sample: _get_subdirectories(sample.name) for sample in self.labels}
        prefix_length = count_common_prefix(*subdirectories.values())
        self.names = {
            sample: PurePosixPath(*components[prefix_length:], sample.image.name)
            for sample, components in subdirectories.items()
        }
        self.paths_with_split = {sample: self.split_names[sample] / name for sample, name in self.names.items()}
        if collision := _find_name_collision(self.paths_with_split):
            raise InputError(
                f"{collision[0].image} and {collision[1].image} would share a label file. Rename one of them."
            )
        # Paths for formats that list their splits in files.
        self.flat = self.paths_with_split if _find_name_collision(self.names) else self.names


def _get_subdirectories(sample_name: str) -> list[str]:
    """Return the directory components of `sample_name`, except those such as `images`, `valid` and `train2017`."""
    return [
        component
        for component in sample_name.split("/")[:-1]
        if re.sub(r"\d{4}$", "", component.lower()) not in LAYOUT_DIRECTORIES
    ]


def _find_name_collision(paths: dict[Sample, PurePosixPath]) -> tuple[Sample, Sample] | None:
    """Return the first two samples whose `paths` are equal, ignoring case and suffix, or None."""
    sample_by_stem: dict[str, Sample] = {}
    pairs = (
        (sample_by_stem.setdefault(str(path.with_suffix("")).casefold(), sample), sample)
        for sample, path in paths.items()
    )
    return next((pair for pair in pairs if pair[0] is not pair[1]), None)


def validate_destination(source: Path, destination: Path) -> None:
    """Raise `InputError` unless `destination` is a new or empty directory outside `source`."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise InputError(f"{destination} is there already. Choose a new or empty directory.")
    if destination.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"{destination} is inside {source}, which would then hold every image twice. Put it elsewhere."
        )


def convert_dataset(dataset: AnnotatedDataset, destination: Path, label_format: str) -> Diagnostics:
    """Write the dataset to `destination` atomically. Return warnings about what `label_format` cannot represent."""
    for sample in dataset.labels:
        if sample.name.encode(errors="replace").decode() != sample.name:
            raise InputError(f"{sample.name!a} is not a UTF-8 name, so no label file can hold it. Rename it.")
    layout = OutputLayout(dataset)
    write_output_files(WRITERS[label_format](layout), destination)
    return _report_conversion_losses(layout, label_format)


def write_output_files(files: OutputFiles, destination: Path) -> None:
    """Create the directory `destination` atomically, with `files`."""
    destination = destination.resolve()
    with wrap_write_errors(destination), write_atomically(destination) as root:
        for relative_path, content in track_progress(files, "Writing", None):
            (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, root / relative_path)
            else:
                (root / relative_path).write_bytes(content.encode())
        if destination.exists():
            destination.rmdir()  # on Windows, renaming onto an existing directory fails even if it is empty


def _report_conversion_losses(layout: OutputLayout, label_format: str) -> Diagnostics:
    losses = Diagnostics()
    for sample, labels in layout.labels.items():
        for label in labels:
            for name in label.attribute_names:
                losses.add_warning(f"Objects whose attribute '{name}' was not written", sample.name)
            if label.is_ignored and label_format == "yolo":
                if not _is_yolo_object(label):
                    losses.add_warning(
                        "YOLO has no ignored regions, so crowds were omitted and are background", sample.name
                    )
                    continue
                losses.add_warning(
                    "YOLO has no ignored regions, so difficult boxes became ordinary labels", sample.name
                )
            if label.traced:
                losses.add_warning("Polygons, masks and ellipses, written as the smallest box around each", sample.name)
            if label.is_crowd and not label.difficult and label_format != "coco":
                losses.add_warning("Only COCO has crowd regions, so they became difficult boxes", sample.name)
            if label.quad is not None and label_format == "voc":
                losses.add_warning(
                    "VOC has no angles: oriented boxes got an axis-aligned bndbox and a robndbox", sample.name
                )
            if label.quad is not None and label_format == "coco":
                losses.add_warning(
                    "COCO has no angles: oriented boxes got an axis-aligned bbox and a segmentation", sample.name
                )
            if label_format == "yolo" and label.quad is not None and not is_inside_image(label.quad, sample.size):
                losses.add_warning(
                    "Corners outside the image were kept, though some YOLO trainers refuse them", sample.name
                )
    if label_format == "dota":
        for name in (name for name in layout.class_names if " " in name):
            losses.add_warning(
                f"DOTA's classes hold no spaces, so these got hyphens; {CLASS_ORDER_FILE} has their names", name
            )
    if label_format in ("dota", "anylabeling"):
        for split, split_samples in layout.splits.items():
            for sample in (sample for sample in split_samples if layout.split_names[sample] != split):
                losses.add_warning(
                    "An image is written to one split's directory, "
                    f"so these of {split} are only in {layout.split_names[sample]}",
                    sample.name,
                )
    return losses


def _join_lines(items: list[str]) -> str:
    return "".join(f"{item}\n" for item in items)


def _is_yolo_object(label: Label) -> bool:
    """Return whether `label` is written to YOLO: true for single objects, even difficult ones, false for crowds."""
    return label.difficult or not label.is_crowd


def _generate_yolo_files(layout: OutputLayout) -> OutputFiles:
    objects = {sample: list(filter(_is_yolo_object, labels)) for sample, labels in layout.labels.items()}
    oriented = any(label.quad is not None for labels in objects.values() for label in labels)
    for sample, path in layout.paths_with_split.items():
        labels = objects[sample]
        points = np.array([label.corners if oriented else label.box[:4] for label in labels])
        classes = np.array([layout.class_names.index(label.class_name) for label in labels])
        text = yolo.format_points(points.reshape(-1, 4 if oriented else 2, 2), classes, sample.size)
        yield "images" / path, sample.image
        yield "labels" / path.with_suffix(".txt"), text
    split_paths = {}
    for split, split_samples in layout.splits.items():
        split_name = layout.split_names[split_samples[0]]
        matches_directory = split_name and set(split_samples) == {
            sample for sample, sample_split in layout.split_names.items() if sample_split == split_name
        }
        split_paths[split] = f"images/{split_name}" if matches_directory else f"{split}.txt"
        if not matches_directory:
            yield (
                split_paths[split],
                _join_lines([f"./images/{layout.paths_with_split[sample]}" for sample in split_samples]),
            )
    yield "data.yaml", format_yolo_metadata(layout.class_names, split_paths)


def _generate_voc_files(layout: OutputLayout) -> OutputFiles:
    for sample, path in layout.flat.items():
        yield "JPEGImages" / path, sample.image
        yield "Annotations" / path.with_suffix(".xml"), voc.format_labels(layout.labels[sample], path.name, sample.size)
    for split, split_samples in layout.splits.items():
        yield (
            f"ImageSets/Main/{split}.txt",
            _join_lines([str(layout.flat[sample].with_suffix("")) for sample in split_samples]),
        )
    yield CLASS_ORDER_FILE, _join_lines(layout.class_names)


def _generate_coco_files(layout: OutputLayout) -> OutputFiles:
    yield from (("images" / name, sample.image) for sample, name in layout.flat.items())
    samples_by_file = {f"instances_{split}": split_samples for split, split_samples in layout.splits.items()}
    samples_by_file["instances"] = [sample for sample, split_name in layout.split_names.items() if not split_name]
    for name, split_samples in samples_by_file.items():
        if images := [(str(layout.flat[sample]), sample.size, layout.labels[sample]) for sample in split_samples]:
            yield f"annotations/{name}.json", coco.format_annotation_file(images, layout.class_names)


def _generate_dota_files(layout: OutputLayout) -> OutputFiles:
    for sample, path in layout.names.items():
        split_name = PurePosixPath(layout.split_names[sample])
        yield split_name / "images" / path, sample.image
        yield split_name / "labelTxt" / path.with_suffix(".txt"), dota.format_labels(layout.labels[sample])
    yield CLASS_ORDER_FILE, _join_lines(layout.class_names)


def _generate_anylabeling_files(layout: OutputLayout) -> OutputFiles:
    for sample, path in layout.paths_with_split.items():
        yield path, sample.image
        yield path.with_suffix(".json"), anylabeling.format_labels(layout.labels[sample], path.name, sample.size)
    yield CLASS_ORDER_FILE, _join_lines(layout.class_names)


WRITERS: dict[str, Callable[[OutputLayout], OutputFiles]] = {
    "yolo": _generate_yolo_files,
    "voc": _generate_voc_files,
    "coco": _generate_coco_files,
    "dota": _generate_dota_files,
    "anylabeling": _generate_anylabeling_files,
}
