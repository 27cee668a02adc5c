"""GeoJSON (RFC 7946) hull outlines for QGIS."""

import json
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.geometry.geodesy import Origin, wrap_degrees
from shipdet.register.columns import format_record
from shipdet.register.matches_table import read_finding_properties
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.storage import GEOJSON_FILE_NAME, Register
from shipdet.utils.files import compute_json_digest, write_text

COORDINATE_DECIMALS = 8

type Feature = dict[str, Any]  # a GeoJSON feature


def write_vessel_geojson(directory: Path, register: Register) -> list[Feature]:
    """Write the GeoJSON file of the survey in `directory`, and return its features."""
    features = _build_vessel_features(directory, register)
    collection = {"type": "FeatureCollection", "features": features}
    write_text(directory / GEOJSON_FILE_NAME, json.dumps(collection, ensure_ascii=False))
    return features


def build_survey_properties(metadata: SurveyMetadata) -> dict[str, str | None]:
    """Return the properties that distinguish surveys in one GIS project. Corrections do not change them."""
    identity = [metadata.sources, metadata.job_digest, metadata.origin, metadata.seconds, len(metadata.vessels)]
    start_time = min(filter(None, (recording.start_time for recording in metadata.recordings)), default=None)
    return {"survey_id": compute_json_digest(identity), "survey_date": start_time and start_time.partition("T")[0]}


def _build_vessel_features(directory: Path, register: Register) -> list[Feature]:
    """Return one feature for each vessel, all with the same properties, including the findings in `directory`."""
    metadata = register.metadata
    origin = Origin(*metadata.origin) if metadata.origin else None
    survey_properties = build_survey_properties(metadata)
    finding_properties = read_finding_properties(directory, register)
    rows = []
    for record in register.records:
        heading_deg = compute_heading_deg(record) if origin else None
        defaults = survey_properties | {"heading_deg": heading_deg, "photos": "; ".join(record.photo_paths)}
        cells = format_record(record)
        extra_cells = defaults | finding_properties.get(record.id, {})
        rows.append(cells | {heading: value for heading, value in extra_cells.items() if heading not in cells})
    empty_row = dict.fromkeys(heading for row in rows for heading in row)
    return [
        {"type": "Feature", "id": record.id, "geometry": build_geometry(record, origin), "properties": empty_row | row}
        for record, row in zip(register.records, rows, strict=True)
    ]


def compute_heading_deg(record: VesselRecord) -> int | None:
    """Return the hull's axis, clockwise from true north: the end nearer to the course, or else the one below 180°."""
    if not record.box or not record.box[2]:
        return None
    axis_deg = round(math.degrees(record.box[4]) + 90) % 180
    is_reversed = record.course_deg is not None and abs(wrap_degrees(record.course_deg - axis_deg)) > 90
    return axis_deg + 180 * is_reversed


def build_geometry(record: VesselRecord, origin: Origin | None) -> dict[str, Any] | None:
    """Return the GeoJSON geometry of `record`. An outline that crosses the antimeridian is cut in two."""
    if origin is None or len(record.outline) < 4:
        is_located = record.latitude is not None and record.longitude is not None
        return {"type": "Point", "coordinates": [record.longitude, record.latitude]} if is_located else None
    latitudes, longitudes = origin.to_geodetic(np.array(record.outline)[[0, 3, 2, 1, 0]])  # closed, counterclockwise
    if np.ptp(longitudes) < 180:
        return {"type": "Polygon", "coordinates": [_round_ring(np.column_stack([longitudes, latitudes]))]}
    ring = np.column_stack([longitudes % 360, latitudes])
    parts = [_clip_ring(ring, side=-1), _clip_ring(ring, side=1) - (360, 0)]
    return {"type": "MultiPolygon", "coordinates": [[_round_ring(part)] for part in parts if len(part) > 3]}


def _round_ring(ring: Array) -> list[list[float]]:
    return ring.round(COORDINATE_DECIMALS).tolist()


def _clip_ring(ring: Array, side: int) -> Array:
    """Return the part of a closed convex `ring` (n, 2) whose longitudes are below (`side` -1) or above (1) 180."""
    points = []
    for start, end in pairwise(ring):
        if side * (start[0] - 180) >= 0:
            points.append(start)
        if (start[0] - 180) * (end[0] - 180) < 0:
            points.append(start + (end - start) * (180 - start[0]) / (end[0] - start[0]))
    return np.array([*points, *points[:1]]).reshape(-1, 2)
