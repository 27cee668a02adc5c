"""The types of a vessel register. docs/survey.md describes their fields as columns of `vessels.csv`."""

from dataclasses import dataclass, field

CLASS_LIMITS_M = (12, 24)
DIMENSIONS = ("length", "beam")
MAX_LENGTH_M = 500  # the longest ship ever built was 458 m long

type Point = tuple[float, float]
type Box = tuple[float, float, float, float, float]  # x, y, length, beam and angle_rad, on the survey plane


@dataclass(frozen=True, kw_only=True)
class VesselObservation:
    """One appearance of a vessel in a source file.

    Attributes:
        source: The file's name, one of `SurveyMetadata.sources`.
        frame_index: Counted from 0 through all source files, as in `tracks.csv`.
        time_s: The time since the start of the first file.
        corners: The box's four corners, in full-resolution pixels.
    """

    source: str
    frame_index: int
    time_s: float
    corners: list[Point]


@dataclass(frozen=True, kw_only=True)
class VesselMeasurement:
    """The survey's result for one vessel, which corrections never overwrite. Unknown numbers are None.

    Attributes:
        box: (x, y, length, beam, angle_rad) on the survey plane. A box of size 0 is a position only.
        track_ids: Every track of the vessel or of a part of it.
        observations: The best observations, in descending order of quality. A moving vessel's box is from the first.
        hull_number_reading: The hull number in the images, if it was read with confidence.
        suggested_hull_number: The most likely reading otherwise, for a reviewer to check. It is never an identity.
    """

    id: int
    class_name: str
    length_m: float | None = None
    beam_m: float | None = None
    length_low_m: float | None = None
    length_high_m: float | None = None
    beam_low_m: float | None = None
    beam_high_m: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    first_seen_s: float | None = None
    last_seen_s: float | None = None
    observation_count: int | None = None
    length_px: float | None = None
    beam_px: float | None = None
    height_m: float | None = None
    focal_px: float | None = None
    pitch_deg: float | None = None
    speed_m_s: float | None = None
    course_deg: int | None = None
    confidence: float | None = None
    tracks: str = ""
    no_size_reason: str = ""
    scale_flags: str = ""
    suspected_duplicate_of: int | None = None
    box: Box | None = None
    track_ids: list[int] = field(default_factory=list)
    photo_paths: list[str] = field(default_factory=list)  # absolute, of the photos that were aimed at the vessel
    observations: list[VesselObservation] = field(default_factory=list)
    hull_number_reading: str = ""
    suggested_hull_number: str = ""


@dataclass(frozen=True, kw_only=True)
class VesselRecord(VesselMeasurement):
    """A measurement with its corrections applied, and the values that follow from both. See `derive_records`.

    Attributes:
        box: The measurement's box, at the corrected position, size and angle.
        outline: Points on the survey plane: four corners at the record's size, one position, or none.
        corrected: The columns that differ from the measurement, separated by spaces, or `added`.
        attributes: The reviewer's additional columns, such as a hull number, by heading.
        is_confirmed: Whether a reviewer confirmed or added the vessel.
    """

    length_class: str = ""
    near_class_limit: str = ""
    zone_name: str = ""
    survey_status: str = ""
    corrected: str = ""
    measured_length_m: float | None = None
    measured_beam_m: float | None = None
    outline: list[Point] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    is_confirmed: bool = False
    is_rejected: bool = False


@dataclass(frozen=True, kw_only=True)
class Keyframe:
    """A frame of the mosaic, with its pose. `source`, `frame_index` and `time_s` are as in `VesselObservation`.

    Attributes:
        size: The width and height, in full-resolution pixels.
        homography: The matrix (3, 3) from pixels to the survey plane. The third coordinate is positive in `footprint`.
        footprint: The convex polygon that the frame covers on the survey plane, without its distant part.
    """

    source: str
    frame_index: int
    time_s: float
    size: tuple[int, int]
    homography: list[tuple[float, float, float]]
    footprint: list[Point]


@dataclass(frozen=True, kw_only=True)
class RecordingMetadata:
    """A source file. Times are in ISO 8601; `start_time` is the aircraft's local time, without an offset."""

    name: str
    start_time: str | None = None
    start_time_utc: str | None = None
    aircraft: str | None = None
    start_s: float | None = None  # on the timeline of `VesselObservation.time_s`
    path: str | None = None  # absolute, at the time of the survey


@dataclass(frozen=True, kw_only=True)
class Zone:
    """A harbor, berth or land area. `wkt` is a polygon or a multipolygon in WGS 84 longitude and latitude."""

    name: str
    wkt: str
    is_land: bool = False


@dataclass(frozen=True, kw_only=True)
class SurveyMetadata:
    """The contents of `survey.json`. Points on the survey plane are (east, south), in meters if `metric`."""

    sources: list[str]  # source names
    videos: list[str]  # source paths, for regenerating the annotated video
    model: str
    class_names: list[str]
    metric: bool
    origin: Point | None  # the latitude and longitude of (0, 0)
    seconds: float  # the duration that was processed
    path: list[Point]  # the camera trajectory
    notes: list[str]  # the assumptions made
    problems: list[str]  # the reasons that the survey is partial
    vessels: list[VesselMeasurement]
    recordings: list[RecordingMetadata] = field(default_factory=list)
    searched_frame_count: int | None = None
    searched_frame_times_s: list[float] = field(default_factory=list)  # of the stored sample of those frames
    video_fingerprints: list[str] = field(default_factory=list)  # of `videos`; empty in a version 1 survey
    job_digest: str | None = None  # of the sources and options; None if the command cannot be repeated
    is_interrupted: bool = False  # whether a signal or a write error stopped the processing
    has_annotated_video: bool = False  # whether it is one of the outputs, even if it is not written yet
    keyframes: list[Keyframe] = field(default_factory=list)
    coverage_wkt: str | None = None  # an orthomosaic's valid pixels on the survey plane; overrides the footprints
    zones: list[Zone] = field(default_factory=list)
    length_limits_m: tuple[float, ...] = CLASS_LIMITS_M  # between the length classes, ascending
    software_version: str | None = None  # of the shipdet that measured the vessels
    model_digest: str | None = None  # of the model's file
