"""Drives the page in the system's Chromium, against a server on loopback."""

import shutil
import threading
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from shipdet.register import storage
from shipdet.review.server import open_server

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
    pytest.mark.xdist_group("review_page"),
]
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture
def url(workspace):
    with open_server(workspace) as (server, url):
        threading.Thread(target=server.run, daemon=True).start()
        yield url
        server.accepting = False


@pytest.fixture
def context(browser, url):
    """A browser profile in which a script error or a request to another origin fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        yield context
    assert not errors


def open_survey(context, url, client):
    client.open_survey()
    page = context.new_page()
    page.goto(f"{url}?survey={client.key}")
    expect(page.locator(".evidence svg")).to_be_visible()
    return page


def read_current_id(page):
    return int(page.locator("#detail h2").inner_text().split()[1])


def test_review_by_keyboard_and_mouse(context, url, client, survey_directory):
    page = open_survey(context, url, client)
    first_id = read_current_id(page)
    markup = "<img src=x onerror=alert(1)>"
    page.keyboard.press("h")
    page.keyboard.insert_text(markup)
    page.keyboard.press("Enter")
    expect(page.locator(f"[data-id='{first_id}']")).to_contain_text(markup)
    page.keyboard.press("Enter")
    second_id = read_current_id(page)
    page.keyboard.press("x")
    expect(page.locator("#review-count")).to_contain_text("2 of")
    page.keyboard.press("Control+z")
    expect(page.locator("#detail h2")).to_have_text(f"Vessel {second_id}")

    original_length_m = client.read_vessels()[second_id]["length_m"]
    handle = page.locator(".evidence .handle").first
    handle.hover()
    bounds = handle.bounding_box()
    distance_px = page.locator(".evidence .outline").evaluate("outline => outline.getBoundingClientRect().width") / 4
    page.mouse.down()
    page.mouse.move(bounds["x"] + bounds["width"] / 2 + distance_px, bounds["y"])
    page.mouse.up()
    expect(page.locator("#detail")).to_contain_text("Corrected; was")

    page.keyboard.press("a")
    page.mouse.click(500, 600)
    page.mouse.click(600, 600)
    expect(page.locator("#detail")).to_contain_text("Added")
    records = {record.id: record for record in storage.read_register(survey_directory).records}
    assert records[first_id].is_confirmed
    assert records[first_id].attributes == {"hull_number": markup}
    assert records[second_id].length_m == pytest.approx(1.25 * original_length_m, rel=0.02)
    assert records[read_current_id(page)].corrected == "added"


def test_queue_continues_in_order_after_a_warning_is_resolved(context, url, client, survey_directory, replace_metadata):
    vessels = storage.read_metadata(survey_directory).vessels
    replace_metadata(vessels=[replace(vessel, confidence=0.45 if vessel.id == 2 else 0.3) for vessel in vessels])
    client.post_edit("update", 2, box=vessels[0].box)
    queue_ids = [vessel_id for vessel_id, _ in client.get("assessment").json["queue"]]
    page = open_survey(context, url, client)
    page.keyboard.press("x")
    expect(page.locator("#detail h2")).to_have_text("Vessel 2")
    expect(page.locator("#detail")).not_to_contain_text("Overlaps")
    page.keyboard.press("Enter")
    assert read_current_id(page) == queue_ids[2]


def test_edit_from_another_window_is_not_overwritten(context, url, client):
    page = open_survey(context, url, client)
    vessel_id = read_current_id(page)
    page.get_by_label("Notes", exact=True).fill("second")
    client.post_edit("update", vessel_id, notes="first")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("changed in another window")
    expect(page.get_by_label("Notes", exact=True)).to_have_value("first")


def test_start_screen_reports_unreadable_video_and_survey(context, url, survey_directory):
    (survey_directory / "survey.json").write_text("{")
    page = context.new_page()
    page.goto(url)
    expect(page.locator("#surveys")).to_contain_text("not valid JSON")
    page.set_input_files("#source-files", {"name": "broken.MP4", "mimeType": "video/mp4", "buffer": b"no video"})
    page.get_by_role("button", name="Start the survey").click()
    expect(page.locator("#jobs")).to_contain_text("not a video file")
    assert not (survey_directory.parent / "broken").exists()
