"""Comparison of two surveys' images, which tells a vessel that the detector missed from one that arrived or left."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array, to_corners
from shipdet.register.records import SurveyMetadata
from shipdet.survey.sources.source_frames import SourceFrames, warp_frame

logger = logging.getLogger(__name__)

HULL_LENGTH_PX = 40  # coarse enough that two flights' resolutions and viewpoints do not matter
BORDER_PX = 2
SEARCH_RADIUS_M = 1.5  # less than a berth's width, so that a similar neighbor is not found
MIN_CORRELATION = 0.7
MIN_CONTRAST_RATIO = 0.5


def find_unchanged_hulls(
    listing: tuple[Path, SurveyMetadata], boxes: Array, other: tuple[Path, SurveyMetadata], other_boxes: Array
) -> list[bool]:
    """Return whether each hull looks the same in two surveys. It is False where either has no image of it.

    Args:
        listing: The directory and metadata of the survey that lists the hulls.
        boxes: The hulls (n, 5) on that survey's plane.
        other: The directory and metadata of the other survey.
        other_boxes: The same hulls (n, 5) on the other survey's plane.
    """
    templates = _read_patches(*listing, boxes, 0)
    patches = _read_patches(*other, other_boxes, SEARCH_RADIUS_M)
    return [
        template is not None and patch is not None and _contains_template(patch, template)
        for template, patch in zip(templates, patches, strict=True)
    ]


def _contains_template(patch: Array, template: Array) -> bool:
    _, correlation, _, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED))
    window = patch[top : top + template.shape[0], left : left + template.shape[1]]
    # Normalized correlation ignores contrast, so ripples could otherwise pass for a hull.
    return bool(correlation >= MIN_CORRELATION and window.std() >= MIN_CONTRAST_RATIO * template.std() > 0)


def _read_patches(directory: Path, metadata: SurveyMetadata, boxes: Array, margin_m: float) -> Sequence[Array | None]:
    """Return a grayscale image of each of `boxes` (n, 5) with `margin_m`, from the keyframe that is centered best."""
    patches: list[Array | None] = [None] * len(boxes)
    if not metadata.keyframes or not len(boxes):
        return patches
    pixel_sizes_m = boxes[:, 2] / HULL_LENGTH_PX
    sizes_px = (
        np.ceil(boxes[:, 2:4] / pixel_sizes_m[:, None]) + 2 * np.ceil(BORDER_PX + margin_m / pixel_sizes_m)[:, None]
    )
    corners = to_corners(np.column_stack([boxes[:, :2], sizes_px * pixel_sizes_m[:, None], boxes[:, 4]]))
    footprints = np.array([shapely.Polygon(keyframe.footprint) for keyframe in metadata.keyframes])
    box_indices, keyframe_indices = shapely.STRtree(footprints).query(shapely.polygons(corners), predicate="within")
    centers = shapely.get_coordinates(shapely.centroid(footprints))
    order = np.argsort(-np.linalg.norm(centers[keyframe_indices] - boxes[box_indices, :2], axis=1))
    keyframe_by_box = dict(zip(box_indices[order].tolist(), keyframe_indices[order].tolist(), strict=True))

    frames = SourceFrames(directory, metadata)
    unreadable_sources = set()
    for index in sorted(keyframe_by_box, key=keyframe_by_box.__getitem__):  # so that each frame is decoded once
        keyframe = metadata.keyframes[keyframe_by_box[index]]
        if keyframe.source in unreadable_sources:
            continue
        width, height = sizes_px[index].astype(int).tolist()
        cos, sin = pixel_sizes_m[index] * np.array([np.cos(boxes[index, 4]), np.sin(boxes[index, 4])])
        patch_to_plane = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        patch_to_plane[:2, 2] = boxes[index, :2] - patch_to_plane[:2, :2] @ (width / 2, height / 2)
        patch_to_frame = np.linalg.solve(keyframe.homography, patch_to_plane)
        region = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
        try:
            read_window, frame_size = frames.open_frame(keyframe.source, keyframe.time_s)
            patch = warp_frame(read_window, frame_size, patch_to_frame, (width, height), region)
        except InputError as error:
            logger.warning("%s Without its images, a vessel that was not detected can seem new or missing.", error)
            unreadable_sources.add(keyframe.source)
            continue
        patches[index] = cv2.GaussianBlur(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY), (0, 0), 0.8)
    return patches
