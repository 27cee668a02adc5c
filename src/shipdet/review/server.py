"""The HTTP interface of the review page."""

import logging
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Literal

import numpy as np
import simplejpeg
from flask import Blueprint, Flask, Response, abort, current_app, g, jsonify, request, send_file, send_from_directory
from pydantic import BaseModel, Field
from waitress.server import create_server
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from shipdet.errors import InputError
from shipdet.geometry.boxes import Array
from shipdet.io.images import read_image
from shipdet.register import storage
from shipdet.register.records import VesselRecord
from shipdet.review import payloads
from shipdet.review.edits import EditRequest, Name
from shipdet.review.evidence import list_views, render_frame, render_view
from shipdet.review.exports import EXPORT_DIRECTORY_NAME, EXPORT_FILE_NAMES, write_export
from shipdet.review.jobs import SOURCE_SUFFIXES, SurveyJob, check_file_name
from shipdet.review.mosaic import TILE_SIZE_PX
from shipdet.review.security import HOST, RESPONSE_HEADERS, require_token
from shipdet.review.session import RevisionConflictError
from shipdet.review.workspace import Workspace
from shipdet.utils.serialization import validate_record

STATIC_DIRECTORY = Path(__file__).parent / "static"
MAX_JSON_BYTES = 2**20
MAX_UPLOAD_BYTES = 2**33
MAX_ZOOM_LEVEL = 20
THREAD_COUNT = 8  # more than a browser's six connections
JPEG_QUALITY = 88
MAP_BACKGROUND_RGB = (20, 36, 51)  # as in style.css

pages = Blueprint("pages", __name__)
surveys = Blueprint("surveys", __name__, url_prefix="/api/surveys/<key>")


class JobRequest(BaseModel, extra="forbid"):
    name: Name


class StartRequest(BaseModel, extra="forbid"):
    takeoff_height: float | None = Field(None, ge=-100, le=1000)
    deck_height: float | None = Field(None, ge=0, le=100)


class ReferencesRequest(BaseModel):
    previous: str | None = None
    utc_offset_h: float | None = Field(None, ge=-12, le=14)


class ExportRequest(BaseModel, extra="forbid"):
    kind: Literal["report", "workbook", "mosaic", "labels"]
    language: Literal["en", "zh"] = "en"
    harbor: Name | None = None


def create_app(workspace: Workspace) -> Flask:
    """Return the application for `workspace`, without access control."""
    app = Flask(__name__, static_folder=None)
    app.extensions["workspace"] = workspace
    app.config["MAX_CONTENT_LENGTH"] = MAX_JSON_BYTES
    app.register_blueprint(pages)
    app.register_blueprint(surveys)
    return app


@contextmanager
def open_server(workspace: Workspace, port: int = 0) -> Iterator[tuple[Any, str]]:
    """Listen on the loopback `port`, by default a free one. Yield the waitress server and the page's address."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # map tiles are requested in bursts
    application = require_token(create_app(workspace), token)
    try:
        server: Any = create_server(
            application, host=HOST, port=port, threads=THREAD_COUNT, max_request_body_size=MAX_UPLOAD_BYTES
        )
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.", hint="Omit --port.") from error
    try:
        yield server, f"http://{HOST}:{server.effective_port}/{token}/"
    finally:
        workspace.close()


def _get_workspace() -> Workspace:
    return current_app.extensions["workspace"]


def _parse_request[Model](model: type[Model], fields: Any = None) -> Model:
    try:
        return validate_record(model, request.get_json() if fields is None else fields)
    except (ValueError, RecursionError) as error:
        raise InputError(f"A value is not valid. {error}") from error


def _send_jpeg(image: Array) -> Response:
    return Response(simplejpeg.encode_jpeg(np.ascontiguousarray(image), JPEG_QUALITY), mimetype="image/jpeg")


@pages.after_app_request
def add_headers(response: Response) -> Response:
    response.headers.update(RESPONSE_HEADERS)
    is_versioned = response.status_code == 200 and "version" in request.args
    response.headers["Cache-Control"] = "private, max-age=3600" if is_versioned else "no-store"
    return response


@pages.app_errorhandler(InputError)
def report_input_error(error: InputError) -> tuple[Response, int]:
    return jsonify(error=str(error)), 400


@pages.app_errorhandler(RevisionConflictError)
def report_conflict(_: RevisionConflictError) -> tuple[Response, int]:
    return jsonify(error="The register was changed in another window, so this edit was not saved. Check it again."), 409


@pages.app_errorhandler(HTTPException)
def report_http_error(error: HTTPException) -> tuple[Response, int]:
    return jsonify(error=error.description), error.code or 500


@pages.get("/")
@pages.get("/static/<name>")
def send_static_file(name: str = "index.html") -> Response:
    mimetype = "text/javascript" if name.endswith(".js") else None  # the Windows registry may say text/plain
    return send_from_directory(STATIC_DIRECTORY, name, mimetype=mimetype)


@pages.get("/leaflet/<path:name>")
def send_leaflet_file(name: str) -> Response:
    return send_from_directory(leaflet.BASE_DIR, name, mimetype="text/javascript" if name.endswith(".js") else None)


@pages.get("/api/settings")
def get_settings() -> dict[str, Any]:
    return {
        "reviewer": storage.get_login_name(),
        "library": str(_get_workspace().library_directory),
        "source_suffixes": sorted(SOURCE_SUFFIXES),
    }


@pages.get("/api/surveys")
def list_surveys() -> list[dict[str, Any]]:
    return _get_workspace().summarize_surveys()


@pages.get("/api/jobs")
def list_jobs() -> list[dict[str, Any]]:
    return [
        {
            "key": key,
            "name": job.directory.name,
            "status": job.status,
            "error": job.error,
            "progress": job.read_progress(),
        }
        for key, job in list(_get_workspace().jobs.items())
    ]


@pages.post("/api/jobs")
def create_job() -> dict[str, str]:
    return {"key": _get_workspace().create_job(_parse_request(JobRequest).name)}


def _get_job(key: str) -> SurveyJob:
    return _get_workspace().jobs.get(key) or abort(404, "There is no such job.")


@pages.put("/api/jobs/<key>/files")
def upload_chunk(key: str) -> dict[str, Any]:
    request.max_content_length = MAX_UPLOAD_BYTES
    _get_job(key).write_chunk(request.args["name"], request.args.get("offset", 0, int), request.stream)
    return {}


@pages.post("/api/jobs/<key>/start")
def start_job(key: str) -> dict[str, Any]:
    options = _parse_request(StartRequest).model_dump(exclude_none=True)
    _get_job(key).start_survey({f"--{name.replace('_', '-')}": value for name, value in options.items()})
    return {}


@pages.post("/api/jobs/<key>/cancel")
def cancel_job(key: str) -> dict[str, Any]:
    _get_job(key).cancel_survey()
    return {}


@surveys.url_value_preprocessor
def open_survey(_: str | None, values: dict[str, Any] | None) -> None:
    g.survey = _get_workspace().open_survey((values or {}).pop("key")) or abort(404, "There is no such survey.")


def _get_record(vessel_id: int) -> VesselRecord:
    return g.survey.session.read_snapshot().records.get(vessel_id) or abort(404, f"There is no vessel {vessel_id}.")


@surveys.get("/register")
def get_register() -> dict[str, Any]:
    return payloads.format_survey(g.survey)


@surveys.get("/status")
def get_status() -> dict[str, Any]:
    return {"revision": g.survey.session.read_snapshot().revision, "mosaic": payloads.format_mosaic(g.survey.mosaic)}


@surveys.get("/assessment")
def get_assessment() -> dict[str, Any]:
    return payloads.format_assessment(g.survey)


@surveys.get("/history")
def get_history() -> list[dict[str, Any]]:
    vessel_id = request.args.get("vessel_id", type=int)
    log = g.survey.session.read_snapshot().log
    return payloads.format_history(entry for entry in log if vessel_id in (None, entry.vessel_id))


@surveys.post("/edits")
def apply_edit() -> dict[str, Any]:
    return payloads.format_changes(*g.survey.session.apply_edit(_parse_request(EditRequest)))


@surveys.get("/tiles/<int(signed=True):zoom>/<int(signed=True):x>/<int(signed=True):y>.jpg")
def get_tile(zoom: int, x: int, y: int) -> Response:
    if abs(zoom) > MAX_ZOOM_LEVEL or max(abs(x), abs(y)) > 2**31:
        abort(404)
    pixel_size = 2.0**-zoom
    tile = g.survey.mosaic.render_tile(np.array([x, y]) * TILE_SIZE_PX * pixel_size, pixel_size)
    return _send_jpeg(np.where(tile[..., 3:], tile[..., :3], np.array(MAP_BACKGROUND_RGB, np.uint8)))


@surveys.get("/vessels/<int:vessel_id>/evidence")
def get_evidence(vessel_id: int) -> dict[str, Any]:
    return payloads.format_evidence(g.survey, _get_record(vessel_id))


@surveys.get("/vessels/<int:vessel_id>/<any(views, frames):kind>/<int:index>.jpg")
def get_view(vessel_id: int, kind: str, index: int) -> Response:
    views = list_views(_get_record(vessel_id), g.survey.mosaic)
    if index >= len(views):
        abort(404, f"Vessel {vessel_id} has no view {index}.")
    return _send_jpeg((render_view if kind == "views" else render_frame)(views[index], g.survey.mosaic))


@surveys.get("/vessels/<int:vessel_id>/photos/<int:index>.jpg")
def get_photo(vessel_id: int, index: int) -> Response:
    paths = _get_record(vessel_id).photo_paths[index:] or abort(404, f"Vessel {vessel_id} has no photo {index}.")
    return _send_jpeg(read_image(Path(paths[0])))


@surveys.get("/vessels/<int:vessel_id>/thumbnail.jpg")
def get_thumbnail(vessel_id: int) -> Response:
    return _send_survey_file(f"{storage.THUMBNAIL_DIRECTORY_NAME}/{vessel_id}.jpg")


def _send_survey_file(name: str, *, as_attachment: bool = False) -> Response:
    path = (g.survey.directory / name).resolve()
    if not path.is_relative_to(g.survey.directory) or not path.is_file():  # a copied survey may contain links
        abort(404, f"The survey has no {name}.")
    return send_file(path, as_attachment=as_attachment)


@surveys.post("/references")
def import_references() -> dict[str, Any]:
    request.max_content_length = MAX_UPLOAD_BYTES
    options = _parse_request(ReferencesRequest, {name: value for name, value in request.form.items() if value})
    paths = {}
    if options.previous:
        paths["previous"] = _get_workspace().find_directories().get(options.previous) or abort(404)
    with tempfile.TemporaryDirectory() as directory:
        for kind in ("licenses", "ais"):
            if upload := request.files.get(kind):
                check_file_name(name := upload.filename or "")
                paths[kind] = Path(directory, kind, name)
                paths[kind].parent.mkdir()
                upload.save(paths[kind])

        def shorten_paths(message: str) -> str:  # the user knows the files by their names
            for path in paths.values():
                message = message.replace(str(path), path.name)
            return message

        try:
            with _capture_warnings() as records:
                g.survey.import_references(paths, options.utc_offset_h)
        except InputError as error:
            raise InputError(shorten_paths(str(error))) from error
    return {"warnings": [shorten_paths(record.getMessage()) for record in records]}


@contextmanager
def _capture_warnings() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives the warnings which this thread logs."""
    handler = BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    thread_id = threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread_id)
    logging.getLogger("shipdet").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("shipdet").removeHandler(handler)


@surveys.post("/exports")
def create_export() -> dict[str, str]:
    options = _parse_request(ExportRequest)
    path = write_export(g.survey, options.kind, options.language, options.harbor or g.survey.directory.name)
    return {"name": path.name, "path": str(path)}


@surveys.get("/exports/<name>")
def get_export(name: str) -> Response:
    if name not in EXPORT_FILE_NAMES.values():
        abort(404)
    return _send_survey_file(f"{EXPORT_DIRECTORY_NAME}/{name}", as_attachment=not name.endswith(".html"))
