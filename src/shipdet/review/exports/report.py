"""The printable report, for a reader who does not use the software."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.errors import InputError, wrap_read_errors
from shipdet.io.images import encode_jpeg, resize_long_side
from shipdet.register.corrections import CorrectionAction, list_applied_corrections
from shipdet.register.coverage import compute_coverage
from shipdet.register.records import VesselRecord
from shipdet.register.statuses import Status
from shipdet.register.storage import THUMBNAIL_DIRECTORY_NAME
from shipdet.review.edits import NOTES_HEADING, get_attribute, get_hull_number
from shipdet.review.evidence import list_views, render_view
from shipdet.review.mosaic import TILE_SIZE_PX, Mosaic
from shipdet.review.session import SPREADSHEET_REVIEWER_SUFFIX, Snapshot
from shipdet.review.translations import (
    describe_correction,
    label_finding,
    load_messages,
    translate_finding,
    translate_length_classes,
)
from shipdet.review.workspace import OpenSurvey
from shipdet.visualization.html import write_html_page

# Findings with these statuses get an image; the others appear only in the register's table.
ILLUSTRATED_STATUSES = (Status.OVERSIZE, Status.UNLICENSED, Status.NO_AIS, Status.UNDERSIZE)
IMAGE_WIDTH_PX = 480
MAP_SIDE_PX = 3 * TILE_SIZE_PX


def write_printable_report(path: Path, survey: OpenSurvey, snapshot: Snapshot, language: str, harbor: str) -> None:
    """Write the self-contained report of `snapshot` in `language`."""
    messages = load_messages(language)
    metadata = survey.mosaic.metadata
    records = snapshot.listed_records
    findings = survey.derive_findings(snapshot)
    illustrated = [
        (finding, snapshot.records[finding.vessel_id])
        for status in ILLUSTRATED_STATUSES
        for finding in findings
        if finding.status is status and finding.vessel_id
    ]
    corrections = list_applied_corrections(snapshot.log)
    reviewers = [entry.reviewer.removesuffix(SPREADSHEET_REVIEWER_SUFFIX) for entry in corrections]
    start_time = next(filter(None, (recording.start_time for recording in metadata.recordings)), "")
    write_html_page(
        path,
        Path(__file__).with_suffix(".html.j2"),
        messages=messages,
        text=messages["report"],
        harbor=harbor,
        metadata=metadata,
        model_name=Path(metadata.model).name,
        start_time=start_time[:16].replace("T", " "),
        issue_time=datetime.now().strftime("%Y-%m-%d %H:%M"),
        aircraft=sorted({recording.aircraft for recording in metadata.recordings if recording.aircraft}),
        area_ha=compute_coverage(metadata).area / 10_000 if metadata.metric and metadata.keyframes else 0,
        references=list(survey.read_references().sources.values()),
        records=records,
        rejected_count=sum(record.is_rejected for record in snapshot.records.values()),
        class_counts=Counter(record.class_name for record in records).most_common(),
        length_class_counts=Counter(
            record.length_class for record in sorted(records, key=lambda record: record.length_m or np.inf)
        ).items(),
        length_class_names=translate_length_classes(metadata.length_limits_m, messages),
        status_counts=Counter(label_finding(finding, messages) for finding in findings).most_common(),
        statuses={finding.vessel_id: label_finding(finding, messages) for finding in findings},
        findings=[
            (finding, record, translate_finding(finding, messages), _render_image(survey, record))
            for finding, record in illustrated
        ],
        missing_findings=[finding for finding in findings if finding.status is Status.MISSING],
        get_hull_number=get_hull_number,
        get_notes=lambda record: get_attribute(record, NOTES_HEADING),
        map=_render_map(survey.mosaic, records),
        marked_ids={record.id for _, record in illustrated},
        corrections=[
            (entry, entry.time.astimezone().strftime("%Y-%m-%d %H:%M"), describe_correction(entry, messages))
            for entry in corrections
            if entry.action is not CorrectionAction.CONFIRM
        ],
        reviewers=list(dict.fromkeys(reviewers)),
        source_digests={source: _compute_source_digest(survey.mosaic, source) for source in metadata.sources},
    )


def _compute_source_digest(mosaic: Mosaic, source: str) -> str | None:
    """Return the SHA-256 of the file `source`, or None if it is unavailable."""
    try:
        path = mosaic.frames.find_path(source)
        with wrap_read_errors(path), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except InputError:
        return None


def _render_image(survey: OpenSurvey, record: VesselRecord) -> bytes:
    """Return a JPEG of the first view of `record` that can be read, or else its thumbnail, or no bytes."""
    for view in list_views(record, survey.mosaic):
        with suppress(InputError):
            return encode_jpeg(resize_long_side(render_view(view, survey.mosaic, is_outlined=True), IMAGE_WIDTH_PX))
    path = (survey.directory / THUMBNAIL_DIRECTORY_NAME / f"{record.id}.jpg").resolve()
    return path.read_bytes() if path.is_relative_to(survey.directory) and path.is_file() else b""


def _render_map(mosaic: Mosaic, records: Sequence[VesselRecord]) -> dict[str, Any] | None:
    """Return the JPEG, the size and the scale bar of a map of `records`, and their outlines in its pixels."""
    points = np.array([point for record in records for point in record.outline])
    if (bounds := mosaic.compute_bounds() if len(points) < 2 else points) is None:
        return None
    margin = 0.04 * np.ptp(bounds, axis=0).max() + 1
    top_left = bounds.min(axis=0) - margin
    extent = np.ptp(bounds, axis=0) + 2 * margin
    pixel_size = extent.max() / MAP_SIDE_PX
    width, height = np.ceil(extent / pixel_size).clip(max=MAP_SIDE_PX).astype(int).tolist()
    tile_rows = [
        [
            mosaic.render_tile(top_left + np.array([x, y]) * pixel_size, pixel_size)
            for x in range(0, width, TILE_SIZE_PX)
        ]
        for y in range(0, height, TILE_SIZE_PX)
    ]
    image = np.vstack(list(map(np.hstack, tile_rows)))[:height, :width]
    scale_bar_m = 10 ** np.floor(np.log10(extent[0] / 3))
    return {
        "jpeg": encode_jpeg(np.where(image[..., 3:], image[..., :3], np.uint8(235))),
        "size": (width, height),
        "scale_bar": (scale_bar_m, scale_bar_m / pixel_size),
        "outlines": {
            record.id: ((record.outline - top_left) / pixel_size).round(1).tolist()
            for record in records
            if record.outline
        },
    }
