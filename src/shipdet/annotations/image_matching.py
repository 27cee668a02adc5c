"""Detect a dataset's label formats and match label files to images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shipdet.annotations.diagnostics import Diagnostics
from shipdet.annotations.format_detection import detect_label_format
from shipdet.annotations.formats import coco, cvat, label_studio
from shipdet.annotations.image_index import ImageIndex, PathMatchScore
from shipdet.annotations.predefined_splits import parse_split_name
from shipdet.annotations.shapes import AnnotationFile, ImageAnnotationRecord
from shipdet.errors import AmbiguousFormatError, InputError, MissingDataError
from shipdet.io.images import IMAGE_SUFFIXES

# Formats with one label file per image, by suffix. The first is the default if detection is inconclusive.
PER_IMAGE_FORMATS = {".xml": ("voc", "hrsc"), ".txt": ("yolo", "dota"), ".json": ("anylabeling",)}
ANNOTATION_FILE_READERS: dict[str, Callable[[Path], AnnotationFile]] = {
    "coco": coco.read_annotation_file,
    "cvat": cvat.read_annotation_file,
    "labelstudio": label_studio.read_annotation_file,
}
FORMATS = sorted([*ANNOTATION_FILE_READERS, *(name for names in PER_IMAGE_FORMATS.values() for name in names)])
FORMAT_ALIASES = {"labelme": "anylabeling", "xanylabeling": "anylabeling", "rolabelimg": "voc", "yoloobb": "yolo"}


@dataclass(frozen=True)
class LabelSource:
    """The location of one image's labels."""

    file: Path
    entry: ImageAnnotationRecord | None = None  # the image's record in a dataset-level annotation file
    split: str = ""
    match_score: PathMatchScore = ()


@dataclass
class LabelMatching:
    """The label sources of each image in a dataset, for one label format."""

    label_format: str
    sources: dict[Path, list[LabelSource]] = field(default_factory=lambda: defaultdict(list))  # by image
    class_names: list[str] = field(default_factory=list)  # as declared in the label files
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    is_confirmed: bool = False  # whether a file detected as this format matches an image

    def get_example_file(self, root: Path) -> str:
        """Return the path of one matched label file, relative to `root`."""
        return next(iter(self.sources.values()))[0].file.relative_to(root).as_posix()

    def get_format_evidence(self, root: Path) -> str:
        """Return a file name or error that indicates this format, even if no image matched, or "" if there is none."""
        if self.is_confirmed:
            return self.get_example_file(root)
        unmatched = [cases[0] for cases in self.diagnostics.warnings.values()]
        return next(iter(unmatched if self.sources else unmatched + self.diagnostics.errors), "")


def select_label_matching(root: Path, files: Sequence[Path], label_format: str | None) -> LabelMatching:
    """Return the matching for `label_format`, or for the only format present if `label_format` is None.

    Raises `AmbiguousFormatError` if several formats match, and `MissingDataError` if none does.
    """
    requested_format = _normalize_format_name(label_format) if label_format else None
    if not any(path.suffix.lower() in IMAGE_SUFFIXES for path in files):
        raise MissingDataError(f"{root} holds no images")
    matchings = find_label_matchings(root, files)
    candidates = [matching for matching in matchings if requested_format in (None, matching.label_format)]
    fallback_formats = [requested_format, *(names[0] for names in PER_IMAGE_FORMATS.values())]
    fallbacks = [matching for matching in candidates if matching.sources and matching.label_format in fallback_formats]
    selected = [matching for matching in candidates if matching.is_confirmed] or fallbacks
    if len(selected) > 1:
        names = [matching.label_format for matching in selected]
        raise AmbiguousFormatError(
            f"{root} holds both {' and '.join(names)} labels, such as "
            f"{' and '.join(matching.get_example_file(root) for matching in selected)}. "
            f"Choose one: data.format={names[0]} when training, or --format {names[0]}.",
            names,
        )
    if not selected:
        for matching in candidates:
            matching.diagnostics.raise_errors()
        unmatched = next(filter(None, (matching.get_format_evidence(root) for matching in candidates)), None)
        cause = f"{unmatched} matches none of them" if unmatched else f"The formats are {', '.join(FORMATS)}"
        raise MissingDataError(
            f"{root} holds no {f'{requested_format} ' if requested_format else ''}labels for its images. {cause}"
        )
    for matching in matchings:
        if matching is not selected[0] and (evidence := matching.get_format_evidence(root)):
            selected[0].diagnostics.add_warning(
                "Other formats in the directory, not read", f"{matching.label_format}: {evidence}"
            )
    return selected[0]


def _normalize_format_name(name: str) -> str:
    key = "".join(filter(str.isalnum, str(name).lower()))
    if (key := FORMAT_ALIASES.get(key, key)) not in FORMATS:
        raise InputError(f"The label format '{name}' is not one of {', '.join(FORMATS)}")
    return key


def find_label_matchings(root: Path, files: Sequence[Path]) -> list[LabelMatching]:
    """Return one matching per supported format, including formats that are absent from the dataset."""
    image_index = ImageIndex(root, [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES])
    detected_formats = {path: detect_label_format(path) for path in files if path.suffix.lower() in PER_IMAGE_FORMATS}
    matchings = [
        _match_image_records(name, [path for path in detected_formats if detected_formats[path] == name], image_index)
        for name in ANNOTATION_FILE_READERS
    ]
    for suffix, names in PER_IMAGE_FORMATS.items():
        formats_by_path = {
            path: detected_format for path, detected_format in detected_formats.items() if path.suffix.lower() == suffix
        }
        for name in names:
            candidate_files = {
                path: detected_format == name
                for path, detected_format in formats_by_path.items()
                if detected_format in (name, None)
            }
            matchings.append(_match_label_files(name, candidate_files, image_index))
    return sorted(matchings, key=lambda matching: matching.label_format)


def _match_label_files(label_format: str, files: dict[Path, bool], image_index: ImageIndex) -> LabelMatching:
    """Match per-image label files to images. `files` maps each path to whether it was detected as `label_format`."""
    matching = LabelMatching(label_format)
    matches = {path: image_index.find_by_path_key(path) for path in files}
    matched_label_directories = {path.parent for path, images in matches.items() if images}
    labeled_directories = {image.parent for images in matches.values() for image in images}
    # A label directory with a nonstandard name is matched by stem to images in directories without other labels.
    unmatched_label_directories = {
        path.parent for path, is_detected in files.items() if is_detected
    } - matched_label_directories
    for path, images in matches.items():
        if path.parent in unmatched_label_directories:
            same_stem_images = image_index.find_images(path.stem, path)[0]
            images = [
                image
                for image in same_stem_images
                if image.parent not in labeled_directories and _is_same_split(path, image, image_index)
            ]
        for image in images[:1]:
            matching.sources[image].append(LabelSource(path))
            matching.is_confirmed |= files[path]
        if images[1:]:
            matching.diagnostics.add_error(f"{images[0]} and {images[1]} would share {path}. Rename one of them.")
        if not images and files[path]:
            matching.diagnostics.add_warning(
                "Label files without an image, excluded", path.relative_to(image_index.root)
            )
    return matching


def _is_same_split(label_file: Path, image: Path, image_index: ImageIndex) -> bool:
    """Return False if the paths name different splits, such as `labels/val/1.txt` and `images/test/1.jpg`."""
    return (
        len(
            {parse_split_name("/".join(image_index.get_path_components(path)[:-1])) for path in (label_file, image)}
            - {""}
        )
        < 2
    )


def _match_image_records(label_format: str, files: list[Path], image_index: ImageIndex) -> LabelMatching:
    matching = LabelMatching(label_format)
    candidates: list[tuple[Path | None, LabelSource, str]] = []
    for path in files:
        with matching.diagnostics.collect_errors():
            annotation_file = ANNOTATION_FILE_READERS[label_format](path)
            matching.class_names += annotation_file.class_names
            for record in annotation_file.entries:
                split, instance = (
                    parse_split_name(record.subset) or parse_split_name(path.stem),
                    f"{record.names[0]} in {path.name}",
                )
                search_results = (image_index.find_images(name, path, split) for name in record.names)
                images, match_score = next((result for result in search_results if result[0]), ([], ()))
                if images[1:]:
                    matching.diagnostics.add_error(f"{path}: '{record.names[0]}' may be {images[0]} or {images[1]}")
                candidates.append(
                    (images[0] if images else None, LabelSource(path, record, split, match_score), instance)
                )
    # If `day/a.jpg` is missing, its labels must not be assigned to `night/a.jpg`, which another record matches better.
    best_scores: dict[Path | None, PathMatchScore] = {}
    for image, source, _ in candidates:
        best_scores[image] = max(best_scores.get(image, ()), source.match_score)
    for image, source, instance in candidates:
        if image and source.match_score[:3] == best_scores[image][:3]:
            matching.sources[image].append(source)
        else:
            matching.diagnostics.add_warning("Labeled images that are missing, excluded", instance)
    matching.is_confirmed = bool(matching.sources)
    return matching
