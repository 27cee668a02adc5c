"""The options of a survey, and the reasons for which it stops."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from pathlib import Path

from shipdet import pretrained
from shipdet.errors import InputError
from shipdet.register.records import CLASS_LIMITS_M, Zone
from shipdet.survey.components import SurveyComponent

MIN_HEIGHT_M = 3.0  # below this height, the drone is assumed to be on the quay
DEFAULT_RANGE = (1e-4, 1e6)
OPTION_RANGES: dict[str, tuple[float, float]] = {
    "altitude": (MIN_HEIGHT_M, 10_000),
    "pitch": (-90, 30),
    "takeoff_height": (-100, 2000),
    "deck_height": (0, 100),
    "wave_factor": (0.5, 2),
}


@dataclass(frozen=True, kw_only=True)
class ScaleOptions:
    """User-supplied scale options. Each field is the command-line flag of that name, in meters, pixels or degrees."""

    altitude: float | None = None
    camera: str | None = None
    focal_px: float | None = None
    gsd: float | None = None
    known_length: float | None = None
    known_pixels: float | None = None
    known_vessel: int | None = None
    pitch: float | None = None
    takeoff_height: float | None = None
    deck_height: float | None = None
    wave_factor: float = 1.0
    class_factors: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            low, high = OPTION_RANGES.get(option.name, DEFAULT_RANGE)
            if isinstance(value, int | float) and not low <= value <= high:
                flag = "--" + option.name.replace("_", "-")
                raise InputError(f"{flag} is {value:g}, and must be from {low:g} to {high:g}")
        for name, factor in self.class_factors.items():
            if not 0.5 <= factor <= 2:
                raise InputError(f"--class-factor is {factor:g} for '{name}', and must be from 0.5 to 2")
        reference_count = sum(value is not None for value in (self.known_pixels, self.known_vessel))
        if reference_count != (0 if self.known_length is None else 1):
            raise InputError("--known-length requires exactly one of --known-pixels and --known-vessel, and vice versa")
        if self.camera and self.focal_px:
            raise InputError("--camera and --focal-px each set the lens.", hint="Give one.")
        if sum(value is not None for value in (self.altitude, self.gsd, self.known_pixels)) > 1:
            raise InputError("--altitude, --gsd and --known-pixels each set the scale.", hint="Give one.")

    @property
    def meters_per_pixel(self) -> float | None:
        return self.known_length / self.known_pixels if self.known_length and self.known_pixels else self.gsd


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """Survey options. Each field but `scale` is the command-line flag of that name."""

    model: str = pretrained.DEFAULT_MODEL
    boxes: Path | None = None
    scale: ScaleOptions = field(default_factory=ScaleOptions)
    rate: float = 2.0
    motion: str = "flow"
    without: Collection[SurveyComponent] = ()
    seconds: float | None = None
    video: bool = True
    show: bool = False
    zones: Sequence[Zone] = ()
    length_classes: tuple[float, ...] = CLASS_LIMITS_M
    photo_paths: Sequence[Path] = ()  # not a flag: an SD card's photos, to attach to vessels

    def __post_init__(self) -> None:
        if not 1.5 <= self.rate <= 240:
            raise InputError(f"--rate is {self.rate:g}, and must be from 1.5 to 240")
        if self.seconds is not None and not self.seconds > 0:
            raise InputError(f"--seconds is {self.seconds:g}, and must be above 0")


class StopReason(Enum):
    """Why the frame loop ended."""

    END_OF_INPUT = auto()
    TIME_LIMIT = auto()  # --seconds
    INTERRUPTED = auto()  # SIGINT, or the preview window's quit key
    TERMINATED = auto()  # SIGTERM

    @property
    def exit_status(self) -> int:
        """The shell's convention: 128 plus the signal's number."""
        return {StopReason.INTERRUPTED: 130, StopReason.TERMINATED: 143}.get(self, 0)

    @property
    def is_interruption(self) -> bool:
        return self.exit_status != 0
