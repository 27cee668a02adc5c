"""The detections that `Detector` returns, which can draw and export themselves."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.annotations.formats import anylabeling, yolo
from shipdet.annotations.shapes import Label
from shipdet.errors import InputError, wrap_write_errors
from shipdet.geometry.boxes import Array, Detections, Size, to_corners
from shipdet.io.csv_tables import write_table
from shipdet.io.images import read_image, write_image
from shipdet.utils.files import write_text
from shipdet.visualization.boxes import draw_boxes, format_captions

BOX_COLUMNS = ("class", "confidence", "cx", "cy", "w", "h", "angle_deg")
PLOT_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class DetectionResult(Detections):
    """The detections in one image, in descending order of score. Indexing with a mask or a slice selects some.

    Attributes:
        class_names: The name of each index in `classes`.
        oriented: Whether the model predicts angles.
        image_size: The image's width and height in pixels, after any EXIF rotation.
        source: The image's path, or its RGB array. A file's pixels are not kept in memory.
    """

    class_names: list[str]
    oriented: bool
    image_size: Size
    source: Path | Array = field(repr=False)

    def plot(self, image: Array | None = None) -> Array:
        """Return a copy of the RGB `image` (height, width, 3), by default the source, with the boxes drawn on it."""
        if image is None:
            image = read_image(self.source) if isinstance(self.source, Path) else self.source
        return draw_boxes(image, self.boxes, self.classes, format_captions(self, self.class_names))

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dictionary per box, with the keys in BOX_COLUMNS. `pandas.DataFrame` accepts the list."""
        boxes = (self.boxes * (1, 1, 1, 1, 180 / np.pi)).round(2).tolist()
        return [
            dict(zip(BOX_COLUMNS, (self.class_names[class_index], round(score, 4), *box), strict=True))
            for class_index, score, box in zip(self.classes, self.scores.tolist(), boxes, strict=True)
        ]

    def to_yolo(self) -> str:
        """Return a YOLO or YOLO-OBB label file, with the score last on each line."""
        return yolo.format_labels(self.boxes, self.classes, self.image_size, self.oriented, self.scores)

    def to_anylabeling(self, image_name: str) -> str:
        """Return an X-AnyLabeling label file for the image file `image_name`."""
        labels = [
            Label(self.class_names[class_index], box, corners if self.oriented else None)
            for class_index, box, corners in zip(self.classes, self.boxes, to_corners(self.boxes), strict=True)
        ]
        scores = [round(score, 4) for score in self.scores.tolist()]
        return anylabeling.format_labels(labels, image_name, self.image_size, scores)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plot (`.jpg`, `.png`), a table (`.csv`) or YOLO labels (`.txt`), by the suffix of `path`."""
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if isinstance(self.source, Path) and path.resolve() == self.source.resolve():
            raise InputError(f"{path} is the source image.", hint="Choose another path.")
        with wrap_write_errors(path):
            if suffix in PLOT_SUFFIXES:
                write_image(path, self.plot())
            elif suffix == ".txt":
                write_text(path, self.to_yolo())
            elif suffix == ".csv":
                write_table(path, BOX_COLUMNS, self.to_records())
            else:
                raise InputError(f"{path}: the suffix must be one of {', '.join(PLOT_SUFFIXES)}, .csv, .txt")
