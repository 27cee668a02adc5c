"""The subcommands for drone flights: survey, report, compare, calibrate and telemetry."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from shipdet import pretrained
from shipdet.errors import InputError, wrap_write_errors
from shipdet.register.records import Zone
from shipdet.register.strategies import MatchingStrategy
from shipdet.survey.components import MotionMethod, SurveyComponent
from shipdet.utils.files import check_paths_absent, format_timestamp

app = typer.Typer()


def _make_scale_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Scale")


def _make_tracking_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Tracking")


def _make_sweep_option(*names: str, text: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="For a sweep")


SourcesArgument = Annotated[
    list[str], typer.Argument(help="A flight's videos, a directory, rtsp://ADDRESS or camera:N.")
]
ModelOption = Annotated[str, typer.Option(help="overhead, or an oriented model from `shipdet export`.")]
BoxesOption = Annotated[Path | None, _make_tracking_option("A CSV of frame and corners x1 to y4, in place of a model.")]
AltitudeOption = Annotated[float | None, _make_scale_option("Meters above take-off, in place of telemetry.")]
CameraOption = Annotated[
    str | None, _make_scale_option("A file from `shipdet calibrate`, or mavic3t-video, -photo or -thermal.")
]
FocalPxOption = Annotated[
    float | None, _make_scale_option("The focal length in the video's pixels, in place of a profile.")
]
PitchOption = Annotated[float | None, _make_scale_option("The camera's pitch in degrees; -90 is straight down.")]
TakeoffHeightOption = Annotated[float | None, _make_scale_option("Meters from the water up to the take-off point.")]
DeckHeightOption = Annotated[float | None, _make_scale_option("Meters from the water up to the decks.")]


@app.command()
def survey(
    sources: Annotated[
        list[str], typer.Argument(help="Videos, a directory, an SD card, a GeoTIFF, rtsp://ADDRESS or camera:N.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Where results go. By default, a new directory in runs/survey.")
    ] = None,
    model: ModelOption = pretrained.DEFAULT_MODEL,
    video: Annotated[bool, typer.Option(help="Write the annotated video.")] = True,
    show: Annotated[bool, typer.Option("--show", help="Show it in a window as it runs.")] = False,
    seconds: Annotated[float | None, typer.Option(help="Stop after this much of the flight.")] = None,
    zones: Annotated[Path | None, typer.Option(help="A GIS file of harbor, berth or land polygons.")] = None,
    length_classes: Annotated[str, typer.Option(help="The limits between length classes, in meters.")] = "12,24",
    altitude: AltitudeOption = None,
    camera: CameraOption = None,
    focal_px: FocalPxOption = None,
    pitch: PitchOption = None,
    takeoff_height: TakeoffHeightOption = None,
    deck_height: DeckHeightOption = None,
    gsd: Annotated[float | None, _make_scale_option("Meters for each pixel, across the middle of the frame.")] = None,
    known_length: Annotated[float | None, _make_scale_option("The length in meters of something in the image.")] = None,
    known_pixels: Annotated[float | None, _make_scale_option("That length in pixels.")] = None,
    known_vessel: Annotated[int | None, _make_scale_option("Or the id of the vessel that has that length.")] = None,
    wave_factor: Annotated[float, _make_scale_option("Multiplies every length.")] = 1.0,
    class_factor: Annotated[list[str] | None, _make_scale_option("CLASS=FACTOR multiplies that class's sizes.")] = None,
    rate: Annotated[float, _make_tracking_option("Frames that are searched in each second.")] = 2.0,
    motion: Annotated[MotionMethod, _make_tracking_option("How the camera's motion is found.")] = MotionMethod.FLOW,
    without: Annotated[list[SurveyComponent] | None, _make_tracking_option("Disable a component.")] = None,
    boxes: BoxesOption = None,
) -> None:
    """List every vessel of a drone flight once, with its length, beam and position."""
    from shipdet.register.length_classes import parse_length_limits
    from shipdet.survey.options import ScaleOptions, SurveyOptions
    from shipdet.survey.pipeline.dispatch import survey_sources
    from shipdet.utils.logging import console, exit_on_input_error

    out = out or Path("runs/survey") / format_timestamp()
    with exit_on_input_error():
        class_factors = dict(map(_parse_class_factor, class_factor or ()))
        scale = ScaleOptions(
            altitude=altitude,
            camera=camera,
            focal_px=focal_px,
            gsd=gsd,
            known_length=known_length,
            known_pixels=known_pixels,
            known_vessel=known_vessel,
            pitch=pitch,
            takeoff_height=takeoff_height,
            deck_height=deck_height,
            wave_factor=wave_factor,
            class_factors=class_factors,
        )
        options = SurveyOptions(
            model=model,
            boxes=boxes,
            scale=scale,
            rate=rate,
            motion=motion,
            without=without or (),
            seconds=seconds,
            video=video,
            show=show,
            zones=_read_zones(zones) if zones else (),
            length_classes=parse_length_limits(length_classes),
        )
        exit_status = 0
        for directory, (records, metadata, stop_reason) in survey_sources(sources, out, options):
            console.print(*metadata.notes, f"Vessels: {len(records)}. Open {directory / 'report.html'}", sep="\n")
            if metadata.problems:
                summary = f"This survey is partial, and ends at {metadata.seconds:.0f} s."
                print(summary, *metadata.problems, sep="\n", file=sys.stderr)
                exit_status = stop_reason.exit_status or 1
    if exit_status:
        raise SystemExit(exit_status)


def _read_zones(path: Path) -> list[Zone]:
    from shipdet.register.zone_files import read_zones  # imports GDAL, which is slow

    return read_zones(path)


def _parse_class_factor(text: str) -> tuple[str, float]:
    """Parse a `CLASS=FACTOR` value of `--class-factor`."""
    name, _, factor = text.rpartition("=")
    try:
        return name, float(factor)
    except ValueError:
        raise InputError(f"--class-factor is '{text}', and must be like tug=1.02") from None


@app.command()
def report(
    directory: Annotated[Path, typer.Argument(help="A survey's directory; or a sweep's, a run's or an experiment's.")],
    video: Annotated[bool, typer.Option(help="Also draw a survey's annotated video again, if there is one.")] = True,
    reviewer: Annotated[
        str | None, typer.Option(help="Who edited a survey's vessels.csv. By default, your login name.")
    ] = None,
    zones: Annotated[Path | None, typer.Option(help="Replace a survey's zones with those in this GIS file.")] = None,
    length_classes: Annotated[str | None, typer.Option(help="Replace a survey's limits, such as 12,24.")] = None,
    out: Annotated[
        Path | None, _make_sweep_option(text="Where the report goes. By default, into the directory itself.")
    ] = None,
    data_root: Annotated[Path | None, _make_sweep_option(text="Where the data is now, if it has moved.")] = None,
    pictures: Annotated[bool, _make_sweep_option(text="Include the figures that show the data set's images.")] = True,
    baseline: Annotated[
        str | None, _make_sweep_option(text="The variant to compare with. By default, the first.")
    ] = None,
    all_runs: Annotated[
        bool, _make_sweep_option("--all-runs", text="Every job in the directory, not the last command's.")
    ] = False,
    predictions: Annotated[
        list[str] | None, _make_sweep_option(text="PATH or NAME=PATH: add a row for another tool's test predictions.")
    ] = None,
    protocol: Annotated[str | None, _make_sweep_option(text="Score by coco, voc07, voc12, dota or probiou.")] = None,
) -> None:
    """Write a sweep's tables and figures, or regenerate a survey's outputs from its corrected vessels.csv."""
    from shipdet.register.storage import METADATA_FILE_NAME, REPORT_FILE_NAME
    from shipdet.utils.logging import console, exit_on_input_error

    with exit_on_input_error():
        if not (directory / METADATA_FILE_NAME).is_file():
            if zones or length_classes:
                raise InputError(f"--zones and --length-classes need a survey, and {directory} has no survey.json")
            lines = _write_sweep_report(
                directory,
                out or directory,
                data_root,
                pictures,
                baseline,
                all_runs,
                predictions or [],
                protocol or "coco",
            )
        elif out or data_root or baseline or all_runs or predictions or protocol or not pictures:
            raise InputError(
                f"{directory} is a survey's directory, and its only options are "
                "--no-video, --reviewer, --zones and --length-classes"
            )
        else:
            from shipdet.register.length_classes import parse_length_limits
            from shipdet.survey.outputs.derived_files import regenerate_outputs

            register = regenerate_outputs(
                directory,
                video,
                reviewer,
                zones=_read_zones(zones) if zones else None,
                length_limits_m=None if length_classes is None else parse_length_limits(length_classes),
            )
            lines = [f"Vessels: {len(register.records)}. Open {directory / REPORT_FILE_NAME}"]
            if register.pending_corrections:
                lines.insert(0, f"Corrections logged: {len(register.pending_corrections)}.")
    console.print(*lines, sep="\n")


def _write_sweep_report(
    directory: Path,
    output_directory: Path,
    data_root: Path | None,
    include_images: bool,
    baseline: str | None,
    all_runs: bool,
    predictions: list[str],
    protocol: str,
) -> list[str]:
    """Write the report of the sweeps in `directory` and return the lines to print."""
    try:
        from shipdet.analysis.report import REPORT_FILENAME, write_report
        from shipdet.analysis.sweep import open_sweeps
    except ModuleNotFoundError as error:
        raise InputError(
            f"{directory} is not a survey's directory: it has no survey.json. "
            f"A sweep's report needs the full install, and {error.name} is missing."
        ) from error
    if data_root and not data_root.expanduser().is_dir():
        raise InputError(f"--data-root is {data_root}, which is not a directory")
    sweeps = open_sweeps(directory, data_root, baseline, all_runs, predictions, protocol)
    messages = write_report(sweeps, output_directory, include_images)
    return [*messages, f"Open {output_directory / REPORT_FILENAME}"]


@app.command()
def compare(
    vessels: Annotated[Path, typer.Argument(help="A survey's vessels.csv.")],
    reference: Annotated[Path, typer.Argument(help="Tape measurements, a license register or an earlier survey.")],
    by: Annotated[
        MatchingStrategy | None, typer.Option(help="By default, the one that the tables' columns imply.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the table as CSV.")] = None,
) -> None:
    """Give each vessel's errors, and flag those that are new, missing or oversize."""
    from shipdet.io.csv_tables import write_table
    from shipdet.register.comparison import ComparisonFlag, ComparisonRow, compare_registers, compute_mean_errors
    from shipdet.utils.logging import console, exit_on_input_error, print_table

    with exit_on_input_error():
        rows, strategy = compare_registers(vessels, reference, by)
        table = [{key: _format_comparison_cell(value) for key, value in row._asdict().items()} for row in rows]
        if out:
            check_paths_absent(out)
            with wrap_write_errors(out):
                write_table(out, ComparisonRow._fields, table)
    if table:
        print_table(table)
    console.print(f"Matched by {strategy}.")
    for dimension, error_percent in compute_mean_errors(rows).items():
        console.print(f"Mean {dimension} error: {error_percent:.2f}%")
    flag_counts = Counter(row.flag for row in rows)
    findings = (ComparisonFlag.NEW, ComparisonFlag.MISSING, ComparisonFlag.OVERSIZE)
    console.print(*(f"{flag.title()}: {flag_counts[flag]}." for flag in findings))
    explanations = {
        ComparisonFlag.UNMEASURED: "See no_size_reason in the survey's vessels.csv.",
        ComparisonFlag.AMBIGUOUS: "Their identity is uncertain, so their sizes were not judged.",
        ComparisonFlag.INCONCLUSIVE: "They seem too long, but their scale_flags make their sizes unreliable.",
        ComparisonFlag.UNIDENTIFIED: f"These rows have no {strategy} to match by.",
    }
    for flag, explanation in explanations.items():
        if flag_counts[flag]:
            console.print(f"{flag.title()}: {flag_counts[flag]}. {explanation}")


def _format_comparison_cell(value: str | float | None) -> str | float:
    return round(value, 2) if isinstance(value, float) else value or ""


@app.command()
def calibrate(
    sources: SourcesArgument,
    length: Annotated[list[float], typer.Option(help="A known vessel's length in meters. Repeat it for several.")],
    out: Annotated[Path, typer.Option(help="The profile, for `shipdet survey --camera`.")] = Path("camera.json"),
    vessel: Annotated[list[int] | None, typer.Option(min=1, help="Its id in a survey; one for each --length.")] = None,
    model: ModelOption = pretrained.DEFAULT_MODEL,
    altitude: AltitudeOption = None,
    camera: CameraOption = None,
    focal_px: FocalPxOption = None,
    pitch: PitchOption = None,
    takeoff_height: TakeoffHeightOption = None,
    deck_height: DeckHeightOption = None,
    boxes: BoxesOption = None,
) -> None:
    """Fit the camera's focal length to a flight over vessels of known length."""
    from shipdet.survey.options import ScaleOptions, SurveyOptions
    from shipdet.survey.pipeline import focal_calibration
    from shipdet.utils.logging import console, exit_on_input_error

    with exit_on_input_error():
        check_paths_absent(out)
        scale = ScaleOptions(
            altitude=altitude,
            camera=camera,
            focal_px=focal_px,
            pitch=pitch,
            takeoff_height=takeoff_height,
            deck_height=deck_height,
        )
        profile = focal_calibration.calibrate_focal_length(
            sources, SurveyOptions(model=model, boxes=boxes, scale=scale), length, vessel or [], out.name
        )
        with wrap_write_errors(out):
            profile.save(out)
    console.print(f"Focal length: {profile.focal:.4f} image widths, good to {profile.margin:.1%}. Profile: {out}")


@app.command()
def telemetry(
    source: Annotated[Path, typer.Argument(help="An .SRT file, a video, a photo or a directory of photos.")],
) -> None:
    """Print a CSV row for each subtitle cue or photo. Values that the file lacks are left empty."""
    from shipdet.io.csv_tables import write_csv_rows
    from shipdet.io.telemetry.series import TELEMETRY_COLUMNS
    from shipdet.survey.sources.frames import read_telemetry
    from shipdet.utils.logging import exit_on_input_error

    with exit_on_input_error():
        telemetry_samples = read_telemetry(source)
    rows = [sample[: len(TELEMETRY_COLUMNS)] for sample in telemetry_samples]
    write_csv_rows(sys.stdout, [TELEMETRY_COLUMNS, *rows], line_ending="\n")
