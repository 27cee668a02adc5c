import io
import time

import numpy as np
import pytest
from typer.testing import CliRunner
from werkzeug.test import Client

from shipdet.cli import app
from shipdet.io.images import encode_jpeg
from shipdet.review.security import require_token
from shipdet.review.server import create_app, open_server


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/token/api/surveys", {}, 200),
        ("/token/api/surveys", {"Origin": "http://127.0.0.1:8000"}, 200),
        ("/api/surveys", {}, 403),
        ("/", {}, 403),
        ("/令牌/api/surveys", {}, 403),
        ("/token/api/surveys", {"Origin": "http://127.0.0.1:8001"}, 403),
        ("/token/api/surveys", {"Origin": "null"}, 403),
        ("/token/api/surveys", {"Host": "example.invalid:8000"}, 403),
        ("/token/static/..%2fserver.py", {}, 404),
        ("/token/leaflet/..%2f__init__.py", {}, 404),
        ("/token/api/surveys/unknown/register", {}, 404),
    ],
)
def test_access_control(workspace, path, headers, status):
    client = Client(require_token(create_app(workspace), "token"))
    assert client.get(path, base_url="http://127.0.0.1:8000", headers=headers).status_code == status


def test_server_listens_on_loopback_with_new_token(workspace):
    with open_server(workspace) as (server, url), open_server(workspace) as (other_server, other_url):
        assert server.socket.getsockname()[0] == "127.0.0.1"
        assert url.split("/")[3] != other_url.split("/")[3]
        server.close()
        other_server.close()


def test_links_out_of_survey_are_not_served(client, survey_directory, review_flight):
    (survey_directory.parent / "link").symlink_to(review_flight / "survey")
    (survey_directory / "vessel-pictures/99.jpg").symlink_to(review_flight / "truth.csv")
    assert [survey["name"] for survey in client.http.get("/api/surveys").json] == [survey_directory.name]
    assert client.get("vessels/99/thumbnail.jpg").status_code == 404
    assert client.get("exports/survey.json").status_code == 404


def test_upload_names_cannot_leave_job_directory(client, survey_directory):
    for name in ("../outside", "a\\b", "CON", survey_directory.name):
        assert client.http.post("/api/jobs", json={"name": name}).status_code == 400
    url = f"/api/jobs/{client.http.post('/api/jobs', json={'name': 'new'}).json['key']}"
    for name in ("../a.mp4", "a.exe"):
        assert client.http.put(f"{url}/files", query_string={"name": name}, data=b"1").status_code == 400
    client.http.post(f"{url}/cancel")
    assert list(survey_directory.parent.iterdir()) == [survey_directory]


def test_job_surveys_uploaded_photo(client):
    key = client.http.post("/api/jobs", json={"name": "photo"}).json["key"]
    content = encode_jpeg(np.full((96, 128, 3), 60, np.uint8))
    for offset in (0, 400):
        chunk = content[offset : offset + 400] if offset == 0 else content[offset:]
        client.http.put(f"/api/jobs/{key}/files", query_string={"name": "a.JPG", "offset": offset}, data=chunk)
    client.http.post(f"/api/jobs/{key}/start", json={"takeoff_height": 2})
    while (job := client.http.get("/api/jobs").json[0])["status"] == "running":
        time.sleep(0.1)
    assert job["status"] == "finished", job["error"]
    assert client.http.get(f"/api/surveys/{key}/register").json["vessels"] == []
    assert client.http.post(f"/api/surveys/{key}/exports", json={"kind": "report"}).status_code == 200


def test_invalid_license_list_is_named(client):
    response = client.post("references", data={"licenses": (io.BytesIO(b"a,b\n1,2\n"), "list.csv")})
    assert response.json["error"].startswith("list.csv")


def test_command_refuses_missing_directory(tmp_path):
    result = CliRunner().invoke(app, ["review", str(tmp_path / "missing"), "--no-browser"])
    assert "is not a directory" in result.output


def test_warnings_about_a_license_list_reach_the_page(client):
    licenses = io.BytesIO(b"hull_number,length_m\nA-1,12\n,14\n")
    (warning,) = client.post("references", data={"licenses": (licenses, "list.csv")}).json["warnings"]
    assert warning.endswith("the first at list.csv, line 3.")
