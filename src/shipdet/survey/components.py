"""The enumerations of a survey. The CLI imports this module at startup, so it has no heavy imports."""

from enum import StrEnum

# Below this angle under the horizon, a box covers a vessel's side and superstructure more than its deck.
MIN_MEASURING_DEPRESSION_DEG = 30.0


class MotionMethod(StrEnum):
    """The camera motion estimation methods of `--motion`."""

    FLOW = "flow"
    ORB = "orb"


class SurveyComponent(StrEnum):
    """The components that `--without` can disable."""

    MOTION = "motion"
    KALMAN = "kalman"
    APPEARANCE = "appearance"
    POSITION_SMOOTHING = "position-smoothing"
    ANGLE_SMOOTHING = "angle-smoothing"
    SIZE_LOCK = "size-lock"
    TIMEOUT = "timeout"
    MONITOR = "monitor"
    REVISITS = "revisits"
    HULL_NUMBERS = "hull-numbers"


class NoSizeReason(StrEnum):
    """The values of the register's `no_size_reason` column."""

    TOO_OBLIQUE = "view too oblique"
    TRUNCATED = "not wholly in view"
    TOO_LOW = "camera too low"
    NO_TELEMETRY = "telemetry missing"
    NO_PITCH = "camera pitch unknown"
    NO_SCALE = "scale unknown"
