"""The files that a reviewer exports from a survey."""

from pathlib import Path

from shipdet.errors import wrap_write_errors
from shipdet.review.exports.geotiff import write_mosaic_geotiff
from shipdet.review.exports.labels import write_training_labels
from shipdet.review.exports.report import write_printable_report
from shipdet.review.exports.workbook import write_workbook
from shipdet.review.translations import LANGUAGES
from shipdet.review.workspace import OpenSurvey

EXPORT_DIRECTORY_NAME = "exports"
EXPORT_FILE_NAMES = {
    **{f"report-{language}": f"report-{language}.html" for language in LANGUAGES},
    "workbook": "register.xlsx",
    "mosaic": "mosaic.tif",
    "labels": "training-labels.zip",
}


def write_export(survey: OpenSurvey, kind: str, language: str, harbor: str) -> Path:
    """Write the export `kind` to the survey's export directory, and return its path. Only a report has a `language`."""
    snapshot = survey.session.read_snapshot()
    name = EXPORT_FILE_NAMES[f"report-{language}" if kind == "report" else kind]
    path = survey.directory / EXPORT_DIRECTORY_NAME / name
    if kind != "workbook":
        survey.mosaic.is_finished.wait()
    with wrap_write_errors(path):
        match kind:
            case "report":
                write_printable_report(path, survey, snapshot, language, harbor)
            case "workbook":
                write_workbook(path, snapshot, survey.derive_findings(snapshot))
            case "mosaic":
                write_mosaic_geotiff(path, survey.mosaic)
            case "labels":
                write_training_labels(path, survey.directory, survey.mosaic, list(snapshot.records.values()))
    return path
