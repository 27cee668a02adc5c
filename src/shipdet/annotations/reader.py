"""Read an annotated dataset directory in any supported label format."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from shipdet.annotations import class_names as classes
from shipdet.annotations import predefined_splits
from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.formats import anylabeling, dota, hrsc, voc, yolo
from shipdet.annotations.formats.yolo_metadata import YoloMetadata, read_class_order, read_yolo_metadata
from shipdet.annotations.image_matching import (
    ANNOTATION_FILE_READERS,
    LabelMatching,
    LabelSource,
    select_label_matching,
)
from shipdet.annotations.parsing import wrap_parse_errors
from shipdet.annotations.samples import Sample, SampleCollection, normalize_class_name
from shipdet.annotations.shapes import Label, Shape, merge_grouped_labels
from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Size
from shipdet.io.discovery import list_files
from shipdet.io.images import IMAGE_SUFFIXES, read_image_size

# A directory in which a larger fraction of the images has no label file is partly labeled.
MAX_IMPLICIT_BACKGROUND_FRACTION = 0.1

FileReader = Callable[[Path, Size], Sequence[Shape] | None]
ImageLabels = dict[Path, tuple[Size, list[Label]]]  # (size, labels) by image path
READERS: dict[str, FileReader] = {
    "voc": voc.read_labels,
    "hrsc": hrsc.read_labels,
    "dota": dota.read_labels,
    "anylabeling": anylabeling.read_labels,
}


@dataclass(frozen=True)
class AnnotatedDataset:
    """The samples read from a dataset directory, with the errors and warnings for the data that was skipped."""

    root: Path
    label_format: str
    collection: SampleCollection
    labels: dict[Sample, list[Label]]  # each sample's boxes and ignored regions, as annotated
    diagnostics: Diagnostics


def read_dataset(
    root: Path,
    class_names: Sequence[str] | None = None,
    label_format: str | None = None,
    class_map: Mapping[str, str] | None = None,
) -> SampleCollection:
    """Read every image under `root` with its labels, and log the warnings.

    `class_names` sets the classes and their order. `class_names` and `label_format` default to those of the dataset.
    `class_map` renames the classes that are its keys, and drops the others.
    Raises `InputError` if any file is invalid.
    """
    dataset = open_dataset(root, class_names, label_format, class_map)
    dataset.diagnostics.log_warnings()
    dataset.diagnostics.raise_errors()
    return dataset.collection


def open_dataset(
    root: Path,
    class_names: Sequence[str] | None = None,
    label_format: str | None = None,
    class_map: Mapping[str, str] | None = None,
) -> AnnotatedDataset:
    """Like `read_dataset`, but record errors and warnings in the result's `diagnostics` and skip invalid files."""
    files = list_files(root)
    matching = select_label_matching(root, files, label_format)
    diagnostics, is_yolo = matching.diagnostics, matching.label_format == "yolo"
    metadata = read_yolo_metadata(root, files, diagnostics) if is_yolo else YoloMetadata()
    declared_names = metadata.class_names or ([] if class_map else list(class_names or ()))
    read_yolo_file = partial(
        yolo.read_labels, class_names=declared_names, keypoint_value_count=metadata.keypoint_value_count
    )
    read_file = READERS.get(matching.label_format, read_yolo_file)
    image_labels = _read_images(root, _select_labeled_images(root, files, matching), matching, read_file)

    used_names = {label.class_name for _, labels in image_labels.values() for label in labels}
    classes.warn_about_spelling_variants(used_names, diagnostics)
    if is_yolo and not declared_names:
        declared_names = classes.make_numeric_class_names(used_names)
        diagnostics.add_warning("Classes with only numbers, since no data.yaml or classes.txt names them", root.name)
    elif not declared_names:
        declared_names = classes.merge_class_names(read_class_order(root) + matching.class_names, used_names)
    if matching.label_format == "hrsc":
        diagnostics.add_warning("HRSC's types of ship, read as one class", hrsc.CLASS_NAME)
    if class_map:
        image_labels = _map_classes(root, image_labels, declared_names, class_map, diagnostics)
        declared_names = list(dict.fromkeys(map(str, class_map.values())))
    names = classes.validate_class_names(root, class_names or declared_names)
    labels = _build_samples(root, image_labels, names, matching)
    if not diagnostics.errors and not any(labels.values()):
        diagnostics.add_warning("Label files hold no boxes, so every image is background", root.name)
    splits = _read_predefined_splits(root, files, list(labels), matching, metadata)
    unmerged_collection = SampleCollection(list(labels), names, splits)
    replacements = {}
    merged_labels = {}
    for sample in _exclude_unlabeled_samples(list(labels), matching):
        objects = merge_grouped_labels(labels[sample])
        has_groups = len(objects) < len(labels[sample])
        replacement = _build_sample(sample.name, sample.image, sample.size, objects, names) if has_groups else sample
        if _is_prelabeled(sample.image, matching):
            diagnostics.add_warning("Pre-labeled images that no editor has saved, for training only", sample.name)
            replacement = replace(replacement, is_prelabeled=True)
        replacements[sample] = replacement
        merged_labels[replacement] = objects
    collection = unmerged_collection.replace_samples(replacements)
    if collection.samples != unmerged_collection.samples:
        collection = replace(collection, version_1_collection=unmerged_collection)
    return AnnotatedDataset(root, matching.label_format, collection, merged_labels, diagnostics)


def _is_prelabeled(image: Path, matching: LabelMatching) -> bool:
    sources = matching.sources.get(image)
    if matching.label_format != "anylabeling" or not sources:
        return False
    return all(anylabeling.is_unedited_prelabel(source.file) for source in sources)


def _map_classes(
    root: Path,
    image_labels: ImageLabels,
    class_names: list[str],
    class_map: Mapping[str, str],
    diagnostics: Diagnostics,
) -> ImageLabels:
    """Rename labels by `class_map`, and drop those of other classes. LabelMe's class-agnostic regions are kept."""
    targets = {normalize_class_name(str(source)): str(target) for source, target in class_map.items()}
    if unknown_names := sorted(targets.keys() - set(map(normalize_class_name, class_names))):
        if len(unknown_names) == len(targets):
            raise InputError(f"{root} has no class of class_map {unknown_names}. Its classes are {class_names}.")
        diagnostics.add_warning("Classes of class_map that the dataset does not have", ", ".join(unknown_names))
    mapped: ImageLabels = {}
    for image, (size, labels) in image_labels.items():
        mapped_labels = []
        for label in labels:
            if label.class_name == anylabeling.IGNORE_CLASS:
                mapped_labels.append(label)
            elif target := targets.get(normalize_class_name(label.class_name)):
                # Groups of different source classes remain different objects.
                group_id = label.group_id and f"{label.class_name}/{label.group_id}"
                mapped_labels.append(replace(label, class_name=target, group_id=group_id))
        mapped[image] = size, mapped_labels
    return mapped


def _exclude_unlabeled_samples(samples: list[Sample], matching: LabelMatching) -> list[Sample]:
    """Exclude the images without a label file from partly labeled directories. In the others, they are background."""
    unlabeled_samples = [sample for sample in samples if not matching.sources.get(sample.image)]
    image_counts = Counter(sample.image.parent for sample in samples)
    unlabeled_counts = Counter(sample.image.parent for sample in unlabeled_samples)
    excluded = set()
    for sample in unlabeled_samples:
        directory = sample.image.parent
        if unlabeled_counts[directory] > max(1, MAX_IMPLICIT_BACKGROUND_FRACTION * image_counts[directory]):
            excluded.add(sample)
            category = (
                "Images without a label file in a partly labeled directory, excluded "
                "(an empty label file marks background)"
            )
        else:
            category = "Images without a label file, treated as background"
        matching.diagnostics.add_warning(category, sample.name)
    return [sample for sample in samples if sample not in excluded]


def _select_labeled_images(root: Path, files: list[Path], matching: LabelMatching) -> list[Path]:
    """Select the images to read. One without a label file is background only if its directory has labeled images."""
    labeled_directories = {image.parent for image in matching.sources}
    selected_images, stems = [], set()
    for image in (path for path in files if path.suffix.lower() in IMAGE_SUFFIXES):
        if image in matching.sources:
            # HRSC2016 stores each image in FullDataSet and again in Train or Test.
            is_duplicate = matching.label_format == "hrsc" and image.stem in stems
            skip_reason = "Duplicates of HRSC images, excluded" if is_duplicate else None
            stems.add(image.stem)
        elif matching.label_format in ANNOTATION_FILE_READERS:  # these files also list background images
            skip_reason = "Images that no label file lists, excluded"
        elif image.parent not in labeled_directories:
            skip_reason = "Images in directories without any label file, excluded"
        else:
            skip_reason = None
        if skip_reason:
            matching.diagnostics.add_warning(skip_reason, image.relative_to(root))
        else:
            selected_images.append(image)
    return selected_images


def _read_images(root: Path, images: list[Path], matching: LabelMatching, read_file: FileReader) -> ImageLabels:
    image_labels: ImageLabels = {}
    for image in images:
        with matching.diagnostics.collect_errors():
            size, name = read_image_size(image), image.relative_to(root).as_posix()
            sources = matching.sources.get(image)
            if (shapes := _read_sources(image, size, sources, read_file) if sources else []) is None:
                matching.diagnostics.add_warning("Unlabeled images, excluded", name)
            else:
                image_labels[image] = size, _filter_boxes(shapes, name, matching.diagnostics)
    return image_labels


def _read_sources(image: Path, size: Size, sources: list[LabelSource], read_file: FileReader) -> Sequence[Shape] | None:
    """Return the shapes of `image`, or None if it is unlabeled.

    Several `sources` may label one image, for example when it is in two splits. They must contain the same boxes.
    """

    def read_source(source: LabelSource) -> Sequence[Shape] | None:
        if source.entry is None:
            return read_file(source.file, size)
        with wrap_parse_errors(f"{source.file}, image {source.entry.names[0]}"):
            return source.entry.read(size)

    def get_comparison_key(shapes: Sequence[Shape]) -> list[tuple[str, list[float]]]:
        labels = (shape for shape in shapes if isinstance(shape, Label) and not shape.is_crowd)
        return sorted((label.class_name, label.box.round(2).tolist()) for label in labels)

    shapes_by_file = [(source.file, shapes) for source in sources if (shapes := read_source(source)) is not None]
    for file, shapes in shapes_by_file[1:]:
        if get_comparison_key(shapes) != get_comparison_key(shapes_by_file[0][1]):
            raise InputError(f"{shapes_by_file[0][0]} and {file} both label {image}, and differ. Remove one of them.")
    return shapes_by_file[0][1] if shapes_by_file else None


def _filter_boxes(shapes: Sequence[Shape], image_name: str, diagnostics: Diagnostics) -> list[Label]:
    labels = []
    for shape in shapes:
        if not isinstance(shape, Label):
            diagnostics.add_warning(
                "Shapes that cannot be converted to a box, excluded", f"{image_name}: {shape.kind} '{shape.class_name}'"
            )
        elif not shape.class_name:
            diagnostics.add_warning("Boxes without a class, excluded", image_name)
        else:
            labels.append(shape)
    return labels


def _build_samples(
    root: Path, image_labels: ImageLabels, class_names: list[str], matching: LabelMatching
) -> dict[Sample, list[Label]]:
    class_indices = {normalize_class_name(class_name): index for index, class_name in enumerate(class_names)}
    samples = {}
    for image, (size, labels) in image_labels.items():
        image_name = image.relative_to(root).as_posix()
        valid_labels = []
        for label in labels:
            class_index = class_indices.get(normalize_class_name(label.class_name))
            if class_index is None and not label.is_ignored:  # an ignored region may have an undeclared class
                file = matching.sources[image][0].file
                matching.diagnostics.add_error(f"{file}: the class '{label.class_name}' is not one of {class_names}")
                break
            if class_index is not None and label.class_name != class_names[class_index]:
                label = replace(label, class_name=class_names[class_index])
            if label.box[2] > 0 and label.box[3] > 0:
                valid_labels.append(label)
            else:
                instance = f"{image_name}: '{label.class_name}'"
                matching.diagnostics.add_warning("Empty boxes, with no area in the image, excluded", instance)
        samples[_build_sample(image_name, image, size, valid_labels, class_names)] = valid_labels
    return samples


def _build_sample(name: str, image: Path, size: Size, labels: list[Label], class_names: list[str]) -> Sample:
    def stack_boxes(selected: list[Label]) -> Array:
        return np.array([label.box for label in selected]).reshape(-1, 5)

    def stack_labels(selected: list[Label]) -> tuple[Array, Array]:
        return stack_boxes(selected), np.array([class_names.index(label.class_name) for label in selected], np.int64)

    objects = [label for label in labels if not label.is_ignored]
    regions = [label for label in labels if label.is_ignored]
    index_by_name = {name: index for index, name in enumerate(class_names) if name != anylabeling.IGNORE_CLASS}
    region_classes = [index_by_name.get(label.class_name, -1) for label in regions]
    version_1_objects = [label for label in labels if not label.is_crowd and label.class_name in class_names]
    return Sample(
        name,
        image,
        size,
        *stack_labels(objects),
        ignored_boxes=stack_boxes(regions),
        ignored_classes=np.array(region_classes, np.int64),
        version_1_labels=stack_labels(version_1_objects) if len(version_1_objects) > len(objects) else None,
    )


def _read_predefined_splits(
    root: Path, files: list[Path], samples: list[Sample], matching: LabelMatching, metadata: YoloMetadata
) -> predefined_splits.Splits:
    """Read splits from VOC list files, else from file and directory names. `data.yaml` overrides those it defines."""
    list_directory = "imagesets" if matching.label_format == "hrsc" else "imagesets/main"
    if (
        splits := predefined_splits.read_splits_from_lists(files, samples, list_directory, matching.diagnostics)
    ) is None:
        declared_splits = {
            image: {source.split for source in sources} - {""} for image, sources in matching.sources.items()
        }
        splits = predefined_splits.infer_splits_from_names(samples, declared_splits)
    splits |= predefined_splits.resolve_split_paths(metadata.splits, root, files, samples, matching.diagnostics)
    return {name: members for name, members in splits.items() if members}
