"""Size errors of a flight (YOLO-LFVM, Table 4), and its tracks before and after smoothing (Figure 10)."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from shipdet import pretrained
from shipdet.analysis.exhibits.chart import Chart, add_legend, add_subplots, get_line_style
from shipdet.analysis.exhibits.table import Column, Table
from shipdet.analysis.track_jitter import TRACK_QUANTITY_LABELS, compute_rms_jitter, detrend_track, match_track_pairs
from shipdet.config import PACKAGE_DIRECTORY
from shipdet.data.harbours.flight import FlightPlan, write_flight
from shipdet.errors import InputError, wrap_read_errors
from shipdet.register.comparison import ComparisonFlag, ComparisonRow, compare_registers, compute_mean_errors
from shipdet.register.records import DIMENSIONS
from shipdet.register.storage import TRACKS_FILE_NAME, VESSELS_FILE_NAME
from shipdet.survey.components import SurveyComponent
from shipdet.survey.options import ScaleOptions, SurveyOptions
from shipdet.survey.pipeline.runner import survey_flight
from shipdet.utils.files import compute_file_digest, compute_json_digest, compute_source_digest, write_atomically

SMOOTHING_COMPONENTS = (
    SurveyComponent.KALMAN,
    SurveyComponent.POSITION_SMOOTHING,
    SurveyComponent.ANGLE_SMOOTHING,
    SurveyComponent.SIZE_LOCK,
)
STAGES = ("before", "after")


class SurveyEvaluation:
    """Two surveys of one video: one with all components, and one without the tracker components in `without`.

    `reference_path` is the file of reference vessel sizes, as for `shipdet compare`. The surveys are written to
    `output_directory`, and reused if they exist. The other arguments are flags of `shipdet survey`, such as
    `takeoff_height=2.5`.
    """

    def __init__(
        self,
        video: str | Path,
        reference_path: str | Path,
        output_directory: str | Path,
        model: str = pretrained.DEFAULT_MODEL,
        boxes: str | Path | None = None,
        without: Sequence[str] = SMOOTHING_COMPONENTS,
        rate: float = 4.0,
        **scale_options: Any,
    ) -> None:
        self.reference_path = Path(reference_path)
        self.without = [SurveyComponent(name) for name in without]
        options = SurveyOptions(
            model=model,
            boxes=Path(boxes) if boxes else None,
            scale=ScaleOptions(**scale_options),
            rate=rate,
            video=False,
        )
        self.after = _run_cached_survey(Path(video), Path(output_directory), options)
        self.before = _run_cached_survey(Path(video), Path(output_directory), replace(options, without=self.without))

    @classmethod
    def from_synthetic_flight(
        cls, output_directory: str | Path, seconds: float = 20, width: int = 1280, **options: Any
    ) -> "SurveyEvaluation":
        """Evaluate a synthetic flight, whose vessel sizes and camera parameters are known."""
        plan = FlightPlan(seconds, width, frame_rate=8)
        if not (flight_directory := Path(output_directory, f"flight-{compute_json_digest(asdict(plan))[:8]}")).exists():
            write_flight(flight_directory, plan)
        camera_options: dict[str, Any] = {
            "focal_px": plan.normalized_focal_length * width,
            "takeoff_height": 0,
            "deck_height": plan.deck_height_m,
        }
        return cls(
            flight_directory / "flight.MP4",
            flight_directory / "truth.csv",
            output_directory,
            **(camera_options | options),
        )

    def _compare_with_reference(self) -> tuple[list[ComparisonRow], list[ComparisonRow]]:
        """Return the rows of vessels that are matched with certainty and measured, and all comparison rows."""
        rows = compare_registers(self.after / VESSELS_FILE_NAME, self.reference_path).rows
        if not (matched_rows := [row for row in rows if row.length_error_percent is not None]):
            raise InputError(f"No vessel of the survey in {self.after} is in {self.reference_path}")
        return matched_rows, rows

    def tabulate_size_errors(self) -> Table:
        """Tabulate the reference size, measured size and percentage error of each matched vessel."""
        matched_rows, rows = self._compare_with_reference()
        records = [row._asdict() for row in matched_rows]
        mean_errors = compute_mean_errors(matched_rows)
        records.append(
            {"id": "mean"} | {f"{dimension}_error_percent": error for dimension, error in mean_errors.items()}
        )
        headings = {"actual_{}_m": "True {} (m)", "{}_m": "Measured (m)", "{}_error_percent": "Error (%)"}
        columns = [Column("id", "Vessel")]
        for dimension in DIMENSIONS:
            columns += [Column(key.format(dimension), text.format(dimension), ".2f") for key, text in headings.items()]
        new_count = sum(row.flag is ComparisonFlag.NEW for row in rows)
        missing_count = sum(row.flag is ComparisonFlag.MISSING for row in rows)
        notes = [
            f"Not paired: {new_count} of the survey's vessels, and {missing_count} of the measured ones.",
            "YOLO-LFVM prints mean errors of 2.67% in length and 3.28% in beam, for ten real vessels.",
        ]
        return Table("errors", "Measured against true sizes", records, columns, notes)

    def plot_size_errors(self) -> Chart:
        """Plot signed errors against size, which distinguishes a scale bias from inaccurate boxes."""
        vessels = pd.read_csv(self.after / VESSELS_FILE_NAME, dtype={"id": str})
        matched_rows = pd.DataFrame(self._compare_with_reference()[0]).merge(vessels, on="id", suffixes=("", "_survey"))

        def draw_chart(figure: Figure) -> None:
            for axes, dimension in zip(add_subplots(figure, 2, 2, 2.3), DIMENSIONS, strict=True):
                reference_m = matched_rows[f"actual_{dimension}_m"].astype(float)
                low, error, high = (
                    100 * (matched_rows[f"{dimension}{suffix}_m"] / reference_m - 1) for suffix in ("_low", "", "_high")
                )
                axes.errorbar(
                    reference_m, error, [error - low, high - error], linestyle="", linewidth=0.6, **get_line_style(0)
                )
                axes.axhline(0, color="grey", linewidth=0.8)
                axes.set(xlabel=f"True {dimension}, m", ylabel="Error, %")

        note = "With the survey's own 95% intervals. An error that all vessels share comes from the scale."
        return Chart("errors", "Errors against size", note, draw_chart)

    def _load_track_pairs(self) -> dict[int, tuple[pd.DataFrame, pd.DataFrame]]:
        return match_track_pairs(self.before / TRACKS_FILE_NAME, self.after / TRACKS_FILE_NAME)

    def _describe_stages(self) -> str:
        return f"Before is without {', '.join(self.without)}. Low-frequency motion is removed."

    def plot_track(self, vessel_id: int | None = None) -> Chart:
        """Plot the track of the vessel `vessel_id`, by default the one with the most frames."""
        tracks = self._load_track_pairs()
        vessel_id = vessel_id or max(tracks, key=lambda key: len(tracks[key][0]))
        if vessel_id not in tracks:
            raise InputError(f"Vessel {vessel_id} is not one of those that both surveys tracked: {list(tracks)}")

        def draw_chart(figure: Figure) -> None:
            for axes, (key, name) in zip(
                add_subplots(figure, len(TRACK_QUANTITY_LABELS), 2, 1.6), TRACK_QUANTITY_LABELS.items(), strict=True
            ):
                for index, track in enumerate(tracks[vessel_id]):
                    # Length and beam have no trend to remove.
                    values = track[key] if key in DIMENSIONS else detrend_track(track)[key]
                    axes.plot(track.time_s, values, color=get_line_style(index)["color"])
                axes.set(xlabel="Seconds", ylabel=name)
            add_legend(figure, STAGES)

        return Chart("tracks", f"Vessel {vessel_id}, before and after smoothing", self._describe_stages(), draw_chart)

    def tabulate_jitter(self) -> Table:
        """Tabulate the RMS box jitter before and after smoothing, as the median over vessels."""
        tracks = self._load_track_pairs()
        records = [
            {"stage": stage, **pd.DataFrame([compute_rms_jitter(pair[index]) for pair in tracks.values()]).median()}
            for index, stage in enumerate(STAGES)
        ]
        columns = [
            Column("stage", "Tracks"),
            *(Column(key, name, ".3f") for key, name in TRACK_QUANTITY_LABELS.items()),
        ]
        note = f"The root mean square of each box's jitter, as a median over {len(tracks)} vessels."
        return Table(
            "steadiness", "Jitter before and after smoothing", records, columns, [note, self._describe_stages()]
        )


def _run_cached_survey(video: Path, parent_directory: Path, options: SurveyOptions) -> Path:
    """Run the survey unless it is cached, and return its directory, named by a digest of code, options and inputs."""
    input_paths = [video, pretrained.resolve_model_path(options.model, ".onnx"), *filter(None, [options.boxes])]
    input_paths += [path for path in video.parent.glob("*.[Ss][Rr][Tt]") if path.stem == video.stem]
    digests = [compute_source_digest(PACKAGE_DIRECTORY), repr(options)]
    for path in input_paths:
        with wrap_read_errors(path):
            digests.append(compute_file_digest(path))
    if not (survey_directory := parent_directory / f"survey-{compute_json_digest(digests)[:8]}").exists():
        with write_atomically(survey_directory) as temporary_directory:
            if problems := survey_flight([str(video)], temporary_directory, options).metadata.problems:
                raise InputError(f"The survey of {video} is partial. {problems[0]}")
    return survey_directory
