"""Full-resolution windows around large hulls, cached during tracking so that no frame is decoded again for OCR."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, fit_boxes_to_corners
from shipdet.survey.measurement.blob_store import BlobStore

MIN_HULL_LENGTH_PX = 250  # characters of 3% of the hull's length are then 8 px high
WINDOW_MARGIN = 0.1  # around the box's bounds, in box lengths; it covers the margin of a crop at any angle
CORNER_TOLERANCE_PX = 1.0  # stored corners are rounded
JPEG_QUALITY = 95
MAX_CACHE_BYTES = 2**28


class HullView(NamedTuple):
    image: Array  # RGB
    corners: Array  # (4, 2), in pixels of `image`


class CacheEntry(NamedTuple):
    corners: Array  # (4, 2), in frame pixels
    offset_px: Array  # (2,), of the window in the frame
    blob_index: int


def has_legible_size(corners: Array) -> Array:
    """Return whether each box (n, 4, 2), in pixels, is long enough for its hull number to be read."""
    return fit_boxes_to_corners(corners)[:, 2] >= MIN_HULL_LENGTH_PX


class HullViewCache:
    """Stores views as JPEG in a temporary file, until they total `MAX_CACHE_BYTES`."""

    def __init__(self) -> None:
        self._entries: dict[int, list[CacheEntry]] = defaultdict(list)
        self._blobs = BlobStore()

    def add_views(self, frame_index: int, image: Array, corners: Sequence[Array]) -> None:
        """Store the window of `image` around each of the boxes `corners` (4, 2) that has a legible size."""
        if not corners or self._blobs.total_bytes > MAX_CACHE_BYTES:
            return
        all_corners = np.array(corners)
        for box_corners in all_corners[has_legible_size(all_corners)]:
            margin_px = WINDOW_MARGIN * np.linalg.norm(box_corners[2] - box_corners[0])
            bounds = np.array([box_corners.min(axis=0) - margin_px, box_corners.max(axis=0) + margin_px])
            (left, top), (right, bottom) = bounds.clip(0).astype(int).tolist()
            if (window := image[top:bottom, left:right]).size:
                bgr_window = cv2.cvtColor(window, cv2.COLOR_RGB2BGR)
                _, jpeg = cv2.imencode(".jpg", bgr_window, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
                entry = CacheEntry(box_corners, np.array([left, top]), self._blobs.append(jpeg.tobytes()))
                self._entries[frame_index].append(entry)

    def read_view(self, frame_index: int, corners: Array) -> HullView | None:
        """Return the view of the box at `corners` (4, 2) in a frame, or None if it is not cached."""
        for entry in self._entries.get(frame_index, ()):
            if np.abs(entry.corners - corners).max() <= CORNER_TOLERANCE_PX:
                jpeg = np.frombuffer(self._blobs.read(entry.blob_index), np.uint8)
                return HullView(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)), corners - entry.offset_px)
        return None

    def close(self) -> None:
        self._blobs.close()
