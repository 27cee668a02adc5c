"""Reading of the files that `shipdet match` takes, into the references of a survey."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import shapely

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.geometry.geodesy import Origin
from shipdet.register.ais_check import import_ais_log
from shipdet.register.alignment import ShiftField, estimate_shift_field
from shipdet.register.change_check import EarlierSurvey, EarlierVessel, check_changes
from shipdet.register.comparison import check_length_ratios
from shipdet.register.coverage import compute_coverage, contains_boxes, is_detection_doubtful, stack_boxes
from shipdet.register.license_check import check_licenses
from shipdet.register.matching import normalize_hull_number
from shipdet.register.references import References, read_references, write_references
from shipdet.register.statuses import Reason
from shipdet.register.storage import METADATA_FILE_NAME, Register, read_register
from shipdet.register.vessel_lists import convert_record, read_license_list
from shipdet.survey.matching.image_comparison import find_unchanged_hulls

logger = logging.getLogger(__name__)

UTC_OFFSET_RANGE_H = (-12, 14)
UNVERIFIED_REASONS = (Reason.ARRIVED, Reason.DEPARTED, Reason.MOVED_BY_SIZE, Reason.DOUBTFUL_DETECTION)
REGISTERED_POSITION_STD_M = 0.8
GPS_POSITION_STD_M = 2.5  # between two flights that have too few vessels in common to be registered


def import_references(
    directory: Path,
    register: Register,
    *,
    licenses: Path | None = None,
    ais: Path | None = None,
    previous: Path | None = None,
    utc_offset_h: float | None = None,
    license_headings: Mapping[str, str] | None = None,
) -> References:
    """Read the given files, store them as references of the survey in `directory`, and return all of its references.

    An argument that is None keeps what is stored. Nothing is stored if a file is invalid. The caller holds the lock.

    Args:
        directory: The survey's directory.
        register: The survey's register.
        licenses: A table of hull numbers and lengths.
        ais: An AIS log.
        previous: An earlier survey's directory, or a file in it.
        utc_offset_h: The offset of the aircraft's clock from UTC.
        license_headings: The `headings` of `read_license_list`.
    """
    references = read_references(directory)
    if utc_offset_h is not None:
        if not UTC_OFFSET_RANGE_H[0] <= utc_offset_h <= UTC_OFFSET_RANGE_H[1]:
            raise InputError(f"The UTC offset is {utc_offset_h:g} hours, and must be from -12 to 14.")
        if references.ais and not ais and utc_offset_h != references.utc_offset_h:
            raise InputError("The stored AIS targets are for another UTC offset.", hint="Give the AIS log again.")
        references = replace(references, utc_offset_h=utc_offset_h)
    if licenses:
        references = replace(references, licenses=read_license_list(licenses, license_headings))
        vessels = list(map(convert_record, register.records))
        results = check_licenses(vessels, references.license_index)
        pairs = [(vessel, entry) for vessel, (_, entry) in zip(vessels, results, strict=True) if entry]
        check_length_ratios(pairs, licenses, is_identity_assumed=False)
    if previous:
        references = replace(references, previous=_import_earlier_survey(previous, directory, register))
    if ais:
        origin = _get_origin(directory, register)
        references = replace(references, ais=import_ais_log(ais, register.metadata, origin, references.utc_offset_h))
    paths = {"licenses": licenses, "ais": ais, "previous": previous}
    sources = {key: path.absolute().name for key, path in paths.items() if path}
    references = replace(references, sources=references.sources | sources)
    if sources:
        write_references(directory, references)
    return references


def _get_origin(directory: Path, register: Register) -> Origin:
    if not register.metadata.origin:
        raise InputError(
            f"The survey in {directory} has no latitudes and longitudes, so it can be matched only against licenses."
        )
    return Origin(*register.metadata.origin)


def _import_earlier_survey(path: Path, directory: Path, register: Register) -> EarlierSurvey:
    earlier_directory = path.parent if path.is_file() else path
    if not (earlier_directory / METADATA_FILE_NAME).is_file():
        raise InputError(f"{path} is not a survey's directory: it has no {METADATA_FILE_NAME}.")
    earlier_register = read_register(earlier_directory)
    origin = _get_origin(directory, register)
    earlier_origin = _get_origin(earlier_directory, earlier_register)

    def convert_points(points: Array) -> Array:
        return origin.to_local(*earlier_origin.to_geodetic(points))

    records = [record for record in earlier_register.records if record.box]
    boxes = stack_boxes(records)
    boxes[:, :2] = convert_points(boxes[:, :2])
    later_boxes = stack_boxes(register.records)
    shift_field = estimate_shift_field(boxes, later_boxes)
    boxes[:, :2] = shift_field.transform_points(boxes[:, :2])
    earlier_coverage = shapely.transform(
        compute_coverage(earlier_register.metadata), lambda points: shift_field.transform_points(convert_points(points))
    )
    are_covered = contains_boxes(compute_coverage(register.metadata), boxes)
    vessels = [
        EarlierVessel(
            id=record.id,
            hull_number=convert_record(record).hull_number,
            box=tuple(box),
            is_doubtful=is_detection_doubtful(record),
            is_covered=is_covered,
        )
        for record, box, is_covered in zip(records, np.round(boxes, 3).tolist(), are_covered.tolist(), strict=True)
    ]
    survey = EarlierSurvey(
        vessels=vessels,
        coverage_wkt=shapely.to_wkt(earlier_coverage, rounding_precision=2),
        position_std_m=REGISTERED_POSITION_STD_M if len(shift_field.anchors) else GPS_POSITION_STD_M,
    )

    keys = [normalize_hull_number(convert_record(record).hull_number) for record in register.records]
    changes, absences = check_changes(register.records, later_boxes, keys, survey)
    rows = [
        row for row, change in enumerate(changes) if change.reason in UNVERIFIED_REASONS and later_boxes[row, 2] > 0
    ]
    absent_ids = {change.earlier.id for change in absences if change.earlier and change.reason in UNVERIFIED_REASONS}
    absent_ids |= {change.earlier.id for change in changes if change.earlier and change.reason is Reason.MOVED_BY_SIZE}
    columns = [column for column, record in enumerate(records) if record.id in absent_ids and boxes[column, 2] > 0]
    restored_boxes = later_boxes[rows]
    inverse_field = ShiftField(shift_field.anchors + shift_field.shifts, -shift_field.shifts)
    restored_boxes[:, :2] = earlier_origin.to_local(
        *origin.to_geodetic(inverse_field.transform_points(restored_boxes[:, :2]))
    )
    later = (directory, register.metadata)
    earlier = (earlier_directory, earlier_register.metadata)
    were_visible = find_unchanged_hulls(later, later_boxes[rows], earlier, restored_boxes)
    are_still_visible = find_unchanged_hulls(earlier, stack_boxes(records)[columns], later, boxes[columns])
    return replace(
        survey,
        previously_visible_ids=[register.records[row].id for row in compress(rows, were_visible)],
        still_visible_ids=[records[column].id for column in compress(columns, are_still_visible)],
    )
