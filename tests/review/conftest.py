import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from shipdet.cli import app
from shipdet.data.harbours.flight import FlightPlan, write_flight
from shipdet.register import storage
from shipdet.review import session
from shipdet.review.server import create_app
from shipdet.review.workspace import Workspace, compute_survey_key


@pytest.fixture(scope="session")
def review_flight(tmp_path_factory):
    """A flight, and its survey in the subdirectory `survey`. Shared: copy before modifying."""
    directory = tmp_path_factory.mktemp("review") / "flight"
    write_flight(directory, FlightPlan(duration_s=8, width_px=640, frame_rate=4, pitch_deg=-75, sweep_m=25))
    options = ["--boxes", directory / "boxes.csv", "--focal-px", 480, "--takeoff-height", 0, "--deck-height", 1.5]
    arguments = ["survey", directory / "flight.MP4", "--out", directory / "survey", "--no-video", *options]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return directory


@pytest.fixture
def survey_directory(review_flight, tmp_path):
    return shutil.copytree(review_flight / "survey", tmp_path / "library" / "港口 (1)")


@pytest.fixture
def workspace(survey_directory, monkeypatch):
    monkeypatch.setattr(session, "FLUSH_DELAY_S", 3600)  # tests flush explicitly
    return Workspace(survey_directory.parent)


@pytest.fixture
def replace_metadata(survey_directory):
    def save_fields(**fields):
        metadata = replace(storage.read_metadata(survey_directory), **fields)
        storage.save_register(survey_directory, storage.Register(metadata))

    return save_fields


class SurveyClient:
    """Sends the page's requests for one survey, in process."""

    def __init__(self, workspace, directory):
        self.http = create_app(workspace).test_client()
        self.key = compute_survey_key(directory)
        self.url = f"/api/surveys/{self.key}"
        self.workspace = workspace

    def open_survey(self):
        survey = self.workspace.open_survey(self.key)
        survey.mosaic.is_finished.wait()
        return survey

    def get(self, path):
        return self.http.get(f"{self.url}/{path}")

    def post(self, path, **arguments):
        return self.http.post(f"{self.url}/{path}", **arguments)

    def read_vessels(self):
        return {vessel["id"]: vessel for vessel in self.get("register").json["vessels"]}

    def post_edit(self, action, *ids, status=200, **fields):
        body = {"action": action, "ids": ids, "reviewer": "officer", "revision": self.get("status").json["revision"]}
        response = self.post("edits", json=body | fields)
        assert response.status_code == status, response.json
        return response.json

    def write_export(self, kind, **fields):
        response = self.post("exports", json={"kind": kind, **fields})
        assert response.status_code == 200, response.json
        return response.json["path"]


@pytest.fixture
def client(workspace, survey_directory):
    return SurveyClient(workspace, survey_directory)
