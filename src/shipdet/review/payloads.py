"""The JSON documents that the page reads."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from shipdet.register.corrections import Correction, replay_history
from shipdet.register.findings import Finding, describe_finding
from shipdet.register.records import VesselRecord
from shipdet.register.statuses import Reason, Status
from shipdet.register.vessel_table import describe_conflict
from shipdet.review.edits import NOTES_HEADING, get_attribute, get_hull_number
from shipdet.review.evidence import list_views
from shipdet.review.mosaic import TILE_SIZE_PX, Mosaic
from shipdet.review.priorities import build_queue
from shipdet.review.session import Snapshot
from shipdet.review.suggestions import suggest_classes
from shipdet.review.translations import describe_correction, label_finding, load_messages
from shipdet.review.workspace import OpenSurvey

VESSEL_FIELDS = (
    *("id", "class_name", "box", "length_m", "beam_m", "length_low_m", "length_high_m", "beam_low_m", "beam_high_m"),
    *("length_px", "beam_px", "length_class", "latitude", "longitude", "confidence", "speed_m_s", "corrected"),
    *("measured_length_m", "measured_beam_m", "no_size_reason", "suggested_hull_number", "zone_name"),
)


def format_vessel(record: VesselRecord) -> dict[str, Any]:
    """Return the fields of `record` that the page shows. Unknown values are omitted."""
    fields = {name: value for name in VESSEL_FIELDS if (value := getattr(record, name)) not in (None, "")}
    status = "rejected" if record.is_rejected else "confirmed" if record.is_confirmed else "unreviewed"
    texts = {"hull_number": get_hull_number(record), "notes": get_attribute(record, NOTES_HEADING)}
    return {**fields, **texts, "status": status, "photo_count": len(record.photo_paths)}


def format_changes(snapshot: Snapshot, vessel_ids: Iterable[int]) -> dict[str, Any]:
    """Return the vessels `vessel_ids` of `snapshot`, those of them that no longer exist, and the state of the log."""
    history = replay_history(snapshot.log)
    last_transaction = history.applied[-1] if history.applied else []
    vessel_ids = sorted(vessel_ids)
    return {
        "revision": snapshot.revision,
        "vessels": [format_vessel(snapshot.records[key]) for key in vessel_ids if key in snapshot.records],
        "removed_ids": [key for key in vessel_ids if key not in snapshot.records],
        "can_undo": bool(history.applied),
        "can_redo": bool(history.undone),
        "conflicts": [describe_conflict(entry) for entry in last_transaction if entry.conflicting_reviewer],
    }


def format_survey(survey: OpenSurvey) -> dict[str, Any]:
    """Return the whole register of `survey`."""
    snapshot = survey.session.read_snapshot()
    metadata = snapshot.metadata
    return format_changes(snapshot, snapshot.records) | {
        "name": survey.directory.name,
        "date": next(filter(None, (recording.start_time for recording in metadata.recordings)), None),
        "class_names": metadata.class_names,
        "is_metric": metadata.metric,
        "path": metadata.path,
        "notes": metadata.notes,
        "problems": metadata.problems,
        "mosaic": format_mosaic(survey.mosaic),
    }


def format_mosaic(mosaic: Mosaic) -> dict[str, Any]:
    """Return the extent of `mosaic`, and how much of it is ready."""
    is_finished = mosaic.is_finished.is_set()
    bounds = mosaic.compute_bounds()
    return {
        "is_finished": is_finished,
        "bounds": None if bounds is None else bounds.tolist(),
        "resolution": None if bounds is None else mosaic.compute_resolution(),
        "tile_size": TILE_SIZE_PX,
        "extracted_count": len(mosaic.list_keyframes()),
        "keyframe_count": len(mosaic.metadata.keyframes),
        "problem": mosaic.problem,
    }


def _is_notable(finding: Finding) -> bool:
    """Return whether `finding` needs attention. An unknown hull number does not: most vessels start with one."""
    return any(
        reason.status not in (Status.COMPLIANT, Status.NOT_COVERED) and reason is not Reason.NO_HULL_NUMBER
        for reason in finding.reasons
    )


def format_assessment(survey: OpenSurvey) -> dict[str, Any]:
    """Return what depends on all vessels together: the findings, the queue and the class suggestions."""
    snapshot = survey.session.read_snapshot()
    records = snapshot.listed_records
    findings = {}
    absent_vessels = []
    finding_texts = defaultdict(list)
    for finding in survey.derive_findings(snapshot):
        is_notable = _is_notable(finding)
        label = label_finding(finding, load_messages("en"))
        fields = {"label": label, "text": describe_finding(finding), "is_notable": is_notable}
        fields["is_violation"] = finding.is_violation
        if finding.vessel_id is None:
            absent_vessels.append(fields | {"previous_id": finding.previous_id})
        else:
            findings[finding.vessel_id] = fields | {"mmsi": finding.mmsi}
            if is_notable:
                finding_texts[finding.vessel_id].append(label)
    return {
        "revision": snapshot.revision,
        "findings": findings,
        "absent_vessels": absent_vessels,
        "references": survey.read_references().sources,
        "queue": [
            (vessel_id, [reason._asdict() for reason in reasons])
            for vessel_id, reasons in build_queue(records, finding_texts, snapshot.metadata.length_limits_m).items()
        ],
        "suggestions": suggest_classes(records, snapshot.metadata.class_names, lambda: survey.embeddings),
    }


def format_evidence(survey: OpenSurvey, record: VesselRecord) -> dict[str, Any]:
    """Return the views of `record`. A view's `width` is in the unit of its `size`, the vessel's length and beam."""
    views = [
        {
            "source": view.frame.source,
            "frame_index": view.frame.frame_index,
            "time_s": view.frame.time_s,
            "width": float(view.width),
            "size": view.box[2:4].tolist(),
            "is_rectified": view.is_rectified,
        }
        for view in list_views(record, survey.mosaic)
    ]
    return {"views": views}


def format_history(log: Iterable[Correction]) -> list[dict[str, Any]]:
    """Return the entries of `log`, the latest first."""
    messages = load_messages("en")
    entries = [
        {
            "time": entry.time.isoformat(),
            "reviewer": entry.reviewer,
            "vessel_id": entry.vessel_id,
            "text": describe_correction(entry, messages),
        }
        for entry in log
    ]
    return entries[::-1]
