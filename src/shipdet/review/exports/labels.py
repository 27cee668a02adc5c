"""The reviewed keyframes as a training set, in X-AnyLabeling's format."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, Size, fit_boxes_to_corners, from_xyxy, to_corners
from shipdet.geometry.homography import transform_points
from shipdet.register.records import Keyframe, VesselObservation, VesselRecord
from shipdet.register.storage import TRACKS_FILE_NAME
from shipdet.review.evidence import fit_observation
from shipdet.review.mosaic import Mosaic, compute_view_costs
from shipdet.review.pose_recovery import read_keyframe_boxes
from shipdet.utils.files import write_atomically

IGNORED_CLASS_NAME = "__ignore__"
GRID_SHAPE = (12, 16)  # the rows and columns of the cells that are either reviewed or ignored
EDGE_MARGIN = 0.01  # as a fraction of the frame; a vessel that is closer to the edge may be truncated
JPEG_QUALITY = 95


def write_training_labels(path: Path, directory: Path, mosaic: Mosaic, records: Sequence[VesselRecord]) -> None:
    """Write a ZIP archive of each keyframe that shows a confirmed or rejected vessel, with its labels.

    A confirmed vessel is a label, a rejected one is background, and any other is an ignored region. Until every
    vessel is reviewed, the parts of a frame that are not next to a reviewed vessel are ignored too.

    Raises:
        InputError: No keyframe shows a reviewed vessel.
    """
    keyframes = {keyframe.frame_index: keyframe for keyframe in mosaic.list_keyframes()}
    if not keyframes:
        raise InputError(mosaic.problem)
    if mosaic.frames.is_raster:
        raise InputError("Training labels are exported from videos and photos, and this survey is of an orthomosaic.")
    tracked_corners = read_keyframe_boxes(directory / TRACKS_FILE_NAME, list(keyframes.values()))
    measured_boxes = {vessel.id: np.array(vessel.box) for vessel in mosaic.metadata.vessels if vessel.box}
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for frame_index, keyframe in keyframes.items():
            shapes = _label_keyframe(keyframe, records, tracked_corners.get(frame_index, {}), measured_boxes)
            if shapes is None:
                continue
            read_window, size = mosaic.open_keyframe(keyframe)
            stem = f"{directory.name}-{frame_index:06}"
            labels = {"imagePath": f"{stem}.jpg", "imageWidth": size[0], "imageHeight": size[1], "shapes": shapes}
            archive.writestr(f"{stem}.jpg", simplejpeg.encode_jpeg(read_window((0, 0, *size), size), JPEG_QUALITY))
            archive.writestr(f"{stem}.json", json.dumps(labels | {"flags": {}, "imageData": None}, ensure_ascii=False))
        if not archive.namelist():
            raise InputError("No frame shows a reviewed vessel.", hint="Confirm or reject some vessels first.")


def _label_keyframe(
    keyframe: Keyframe,
    records: Sequence[VesselRecord],
    tracked_corners: Mapping[int, Array],
    measured_boxes: Mapping[int, Array],
) -> list[dict[str, Any]] | None:
    """Return the shapes of `keyframe`, or None if it shows no reviewed vessel."""
    shapes = []
    reviewed_corners = []
    for record in records:
        corners = _locate_vessel(record, keyframe, tracked_corners.get(record.id), measured_boxes.get(record.id))
        if corners is None:
            continue
        is_in_frame = (np.abs(corners / keyframe.size - 0.5) <= 0.5 - EDGE_MARGIN).all()
        # The projected outline of a vessel that the tracker did not see is too inexact for a label.
        is_exact = is_in_frame and (record.id in tracked_corners or record.corrected == "added")
        if record.is_rejected or (record.is_confirmed and is_exact):
            reviewed_corners.append(corners)
        if not record.is_rejected:
            shapes.append(_format_shape(record.class_name, corners, is_ignored=not (record.is_confirmed and is_exact)))
    if not reviewed_corners:
        return None
    is_reviewed = _find_visible_cells(keyframe)
    if not all(record.is_confirmed or record.is_rejected for record in records):
        is_reviewed[:] = False
    is_reviewed |= _find_adjacent_cells(reviewed_corners, keyframe.size)
    regions = _list_cell_runs(~is_reviewed, keyframe.size)
    return [*shapes, *(_format_shape(IGNORED_CLASS_NAME, corners, is_ignored=True) for corners in regions)]


def _locate_vessel(
    record: VesselRecord, keyframe: Keyframe, tracked_corners: Array | None, measured_box: Array | None
) -> Array | None:
    """Return the corners (4, 2) of the corrected outline in the pixels of `keyframe`, or None if it is not in view."""
    if len(record.outline) < 4:
        return tracked_corners
    if tracked_corners is not None and measured_box is not None and measured_box[2:4].all():
        observation = VesselObservation(
            source=keyframe.source,
            frame_index=keyframe.frame_index,
            time_s=keyframe.time_s,
            corners=tracked_corners.tolist(),
        )
        homography = fit_observation(observation, measured_box, [keyframe])
    elif tracked_corners is not None or record.speed_m_s:
        return tracked_corners
    else:
        homography = np.linalg.inv(keyframe.homography)
    corners = transform_points(homography, np.array(record.outline))
    return corners if (corners.max(axis=0) > 0).all() and (corners.min(axis=0) < keyframe.size).all() else None


def _find_visible_cells(keyframe: Keyframe) -> Array:
    """Return a mask of `GRID_SHAPE` of the cells that the map can show, unlike the distant part of an oblique frame."""
    centers_px = (np.indices(GRID_SHAPE)[::-1].transpose(1, 2, 0) + 0.5) / GRID_SHAPE[::-1] * keyframe.size
    return np.isfinite(compute_view_costs(keyframe, transform_points(np.array(keyframe.homography), centers_px)))


def _find_adjacent_cells(outlines: Sequence[Array], size: Size) -> Array:
    """Return a mask of `GRID_SHAPE` of the cells that `outlines` (4, 2) touch, and of their neighbors."""
    mask = np.zeros(GRID_SHAPE, np.uint8)
    for corners in outlines:
        cv2.fillConvexPoly(mask, np.floor(corners / size * GRID_SHAPE[::-1]).astype(np.int32), 1)
    return cv2.dilate(mask, np.ones((3, 3), np.uint8)).astype(bool)


def _list_cell_runs(mask: Array, size: Size) -> Iterator[Array]:
    """Yield the corners (4, 2), in pixels, of each horizontal run of cells in `mask`."""
    cell_size_px = np.divide(size, GRID_SHAPE[::-1])
    for row, cells in enumerate(mask):
        for start, end in np.flatnonzero(np.diff(cells, prepend=False, append=False)).reshape(-1, 2):
            yield to_corners(from_xyxy(np.array([[start, row, end, row + 1]]) * np.tile(cell_size_px, 2)))[0]


def _format_shape(class_name: str, corners: Array, *, is_ignored: bool) -> dict[str, Any]:
    box = fit_boxes_to_corners(corners[None])
    return {
        "label": class_name,
        "shape_type": "rotation",
        "points": to_corners(box)[0].round(1).tolist(),
        "direction": float(box[0, 4] % (2 * np.pi)),
        "difficult": is_ignored,
    }
