"""Detection of vessels that may be listed twice, although the evidence is too weak to merge their rows.

Two rows can be one vessel only if they were never tracked at the same time, and match in size and color.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from shipdet.geometry.boxes import Array, to_corners
from shipdet.geometry.similarity import compute_norms
from shipdet.survey.measurement.georeferencing import Georeference
from shipdet.survey.measurement.image_track_merging import ListedVessel
from shipdet.survey.measurement.observation_store import FramePose
from shipdet.survey.measurement.observations import is_detection_expected
from shipdet.survey.measurement.track_merging import (
    MAX_MATCH_COST,
    Vessel,
    compute_appearance_costs,
    compute_position_stds,
)
from shipdet.tracking.tracker import TIMEOUT_S

MAX_APPEARANCE_COST = 3.0  # the squared Mahalanobis distance of size and color, for rows at different positions
MIN_VACANT_FRAME_COUNT = 2


def find_suspected_duplicates(
    vessels: Sequence[ListedVessel], georeference: Georeference | None, frame_poses: Iterable[FramePose]
) -> dict[int, int]:
    """Return, for the index of each suspected duplicate in `vessels`, the lower index of the row that it may repeat.

    A pair is suspected in these cases:

    - The rows are stationary, and within the position error of each other.
    - The positions cannot be compared: one is unknown, or there is no GPS and the camera pose was lost between them.
    - The vessel may have moved. Its first position was later seen vacant, or it was under way there; the same holds
      for its second position at an earlier time. One of the two suffices if no other vessel looks the same.
    """
    if len(vessels) < 2:
        return {}
    boxes = np.array([np.full(5, np.nan) if vessel.box is None else vessel.box for vessel in vessels])
    is_measured = np.array([isinstance(vessel, Vessel) for vessel in vessels])
    is_moving = np.array([isinstance(vessel, Vessel) and vessel.is_moving for vessel in vessels])
    sizes = np.where(is_measured[:, None], boxes[:, 2:4], np.nan)
    descriptors = np.array([vessel.descriptor for vessel in vessels])
    first_s = np.array([vessel.first_s for vessel in vessels])
    last_s = np.array([vessel.last_s for vessel in vessels])
    cameras = [vessel.observations[0].camera for vessel in vessels]
    position_stds = compute_position_stds(np.array([camera.height if camera else np.nan for camera in cameras]), boxes)

    has_arrived = is_moving.copy()
    has_left = is_moving.copy()
    # Positions are comparable within one chain of camera poses.
    first_chains = np.zeros(len(vessels))
    last_chains = np.zeros(len(vessels))
    if georeference:
        vacant_counts = _count_vacant_frames(boxes, first_s, last_s, georeference, frame_poses)
        has_arrived |= is_measured & (vacant_counts[0] >= MIN_VACANT_FRAME_COUNT)
        has_left |= is_measured & (vacant_counts[1] >= MIN_VACANT_FRAME_COUNT)
        if not georeference.is_georeferenced:
            first_chains = np.searchsorted(georeference.unregistered_times_s, first_s, side="right")
            last_chains = np.searchsorted(georeference.unregistered_times_s, last_s, side="right")

    candidates: list[tuple[float, int, int]] = []
    for index in range(len(vessels)):
        costs = compute_appearance_costs(sizes[index], sizes, descriptors[index], descriptors)
        position_costs = (compute_norms(boxes[:, :2] - boxes[index, :2]) / position_stds[index]) ** 2
        is_incomparable = np.isnan(position_costs) | (first_chains > last_chains[index])
        is_similar = costs < MAX_APPEARANCE_COST
        is_unique = is_similar.sum() == 2  # the count includes the vessel itself
        has_moved = (has_left[index] & has_arrived) | (is_unique & (has_left[index] | has_arrived))
        is_elsewhere = is_similar & (first_s > last_s[index]) & (is_incomparable | has_moved)
        candidates += [(MAX_MATCH_COST + costs[other], index, other) for other in np.flatnonzero(is_elsewhere).tolist()]
        is_coincident = (costs + position_costs < MAX_MATCH_COST) & ~is_moving & ~is_moving[index]
        candidates += [
            (costs[other] + position_costs[other], index, other)
            for other in np.flatnonzero(is_coincident & (first_s > first_s[index])).tolist()
            if not _were_tracked_together(vessels[index], vessels[other])
        ]
    return _select_pairs(candidates)


def _select_pairs(candidates: list[tuple[float, int, int]]) -> dict[int, int]:
    """Select (cost, earlier index, later index) by ascending cost, so that a row has one predecessor and successor."""
    predecessors: dict[int, int] = {}
    continued_indices = set()
    for _, earlier_index, later_index in sorted(candidates):
        if earlier_index not in continued_indices and later_index not in predecessors:
            predecessors[later_index] = earlier_index
            continued_indices.add(earlier_index)
    return {max(pair): min(pair) for pair in predecessors.items()}


def _were_tracked_together(first: ListedVessel, second: ListedVessel) -> bool:
    return any(
        first_track.first_s <= second_track.last_s and second_track.first_s <= first_track.last_s
        for first_track in first.all_tracks
        for second_track in second.all_tracks
    )


def _count_vacant_frames(
    boxes: Array, first_s: Array, last_s: Array, georeference: Georeference, frame_poses: Iterable[FramePose]
) -> Array:
    """Return the number of frames (2, n) that showed each georeferenced box before `first_s`, and after `last_s`."""
    counts = np.zeros((2, len(boxes)), int)
    corners = to_corners(boxes)
    for _, _, time_s, camera in frame_poses:
        if camera:
            plane_corners = georeference.interpolate_transform(time_s).invert().transform_points(corners)
            is_expected = is_detection_expected(camera, camera.to_image(plane_corners))
            counts[0] += is_expected & (time_s < first_s - TIMEOUT_S)
            counts[1] += is_expected & (time_s > last_s + TIMEOUT_S)
    return counts
