"""Full-resolution views of a vessel, rectified so that its keel is horizontal and distances are to scale."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, fit_boxes_to_corners, to_corners
from shipdet.geometry.homography import transform_points
from shipdet.register.records import Keyframe, VesselObservation, VesselRecord
from shipdet.review.mosaic import Mosaic, compute_view_costs
from shipdet.survey.sources.source_frames import warp_frame

VIEW_SIZE_PX = (960, 480)
VIEW_MARGIN = 1.5  # the view's extent over the vessel's
OUTLINE_RGB = (255, 214, 10)
MAX_KEYFRAME_VIEW_COUNT = 2
MAX_FRAME_SIDE_PX = 8192  # of a window of an orthomosaic


class View(NamedTuple):
    """A vessel in one frame.

    Attributes:
        box: The vessel's box (5,), on the survey plane if `is_rectified`, and otherwise in pixels.
        to_frame: The homography (3, 3) from the coordinates of `box` to the frame's pixels.
    """

    frame: Keyframe | VesselObservation
    box: Array
    to_frame: Array
    is_rectified: bool

    @property
    def width(self) -> float:
        """The width of the rendered view, in the unit of `box`."""
        return VIEW_MARGIN * max(self.box[2], self.box[3] * VIEW_SIZE_PX[0] / VIEW_SIZE_PX[1])


def list_views(record: VesselRecord, mosaic: Mosaic) -> list[View]:
    """Return the views of `record`: the observations that measured it, or else the keyframes that show its box."""
    measurement = next((vessel for vessel in mosaic.metadata.vessels if vessel.id == record.id), None)
    observations = measurement.observations if measurement else []
    box = np.array(record.box or (0, 0, 0, 0, 0), float)
    measured_box = np.array((measurement and measurement.box) or (0, 0, 0, 0, 0), float)
    has_outline = len(record.outline) == 4
    is_at_measured_box = measured_box[2:4].all() and math.dist(box[:2], measured_box[:2]) < measured_box[2]
    views = []
    if has_outline and is_at_measured_box:
        for observation in observations:
            homography = fit_observation(observation, measured_box, mosaic.metadata.keyframes)
            views.append(View(observation, box, homography, is_rectified=True))
    if has_outline and not (views and record.speed_m_s):  # a keyframe shows a moving vessel elsewhere
        costs = [(float(compute_view_costs(keyframe, box[:2])), keyframe) for keyframe in mosaic.list_keyframes()]
        for cost, keyframe in sorted(costs, key=lambda item: item[0])[: 1 if views else MAX_KEYFRAME_VIEW_COUNT]:
            if math.isfinite(cost):
                views.append(View(keyframe, box, np.linalg.inv(keyframe.homography), is_rectified=True))
    if not (has_outline and is_at_measured_box):
        for observation in observations:
            image_box = fit_boxes_to_corners(np.array([observation.corners]))[0]
            image_box[2:4] = image_box[2:4].clip(1)
            views.append(View(observation, image_box, np.eye(3), is_rectified=False))
    return views


def fit_observation(observation: VesselObservation, box: Array, keyframes: list[Keyframe]) -> Array:
    """Return the homography (3, 3) that maps the corners of the measured `box` (5,) to those of `observation`."""
    plane_corners = to_corners(box[None])[0] - box[:2]
    pixels = np.array(observation.corners)
    # The corners have no defined first one. The nearest keyframe's pose tells the bow from the stern.
    projected = pixels
    if keyframes:
        keyframe = min(keyframes, key=lambda keyframe: abs(keyframe.time_s - observation.time_s))
        projected = np.nan_to_num(transform_points(np.array(keyframe.homography), pixels))
    projected = projected - projected.mean(axis=0)
    if cv2.contourArea(projected.astype(np.float32), oriented=True) < 0:  # counterclockwise, or a mirrored frame
        pixels = pixels[::-1]
        projected = projected[::-1]

    def score_shift(shift: int) -> tuple[bool, float]:
        shifted = np.roll(projected, shift, axis=0)
        is_lengthwise = math.dist(shifted[0], shifted[1]) >= math.dist(shifted[1], shifted[2])
        return is_lengthwise == (box[2] >= box[3]), float((shifted * plane_corners).sum())

    pixels = np.roll(pixels, max(range(4), key=score_shift), axis=0)
    homography = cv2.getPerspectiveTransform(plane_corners.astype(np.float32), pixels.astype(np.float32))
    return homography @ np.array([[1, 0, -box[0]], [0, 1, -box[1]], [0, 0, 1]])


def _warp_view(view: View, mosaic: Mosaic, output_to_frame: Array, size: tuple[int, int] | None) -> Array:
    if isinstance(view.frame, Keyframe):
        read_window, frame_size = mosaic.open_keyframe(view.frame)
    else:
        read_window, frame_size = mosaic.frames.open_frame(view.frame.source, view.frame.time_s)
    size = size or frame_size
    return warp_frame(read_window, frame_size, output_to_frame, size, np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * size)


def render_view(view: View, mosaic: Mosaic, *, is_outlined: bool = False) -> Array:
    """Return `view` as an RGB image of `VIEW_SIZE_PX`, centered on the vessel."""
    scale = view.width / VIEW_SIZE_PX[0]
    cos = math.cos(view.box[4]) * scale
    sin = math.sin(view.box[4]) * scale
    output_to_box = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    output_to_box[:2, 2] = view.box[:2] - output_to_box[:2, :2] @ VIEW_SIZE_PX / 2
    image = _warp_view(view, mosaic, view.to_frame @ output_to_box, VIEW_SIZE_PX)
    if is_outlined:
        corners = (VIEW_SIZE_PX + np.outer((-1, 1), view.box[2:4] / scale)) / 2
        top_left, bottom_right = corners.round().astype(int).tolist()
        cv2.rectangle(image, top_left, bottom_right, OUTLINE_RGB, thickness=4)
    return image


def render_frame(view: View, mosaic: Mosaic) -> Array:
    """Return the unrectified frame of `view` with the vessel outlined. Of an orthomosaic, return a window."""
    corners = transform_points(view.to_frame, to_corners(view.box[None])[0])
    output_to_frame = np.eye(3)
    size = None
    if mosaic.frames.is_raster:
        side_px = int(np.clip(4 * np.ptp(corners, axis=0).max(), 1024, MAX_FRAME_SIDE_PX))
        size = (side_px, side_px)
        output_to_frame[:2, 2] = (corners.mean(axis=0) - side_px / 2).round()
    image = _warp_view(view, mosaic, output_to_frame, size)
    polygon = np.nan_to_num(corners - output_to_frame[:2, 2]).round().astype(np.int32)
    return cv2.polylines(image, [polygon], isClosed=True, color=OUTLINE_RGB, thickness=2, lineType=cv2.LINE_AA)
