"""Time the review page with 5,000 vessels: until it is usable, and until an edit is saved and shown."""

import shutil
import statistics
import tempfile
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

from shipdet.register import storage
from shipdet.register.records import SurveyMetadata, VesselMeasurement
from shipdet.review.server import open_server
from shipdet.review.workspace import Workspace, compute_survey_key
from shipdet.utils.files import write_json
from shipdet.utils.logging import print_table

VESSEL_COUNT = 5000
EDIT_COUNT = 20
EDIT_INTERVAL_MS = 700
# Resolves to the time from the key press to the first frame after the saved edit is in the page.
TIME_EDIT_SCRIPT = """() => new Promise((resolve) => {
  const start = performance.now();
  const observer = new MutationObserver(() => requestAnimationFrame(() => resolve(performance.now() - start)));
  observer.observe(document.getElementById("review-count"), { childList: true });
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
})"""


def write_survey(directory: Path) -> None:
    """Write a survey of a marina with 100 berths in each row."""
    vessels = [
        VesselMeasurement(
            id=index + 1,
            class_name="ship",
            length_m=(length_m := 8.0 + index % 7),
            beam_m=3.5,
            length_low_m=length_m - 0.5,
            length_high_m=length_m + 0.5,
            confidence=0.9,
            box=(index % 100 * 4.5, index // 100 * 20, length_m, 3.5, 1.5),
        )
        for index in range(VESSEL_COUNT)
    ]
    metadata = SurveyMetadata(
        sources=[],
        videos=[],
        model="overhead.onnx",
        class_names=["ship"],
        metric=True,
        origin=None,
        seconds=600,
        path=[],
        notes=[],
        problems=[],
        vessels=vessels,
    )
    storage.save_register(directory, storage.Register(metadata))


def measure_page(directory: Path) -> dict[str, float]:
    """Return the timings of the survey in `directory`, which is opened first, as `shipdet review SURVEY` does."""
    workspace = Workspace(directory, directory)
    workspace.open_survey(key := compute_survey_key(directory))
    with open_server(workspace) as (server, url), sync_playwright() as playwright:
        threading.Thread(target=server.run, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"{url}?survey={key}")
        usable_ms = page.wait_for_function("() => document.getElementById('confirm') && performance.now()").json_value()
        edit_times_ms = []
        for _ in range(EDIT_COUNT):
            page.wait_for_timeout(EDIT_INTERVAL_MS)
            edit_times_ms.append(page.evaluate(TIME_EDIT_SCRIPT))
    return {
        "vessels": VESSEL_COUNT,
        "usable_s": round(usable_ms / 1000, 2),
        "median_edit_ms": round(statistics.median(edit_times_ms)),
        "max_edit_ms": round(max(edit_times_ms)),
    }


if __name__ == "__main__":
    from harness import MACHINE_DESCRIPTION, RESULTS_DIRECTORY

    with tempfile.TemporaryDirectory() as temporary_directory:
        write_survey(Path(temporary_directory))
        result = measure_page(Path(temporary_directory))
    write_json(RESULTS_DIRECTORY / "review.json", {"machine": MACHINE_DESCRIPTION, **result})
    print_table([result])
