"""Merging finished tracks into vessels: false-positive filtering, velocity estimation and re-identification."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from shipdet.geometry.boxes import Array, wrap_angle
from shipdet.geometry.iou import compute_intersection_over_smaller, compute_paired_iou
from shipdet.geometry.similarity import compute_norms, rotate_vectors
from shipdet.survey.measurement.dimensions import select_consistent_observations
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.observation_store import PlaneObservation
from shipdet.survey.measurement.track_store import FinishedImageTrack, FinishedTrack, TrackSpan
from shipdet.survey.measurement.tracked_vessel import TrackedVessel
from shipdet.survey.measurement.velocity import estimate_velocity, is_displacement_significant
from shipdet.tracking import appearance
from shipdet.tracking.tracker import CONFIRMATION_SCORE

MIN_SCORE = 0.3  # the mean over a vessel's observations
MIN_PERSISTENT_SCORE = 0.35  # the geometric mean of that score and the detector's
MIN_PERSISTENT_HIT_COUNT = 5
MIN_HIT_RATE = 0.5
MAX_UNREGISTERED_FRACTION = 0.2  # of the frames of a track, for a speed without GPS
# Standard deviations between two passes.
PASS_POSITION_STD = 0.02  # camera heights
LENGTH_POSITION_STD = 0.05  # vessel lengths
TRAVEL_POSITION_STD = 0.2  # of the distance traveled
LOG_SIZE_STDS = np.array([0.1, 0.2])  # length and beam
ANGLE_STD_RAD = 0.2
DESCRIPTOR_STD = 0.12
MAX_ANGLE_COST = 6.0  # moored vessels rotate
PASS_DURATION_S = 6.0
MIN_CONSENSUS_SUPPORT = 1.5  # the summed likelihood of the pairs that show one shift
MAX_LATERAL_RESIDUAL = 0.65  # beams
MAX_MATCH_COST = 14.0
MAX_OBSERVATION_COUNT = 30  # more observations do not reduce the size error
MAX_TRAVEL_S = 120.0
MAX_CANDIDATE_COUNT = 20  # per track, so that the number of pairs is linear in the number of passes
QUERY_BATCH_SIZE = 2048
MAX_CONTAINED_FRACTION = 0.6  # of the smaller box's area; two moored vessels overlap less

# What re-identification needs of one track. The box and the velocity are georeferenced.
TRACK_SUMMARY = np.dtype(
    [
        ("id", int),
        ("first_s", float),
        ("last_s", float),
        ("time_s", float),  # of the box
        ("box", float, 5),
        ("raw_velocity", float, 2),
        ("is_moving", bool),
        ("camera_height", float),
        ("descriptor", np.float32, appearance.DESCRIPTOR_SHAPE),
    ],
    align=True,
)


@dataclass(slots=True, eq=False, kw_only=True)
class Vessel(TrackedVessel):
    """A vessel measured on the water plane."""

    tracks: list[TrackSpan]
    best_track_id: int  # the track that has the thumbnail
    observations: list[PlaneObservation]  # by descending quality
    box: Array  # (5,), georeferenced, at the time of the best observation
    raw_velocity: Array  # (2,), the estimate, even if the track is too short to confirm motion
    is_moving: bool
    is_speed_known: bool
    descriptor: Array
    label: int
    score: float  # the mean over all observations
    detection_score: float  # the mean over all detections, before refinement
    hit_count: int
    expected_hit_count: int

    @classmethod
    def from_tracks(cls, tracks: list[FinishedTrack], georeference: Georeference) -> Self:
        """Estimate the box and velocity of the vessel that all of `tracks` show."""
        all_observations = [observation for track in tracks for observation in track.observations]
        observations = select_consistent_observations(all_observations)[:MAX_OBSERVATION_COUNT]
        transform = georeference.interpolate_transform([observation.time_s for observation in observations])
        boxes = transform.transform_boxes(np.array([observation.box for observation in observations]))
        size = np.median(boxes[:, 2:4], axis=0)
        axes_rad = wrap_angle(boxes[:, 4])
        longest_track = max(tracks, key=lambda track: track.hit_count)
        camera_height = observations[0].camera.height
        velocity = estimate_velocity(longest_track, georeference, axes_rad, size[0], camera_height)
        is_moving = is_displacement_significant(longest_track, georeference, velocity, size[0], camera_height)
        unregistered_fraction = georeference.compute_unregistered_fraction(longest_track.first_s, longest_track.last_s)
        is_speed_known = georeference.is_georeferenced or unregistered_fraction <= MAX_UNREGISTERED_FRACTION
        position = boxes[0, :2] if is_moving else boxes[:, :2].mean(axis=0)
        class_score_sums = np.sum([track.class_score_sums for track in tracks], axis=0)
        hit_count = sum(track.hit_count for track in tracks)
        return cls(
            tracks=[TrackSpan(track.id, track.first_s, track.last_s) for track in tracks],
            best_track_id=max(tracks, key=lambda track: track.observations[0].quality).id,
            observations=observations,
            box=np.array([*position, *size, axes_rad[0]]),
            raw_velocity=velocity,
            is_moving=is_moving,
            is_speed_known=is_speed_known,
            descriptor=longest_track.descriptor,
            label=int(class_score_sums.argmax()),
            score=fmean(observation.score for observation in all_observations),
            detection_score=float(class_score_sums.sum()) / hit_count,
            hit_count=hit_count,
            expected_hit_count=sum(track.expected_hit_count for track in tracks),
        )

    @property
    def all_tracks(self) -> list[TrackSpan | FinishedImageTrack]:
        return [*self.tracks, *self.image_tracks]

    @property
    def velocity(self) -> Array:
        """The georeferenced velocity (2,), which is 0 unless `is_moving`."""
        return self.raw_velocity if self.is_moving else np.zeros(2)

    @property
    def is_confirmed(self) -> bool:
        """Whether the vessel is listed. Many confident detections compensate for a low refined score."""
        min_score = CONFIRMATION_SCORE if self.hit_count == 1 else MIN_SCORE
        combined_score = math.sqrt(self.score * self.detection_score)
        is_persistent = self.hit_count >= MIN_PERSISTENT_HIT_COUNT and combined_score >= MIN_PERSISTENT_SCORE
        return (self.score >= min_score or is_persistent) and self.hit_count >= MIN_HIT_RATE * self.expected_hit_count


class CandidatePairs(NamedTuple):
    """Pairs of tracks that may show one vessel."""

    first_indices: Array
    second_indices: Array  # of the later track
    shifts: Array  # (n, 2), from the predicted to the observed position
    likelihoods: Array
    keys: Array  # (n, 4): both times and the shift, scaled so that pairs within distance 1 support each other


def count_vessels(
    tracks: Sequence[FinishedTrack],
    georeference: Georeference,
    merge_revisits: bool = True,
    links: Iterable[Sequence[int]] = (),
) -> list[Vessel]:
    """Return the vessels in `tracks`, ordered by their lowest track id.

    With `merge_revisits`, tracks of the same vessel are merged. Each item of `links` holds the ids of tracks that are
    known to show one vessel.
    """
    groups = [[index] for index in range(len(tracks))]
    if merge_revisits and tracks:
        summaries = np.fromiter((_summarize_track(track, georeference) for track in tracks), TRACK_SUMMARY, len(tracks))
        groups = _group_revisits(summaries, links)
    candidates = (Vessel.from_tracks([tracks[index] for index in group], georeference) for group in groups)
    vessels = [vessel for vessel in candidates if vessel.is_confirmed]
    if merge_revisits and vessels:
        vessels = _remove_parts(vessels)
    return sorted(vessels, key=lambda vessel: min(track.id for track in vessel.tracks))


def compute_position_stds(camera_heights: Array, boxes: Array) -> Array:
    """Return the standard deviation (n,) of the position of each of `boxes` (n, 5) between two passes."""
    return np.hypot(PASS_POSITION_STD * camera_heights, LENGTH_POSITION_STD * boxes[:, 2])


def compute_appearance_costs(size: Array, other_sizes: Array, descriptor: Array, other_descriptors: Array) -> Array:
    """Return the squared Mahalanobis distances (n,) from one vessel to n others. A size of NaN is not compared."""
    size_costs = np.nansum(np.square(np.log(size / other_sizes) / LOG_SIZE_STDS), axis=1)
    return size_costs + (appearance.compute_descriptor_distance(descriptor, other_descriptors) / DESCRIPTOR_STD) ** 2


def _summarize_track(track: FinishedTrack, georeference: Georeference) -> tuple:
    """Return the values of the fields of `TRACK_SUMMARY`."""
    vessel = Vessel.from_tracks([track], georeference)
    best = vessel.observations[0]
    times_s = track.first_s, track.last_s, best.time_s
    return track.id, *times_s, vessel.box, vessel.raw_velocity, vessel.is_moving, best.camera.height, track.descriptor


def _group_revisits(tracks: Array, links: Iterable[Sequence[int]]) -> list[list[int]]:
    """Return the indices of the `TRACK_SUMMARY`s in `tracks`, grouped by vessel."""
    index_by_track_id = {track_id: index for index, track_id in enumerate(tracks["id"].tolist())}
    linked_indices = ([index_by_track_id[item] for item in link if item in index_by_track_id] for link in links)
    groups = {index: [index] for index in range(len(tracks))}
    for first_index, second_index in chain(*map(pairwise, linked_indices), _rank_pairs(tracks)):
        if groups[first_index] is groups[second_index]:
            continue
        first_group = groups[first_index]
        second_group = groups[second_index]
        is_before = tracks["last_s"][first_group, None] < tracks["first_s"][second_group]
        is_after = tracks["first_s"][first_group, None] > tracks["last_s"][second_group]
        if (is_before | is_after).all():
            groups |= dict.fromkeys(first_group + second_group, first_group + second_group)
    return [group for index, group in groups.items() if index == group[0]]


def _rank_pairs(tracks: Array) -> Array:
    """Return the indices (n, 2) of the pairs of `tracks` that may be merged, the most probable first.

    GPS error can shift a row of vessels by one berth between passes. A pair therefore ranks higher if other pairs from
    the same two passes have the same shift. Passes are processed one at a time, to limit memory.
    """
    position_stds = compute_position_stds(tracks["camera_height"], tracks["box"])
    tree = KDTree(tracks["box"][:, :2])
    pass_indices = (tracks["time_s"] // PASS_DURATION_S).astype(int)
    occupied_passes = np.unique(pass_indices).tolist()

    @lru_cache(3)
    def find_pass_candidates(pass_index: int) -> CandidatePairs:
        indices = np.flatnonzero(pass_indices == pass_index)
        return _concatenate_pairs(_find_candidates(tracks, tree, index, position_stds[index]) for index in indices)

    accepted_pairs = []
    priorities = []
    for position, pass_index in enumerate(occupied_passes):
        adjacent_passes = occupied_passes[max(position - 1, 0) : position + 2]
        adjacent_pairs = _concatenate_pairs(map(find_pass_candidates, adjacent_passes))
        first_indices, second_indices, shifts, likelihoods, keys = find_pass_candidates(pass_index)
        support = _sum_neighbor_values(keys, adjacent_pairs.keys, adjacent_pairs.likelihoods)
        is_outlier = _find_shift_outliers(shifts, support, pass_indices[second_indices], tracks["box"][first_indices])
        is_accepted = ~is_outlier | tracks["is_moving"][first_indices] | tracks["is_moving"][second_indices]
        accepted_pairs.append(np.column_stack([first_indices, second_indices])[is_accepted].astype(np.int32))
        priorities.append((likelihoods * support)[is_accepted])
    return np.concatenate(accepted_pairs)[np.argsort(-np.concatenate(priorities))]


def _concatenate_pairs(batches: Iterable[CandidatePairs]) -> CandidatePairs:
    return CandidatePairs(*map(np.concatenate, zip(*batches, strict=True)))


def _find_candidates(tracks: Array, tree: KDTree, index: int, position_std: float) -> CandidatePairs:
    """Return the earliest tracks that can continue `tracks[index]`. `tree` holds the positions of all `tracks`."""
    track = tracks[index]
    box = track["box"]
    search_radius = np.sqrt(MAX_MATCH_COST) * position_std + 1.5 * compute_norms(track["raw_velocity"]) * MAX_TRAVEL_S
    indices = np.array(tree.query_ball_point(box[:2], search_radius), int)
    indices = indices[tracks["first_s"][indices] > track["last_s"]]
    later = tracks.take(indices)
    travel_times_s = np.where(track["is_moving"] | later["is_moving"], later["time_s"] - track["time_s"], 0)
    displacements = (track["raw_velocity"] + later["raw_velocity"]) / 2 * travel_times_s[:, None]
    shifts = later["box"][:, :2] - box[:2] - displacements
    costs = (compute_norms(shifts) / np.hypot(position_std, TRAVEL_POSITION_STD * compute_norms(displacements))) ** 2
    costs += np.minimum((wrap_angle(box[4] - later["box"][:, 4]) / ANGLE_STD_RAD) ** 2, MAX_ANGLE_COST)
    costs += compute_appearance_costs(box[2:4], later["box"][:, 2:4], track["descriptor"], later["descriptor"])
    rows = np.flatnonzero(costs < MAX_MATCH_COST)
    rows = rows[np.argsort(later["first_s"][rows])[:MAX_CANDIDATE_COUNT]]
    times_s = np.column_stack([np.full(len(rows), track["time_s"]), later["time_s"][rows]])
    keys = np.hstack([times_s / PASS_DURATION_S, shifts[rows] / (position_std / 2)])
    return CandidatePairs(np.full(len(rows), index), indices[rows], shifts[rows], np.exp(-costs[rows] / 2), keys)


def _find_shift_outliers(shifts: Array, support: Array, pass_indices: Array, boxes: Array) -> Array:
    """Return which candidate pairs are a berth apart after the consensus shift of their two passes is removed.

    Each argument has one row per pair. All first tracks are from one pass, and `pass_indices` are those of the second.
    A pair of passes has a consensus only if some shift has enough `support`.
    """
    order = np.argsort(-support)
    _, best_ranks, group_indices = np.unique(pass_indices[order], return_index=True, return_inverse=True)
    consensus_indices = np.empty_like(order)
    consensus_indices[order] = order[best_ranks[group_indices]]
    lateral_residuals = rotate_vectors(shifts - shifts[consensus_indices], -boxes[:, 4])[:, 1]
    has_consensus = support[consensus_indices] >= MIN_CONSENSUS_SUPPORT
    is_unsupported = support < support[consensus_indices] / 2
    return has_consensus & is_unsupported & (np.abs(lateral_residuals) > MAX_LATERAL_RESIDUAL * boxes[:, 3])


def _sum_neighbor_values(queries: Array, keys: Array, values: Array) -> Array:
    """Return, for each of `queries`, the sum of the `values` whose `keys` are within distance 1.

    Queries are batched to limit memory, because one can have hundreds of neighbors.
    """
    tree = KDTree(keys)
    sums = np.zeros(len(queries))
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = queries[start : start + QUERY_BATCH_SIZE]
        pairs = KDTree(batch).sparse_distance_matrix(tree, 1, output_type="ndarray")
        sums[start : start + len(batch)] = np.bincount(pairs["i"], values[pairs["j"]], len(batch))
    return sums


def _remove_parts(vessels: list[Vessel]) -> list[Vessel]:
    """Of stationary vessels whose boxes overlap, keep the one with the highest `score * hit_count`."""
    vessels = sorted(vessels, key=lambda vessel: -vessel.score * vessel.hit_count)
    boxes = np.array([vessel.box for vessel in vessels])
    is_stationary = np.array([not vessel.is_moving for vessel in vessels])
    areas = boxes[:, 2] * boxes[:, 3]
    neighbor_indices = KDTree(boxes[:, :2]).query_ball_point(boxes[:, :2], boxes[:, 2] / 2)
    first_indices = np.repeat(np.arange(len(boxes)), list(map(len, neighbor_indices)))
    pairs = np.column_stack([first_indices, np.concatenate(neighbor_indices)])
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & is_stationary[pairs].all(axis=1)]
    stronger_indices, weaker_indices = np.unique(np.sort(pairs), axis=0).T
    ious = compute_paired_iou(boxes[stronger_indices], boxes[weaker_indices])
    overlap_fractions = compute_intersection_over_smaller(ious, areas[stronger_indices], areas[weaker_indices])
    overlaps_by_index: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for stronger_index, weaker_index, fraction in zip(stronger_indices, weaker_indices, overlap_fractions, strict=True):
        overlaps_by_index[weaker_index].append((fraction, stronger_index))
    selected: dict[int, Vessel] = {}
    for index, vessel in enumerate(vessels):
        overlaps = [(fraction, other) for fraction, other in overlaps_by_index[index] if other in selected]
        # Fractions are summed, because a box can span two vessels.
        if sum(fraction for fraction, _ in overlaps) > MAX_CONTAINED_FRACTION:
            selected[max(overlaps)[1]].part_tracks += vessel.tracks
        else:
            selected[index] = vessel
    return list(selected.values())
