"""What a survey stores about its tracks' frames: the best observations, their thumbnails and the camera poses."""

from collections.abc import Sequence
from typing import NamedTuple

from shipdet.geometry.boxes import Array
from shipdet.geometry.camera import Camera
from shipdet.survey.measurement.blob_store import BlobStore


class FramePose(NamedTuple):
    """The identity and the camera of a frame."""

    source_index: int  # of the video file
    frame_index: int  # counted through all files
    time_s: float
    camera: Camera | None  # on the visual odometry plane


class Observation[CameraType: Camera | None](NamedTuple):
    """One box of a vessel in one frame, refined if the model has a refiner."""

    source_index: int
    frame_index: int
    time_s: float
    camera: CameraType  # for a plane track, above the origin and with the altimeter's height
    corners: Array  # (4, 2), in full-resolution pixels
    box: Array  # (5,), on the plane for a plane track, and in pixels for an image track
    score: float
    quality: float


type PlaneObservation = Observation[Camera]
type ImageObservation = Observation[Camera | None]


class ObservationStore:
    """Holds observations and JPEG thumbnails by track id, and the pose of each searched frame by frame index."""

    def __init__(self) -> None:
        self.frame_poses: dict[int, FramePose] = {}
        self._new_corners: list[Array] = []
        self._observations: dict[int, list[Observation]] = {}
        self._active_thumbnails: dict[int, tuple[float, bytes]] = {}  # quality and JPEG
        self._thumbnail_indices: dict[int, int] = {}  # of finished tracks
        self._thumbnails = BlobStore()

    def get_observations(self, track_id: int) -> Sequence[Observation]:
        """Return the observations of an active track, by descending quality."""
        return self._observations.get(track_id, ())

    def add_observation(self, track_id: int, observation: Observation, max_count: int) -> None:
        """Add `observation` to an active track, and keep the `max_count` with the highest quality."""
        observations = [*self.get_observations(track_id), observation]
        self._observations[track_id] = sorted(observations, key=lambda item: -item.quality)[:max_count]
        if any(item is observation for item in self._observations[track_id]):
            self._new_corners.append(observation.corners)

    def pop_new_corners(self) -> list[Array]:
        """Return the corners (4, 2) of the observations that were added and kept since the last call."""
        new_corners = self._new_corners
        self._new_corners = []
        return new_corners

    def get_thumbnail_quality(self, track_id: int) -> float:
        return self._active_thumbnails.get(track_id, (0.0, b""))[0]

    def set_thumbnail(self, track_id: int, quality: float, jpeg: bytes) -> None:
        self._active_thumbnails[track_id] = quality, jpeg

    def release_track(self, track_id: int, keep_thumbnail: bool) -> None:
        """Remove the observations of a track that has ended."""
        self._observations.pop(track_id, None)
        if (thumbnail := self._active_thumbnails.pop(track_id, None)) and keep_thumbnail:
            self._thumbnail_indices[track_id] = self._thumbnails.append(thumbnail[1])

    def read_thumbnail(self, track_id: int) -> bytes:
        """Return the JPEG of a track."""
        if thumbnail := self._active_thumbnails.get(track_id):
            return thumbnail[1]
        return self._thumbnails.read(self._thumbnail_indices[track_id])

    def close(self) -> None:
        self._thumbnails.close()
