"""The survey of an orthomosaic, which has a map scale but no camera, time or tracks."""

from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from shipdet.errors import InputError, wrap_write_errors
from shipdet.geometry.boxes import Array, Detections, fit_boxes_to_corners, to_corners
from shipdet.geometry.geodesy import Origin
from shipdet.inference.detector import Detector
from shipdet.io.geotiff import open_geotiff
from shipdet.register import storage
from shipdet.register.columns import round_fields
from shipdet.register.records import (
    DIMENSIONS,
    Keyframe,
    RecordingMetadata,
    SurveyMetadata,
    VesselMeasurement,
    VesselObservation,
)
from shipdet.register.storage import Register
from shipdet.survey.components import NoSizeReason
from shipdet.survey.measurement.box_errors import predict_box_stds
from shipdet.survey.measurement.dimensions import SizeMeasurement
from shipdet.survey.measurement.observations import encode_thumbnail
from shipdet.survey.measurement.orthomosaic_detection import detect_vessels, render_patch
from shipdet.survey.options import ScaleOptions, StopReason, SurveyOptions
from shipdet.survey.outputs.derived_files import write_derived_files
from shipdet.survey.pipeline.runner import OUTPUT_NAMES, SurveyResult
from shipdet.survey.sources.detections import DetectionSource, FileDetectionSource, ModelDetectionSource
from shipdet.survey.sources.orthomosaic import Orthomosaic
from shipdet.utils.files import check_paths_absent, write_atomically

# Assumed: the map's scale error, and the magnification of a deck that was rectified onto the water.
SCALE_STD = 0.015
EDGE_STD_PX = 0.5  # of each of a hull's two opposite edges, in raster pixels
END_OFFSETS = np.array([(end, side) for end in (-0.5, 0.5) for side in (-0.4, 0, 0.4)])  # in lengths and beams
END_MARGIN_FRACTION = 0.03  # of the length: a hull that ends this near to nodata may continue into it


def survey_orthomosaic(path: Path, output_directory: Path, options: SurveyOptions) -> SurveyResult:
    """Survey the GeoTIFF at `path` and write the results to `output_directory`."""
    _check_no_scale_options(path, options.scale)
    output_paths = [output_directory / name for name in OUTPUT_NAMES]
    check_paths_absent(*output_paths)
    with open_geotiff(path) as raster:
        mosaic = Orthomosaic(raster)
        with wrap_write_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)
        with storage.lock_survey_directory(output_directory), wrap_write_errors(output_directory):
            check_paths_absent(*output_paths)  # another command may have finished since the first check
            register = Register(_measure_vessels(mosaic, options))
            with write_atomically(output_directory / storage.THUMBNAIL_DIRECTORY_NAME) as thumbnail_directory:
                _write_thumbnails(thumbnail_directory, mosaic, register.metadata)
                storage.save_register(output_directory, register)
            write_derived_files(output_directory, register, video=False)
    return SurveyResult(register.records, register.metadata, StopReason.END_OF_INPUT)


def _check_no_scale_options(path: Path, scale: ScaleOptions) -> None:
    defaults = ScaleOptions()
    names = [option.name for option in fields(scale) if getattr(scale, option.name) != getattr(defaults, option.name)]
    if names:
        flags = ", ".join("--" + name.replace("_", "-").removesuffix("s") for name in names)
        raise InputError(f"{path} is an orthomosaic, whose map coordinates set the scale.", hint=f"Remove {flags}.")


def _measure_vessels(mosaic: Orthomosaic, options: SurveyOptions) -> SurveyMetadata:
    path = mosaic.raster.path
    notes = [
        f"The orthomosaic is in {mosaic.raster.crs_name}. Its pixels are {mosaic.gsd_m:.3g} m on the ground, "
        f"and it covers {mosaic.coverage.area / 10_000:.1f} ha.",
        f"Intervals assume that its scale at deck height has a standard deviation of {SCALE_STD:.1%}. "
        "A vessel that moved during the flight may be distorted, repeated or absent.",
    ]
    source: DetectionSource
    if options.boxes:
        source = FileDetectionSource(options.boxes)
        if source.rows_by_frame.keys() != {0}:
            raise InputError(f"{options.boxes}: frame must be 0 in each row, as an orthomosaic is one image")
        table = np.array(source.rows_by_frame[0])
        boxes = fit_boxes_to_corners(mosaic.to_plane(table[:, :8].reshape(-1, 4, 2)))
        detections = Detections(boxes, table[:, 8].astype(int), table[:, 9])
    else:
        source = ModelDetectionSource(options.model)
        detections, gsd_m, window_count = detect_vessels(mosaic, Detector(options.model))
        notes.append(f"Windows searched: {window_count}, the finest at {gsd_m:.2g} m for each pixel.")
    detections = detections[np.lexsort(detections.boxes[:, :2].T)]  # ids ascend from north to south
    rows = zip(detections.boxes, detections.classes, detections.scores, strict=True)
    vessels = []
    for vessel_id, (box, class_index, score) in enumerate(rows, 1):
        values = {"id": vessel_id, "class_name": source.class_names[class_index], "confidence": score}
        values |= _measure_box(mosaic, box, predict_box_stds(source, score, box[2]))
        vessels.append(VesselMeasurement(**round_fields(values)))
    return SurveyMetadata(
        sources=[path.name],
        videos=[],
        model=source.name,
        class_names=source.class_names,
        metric=True,
        origin=(mosaic.origin.latitude, mosaic.origin.longitude),
        seconds=0,
        path=[],
        notes=notes,
        problems=[],
        vessels=vessels,
        recordings=[RecordingMetadata(name=path.name, path=str(path.resolve()))],
        keyframes=[_create_keyframe(mosaic)],
        coverage_wkt=shapely.to_wkt(mosaic.coverage, rounding_precision=3),
        zones=list(options.zones),
        length_limits_m=options.length_classes,
        software_version=version("shipdet"),
    )


def _measure_box(mosaic: Orthomosaic, box: Array, size_stds: tuple[float, float]) -> dict[str, Any]:
    """Return the fields of the `VesselMeasurement` of `box` (5,) on the survey plane."""
    corners = to_corners(box[None])
    pixels = mosaic.to_pixels(corners)
    latitude, longitude = mosaic.origin.to_geodetic(box[:2])
    length_px, beam_px = fit_boxes_to_corners(pixels)[0, 2:4]
    observation = VesselObservation(
        source=mosaic.raster.path.name,
        frame_index=0,
        time_s=0,
        corners=[(x, y) for x, y in pixels[0].round(1).tolist()],
    )
    values = {"latitude": latitude, "longitude": longitude, "length_px": length_px, "beam_px": beam_px}
    values["observations"] = [observation]
    if _is_truncated(mosaic, box):
        position_box = (*box[:2].round(4).tolist(), 0, 0, 0)
        return values | {"box": position_box, "observation_count": 0, "no_size_reason": str(NoSizeReason.TRUNCATED)}
    # The survey plane's scale is exact only at its origin, so each vessel is measured on a plane of its own.
    size_m = fit_boxes_to_corners(Origin(latitude, longitude).to_local(*mosaic.origin.to_geodetic(corners)))[0, 2:4]
    variance = np.square(size_stds) + SCALE_STD**2 + 2 * (EDGE_STD_PX * mosaic.gsd_m / size_m) ** 2
    measurement = SizeMeasurement(size_m, np.sqrt(variance))
    for index, dimension in enumerate(DIMENSIONS):
        values[f"{dimension}_m"] = measurement.size[index]
        values[f"{dimension}_low_m"] = measurement.low[index]
        values[f"{dimension}_high_m"] = measurement.high[index]
    return values | {"box": tuple(box.round(4).tolist()), "observation_count": 1}


def _is_truncated(mosaic: Orthomosaic, box: Array) -> bool:
    """Return whether an end of `box` (5,) touches nodata or the raster's edge."""
    margin_m = END_MARGIN_FRACTION * box[2] + mosaic.coverage_resolution_m
    cos, sin = np.cos(box[4]), np.sin(box[4])
    points = box[:2] + END_OFFSETS * (box[2] + 2 * margin_m, box[3]) @ np.array([(cos, sin), (-sin, cos)])
    return not shapely.contains_xy(mosaic.coverage, points).all()


def _create_keyframe(mosaic: Orthomosaic) -> Keyframe:
    width, height = mosaic.raster.size
    footprint = mosaic.to_plane(np.array([(0, 0), (width, 0), (width, height), (0, height)]))
    return Keyframe(
        source=mosaic.raster.path.name,
        frame_index=0,
        time_s=0,
        size=(width, height),
        homography=[*((a, b, c) for a, b, c in mosaic.pixel_to_plane.tolist()), (0, 0, 1)],
        footprint=[(x, y) for x, y in footprint.round(2).tolist()],
    )


def _write_thumbnails(directory: Path, mosaic: Orthomosaic, metadata: SurveyMetadata) -> None:
    directory.mkdir()
    for vessel in metadata.vessels:
        boxes = fit_boxes_to_corners(mosaic.to_plane(np.array([vessel.observations[0].corners])))
        patch = render_patch(mosaic, boxes[0])
        jpeg = encode_thumbnail(patch.image, to_corners(patch.to_image_boxes(boxes))[0])
        (directory / f"{vessel.id}.jpg").write_bytes(jpeg)
