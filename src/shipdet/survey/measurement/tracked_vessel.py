"""What measured and unmeasured vessels have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from shipdet.survey.measurement.track_store import FinishedImageTrack, TrackSpan


@dataclass(slots=True, eq=False, kw_only=True)
class TrackedVessel(ABC):
    """A vessel with its tracks."""

    image_tracks: list[FinishedImageTrack] = field(default_factory=list)  # from frames in which it is not measurable
    part_tracks: list[TrackSpan | FinishedImageTrack] = field(default_factory=list)  # they cover a part of it
    suspected_duplicate_of: int | None = None  # the id of another row that may be the same vessel

    @property
    @abstractmethod
    def all_tracks(self) -> list[TrackSpan | FinishedImageTrack]:
        """The tracks that cover the whole vessel."""

    @property
    def track_ids(self) -> list[int]:
        """The ids of all tracks, including `part_tracks`."""
        return [track.id for track in self.all_tracks + self.part_tracks]

    @property
    def first_s(self) -> float:
        return min(track.first_s for track in self.all_tracks)

    @property
    def last_s(self) -> float:
        return max(track.last_s for track in self.all_tracks)
