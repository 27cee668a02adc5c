"""The track storage that both trackers share."""

import numpy as np

from shipdet.geometry.boxes import Array


class BaseTracker:
    """Stores each track's state as one row of a structured array of `dtype`."""

    def __init__(self, dtype: np.dtype) -> None:
        self._tracks = np.zeros(0, dtype)
        self._ended_tracks: list[Array] = []
        self._time_s = 0.0

    @property
    def tracks(self) -> Array:
        """A read-only view of the active tracks, by ascending id."""
        view = self._tracks.view()
        view.flags.writeable = False
        return view

    def reset(self) -> None:
        """End all tracks. Their ids are never reused."""
        self._end_tracks(np.ones(len(self._tracks), bool))

    def pop_ended_tracks(self) -> list[Array]:
        """Return the states of the tracks that ended since the last call, whether confirmed or not."""
        ended_tracks = self._ended_tracks
        self._ended_tracks = []
        return ended_tracks

    def _end_tracks(self, has_ended: Array) -> None:
        if has_ended.any():
            self._ended_tracks += list(self._tracks.compress(has_ended))
            self._tracks = self._tracks.compress(~has_ended)

    def _append_tracks(self, tracks: Array) -> Array:
        """Append new `tracks` (n,), and return their rows."""
        self._tracks = np.concatenate([self._tracks, tracks])
        return np.arange(len(self._tracks) - len(tracks), len(self._tracks))
