"""A mosaic of a flight's keyframes on the survey plane, rendered one tile at a time."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import cv2
import numpy as np

from shipdet.errors import InputError, wrap_write_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.geometry.homography import transform_points
from shipdet.io.images import read_image, write_image
from shipdet.register.records import Keyframe, SurveyMetadata
from shipdet.register.storage import TRACKS_FILE_NAME
from shipdet.review.pose_recovery import align_keyframes, recover_poses
from shipdet.survey.measurement.keyframes import MAX_DEPTH_RATIO
from shipdet.survey.sources.source_frames import SourceFrames, WindowReader, read_array_window, warp_frame
from shipdet.utils.files import compute_json_digest

KEYFRAME_DIRECTORY_NAME = "keyframes"
TILE_SIZE_PX = 512
SEAM_STEP_PX = 4  # the keyframe is chosen for blocks of this size
CACHED_KEYFRAME_COUNT = 12
CENTER_PREFERENCE = 0.5  # the relative cost of the middle of a frame edge, over that of the center


class Mosaic:
    """The imagery of the survey in `directory`.

    `extract_keyframes` copies the keyframes into that directory, so that they outlive the source files.

    Attributes:
        metadata: The survey's, with aligned keyframes, or recovered keyframes and observations if it stores none.
        problem: Why keyframes are missing, or an empty string.
        is_finished: Set when `extract_keyframes` ends.
    """

    def __init__(self, directory: Path, metadata: SurveyMetadata) -> None:
        self.metadata = metadata
        self.frames = SourceFrames(directory, metadata)
        self._extracted: list[Keyframe] = []
        self.problem = ""
        self.is_finished = threading.Event()
        self._directory = directory
        self._read_keyframe = lru_cache(CACHED_KEYFRAME_COUNT)(read_image)

    def extract_keyframes(self) -> None:
        """Make every keyframe readable, or describe in `problem` why one is not."""
        try:
            if not self.metadata.keyframes and self.metadata.videos:
                height, width = self.frames.read_frame(self.metadata.sources[0], 0).shape[:2]
                start_times_s = self.frames.list_start_times()
                tracks_path = self._directory / TRACKS_FILE_NAME
                self.metadata = recover_poses(tracks_path, self.metadata, start_times_s, (width, height))
            if not self.metadata.keyframes:
                self.problem = "This survey has no camera poses, so the map has no imagery."
            for source, keyframes in groupby(self.metadata.keyframes, key=attrgetter("source")):
                try:
                    self._extract_source(source, list(keyframes))
                except InputError as error:
                    self.problem = str(error)
            self._align_keyframes()
        except InputError as error:
            self.problem = str(error)
        finally:
            self.is_finished.set()

    def _align_keyframes(self) -> None:
        if self.frames.is_raster:
            return
        with suppress(InputError):  # without tracks.csv, the stored poses are used
            keyframes = align_keyframes(self._directory / TRACKS_FILE_NAME, self.metadata)
            extracted_indices = {keyframe.frame_index for keyframe in self._extracted}
            self.metadata = replace(self.metadata, keyframes=keyframes)
            self._extracted = [keyframe for keyframe in keyframes if keyframe.frame_index in extracted_indices]

    def _extract_source(self, source: str, keyframes: list[Keyframe]) -> None:
        if self.frames.is_raster:
            self.frames.find_path(source)
            self._extracted += keyframes
            return
        missing = [keyframe for keyframe in keyframes if not self._get_keyframe_path(keyframe).exists()]
        self._extracted += [keyframe for keyframe in keyframes if keyframe not in missing]
        if not missing:
            return
        images = self.frames.read_frames(source, [keyframe.time_s for keyframe in missing])
        for keyframe, image in zip(missing, images, strict=True):
            with wrap_write_errors(path := self._get_keyframe_path(keyframe)):
                write_image(path, image)
            self._extracted.append(keyframe)

    def _get_keyframe_path(self, keyframe: Keyframe) -> Path:
        source_digest = compute_json_digest([keyframe.source, self.metadata.video_fingerprints])[:8]
        return self._directory / KEYFRAME_DIRECTORY_NAME / f"{keyframe.frame_index:06}-{source_digest}.jpg"

    def list_keyframes(self) -> list[Keyframe]:
        """Return the keyframes that can be read so far."""
        return list(self._extracted)

    def open_keyframe(self, keyframe: Keyframe) -> tuple[WindowReader, Size]:
        """Return a reader of an extracted `keyframe`, and its size."""
        if self.frames.is_raster:
            return self.frames.open_frame(keyframe.source, keyframe.time_s)
        image = self._read_keyframe(self._get_keyframe_path(keyframe))
        return partial(read_array_window, image), (image.shape[1], image.shape[0])

    def compute_bounds(self) -> Array | None:
        """Return the minimum and the maximum (2, 2) of the footprints on the survey plane, if there are any."""
        points = np.array([point for keyframe in self.metadata.keyframes for point in keyframe.footprint])
        return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else None

    def compute_resolution(self) -> float:
        """Return the median size on the survey plane of the keyframes' central pixels."""
        sizes = [
            _compute_pixel_sizes(np.array(keyframe.homography), np.array(keyframe.size) / 2)
            for keyframe in self.metadata.keyframes
        ]
        return float(np.nanmedian(sizes))

    def render_tile(self, top_left: Array, pixel_size: float) -> Array:
        """Return the RGBA tile at the plane point `top_left` (2,). Each block shows the keyframe that sees it best."""
        tile_to_plane = np.array([[pixel_size, 0, top_left[0]], [0, pixel_size, top_left[1]], [0, 0, 1]])
        block_centers = np.arange(SEAM_STEP_PX / 2, TILE_SIZE_PX, SEAM_STEP_PX)
        points = top_left + np.stack(np.meshgrid(block_centers, block_centers), axis=-1) * pixel_size
        keyframes = [
            keyframe
            for keyframe in self.list_keyframes()
            if (np.max(keyframe.footprint, axis=0) > points[0, 0]).all()
            and (np.min(keyframe.footprint, axis=0) < points[-1, -1]).all()
        ]
        best_costs = np.full(points.shape[:2], np.inf)
        best_indices = np.full(points.shape[:2], -1)
        for index, keyframe in enumerate(keyframes):
            costs = compute_view_costs(keyframe, points)
            best_indices[costs < best_costs] = index
            best_costs = np.minimum(costs, best_costs)

        tile = np.zeros((TILE_SIZE_PX, TILE_SIZE_PX, 4), np.uint8)
        for index in np.unique(best_indices[best_indices >= 0]):
            mask = (best_indices == index).astype(np.uint8).repeat(SEAM_STEP_PX, 0).repeat(SEAM_STEP_PX, 1)
            region = cv2.convexHull(cv2.findNonZero(mask)).reshape(-1, 2) + 0.5
            tile_to_frame = np.linalg.inv(keyframes[index].homography) @ tile_to_plane
            image = warp_frame(
                *self.open_keyframe(keyframes[index]), tile_to_frame, mask.shape, region, cv2.BORDER_REPLICATE
            )
            cv2.copyTo(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), mask, tile)
        return tile


def _compute_pixel_sizes(homography: Array, pixels: Array) -> Array:
    """Return the side of a square with the plane area of each of `pixels` (..., 2)."""
    inverse_depths = pixels @ homography[2, :2] + homography[2, 2]
    return np.sqrt(abs(np.linalg.det(homography)) / np.where(inverse_depths > 0, inverse_depths, np.nan) ** 3)


def compute_view_costs(keyframe: Keyframe, points: Array) -> Array:
    """Return a cost (...) that is low where `keyframe` sees the plane `points` (..., 2) finely and centrally.

    It is infinite outside the footprint.
    """
    homography = np.array(keyframe.homography)
    pixels = transform_points(np.linalg.inv(homography), points)
    offsets = np.abs(2 * pixels / keyframe.size - 1)
    sizes = _compute_pixel_sizes(homography, pixels)
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * keyframe.size
    max_size = np.nanmin(_compute_pixel_sizes(homography, corners)) * math.sqrt(MAX_DEPTH_RATIO**3)
    is_visible = (offsets[..., 0] < 0.995) & (offsets[..., 1] < 0.995) & (sizes <= max_size)
    return np.where(is_visible, sizes * (1 + CENTER_PREFERENCE * (offsets[..., 0] ** 2 + offsets[..., 1] ** 2)), np.inf)
