"""The self-contained `report.html`, which needs no network access."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shipdet.register.corrections import CorrectionAction
from shipdet.register.findings import derive_findings, describe_finding
from shipdet.register.length_classes import list_length_classes
from shipdet.register.records import SurveyMetadata, VesselRecord
from shipdet.register.references import read_references
from shipdet.register.statuses import Status
from shipdet.register.storage import (
    REPORT_FILE_NAME,
    SEARCHED_FRAMES_DIRECTORY_NAME,
    THUMBNAIL_DIRECTORY_NAME,
    Register,
)
from shipdet.visualization.boxes import CLASS_PALETTE
from shipdet.visualization.html import write_html_page
from shipdet.visualization.text import Color

MAP_SIZE_PX = np.array([720, 440])
MAP_MARGIN_PX = 24
MAX_BIN_COUNT = 24
LISTED_STATUSES = frozenset(Status) - {Status.COMPLIANT, Status.NOT_COVERED}
YELLOW, GREEN, RED, *OTHER_COLORS = CLASS_PALETTE
KEYWORDS_BY_COLOR = {YELLOW: ("fish", "渔"), GREEN: ("enforce", "执法"), RED: ("tug", "拖")}


def assign_class_colors(class_names: Iterable[str]) -> dict[str, Color]:
    """Return a color for each distinct name. The paper's three classes have its colors."""
    colors = {}
    for index, name in enumerate(dict.fromkeys(class_names)):
        keyword_colors = (
            color
            for color, keywords in KEYWORDS_BY_COLOR.items()
            if any(keyword in name.casefold() for keyword in keywords)
        )
        colors[name] = next(keyword_colors, OTHER_COLORS[index % len(OTHER_COLORS)])
    return colors


def write_report(directory: Path, register: Register) -> None:
    """Write the report of `register` to its survey `directory`."""
    metadata = register.metadata
    records = register.records
    unit = "m" if metadata.metric else "px"
    class_counts = Counter(record.class_name for record in records)
    length_class_counts = Counter(record.length_class for record in records)
    corrections = register.corrections
    rejected_ids = {entry.vessel_id for entry in corrections if entry.action is CorrectionAction.REJECT}
    references = read_references(directory)
    findings = sorted(derive_findings(register, references), key=lambda finding: list(Status).index(finding.status))
    write_html_page(
        directory / REPORT_FILE_NAME,
        Path(__file__).with_suffix(".html.j2"),
        metadata=metadata,
        records=records,
        unit=unit,
        thumbnails={record.id: _read_thumbnail(directory, record) for record in records},
        colors=assign_class_colors([*metadata.class_names, *class_counts]),
        class_counts=class_counts.most_common(),
        length_class_counts={name: length_class_counts[name] for name in list_length_classes(metadata.length_limits_m)},
        unmeasured_count=length_class_counts[""],
        attribute_headings=list(dict.fromkeys(heading for record in records for heading in record.attributes)),
        reference_names=list(references.sources.values()),
        status_counts=Counter(finding.status for finding in findings),
        statuses={finding.vessel_id: finding.status for finding in findings},
        findings=[(finding, describe_finding(finding)) for finding in findings if finding.status in LISTED_STATUSES],
        reviewers=list(dict.fromkeys(entry.reviewer for entry in corrections)),
        rejected_ids=sorted(rejected_ids - {record.id for record in records}),
        searched_frames=[] if records else _read_searched_frames(directory, metadata),
        map=_layout_map(records, metadata),
        bins=_compute_histogram([length for record in records if (length := getattr(record, f"length_{unit}"))]),
    )


def _read_searched_frames(directory: Path, metadata: SurveyMetadata) -> list[tuple[float, bytes]]:
    """Return the time in seconds and the JPEG of each stored frame whose file exists."""
    frames = []
    for index, time_s in enumerate(metadata.searched_frame_times_s):
        if (path := directory / SEARCHED_FRAMES_DIRECTORY_NAME / f"{index}.jpg").is_file():
            frames.append((time_s, path.read_bytes()))
    return frames


def _read_thumbnail(directory: Path, record: VesselRecord) -> bytes:
    path = directory / THUMBNAIL_DIRECTORY_NAME / f"{record.id}.jpg"
    return path.read_bytes() if path.is_file() else b""


def _round_up_step(minimum: float) -> float:
    """Return the smallest value in the series 1, 2, 5, 10, 20, ... that is at least `minimum`."""
    decade = 10 ** math.floor(math.log10(max(minimum, 1)))
    return next(step * decade for step in (1, 2, 5, 10) if step * decade >= minimum)


def _layout_map(records: Sequence[VesselRecord], metadata: SurveyMetadata) -> dict[str, Any]:
    trajectory = np.array(metadata.path).reshape(-1, 2)
    outlines = [np.array(record.outline).reshape(-1, 2) for record in records]
    points = np.vstack([trajectory, *outlines])
    if not len(points):
        points = np.zeros((1, 2))
    low = points.min(axis=0)
    high = points.max(axis=0)
    px_per_unit = ((MAP_SIZE_PX - 2 * MAP_MARGIN_PX) / np.maximum(high - low, 1)).min()

    def to_map_pixels(plane_points: np.ndarray) -> list[list[float]]:
        return ((plane_points - (low + high) / 2) * px_per_unit + MAP_SIZE_PX / 2).round(1).tolist()

    scale_bar = _round_up_step(50 / px_per_unit)
    return {
        "size": MAP_SIZE_PX,
        "trajectory": to_map_pixels(trajectory),
        "outlines": list(map(to_map_pixels, outlines)),
        "scale_bar": (scale_bar, scale_bar * px_per_unit),
    }


def _compute_histogram(lengths: Sequence[float]) -> list[tuple[float, int]]:
    """Return each bin's lower edge and count."""
    bin_width = _round_up_step(max(lengths, default=0) / MAX_BIN_COUNT)
    counts = np.bincount([max(int(length // bin_width), 0) for length in lengths], minlength=1)
    return [(index * bin_width, int(count)) for index, count in enumerate(counts)]
