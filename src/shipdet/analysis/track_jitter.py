"""Jitter of the boxes in a survey's `tracks.csv`."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter

from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import fit_boxes_to_corners
from shipdet.survey.sources.detections import CORNER_COLUMNS

TRACK_QUANTITY_LABELS = {
    "x": "Center x, px",
    "y": "Center y, px",
    "angle": "Angle, degrees",
    "length": "Length, px",
    "beam": "Beam, px",
}
TREND_WINDOW_S = 2.0  # slower changes are attributed to the motion of the drone or the vessel
MIN_FRAME_COUNT = 8


def read_track_boxes(path: Path) -> pd.DataFrame:
    """Return one row per track and frame, with the box's center and size in pixels and its angle in degrees."""
    with wrap_read_errors(path, KeyError):
        rows = pd.read_csv(path)
        boxes = fit_boxes_to_corners(rows[CORNER_COLUMNS].to_numpy(float).reshape(-1, 4, 2))
    box_columns = dict(zip(("x", "y", "length", "beam"), boxes.T, strict=False))
    return rows[["frame", "time_s", "id"]].assign(**box_columns, angle=np.degrees(boxes[:, 4]))


def match_track_pairs(before_path: Path, after_path: Path) -> dict[int, tuple[pd.DataFrame, pd.DataFrame]]:
    """For each vessel id in `after_path`, return its two tracks over the longest run of consecutive common frames.

    Vessel ids may differ between two surveys, so boxes are matched by position.
    """
    before_boxes = read_track_boxes(before_path)
    tracks = {}
    for vessel_id, after_boxes in read_track_boxes(after_path).groupby("id"):
        pairs = after_boxes.merge(before_boxes, on=["frame", "time_s"], suffixes=("", "_before"))
        pairs = pairs.assign(distance_px=np.hypot(pairs.x - pairs.x_before, pairs.y - pairs.y_before))
        pairs = pairs[pairs.distance_px < pairs.beam / 2].sort_values(["frame", "distance_px"]).drop_duplicates("frame")
        segment_ids = (pairs.frame.diff() != 1).cumsum()
        if len(pairs) and len(pairs := pairs[segment_ids == segment_ids.mode()[0]]) >= MIN_FRAME_COUNT:
            before_track, after_track = (_extract_track(pairs, suffix) for suffix in ("_before", ""))
            tracks[int(vessel_id)] = before_track, after_track
    if not tracks:
        raise InputError(f"No vessel is tracked for {MIN_FRAME_COUNT} frames in both {before_path} and {after_path}")
    return tracks


def _extract_track(pairs: pd.DataFrame, suffix: str) -> pd.DataFrame:
    track = pd.DataFrame({"time_s": pairs.time_s} | {key: pairs[key + suffix] for key in TRACK_QUANTITY_LABELS})
    return track.assign(angle=np.unwrap(track.angle, period=180)).reset_index(drop=True)


def detrend_track(track: pd.DataFrame) -> pd.DataFrame:
    """Return each quantity minus its trend, which is a local quadratic fit (a Savitzky-Golay filter)."""
    values = track[list(TRACK_QUANTITY_LABELS)]
    window_length = int(np.clip(TREND_WINDOW_S / track.time_s.diff().median(), 5, len(track) - 1)) | 1
    return values - savgol_filter(values, window_length, 2, axis=0)


def compute_rms_jitter(track: pd.DataFrame) -> pd.Series:
    """Return the root mean square of each detrended quantity."""
    return detrend_track(track).pow(2).mean().pow(0.5)
