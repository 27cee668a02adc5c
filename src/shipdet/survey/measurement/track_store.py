"""Summaries of finished tracks. A long flight produces tens of thousands, so plane tracks are spooled to disk."""

import math
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.survey.components import NoSizeReason
from shipdet.survey.measurement.blob_store import BlobStore
from shipdet.survey.measurement.observation_store import FramePose, ImageObservation, ObservationStore, PlaneObservation
from shipdet.tracking.image_tracker import ImageTracker
from shipdet.tracking.tracker import Tracker

MIN_FLOW_RATE = 0.3  # of the detections of a track, for its mean optical flow to be used


class DetectionRank(NamedTuple):
    """Orders detections without reference to a camera: fully visible ones first, then by frame, then as detected."""

    is_truncated: bool
    frame_index: int
    detection_index: int


class FinishedTrack(NamedTuple):
    """The immutable summary of a plane track."""

    id: int
    first_s: float
    last_s: float
    hit_count: int
    expected_hit_count: int
    class_score_sums: Array  # (class count,)
    descriptor: Array
    history: Array  # (n, 3): time, x and y
    observations: list[PlaneObservation]  # by descending quality
    flow_velocity: Array | None = None  # (2,), the mean on the plane; None if optical flow usually failed
    flow_speed: float = math.nan  # the mean magnitude, which does not cancel on a curved path


class TrackSpan(NamedTuple):
    """What a vessel retains of each of its plane tracks."""

    id: int
    first_s: float
    last_s: float


class SpooledTracks(Sequence[FinishedTrack]):
    """The tracks that this process pickled to `blobs`, which are deserialized on each access, then `active_tracks`."""

    def __init__(self, blobs: BlobStore, active_tracks: Sequence[FinishedTrack]) -> None:
        self._blobs = blobs
        self._active_tracks = active_tracks

    def __len__(self) -> int:
        return len(self._blobs) + len(self._active_tracks)

    def __getitem__(self, index: Any) -> Any:
        if index >= len(self._blobs):
            return self._active_tracks[index - len(self._blobs)]
        return pickle.loads(self._blobs.read(index))


@dataclass(slots=True)
class ImageTrackEvidence:
    """What the survey has derived from the detections of an image track."""

    track_id: int = 0  # shared with plane tracks; 0 until the track has a detection that cannot be measured
    plane_hit_counts: dict[int, int] = field(default_factory=dict)  # shared detections, by plane track id
    linked_track_ids: set[int] = field(default_factory=set)  # plane tracks that shared an isolated detection
    is_on_plane: bool = False  # whether the last detection updated a plane track
    scores: list[float] = field(default_factory=list)
    scored_s: float = -math.inf
    was_fully_visible: bool = False
    max_frame_fraction: float = 0.0  # box length over the frame's long side
    no_size_reason: NoSizeReason = NoSizeReason.NO_SCALE  # of the best observation

    def link_plane_track(self, track_id: int, is_isolated: bool) -> None:
        """Record that the last detection also updated the plane track `track_id`."""
        self.plane_hit_counts[track_id] = self.plane_hit_counts.get(track_id, 0) + 1
        if is_isolated:
            self.linked_track_ids.add(track_id)


class FinishedImageTrack(NamedTuple):
    """The summary of an image track that was scored at least once."""

    id: int
    tracker_id: int  # the image tracker's id, which is the key of `nested_counts`
    segment_index: int
    first_s: float
    last_s: float
    hit_count: int
    miss_count: int
    isolated_hit_count: int
    class_score_sums: Array  # (class count,)
    descriptor: Array
    history: list[tuple[FramePose, Array]]  # frames and boxes (5,), in pixels
    nested_counts: Mapping[int, int]
    observations: list[ImageObservation]  # by descending quality
    evidence: ImageTrackEvidence

    @property
    def observation(self) -> ImageObservation:
        """The best observation."""
        return self.observations[0]


class TrackSummaries(NamedTuple):
    """All tracks up to one frame."""

    plane_tracks: Sequence[FinishedTrack]
    image_tracks: list[FinishedImageTrack]
    links: list[list[int]]  # ascending ids of the plane tracks that one image track connects


class TrackStore:
    """Joins the states of both trackers' tracks with their observations in `observation_store`."""

    def __init__(self, tracker: Tracker, image_tracker: ImageTracker, observation_store: ObservationStore) -> None:
        self.evidence: dict[int, ImageTrackEvidence] = defaultdict(ImageTrackEvidence)  # by active image tracker id
        self.first_detections: dict[int, DetectionRank] = {}  # by track id
        self._tracker = tracker
        self._image_tracker = image_tracker
        self._observation_store = observation_store
        self._plane_track_blobs = BlobStore()
        self._image_tracks: list[FinishedImageTrack] = []
        self._links: list[list[int]] = []

    def record_detection(self, track_id: int, rank: DetectionRank) -> None:
        self.first_detections[track_id] = min(self.first_detections.get(track_id, rank), rank)

    def store_ended_tracks(self) -> None:
        """Move the tracks that have ended from the trackers to this store, or discard those without a summary."""
        for state in self._tracker.pop_ended_tracks():
            if track := self._summarize_plane_track(state):
                self._plane_track_blobs.append(pickle.dumps(track))
            self._release_track(int(state["id"]), is_stored=track is not None)
        states = self._image_tracker.pop_ended_tracks()
        self._links += self._list_links(states)
        for state in states:
            if image_track := self._summarize_image_track(state):
                self._image_tracks.append(image_track)
            self._image_tracker.nested_counts.pop(int(state["id"]), None)
            self._release_track(self.evidence.pop(int(state["id"])).track_id, is_stored=image_track is not None)

    def summarize_tracks(self) -> TrackSummaries:
        """Return the ended and the active tracks. The result is valid until the trackers are next updated."""
        self.store_ended_tracks()
        active_tracks = list(filter(None, map(self._summarize_plane_track, self._tracker.tracks)))
        image_states = list(self._image_tracker.tracks)
        return TrackSummaries(
            SpooledTracks(self._plane_track_blobs, active_tracks),
            [*self._image_tracks, *filter(None, map(self._summarize_image_track, image_states))],
            self._links + self._list_links(image_states),
        )

    def close(self) -> None:
        self._plane_track_blobs.close()

    def _release_track(self, track_id: int, is_stored: bool) -> None:
        self._observation_store.release_track(track_id, keep_thumbnail=is_stored)
        if not is_stored:
            self.first_detections.pop(track_id, None)

    def _list_links(self, image_states: Sequence[Array]) -> list[list[int]]:
        linked_ids = (self.evidence[int(state["id"])].linked_track_ids for state in image_states)
        return [sorted(track_ids) for track_ids in linked_ids if len(track_ids) > 1]

    def _summarize_plane_track(self, state: Array) -> FinishedTrack | None:
        """Return None if the track is unconfirmed or has no observation."""
        observations = self._observation_store.get_observations(int(state["id"]))
        if not state["is_confirmed"] or not observations:
            return None
        has_flow = state["flow_count"] >= MIN_FLOW_RATE * state["hit_count"]
        return FinishedTrack(
            id=int(state["id"]),
            first_s=float(state["first_s"]),
            last_s=float(state["last_s"]),
            hit_count=int(state["hit_count"]),
            expected_hit_count=int(state["expected_hit_count"]),
            class_score_sums=state["class_score_sums"].copy(),
            descriptor=state["descriptor"].astype(np.float32),
            history=state["history"][: state["history_length"]].copy(),
            observations=list(observations),
            flow_velocity=state["flow_velocity_sum"] / state["flow_count"] if has_flow else None,
            flow_speed=float(state["flow_speed_sum"] / state["flow_count"]) if has_flow else math.nan,
        )

    def _summarize_image_track(self, state: Array) -> FinishedImageTrack | None:
        """Return None if the track was never scored."""
        tracker_id = int(state["id"])
        evidence = self.evidence[tracker_id]
        if not evidence.scores:
            return None
        frame_poses = self._observation_store.frame_poses
        history = state["history"][: state["history_length"]]
        return FinishedImageTrack(
            id=evidence.track_id,
            tracker_id=tracker_id,
            segment_index=int(state["segment_index"]),
            first_s=float(state["first_s"]),
            last_s=float(state["last_s"]),
            hit_count=int(state["hit_count"]),
            miss_count=int(state["miss_count"]),
            isolated_hit_count=int(state["isolated_hit_count"]),
            class_score_sums=state["class_score_sums"].copy(),
            descriptor=state["descriptor"].astype(np.float32),
            history=[(frame_poses[int(sample["frame_index"])], sample["box"].copy()) for sample in history],
            nested_counts=self._image_tracker.nested_counts.get(tracker_id, {}),
            observations=list(self._observation_store.get_observations(evidence.track_id)),
            evidence=evidence,
        )
