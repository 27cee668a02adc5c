"""Readers of other tools' predictions: YOLO text files, COCO results and DOTA task 1 files."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from shipdet.annotations.parsing import parse_finite_numbers
from shipdet.annotations.samples import Sample, normalize_class_name
from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import Array, Detections, fit_boxes_to_corners, fit_min_area_box
from shipdet.io.discovery import list_files, make_output_stems
from shipdet.io.text import read_text

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**30
MAX_NORMALIZED_COORDINATE = 10  # boxes may extend past the image, but a larger value is in pixels
DOTA_PREFIX = "task1_"


class _Prediction(NamedTuple):
    image_key: str  # a file name, stem or relative path
    class_name: str
    score: float
    points: Array  # a center and a size (2, 2), or a polygon (n, 2)
    is_normalized: bool = False


def read_prediction_source(
    path: Path, samples: Sequence[Sample], class_names: Sequence[str], preferred_samples: Collection[Sample] = ()
) -> list[Detections]:
    """Return the detections on each of `samples`. Images that `path` does not mention have none.

    Args:
        path: A COCO results file; or a directory of YOLO files (one per image, with the score last on each line) or
            of DOTA task 1 files (one per class).
        samples: The data set's images.
        class_names: The data set's classes.
        preferred_samples: Takes precedence if several images have the name that a prediction gives.
    """
    samples_by_key = _index_samples(samples)
    class_indices = {normalize_class_name(name): index for index, name in enumerate(class_names)}
    predictions_by_key = defaultdict(list)
    preferred_samples = set(preferred_samples)
    for prediction in _read_predictions(path, samples, class_names, preferred_samples):
        predictions_by_key[prediction.image_key].append(prediction)
    unknown_keys = [key for key in predictions_by_key if key not in samples_by_key]
    if unknown_keys and len(unknown_keys) == len(predictions_by_key):
        raise InputError(f"{path}: none of its images, such as '{unknown_keys[0]}', is in the data set.")
    if unknown_keys:
        logger.warning(
            "%s: %d images, such as '%s', are not in the data set.", path, len(unknown_keys), unknown_keys[0]
        )
    predictions_by_sample: dict[Sample, list[_Prediction]] = defaultdict(list)
    for key, predictions in predictions_by_key.items():
        candidates = samples_by_key.get(key, set())
        candidates = candidates & preferred_samples or candidates
        if len(candidates) > 1:
            raise InputError(f"{path}: '{key}' can mean any of {sorted(sample.name for sample in candidates)[:3]}.")
        for sample in candidates:
            predictions_by_sample[sample] += predictions
    predicted_classes = {row.class_name for predictions in predictions_by_key.values() for row in predictions}
    if unknown_classes := sorted(predicted_classes - class_indices.keys()):
        if len(unknown_classes) == len(predicted_classes):
            raise InputError(f"{path}: none of its classes {unknown_classes} is one of {list(class_names)}.")
        logger.warning("%s: the classes %s are not in the data set, and are not scored.", path, unknown_classes)
    return [_to_detections(predictions_by_sample[sample], sample, class_indices) for sample in samples]


def _index_samples(samples: Sequence[Sample]) -> dict[str, set[Sample]]:
    stems = make_output_stems([sample.name for sample in samples])
    samples_by_key = defaultdict(set)
    for sample in samples:
        name = PurePosixPath(sample.name)
        samples_by_key[stems[sample.name]].add(sample)
        for start in range(len(name.parts)):  # another tool's paths may be relative to any parent directory
            path_suffix = PurePosixPath(*name.parts[start:])
            samples_by_key[str(path_suffix)].add(sample)
            samples_by_key[str(path_suffix.with_suffix(""))].add(sample)
        if name.stem.isdecimal():  # COCO results give such a stem as an integer
            samples_by_key[str(int(name.stem))].add(sample)
    return dict(samples_by_key)


def _to_detections(predictions: list[_Prediction], sample: Sample, class_indices: dict[str, int]) -> Detections:
    predictions = sorted((row for row in predictions if row.class_name in class_indices), key=lambda row: -row.score)
    boxes = np.zeros((len(predictions), 5))
    quadrilaterals = {}
    for index, prediction in enumerate(predictions):
        points = prediction.points * sample.size if prediction.is_normalized else prediction.points
        if len(points) == 2:
            boxes[index, :4] = points.ravel()
        elif len(points) == 4:
            quadrilaterals[index] = points
        else:
            boxes[index] = fit_min_area_box(points)
    boxes[list(quadrilaterals)] = fit_boxes_to_corners(np.reshape(list(quadrilaterals.values()), (-1, 4, 2)))
    classes = np.array([class_indices[row.class_name] for row in predictions], int)
    return Detections(boxes, classes, np.array([row.score for row in predictions]))


def _read_predictions(
    path: Path, samples: Sequence[Sample], class_names: Sequence[str], preferred_samples: Collection[Sample]
) -> Iterator[_Prediction]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_file() and path.suffix.lower() == ".json":
        yield from _read_coco_results(path, samples, class_names, preferred_samples)
        return
    directory = path / "labels" if (path / "labels").is_dir() else path
    candidates = [path] if path.is_file() else list_files(directory)
    paths = [file for file in candidates if file.suffix.lower() == ".txt" and file.name.lower() != "classes.txt"]
    if not paths:
        raise InputError(f"{path} has no .txt predictions.", hint="For COCO results, give the .json file itself.")
    class_keys = {normalize_class_name(name) for name in class_names if not name.isdecimal()}
    for file in paths:
        is_dota = file.stem.lower().startswith(DOTA_PREFIX) or normalize_class_name(file.stem) in class_keys
        image_key = file.stem if file == path else file.relative_to(directory).with_suffix("").as_posix()
        with wrap_read_errors(file):
            lines = read_text(file, MAX_FILE_BYTES).splitlines()
        for line_number, line in enumerate(lines, 1):
            if line.strip():
                with wrap_read_errors(f"{file}, line {line_number}"):
                    row = (
                        _parse_dota_line(line, file.stem) if is_dota else _parse_yolo_line(line, image_key, class_names)
                    )
                yield row


def _get_class_name(index: float, class_names: Sequence[str]) -> str:
    if all(map(str.isdecimal, class_names)):  # an unnamed class is named by its index
        return f"{index:g}"
    if index not in range(len(class_names)):
        raise ValueError(f"the class index {index:g} is not an integer from 0 to {len(class_names) - 1}")
    return normalize_class_name(class_names[int(index)])


def _parse_yolo_line(line: str, image_key: str, class_names: Sequence[str]) -> _Prediction:
    numbers = parse_finite_numbers(line.split())
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(
            f"expected a class, a box or corners, and a score, but found {len(numbers)} values. "
            "Ultralytics writes the score with save_conf=True."
        )
    points = numbers[1:-1].reshape(-1, 2)
    if np.abs(points).max() > MAX_NORMALIZED_COORDINATE:
        raise ValueError("coordinates must be fractions of the image's size, not pixels")
    return _Prediction(
        image_key, _get_class_name(float(numbers[0]), class_names), numbers[-1], points, is_normalized=True
    )


def _parse_dota_line(line: str, stem: str) -> _Prediction:
    image_key, *values = line.strip().rsplit(maxsplit=9)
    if len(values) != 9:
        raise ValueError(f"expected an image name, a score and 8 coordinates, but found {len(values) + 1} values")
    numbers = parse_finite_numbers(values)
    class_name = stem[len(DOTA_PREFIX) :] if stem.lower().startswith(DOTA_PREFIX) else stem
    return _Prediction(image_key, normalize_class_name(class_name), numbers[0], numbers[1:].reshape(4, 2))


def _read_coco_results(
    path: Path, samples: Sequence[Sample], class_names: Sequence[str], preferred_samples: Collection[Sample]
) -> list[_Prediction]:
    """Ids are those of the data set's COCO annotations, if it has any and the results give no `file_name`."""
    with wrap_read_errors(path, KeyError, TypeError, AttributeError, OverflowError):
        results = json.loads(read_text(path, MAX_FILE_BYTES))
        if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
            raise ValueError("COCO results must be an array of objects with image_id, category_id, bbox and score")
        has_file_names = all("file_name" in result for result in results)
        category_ids = {int(result["category_id"]) for result in results}
        image_ids = set() if has_file_names else {result["image_id"] for result in results}
        annotations = _find_coco_annotations(samples, image_ids, preferred_samples) if image_ids else None
        if annotations:
            file_names = {image["id"]: image["file_name"] for image in annotations["images"]}
            image_keys = [file_names[result["image_id"]] for result in results]
            names = {category["id"]: normalize_class_name(category["name"]) for category in annotations["categories"]}
        else:
            image_keys = [str(result["file_name" if has_file_names else "image_id"]) for result in results]
            first_id = _infer_first_category_id(category_ids, len(class_names), has_file_names)
            names = {category_id: _get_class_name(category_id - first_id, class_names) for category_id in category_ids}
        if unknown_ids := category_ids - names.keys():
            raise ValueError(f"the category_id {min(unknown_ids)} is not in the data set's annotations")
        known_keys = _index_samples(samples)
        image_keys = [key.replace("\\", "/") for key in image_keys]
        return [
            _Prediction(
                key if key in known_keys else key.rpartition("/")[2],
                names[int(result["category_id"])],
                parse_finite_numbers([result["score"]]).item(),
                _parse_coco_points(result),
            )
            for key, result in zip(image_keys, results, strict=True)
        ]


def _parse_coco_points(result: dict[str, Any]) -> Array:
    """Return the polygon in `poly` (as Ultralytics writes it) or `segmentation`, or else the center and size."""
    segmentation = result.get("segmentation")
    polygon = result.get("poly") or (segmentation if isinstance(segmentation, list) else None)
    if polygon:
        points = parse_finite_numbers(np.hstack(polygon).tolist()).reshape(-1, 2)
        if len(points) < 3:
            raise ValueError("a polygon has fewer than 3 points")
        return points
    bbox = parse_finite_numbers(result["bbox"])
    if bbox.shape != (4,):
        raise ValueError("bbox must be [left, top, width, height]")
    return np.array([bbox[:2] + bbox[2:] / 2, bbox[2:]])


def _infer_first_category_id(category_ids: set[int], class_count: int, has_file_names: bool) -> int:
    if 0 in category_ids:
        return 0
    if has_file_names or max(category_ids) >= class_count:
        return 1
    raise ValueError(
        f"the category ids {sorted(category_ids)} may count the {class_count} classes from 0 or from 1. "
        "Put the COCO annotations that define them in the data set's directory."
    )


def _find_coco_annotations(
    samples: Sequence[Sample], image_ids: set[Any], preferred_samples: Collection[Sample]
) -> dict[str, Any] | None:
    """Return the data set's COCO annotations that have all `image_ids`.

    Splits may reuse ids. A file with no other ids takes precedence, and then one that lists `preferred_samples`.
    """
    sample = samples[0]
    root = sample.image.parents[len(PurePosixPath(sample.name).parts) - 1]
    matches = {}
    for path in (*root.glob("*.json"), *root.glob("*/*.json")):
        with wrap_read_errors(path, KeyError, TypeError):
            content = json.loads(read_text(path, MAX_FILE_BYTES))
            is_coco = isinstance(content, dict) and {"images", "categories"} <= content.keys()
            if is_coco and image_ids <= {image["id"] for image in content["images"]}:
                matches[path.relative_to(root).as_posix()] = content
    preferred_names = {sample.image.name for sample in preferred_samples}

    def compute_rank(content: dict[str, Any]) -> tuple[bool, float]:
        file_names = {PureWindowsPath(image["file_name"]).name for image in content["images"]}
        return len(content["images"]) == len(image_ids), len(file_names & preferred_names) / len(file_names)

    ranks = {name: compute_rank(content) for name, content in matches.items()}
    best_names = sorted(name for name in ranks if ranks[name] == max(ranks.values()))
    if len(best_names) > 1:
        raise ValueError(f"its image ids are in several annotation files: {', '.join(best_names)}. Set --split.")
    return matches[best_names[0]] if best_names else None
