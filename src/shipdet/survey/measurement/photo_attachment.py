"""Attachment of zoom photos to the vessels at which they were aimed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.geometry.camera import Camera, Lens
from shipdet.geometry.geodesy import Origin
from shipdet.io.telemetry.exif import read_photo_metadata
from shipdet.register.records import SurveyMetadata
from shipdet.survey.sources.flight_files import format_names

POSITION_TOLERANCE_M = 2.0  # of GPS, relative to the same flight's positions
ANGLE_TOLERANCE_RAD = np.radians(2)  # of the gimbal
TARGET_HEIGHT_M = 1.5  # above the take-off point's level
MAX_HULL_DISTANCE_M = 1.0  # from the optical axis: beyond it, the target may be a neighbor that is not listed
MIN_MARGIN = 0.5  # between the two nearest vessels, in multiples of the tolerance


def attach_photos(metadata: SurveyMetadata, photo_paths: Sequence[Path]) -> SurveyMetadata:
    """Return `metadata` with each of `photo_paths` attached to the hull on its optical axis, and a note of the rest.

    A photo is left unattached if its axis is near no hull, or about as near to two. A vessel under way is never a
    candidate, because its position at the time of the photo is not stored.
    """
    if not photo_paths:
        return metadata
    candidates = [vessel for vessel in metadata.vessels if vessel.box and vessel.course_deg is None]
    boxes = np.array([vessel.box for vessel in candidates])
    paths_by_id: dict[int, list[str]] = {}
    unattached_names = []
    for path in photo_paths:
        camera = _read_camera(path, Origin(*metadata.origin)) if metadata.origin and candidates else None
        if camera and (index := _find_target_index(camera, boxes)) is not None:
            paths_by_id.setdefault(candidates[index].id, []).append(str(path.resolve()))
        else:
            unattached_names.append(path.name)
    note = f"Photos attached to vessels: {len(photo_paths) - len(unattached_names)} of {len(photo_paths)}."
    if unattached_names:
        note += f" The telemetry of these identifies no single vessel: {format_names(unattached_names)}."
    vessels = [replace(vessel, photo_paths=paths_by_id.get(vessel.id, [])) for vessel in metadata.vessels]
    return replace(metadata, vessels=vessels, notes=[*metadata.notes, note])


def _read_camera(path: Path, origin: Origin) -> Camera | None:
    """Return the pose of the photo at `path` on the survey plane, or None if its tags lack a part of it."""
    try:
        sample = read_photo_metadata(path).telemetry_sample.normalize_attitude()
    except InputError:
        return None
    height_m = sample.height_m - TARGET_HEIGHT_M
    if not height_m > 0 or not np.isfinite([sample.latitude, sample.longitude, sample.pitch, sample.yaw]).all():
        return None
    position = tuple(origin.to_local(sample.latitude, sample.longitude))
    return Camera(Lens((0, 0), 1), height_m, sample.pitch, yaw_deg=sample.yaw, position=position)


def _find_target_index(camera: Camera, boxes: Array) -> int | None:
    """Return the index of the only one of `boxes` (n, 5) at the optical axis of `camera`, or None."""
    target = camera.to_ground(np.zeros(2))
    if not np.isfinite(target).all():
        return None
    range_m = np.hypot(camera.height, np.linalg.norm(target - camera.position))
    tolerance_m = POSITION_TOLERANCE_M + ANGLE_TOLERANCE_RAD * range_m**2 / camera.height
    east_m, south_m = (target - boxes[:, :2]).T
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    offsets_m = np.abs([east_m * cos + south_m * sin, south_m * cos - east_m * sin]).T
    distances_m = np.linalg.norm(np.maximum(offsets_m - boxes[:, 2:4] / 2, 0), axis=1)
    nearest_m, second_nearest_m = np.sort([*distances_m, np.inf])[:2]
    if nearest_m > MAX_HULL_DISTANCE_M or second_nearest_m - nearest_m < MIN_MARGIN * tolerance_m:
        return None
    return int(distances_m.argmin())
