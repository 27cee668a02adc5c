"""Estimation of the image motion between two frames."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from shipdet.geometry.boxes import Array, fit_boxes_to_corners, to_corners
from shipdet.geometry.camera import Camera
from shipdet.geometry.similarity import Similarity2D
from shipdet.io.images import resize_long_side

THUMBNAIL_LONG_SIDE_PX = 640  # the long side of the image on which points are matched
MIN_INLIER_COUNT = 12
PLANE_TOLERANCE_PX = 1.0  # thumbnail pixels
IMAGE_TOLERANCE_PX = 3.0  # thumbnail pixels; a similarity only approximates the motion of an oblique view
MAX_IMAGE_ZOOM = 2.0
OFF_FRAME_PX = -1e5  # the coordinates of a box behind the camera


class Thumbnail(NamedTuple):
    """A downscaled frame."""

    rgb: Array
    gray: Array
    scale: float  # full-resolution pixels per thumbnail pixel

    @classmethod
    def from_image(cls, image: Array) -> Self:
        rgb = resize_long_side(image, THUMBNAIL_LONG_SIDE_PX)
        return cls(rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), max(image.shape[:2]) / THUMBNAIL_LONG_SIDE_PX)

    def to_full_resolution(self, points: Array) -> Array:
        """Convert OpenCV's `points` in the thumbnail, whose origin is a pixel center, to frame pixels (n, 2)."""
        return (points.reshape(-1, 2) + 0.5) * self.scale


class Matches(NamedTuple):
    """Point correspondences between two frames."""

    before: Array  # (n, 2), in full-resolution pixels
    after: Array


NO_MATCHES = Matches(np.zeros((0, 2)), np.zeros((0, 2)))


def match_optical_flow(first: Thumbnail, second: Thumbnail) -> Matches:
    """Match corners by Lucas-Kanade optical flow. It is fast and accurate to 0.1 px for frames close in time."""
    corners = cv2.goodFeaturesToTrack(cv2.pyrDown(first.gray), 150, 0.01, 6)
    if corners is None or first.gray.shape != second.gray.shape:
        return NO_MATCHES
    corners = 2 * corners
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        first.gray, second.gray, corners, corners.copy(), winSize=(15, 15), maxLevel=4, minEigThreshold=1e-3
    )
    is_tracked = status.ravel() > 0
    return Matches(
        first.to_full_resolution(corners[is_tracked]), second.to_full_resolution(tracked_corners[is_tracked])
    )


def match_orb(first: Thumbnail, second: Thumbnail) -> Matches:
    """Match ORB features by brute force, as in YOLO-LFVM. This also handles the large motion between photos."""
    orb = cv2.ORB.create(700)
    first_keypoints, first_descriptors = orb.detectAndCompute(first.gray, None)
    second_keypoints, second_descriptors = orb.detectAndCompute(second.gray, None)
    if first_descriptors is None or second_descriptors is None:
        return NO_MATCHES
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first_descriptors, second_descriptors)
    first_points = np.array([first_keypoints[pair.queryIdx].pt for pair in pairs])
    second_points = np.array([second_keypoints[pair.trainIdx].pt for pair in pairs])
    return Matches(first.to_full_resolution(first_points), second.to_full_resolution(second_points))


MATCHERS = {"flow": match_optical_flow, "orb": match_orb}


def fit_image_similarity(matches: Matches, thumbnail_scale: float) -> Similarity2D | None:
    """Return the similarity of the background in image pixels, or None if there are too few inliers."""
    if len(matches.before) < MIN_INLIER_COUNT:
        return None
    threshold_px = IMAGE_TOLERANCE_PX * thumbnail_scale
    matrix, inlier_mask = cv2.estimateAffinePartial2D(*matches, ransacReprojThreshold=threshold_px)
    if matrix is None or inlier_mask.sum() < MIN_INLIER_COUNT:
        return None
    similarity = Similarity2D.from_matrix(matrix)
    return similarity if 1 / MAX_IMAGE_ZOOM < similarity.scale < MAX_IMAGE_ZOOM else None


def fit_plane_similarity(matches: Matches, previous_camera: Camera, current_camera: Camera) -> Similarity2D | None:
    """Fit the similarity from the water plane of `current_camera` to that of `previous_camera`.

    Return None with fewer than `MIN_INLIER_COUNT` inliers.
    With both camera tilts known, the homography reduces to a similarity, so RANSAC needs far fewer points.
    """
    source = current_camera.to_ground(matches.after)
    target = previous_camera.to_ground(matches.before)
    is_finite = np.isfinite(source + target).all(axis=1)
    if is_finite.sum() < MIN_INLIER_COUNT:
        return None
    centroid = target[is_finite].mean(axis=0)  # OpenCV works in float32
    tolerance_px = PLANE_TOLERANCE_PX * max(current_camera.lens.size) / THUMBNAIL_LONG_SIDE_PX
    threshold = tolerance_px * current_camera.height / current_camera.lens.focal_px
    matrix, inlier_mask = cv2.estimateAffinePartial2D(
        source[is_finite], target[is_finite] - centroid, ransacReprojThreshold=threshold
    )
    if matrix is None or inlier_mask.sum() < MIN_INLIER_COUNT:
        return None
    matrix[:, 2] += centroid
    return Similarity2D.from_matrix(matrix)


def reproject_boxes(boxes: Array, source: Camera, target: Camera) -> Array:
    """Return `boxes` (n, 5) of stationary vessels in the image of `source`, moved to the image of `target`."""
    corners = target.to_image(source.to_distant_ground(to_corners(boxes)))
    moved_boxes = fit_boxes_to_corners(corners)
    is_invalid = ~(moved_boxes[:, 3] > 1)  # behind the camera, or collapsed onto the horizon
    moved_boxes[is_invalid] = boxes[is_invalid]
    moved_boxes[is_invalid, :2] = np.nan_to_num(corners[is_invalid].mean(axis=1), nan=OFF_FRAME_PX)
    return moved_boxes
