"""Migration of surveys whose only copy of the measurements is an editable `vessels.csv`."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.geometry.geodesy import Origin
from shipdet.register.columns import round_fields
from shipdet.register.corrections import INTERVAL_FIELDS
from shipdet.register.vessel_table import (
    make_renumbering_error,
    parse_editable_fields,
    parse_vessel_id,
    read_vessel_rows,
)

SIZE_TOLERANCE_M = 0.02  # a size and its bounds were each rounded to 0.01 m
POSITION_TOLERANCE_M = 0.05  # coordinates were rounded to 1e-7 degrees


def recover_measurements(table_path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Replace `hulls` in the `fields` of a `survey.json` with `vessels`, recovered from the table at `table_path`.

    Edits are undone where the stored values allow it, so that they are then read from the table as corrections: a
    measured size is the geometric mean of its interval, and a measured position is the center of its box. The class
    of a deleted row, or of one that has been given a class unknown to the model, is lost, and is left empty.
    """
    if "hulls" not in fields:
        return fields
    origin = Origin(*fields["origin"]) if fields["origin"] else None
    vessels = {int(key): {"id": int(key), "class_name": "", "box": box} for key, box in fields["hulls"].items()}
    centers = {vessel_id: vessel["box"][:2] for vessel_id, vessel in vessels.items() if vessel["box"]}
    for row in read_vessel_rows(table_path):
        if (vessel_id := parse_vessel_id(row)) not in vessels:
            continue
        vessel = vessels[vessel_id]
        vessel |= parse_editable_fields(row) | {"no_size_reason": row.get_text("no_size_reason")}
        if vessel["class_name"] not in fields["class_names"]:
            vessel["class_name"] = ""
        _recover_sizes(vessel, is_measured=fields["metric"] and bool(vessel["box"] and vessel["box"][2]))
        if not origin or vessel_id not in centers:
            continue
        if None not in (vessel.get("latitude"), vessel.get("longitude")):
            position = origin.to_local(vessel["latitude"], vessel["longitude"])
            if math.dist(position, centers[vessel_id]) < POSITION_TOLERANCE_M:
                continue
            for other_id, center in centers.items():
                if math.dist(position, center) < POSITION_TOLERANCE_M:
                    raise make_renumbering_error(row, other_id)
        vessel["latitude"], vessel["longitude"] = origin.to_geodetic(np.array(centers[vessel_id]))
    return fields | {"vessels": list(map(round_fields, vessels.values()))}


def _recover_sizes(vessel: dict[str, Any], is_measured: bool) -> None:
    for size_field, (low_field, high_field) in INTERVAL_FIELDS.items():
        if not is_measured:
            vessel |= dict.fromkeys([size_field, low_field, high_field])
        elif vessel.get(low_field) and vessel.get(high_field):
            measured_m = math.sqrt(vessel[low_field] * vessel[high_field])
            if abs(measured_m - (vessel.get(size_field) or 0)) > SIZE_TOLERANCE_M:
                vessel[size_field] = measured_m
