"""Selection of the frames that cover a flight, with their homographies to the survey plane."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import shapely

from shipdet.geometry.boxes import Array, Size
from shipdet.geometry.homography import orient_homography, transform_points
from shipdet.register.records import Keyframe
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import FramePose
from shipdet.survey.sources.frames import FrameSource

UNIT_GRID = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T
MAX_DEPTH_RATIO = 3  # between the farthest and the nearest point of a footprint
MAX_FOOTPRINT_IOU = 0.65  # between consecutive keyframes
MIN_ADDED_FRACTION = 0.03  # of a footprint, for a keyframe at a turn


def create_keyframe(source: str, frame_index: int, time_s: float, size: Size, homography: Array) -> Keyframe:
    """Return the keyframe of an image of `size`, whose pixels `homography` (3, 3) maps to the survey plane.

    The third coordinate must be positive below the horizon: see `orient_homography`.
    """
    pixels = UNIT_GRID * size
    inverse_depths = pixels @ homography[2, :2] + homography[2, 2]
    points = transform_points(homography, pixels[inverse_depths * MAX_DEPTH_RATIO >= inverse_depths.max()])
    footprint = cv2.approxPolyDP(cv2.convexHull(points.astype(np.float32)), 0.01, closed=True)[:, 0]
    return Keyframe(
        source=source,
        frame_index=int(frame_index),
        time_s=round(float(time_s), 3),
        size=(int(size[0]), int(size[1])),
        homography=[(a, b, c) for a, b, c in homography.tolist()],
        footprint=[(x, y) for x, y in footprint.astype(float).round(2).tolist()],
    )


def select_keyframes(candidates: Iterable[Keyframe]) -> list[Keyframe]:
    """Return each of `candidates` that differs enough from the previous selection, the last one, and those at turns."""
    selected: list[Keyframe] = []
    skipped: list[Keyframe] = []
    for candidate in candidates:
        if selected and _compute_footprint_iou(selected[-1], candidate) > MAX_FOOTPRINT_IOU:
            skipped.append(candidate)
            continue
        if skipped:
            selected += _find_turn(skipped, selected[-1], candidate)
        selected.append(candidate)
        skipped = []
    return [*selected, *_find_turn(skipped, selected[-1], skipped[-1]), skipped[-1]] if skipped else selected


def _find_turn(skipped: list[Keyframe], previous: Keyframe, following: Keyframe) -> list[Keyframe]:
    """Return the one of `skipped` that adds the most area to the keyframes around them, if it adds enough."""
    footprints = [shapely.MultiPoint(keyframe.footprint).convex_hull for keyframe in (previous, following, *skipped)]
    added_areas = shapely.area(shapely.difference(footprints[2:], shapely.union_all(footprints[:2])))
    return [skipped[added_areas.argmax()]] if added_areas.max() > MIN_ADDED_FRACTION * footprints[0].area else []


def _compute_footprint_iou(first: Keyframe, second: Keyframe) -> float:
    polygons = [np.array(keyframe.footprint, np.float32) for keyframe in (first, second)]
    intersection, _ = cv2.intersectConvexConvex(polygons[0], polygons[1])
    return intersection / max(sum(map(cv2.contourArea, polygons)) - intersection, 1e-9)


def build_keyframes(
    poses: Iterable[FramePose], georeference: Georeference | None, position_scale: float, frame_source: FrameSource
) -> list[Keyframe]:
    """Return the keyframes among `poses`. `position_scale` converts georeferenced points to the survey plane."""
    if georeference is None:
        return []

    def generate_candidates() -> Iterator[Keyframe]:
        for pose in poses:
            if not (camera := pose.camera):
                continue
            pixels = UNIT_GRID * camera.lens.size
            points = georeference.interpolate_transform(pose.time_s).transform_points(camera.to_ground(pixels))
            is_valid = np.isfinite(points).all(axis=1)
            if is_valid.mean() < 0.25:
                continue
            homography, _ = cv2.findHomography(pixels[is_valid], points[is_valid] * position_scale)
            if homography is not None:
                homography = orient_homography(homography, pixels[is_valid])
                source = frame_source.names[pose.frame_index if frame_source.is_photo_sequence else pose.source_index]
                yield create_keyframe(source, pose.frame_index, pose.time_s, camera.lens.size, homography)

    return select_keyframes(generate_candidates())
