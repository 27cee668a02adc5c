"""Translation of the page's edit requests into entries of the correction log."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, StringConstraints

from shipdet.annotations.samples import normalize_class_name
from shipdet.geometry.boxes import Array, canonicalize_boxes, fit_min_area_box, to_corners
from shipdet.geometry.geodesy import Origin
from shipdet.geometry.iou import compute_iou_matrix
from shipdet.register.columns import HULL_NUMBER_HEADING, round_fields
from shipdet.register.corrections import Correction, CorrectionAction
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.vessel_lists import get_column_name
from shipdet.register.vessel_table import MAX_ORIGIN_DISTANCE_M
from shipdet.utils.serialization import validate_record

NOTES_HEADING = "notes"
SINGLE_LINE = r"^[^\x00-\x1f]*$"
MAX_PART_IOU = 0.5  # above this, merged vessels are two detections of one hull, and not two parts of it
MAX_MERGED_AREA_RATIO = 1.5  # of the box around the parts to the sum of their areas

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=SINGLE_LINE)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=SINGLE_LINE)]
Coordinate = Annotated[FiniteFloat, Field(ge=-MAX_ORIGIN_DISTANCE_M, le=MAX_ORIGIN_DISTANCE_M)]
Extent = Annotated[Coordinate, Field(gt=0)]


class EditRequest(BaseModel, extra="forbid"):
    """One action of a reviewer.

    Attributes:
        revision: The revision of the register that the reviewer saw.
        ids: The vessels that it applies to. A merge keeps the first.
        box: (x, y, length, beam, angle_rad) on the survey plane.
        split_axis: The dimension that a split halves.
    """

    action: Literal["confirm", "reject", "restore", "update", "add", "merge", "split", "undo", "redo"]
    revision: str
    reviewer: Name
    ids: list[int] = []
    class_name: Name | None = None
    hull_number: Text | None = None
    notes: Text | None = None
    length_m: FiniteFloat | None = None
    beam_m: FiniteFloat | None = None
    box: tuple[Coordinate, Coordinate, Extent, Extent, FiniteFloat] | None = None
    split_axis: Literal["length", "beam"] = "length"


def get_attribute_heading(record: VesselRecord, heading: str) -> str:
    """Return `heading` as it is spelled in the attributes of `record`, such as `Hull Number`."""
    return next((key for key in record.attributes if get_column_name(key) == heading), heading)


def get_attribute(record: VesselRecord, heading: str) -> str:
    """Return the text of `record` in the column `heading`, in any spelling."""
    return record.attributes.get(get_attribute_heading(record, heading), "")


def get_hull_number(record: VesselRecord) -> str:
    """Return the hull number that a reviewer entered, or else the one that was read with confidence."""
    return get_attribute(record, HULL_NUMBER_HEADING) or record.hull_number_reading


def build_corrections(
    request: EditRequest, records: Mapping[int, VesselRecord], metadata: SurveyMetadata, unused_id: int
) -> list[Correction]:
    """Return the log entries for any `request` but an undo or a redo. `unused_id` is given to a new vessel.

    Raises:
        ValueError: The request does not apply to these vessels, or a value is out of range.
    """
    if unknown_ids := set(request.ids) - records.keys():
        raise ValueError(f"there is no vessel {min(unknown_ids)}")
    selected = [records[vessel_id] for vessel_id in dict.fromkeys(request.ids)]
    create = partial(_create_correction, request.reviewer)
    if request.action == "restore":
        return [create(CorrectionAction.RESTORE, record.id) for record in selected if record.is_rejected]
    selected = [record for record in selected if not record.is_rejected]
    class_name = request.class_name and _find_class_spelling(request.class_name, records, metadata)
    match request.action:
        case "confirm":
            return [create(CorrectionAction.CONFIRM, record.id) for record in selected if not record.is_confirmed]
        case "reject":
            return [create(CorrectionAction.REJECT, record.id) for record in selected]
        case "add":
            if request.box is None:
                raise ValueError("a new vessel needs a box")
            entry = _describe_box(np.array(request.box), None, metadata)
            entry["values"]["class_name"] = class_name or next(iter(metadata.class_names), "ship")
            return [create(CorrectionAction.ADD, unused_id, **entry)]
        case "merge":
            return _merge_vessels(request.reviewer, selected, metadata)
        case "split":
            if len(selected) != 1 or len(selected[0].outline) < 4:
                raise ValueError("a split needs one vessel that has an outline")
            record = selected[0]
            first, second = _split_box(np.array(record.box), request.split_axis)
            entry = _describe_box(second, None, metadata)
            entry["values"]["class_name"] = record.class_name
            return [
                create(CorrectionAction.EDIT, record.id, **_describe_box(first, record, metadata)),
                create(CorrectionAction.ADD, unused_id, **entry),
            ]
    updates = (_update_vessel(request, class_name, record, metadata) for record in selected)
    return [update for update in updates if update.values or update.attributes or update.box]


def _create_correction(reviewer: str, action: CorrectionAction, vessel_id: int, **fields: Any) -> Correction:
    return validate_record(Correction, {"action": action, "vessel_id": vessel_id, "reviewer": reviewer, **fields})


def _find_class_spelling(name: str, records: Mapping[int, VesselRecord], metadata: SurveyMetadata) -> str:
    known_names = dict.fromkeys([*metadata.class_names, *(record.class_name for record in records.values())])
    return next((known for known in known_names if normalize_class_name(known) == normalize_class_name(name)), name)


def _update_vessel(
    request: EditRequest, class_name: str | None, record: VesselRecord, metadata: SurveyMetadata
) -> Correction:
    entry = _describe_box(np.array(request.box), record, metadata) if request.box else {"values": {}}
    values = round_fields({"class_name": class_name, "length_m": request.length_m, "beam_m": request.beam_m})
    entry["values"] |= {name: value for name, value in values.items() if value not in (None, getattr(record, name))}
    entry["attributes"] = {
        get_attribute_heading(record, heading): text
        for heading, text, current_text in (
            (HULL_NUMBER_HEADING, request.hull_number, get_hull_number(record)),
            (NOTES_HEADING, request.notes, get_attribute(record, NOTES_HEADING)),
        )
        if text not in (None, current_text)
    }
    return _create_correction(request.reviewer, CorrectionAction.EDIT, record.id, **entry)


def _describe_box(box: Array, record: VesselRecord | None, metadata: SurveyMetadata) -> dict[str, Any]:
    """Return the `box` and the `values` of a correction that gives `record` the `box` (5,).

    A size that does not change is omitted, so that it keeps its interval.
    """
    box = canonicalize_boxes(box[None])[0].round(4)
    values = {"length_m": box[2], "beam_m": box[3]} if metadata.metric else {}
    if metadata.origin:
        values["latitude"], values["longitude"] = Origin(*metadata.origin).to_geodetic(box[:2])
    changes = {name: value for name, value in round_fields(values).items() if value != getattr(record, name, None)}
    return {"box": box.tolist(), "values": changes}


def _split_box(box: Array, axis: str) -> tuple[Array, Array]:
    size_index = 2 if axis == "length" else 3
    angle_rad = box[4] + (math.pi / 2 if axis == "beam" else 0)
    half = box.copy()
    half[size_index] /= 2
    offset = np.array([math.cos(angle_rad), math.sin(angle_rad), 0, 0, 0]) * half[size_index] / 2
    return half - offset, half + offset


def _merge_vessels(reviewer: str, records: Sequence[VesselRecord], metadata: SurveyMetadata) -> list[Correction]:
    """Keep the first of `records`. It takes the box around all of them if they are adjacent parts of one hull."""
    if len(records) < 2:
        raise ValueError("a merge needs two or more vessels")
    primary, *others = records
    attributes = {key: text for record in others for key, text in record.attributes.items()}
    entry: dict[str, Any] = {
        "attributes": {key: text for key, text in attributes.items() if key not in primary.attributes}
    }
    if all(len(record.outline) == 4 for record in records):
        boxes = np.array([record.box for record in records])
        merged_box = fit_min_area_box(to_corners(boxes).reshape(-1, 2))
        is_compact = merged_box[2:4].prod() <= MAX_MERGED_AREA_RATIO * boxes[:, 2:4].prod(axis=1).sum()
        is_repeated = compute_iou_matrix(boxes[:1], boxes[1:]).min() > MAX_PART_IOU
        is_repeated |= any(record.suspected_duplicate_of in [other.id for other in records] for record in records)
        if is_compact and not is_repeated:
            entry |= _describe_box(merged_box, primary, metadata)
    duplicate_values = {"suspected_duplicate_of": primary.id}
    return [
        _create_correction(reviewer, CorrectionAction.EDIT, primary.id, **entry),
        *(_create_correction(reviewer, CorrectionAction.REJECT, other.id, values=duplicate_values) for other in others),
    ]
