"""Copy-paste augmentation of nadir images with hull cutouts, in rows and alongside larger vessels."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from shipdet.data.augmentation.pipeline import AnnotatedImage
from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import Array, canonicalize_boxes, to_corners, to_xyxy
from shipdet.geometry.iou import compute_intersection_over_smaller, compute_iou_matrix

LENGTH_RANGE_PX = (14, 130)
MAX_ROW_SIZE = 9
MAX_MAGNIFICATION = 2.0  # of a cutout
MAX_OCCLUDED_FRACTION = 0.12  # of the smaller box, when a pasted hull overlaps a labeled one
POSITION_CANDIDATES = 5
SHADOW_OPACITY = 0.5


class HullPaster:
    """With `probability`, adds one row of hulls to a scene, as class 0.

    `directory` holds RGBA PNG files, each cropped to one horizontal hull, whose alpha channel is the hull's mask.
    """

    def __init__(self, directory: str, probability: float = 0.25) -> None:
        self.probability = probability
        self.directory = Path(directory)
        self.cutouts = sorted(map(_read_cutout, sorted(self.directory.glob("*.png"))), key=lambda image: image.shape[1])
        self.lengths_px = np.array([cutout.shape[1] for cutout in self.cutouts])

    def __call__(self, scene: AnnotatedImage, rng: np.random.Generator) -> AnnotatedImage:
        if not self.cutouts:  # checked here, because evaluating a run builds its augmentation without using it
            raise InputError(f"augment.paste.directory={self.directory} contains no PNG file")
        if rng.random() >= self.probability:
            return scene
        size = np.array(scene.image.shape[1::-1])
        length_px = min(np.exp(rng.uniform(*np.log(LENGTH_RANGE_PX))), size.min() / 2)
        position, angle_rad = _sample_row_start(scene, length_px, rng)
        normal = np.array([-np.sin(angle_rad), np.cos(angle_rad)])
        gap_px = rng.choice([0, 0, rng.uniform(0, 0.3) * length_px])
        shadow_offset = rng.normal(0, 0.025 * length_px, 2)
        image = scene.image.copy()
        boxes = scene.boxes
        for _ in range(rng.integers(1, MAX_ROW_SIZE + 1)):
            hull_length_px = length_px * rng.uniform(0.8, 1.2)
            cutout = self._sample_cutout(hull_length_px, rng)
            beam_px = hull_length_px * np.clip(cutout.shape[0] / cutout.shape[1] * rng.uniform(0.9, 1.3), 0.18, 0.5)
            center = position + normal * beam_px / 2 + normal[::-1] * (1, -1) * rng.normal(0, 0.07 * length_px)
            position = position + normal * (0.97 * beam_px + gap_px)
            box = np.array(
                [[*center, hull_length_px, beam_px, angle_rad + rng.normal(0, 0.04) + np.pi * rng.integers(2)]]
            )
            if _is_position_free(box, boxes, size):
                _blend_cutout(
                    image, cutout, box, shadow_offset, gain=rng.uniform(0.55, 1.15) * rng.uniform(0.9, 1.1, 3)
                )
                boxes = np.vstack([boxes, canonicalize_boxes(box)])
        pasted_count = len(boxes) - len(scene.boxes)
        classes = np.concatenate([scene.classes, np.zeros(pasted_count, scene.classes.dtype)])
        has_angles = np.concatenate([scene.angle_mask, np.ones(pasted_count, bool)])
        return scene._replace(image=image, boxes=boxes, classes=classes, has_angles=has_angles)

    def _sample_cutout(self, length_px: float, rng: np.random.Generator) -> Array:
        first_index = min(int(np.searchsorted(self.lengths_px, length_px / MAX_MAGNIFICATION)), len(self.cutouts) - 1)
        return self.cutouts[rng.integers(first_index, len(self.cutouts))]


def _read_cutout(path: Path) -> Array:
    with wrap_read_errors(path), Image.open(path) as image:
        return np.asarray(image.convert("RGBA"))


def _sample_row_start(scene: AnnotatedImage, length_px: float, rng: np.random.Generator) -> tuple[Array, float]:
    """Return the midpoint (2,) of the first hull's side, and the angle of the row's hulls.

    Half of the rows start at the side of a labeled vessel that is at least as long. The others start where the image
    has the least texture, which is usually water or a quay.
    """
    neighbors = scene.boxes[scene.angle_mask & (scene.boxes[:, 2] >= length_px)]
    if len(neighbors) and rng.random() < 0.5:
        x, y, neighbor_length_px, neighbor_beam_px, angle_rad = neighbors[rng.integers(len(neighbors))]
        angle_rad += np.pi * rng.integers(2)
        longitudinal_px = rng.uniform(-0.5, 0.5) * (neighbor_length_px - length_px)
        lateral_px = neighbor_beam_px / 2
        cos = np.cos(angle_rad)
        sin = np.sin(angle_rad)
        return np.array(
            [x + longitudinal_px * cos - lateral_px * sin, y + longitudinal_px * sin + lateral_px * cos]
        ), angle_rad
    candidates = (rng.uniform(0.15, 0.85, (POSITION_CANDIDATES, 2)) * scene.image.shape[1::-1]).astype(int)
    radius_px = round(length_px)
    patches = [
        scene.image[max(y - radius_px, 0) : y + radius_px : 2, max(x - radius_px, 0) : x + radius_px : 2, 1]
        for x, y in candidates
    ]
    patch_stds = [patch.std() or np.inf for patch in patches]  # a constant patch is padding
    return candidates[np.argmin(patch_stds)].astype(float), rng.uniform(0, 2 * np.pi)


def _is_position_free(box: Array, boxes: Array, size: Array) -> bool:
    """Return whether `box` (1, 5) is inside `size` and overlaps `boxes` (n, 5) by at most `MAX_OCCLUDED_FRACTION`."""
    xyxy = to_xyxy(box)[0]
    if (xyxy[:2] < 0).any() or (xyxy[2:] > size).any():
        return False
    occluded_fractions = compute_intersection_over_smaller(
        compute_iou_matrix(box, boxes)[0], box[0, 2:4].prod(), boxes[:, 2:4].prod(axis=1)
    )
    return bool((occluded_fractions <= MAX_OCCLUDED_FRACTION).all())


def _blend_cutout(image: Array, cutout: Array, box: Array, shadow_offset: Array, gain: Array) -> None:
    """Draw `cutout` (height, width, 4) into `box` (1, 5) of `image`, over its shadow. `gain` (3,) scales its colors."""
    margin_px = int(np.abs(shadow_offset).max()) + 2
    xyxy = to_xyxy(box)[0].astype(int)
    left, top = np.maximum(xyxy[:2] - margin_px, 0)
    region = image[top : xyxy[3] + margin_px, left : xyxy[2] + margin_px]
    cutout_size = np.maximum(box[0, 2:4].round().astype(int), 2)
    cutout = cv2.resize(cutout, cutout_size.tolist(), interpolation=cv2.INTER_AREA)
    source_corners = (np.array([[0, 0], [1, 0], [1, 1]]) * cutout_size - 0.5).astype(np.float32)
    target_corners = (to_corners(box)[0, :3] - (left, top) - 0.5).astype(np.float32)
    matrix = cv2.getAffineTransform(source_corners, target_corners)
    size = region.shape[1::-1]
    alpha = cv2.warpAffine(cutout[..., 3], matrix, size).astype(np.float32) / 255
    colors = cv2.warpAffine(cutout[..., :3], matrix, size, borderMode=cv2.BORDER_REPLICATE) * gain.astype(np.float32)
    shadow = cv2.blur(cv2.warpAffine(alpha, np.column_stack([np.eye(2), shadow_offset]), size), (3, 3))
    background = region * (1 - SHADOW_OPACITY * shadow[..., None])
    region[:] = (background + alpha[..., None] * (colors - background)).clip(0, 255)
