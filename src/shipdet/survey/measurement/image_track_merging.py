"""Merging image tracks into vessels that were never measured on the water plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.survey.components import NoSizeReason
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import FramePose, ImageObservation
from shipdet.survey.measurement.track_merging import MIN_HIT_RATE, Vessel
from shipdet.survey.measurement.track_store import FinishedImageTrack, TrackSpan
from shipdet.survey.measurement.tracked_vessel import TrackedVessel
from shipdet.tracking import appearance
from shipdet.tracking.image_tracker import compute_elliptic_distances
from shipdet.tracking.tracker import CONFIRMATION_SCORE

MIN_SCORE = 0.3  # the mean of the upper half of a vessel's scores
MIN_HIT_COUNT = 3  # in video
MIN_DURATION_S = 0.9  # in video; `CONFIRMATION_SCORE` waives it
PERSISTENT_HIT_COUNT = 10  # with this many detections and `CONFIRMATION_SCORE`, the hit rate is not tested
PROMINENT_FRAME_FRACTION = 0.15  # a box of this length is listed even if the frame's edge always truncates it
MIN_NESTED_RATE = 0.6  # of the weaker track's detections
MAX_GAP_S = 15.0  # between two tracks of one vessel
MAX_GAP_DISTANCE = 1.5  # box lengths
MAX_SIZE_RATIO = 1.7
MAX_DESCRIPTOR_DISTANCE = 0.25
ATTITUDE_TOLERANCE_RAD = 0.015
MIN_REPROJECTED_RATE = 0.7  # of a track's history


@dataclass(slots=True, eq=False)
class UnmeasuredVessel(TrackedVessel):
    """A vessel that only image tracks show."""

    box: Array | None = None  # (5,), georeferenced; None if the view is too shallow or has no camera

    @property
    def all_tracks(self) -> list[TrackSpan | FinishedImageTrack]:
        return [*self.image_tracks]

    @property
    def observations(self) -> list[ImageObservation]:
        """The best observations of each track, by descending quality."""
        observations = [observation for track in self.image_tracks for observation in track.observations]
        return sorted(observations, key=lambda observation: -observation.quality)

    @property
    def best_track(self) -> FinishedImageTrack:
        return max(self.image_tracks, key=lambda track: track.observation.quality)

    @property
    def best_track_id(self) -> int:
        return self.best_track.id

    @property
    def descriptor(self) -> Array:
        return self.best_track.descriptor

    @property
    def no_size_reason(self) -> NoSizeReason:
        return self.best_track.evidence.no_size_reason

    @property
    def hit_count(self) -> int:
        return sum(track.hit_count for track in self.image_tracks)

    @property
    def score(self) -> float:
        """The lower half is omitted, because a vessel has low scores while it is distant or truncated."""
        scores = sorted(score for track in self.image_tracks for score in track.evidence.scores)
        return float(np.mean(scores[len(scores) // 2 :]))

    @property
    def label(self) -> int:
        return int(max(self.image_tracks, key=lambda track: track.hit_count).class_score_sums.argmax())


type ListedVessel = Vessel | UnmeasuredVessel


def count_unmeasured_vessels(
    tracks: Sequence[FinishedImageTrack],
    measured: Sequence[Vessel],
    georeference: Georeference | None,
    is_photo_sequence: bool,
    merge_revisits: bool,
) -> list[UnmeasuredVessel]:
    """Return the vessels that only `tracks` show. A track of a vessel in `measured` is added to its `image_tracks`."""
    vessel_by_track_id = {track_id: vessel for vessel in measured for track_id in vessel.track_ids}
    vessels = []
    for track in sorted(tracks, key=lambda track: track.id):
        hit_counts = track.evidence.plane_hit_counts
        if shared_ids := [track_id for track_id in hit_counts if track_id in vessel_by_track_id]:
            vessel_by_track_id[max(shared_ids, key=hit_counts.__getitem__)].image_tracks.append(track)
        elif _is_confirmed(vessel := UnmeasuredVessel(image_tracks=[track]), is_photo_sequence):
            vessels.append(vessel)
    vessels = _remove_parts(vessels, measured)
    if merge_revisits and not is_photo_sequence:
        vessels = _join_across_gaps(vessels)
    if merge_revisits and georeference:
        vessels = _join_by_reprojection(vessels, measured, georeference)
    vessels = [vessel for vessel in vessels if _is_sufficiently_visible(vessel)]
    for vessel in vessels:
        vessel.box = _project_box(vessel.observations[0], georeference) if georeference else None
    return vessels


def _is_confirmed(vessel: UnmeasuredVessel, is_photo_sequence: bool) -> bool:
    (track,) = vessel.image_tracks
    if is_photo_sequence:
        return vessel.score >= (CONFIRMATION_SCORE if track.hit_count == 1 else MIN_SCORE)
    if track.hit_count >= PERSISTENT_HIT_COUNT and vessel.score >= CONFIRMATION_SCORE:
        return True
    return (
        vessel.score >= MIN_SCORE
        and track.hit_count >= max(MIN_HIT_COUNT, MIN_HIT_RATE * (track.hit_count + track.miss_count))
        and (track.last_s - track.first_s >= MIN_DURATION_S or vessel.score >= CONFIRMATION_SCORE)
    )


def _is_sufficiently_visible(vessel: UnmeasuredVessel) -> bool:
    evidence = [track.evidence for track in vessel.image_tracks]
    return any(item.was_fully_visible or item.max_frame_fraction >= PROMINENT_FRAME_FRACTION for item in evidence)


def _remove_parts(vessels: list[UnmeasuredVessel], measured: Sequence[Vessel]) -> list[UnmeasuredVessel]:
    """Of two single-track vessels whose boxes are usually nested, keep the one with more evidence."""
    vessel_by_track_id: dict[int, ListedVessel] = {
        track.tracker_id: vessel for vessel in measured for track in vessel.image_tracks
    }
    selected = []
    for vessel in sorted(vessels, key=lambda vessel: -vessel.score * vessel.hit_count):
        (track,) = vessel.image_tracks
        counts = {track_id: count for track_id, count in track.nested_counts.items() if track_id in vessel_by_track_id}
        if sum(counts.values()) >= MIN_NESTED_RATE * track.hit_count:
            vessel_by_track_id[max(counts, key=counts.__getitem__)].part_tracks.append(track)
        else:
            vessel_by_track_id[track.tracker_id] = vessel
            selected.append(vessel)
    return sorted(selected, key=lambda vessel: vessel.image_tracks[0].id)


def _join_across_gaps(vessels: list[UnmeasuredVessel]) -> list[UnmeasuredVessel]:
    """Join an isolated track to an earlier one that ended at the same image position, with a similar appearance.

    This covers a vessel that is occluded, or that leaves the frame and returns. In a straight pass, vessels leave and
    enter at opposite edges, so they are not joined.
    """
    joined: list[UnmeasuredVessel] = []
    end_times_s = np.empty(len(vessels))  # of `joined`
    for vessel in vessels:
        (track,) = vessel.image_tracks
        gaps_s = track.first_s - end_times_s[: len(joined)]
        indices = np.flatnonzero((gaps_s > 0) & (gaps_s <= MAX_GAP_S)).tolist()
        costs = [_compute_gap_cost(joined[index].image_tracks[-1], track) for index in indices]
        if min(costs, default=math.inf) < math.inf:
            index = indices[np.argmin(costs)]
            joined[index].image_tracks.append(track)
            joined[index].part_tracks += vessel.part_tracks
        else:
            index = len(joined)
            joined.append(vessel)
        end_times_s[index] = track.last_s
    return joined


def _compute_gap_cost(earlier: FinishedImageTrack, later: FinishedImageTrack) -> float:
    if earlier.segment_index != later.segment_index:
        return math.inf
    if any(2 * track.isolated_hit_count < track.hit_count for track in (earlier, later)):
        return math.inf
    lengths_px = [track.observation.box[2] for track in (earlier, later)]
    distance_px = compute_elliptic_distances(earlier.history[-1][1], later.history[0][1]).item()
    costs = (
        distance_px / (MAX_GAP_DISTANCE * max(lengths_px)),
        abs(math.log(lengths_px[0] / lengths_px[1], MAX_SIZE_RATIO)),
        float(appearance.compute_descriptor_distance(earlier.descriptor, later.descriptor)) / MAX_DESCRIPTOR_DISTANCE,
    )
    return sum(costs) if max(costs) < 1 else math.inf


def _join_by_reprojection(
    vessels: list[UnmeasuredVessel], measured: Sequence[Vessel], georeference: Georeference
) -> list[UnmeasuredVessel]:
    """Join a vessel to a stationary one whose georeferenced position projects into its boxes, at another time."""
    candidates: list[ListedVessel] = [vessel for vessel in measured if not vessel.is_moving]
    boxes = [vessel.box[:4] for vessel in measured if not vessel.is_moving]
    selected = []
    for vessel in sorted(vessels, key=lambda vessel: -vessel.observations[0].quality):
        history = [sample for track in vessel.image_tracks for sample in track.history]
        errors = _compute_reprojection_errors(history, np.array(boxes).reshape(-1, 4), georeference)
        matches = (candidates[index] for index in np.argsort(errors) if errors[index] < 1)
        if match := next((candidate for candidate in matches if _can_join(candidate, vessel, georeference)), None):
            match.image_tracks += vessel.image_tracks
            match.part_tracks += vessel.part_tracks
            continue
        selected.append(vessel)
        box = _estimate_distant_box(vessel.observations[0], georeference)
        if box is not None and _compute_reprojection_errors(history, box[None], georeference)[0] < 1:
            candidates.append(vessel)
            boxes.append(box)
    return selected


def _can_join(candidate: ListedVessel, vessel: UnmeasuredVessel, georeference: Georeference) -> bool:
    intervals = [(track.first_s, track.last_s) for track in candidate.all_tracks]
    for track in vessel.image_tracks:
        if any(first_s <= track.last_s and track.first_s <= last_s for first_s, last_s in intervals):
            return False
    if georeference.is_georeferenced:
        return True
    # Without GPS, positions are comparable only while image registration is unbroken.
    times_s = [candidate.first_s, vessel.first_s]
    if georeference.compute_unregistered_fraction(min(times_s), max(times_s)) > 0:
        return False
    distance = appearance.compute_descriptor_distance(candidate.descriptor, vessel.descriptor)
    return bool(distance < MAX_DESCRIPTOR_DISTANCE)


def _compute_reprojection_errors(
    history: Sequence[tuple[FramePose, Array]], boxes: Array, georeference: Georeference
) -> Array:
    """Return an error (n,) for each of the georeferenced `boxes` (n, 4). Below 1, it fits most boxes in `history`."""
    errors = []
    for (_, _, time_s, camera), box in history:
        if camera is None:
            continue
        to_plane = georeference.interpolate_transform(time_s).invert()
        points = to_plane.transform_points(boxes[:, :2])
        distances_px = np.linalg.norm(camera.to_image(points) - box[:2], axis=1)
        sizes_px = boxes[:, 2:4] * to_plane.scale / camera.compute_gsd(points)[:, None]
        has_size = (box[2] < MAX_SIZE_RATIO * sizes_px[:, 0]) & (MAX_SIZE_RATIO * box[2] > sizes_px[:, 1])
        tolerance_px = box[2] / 2 + ATTITUDE_TOLERANCE_RAD * camera.lens.focal_px
        errors.append(np.where(has_size & np.isfinite(distances_px), distances_px / tolerance_px, np.inf))
    if not errors:
        return np.full(len(boxes), np.inf)
    return np.sort(errors, axis=0)[math.ceil(MIN_REPROJECTED_RATE * len(errors)) - 1]


def _estimate_distant_box(observation: ImageObservation, georeference: Georeference) -> Array | None:
    """Return a georeferenced square (4,) of the apparent length. Its position is too inexact to be reported."""
    if not (camera := observation.camera):
        return None
    point = camera.to_distant_ground(observation.box[:2])
    length = observation.box[2] * camera.compute_gsd(point)
    transform = georeference.interpolate_transform(observation.time_s)
    return transform.transform_boxes(np.array([*point, length, length, 0]))[:4]


def _project_box(observation: ImageObservation, georeference: Georeference) -> Array | None:
    if not (camera := observation.camera):
        return None
    plane_box = camera.to_ground_boxes(observation.corners[None])[0]
    if not np.isfinite(plane_box).all():
        return None
    return georeference.interpolate_transform(observation.time_s).transform_boxes(plane_box)
