import csv
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from shipdet.io.images import write_image
from shipdet.register import storage
from shipdet.register.corrections import derive_records, read_corrections
from shipdet.register.records import VesselRecord
from shipdet.register.vessel_table import read_vessel_rows
from shipdet.review import session
from shipdet.review.priorities import build_queue
from shipdet.review.suggestions import suggest_classes


def edit_table(directory, edit_rows):
    with (directory / "vessels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    edit_rows(rows)
    with (directory / "vessels.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_records(directory):
    return {record.id: record for record in storage.read_register(directory).records}


def test_resizing_updates_length_class_and_keeps_measurement(client, survey_directory):
    original = client.read_vessels()[1]
    x, y, _, beam_m, angle_rad = original["box"]
    (vessel,) = client.post_edit("update", 1, box=[x, y, 100, beam_m, angle_rad])["vessels"]
    assert (vessel["length_m"], vessel["length_class"]) == (100, "over 24 m")
    assert "length_low_m" not in vessel
    assert vessel["beam_low_m"] == original["beam_low_m"]
    assert storage.read_metadata(survey_directory).vessels[0].length_m == original["length_m"]


def test_added_vessel_has_size_and_coordinates(client, survey_directory):
    (vessel,) = client.post_edit("add", box=[0, -111, 3, 10, 0], class_name="Tug")["vessels"]
    assert (vessel["length_m"], vessel["beam_m"], vessel["status"]) == (10, 3, "confirmed")
    assert vessel["latitude"] == pytest.approx(storage.read_metadata(survey_directory).origin[0] + 0.001, abs=1e-6)


@pytest.mark.parametrize(("axis", "centers"), [("length", [[495, 0], [505, 0]]), ("beam", [[500, -1.5], [500, 1.5]])])
def test_merge_reverses_split(client, axis, centers):
    vessel_id = client.post_edit("add", box=[500, 0, 20, 6, 0])["vessels"][0]["id"]
    halves = client.post_edit("split", vessel_id, split_axis=axis)["vessels"]
    np.testing.assert_allclose([half["box"][:2] for half in halves], centers, atol=0.02)
    client.post_edit("update", halves[1]["id"], hull_number="A1")
    primary, removed = client.post_edit("merge", *(half["id"] for half in halves))["vessels"]
    assert (primary["length_m"], primary["beam_m"]) == pytest.approx((20, 6), abs=0.03)
    assert (primary["hull_number"], removed["status"]) == ("A1", "rejected")


def test_merging_distant_duplicates_keeps_size(client):
    original = client.read_vessels()[1]
    duplicate_id = client.post_edit("add", box=[500, 0, 20, 6, 0])["vessels"][0]["id"]
    assert client.post_edit("merge", 1, duplicate_id)["vessels"][0] == original


def test_random_edits_match_command_line_and_are_undone_exactly(client, survey_directory):
    rng = np.random.default_rng(0)
    states = [client.read_vessels()]
    for _ in range(12):
        ids = rng.permutation([key for key, vessel in states[-1].items() if vessel["status"] != "rejected"]).tolist()
        edits = [
            ("reject", ids[:1], {}),
            ("merge", ids[:2], {}),
            ("split", ids[:1], {}),
            ("add", [], {"box": rng.uniform(2, 30, 5).tolist()}),
            ("update", ids[:2], {"length_m": rng.uniform(20, 30), "notes": str(rng.random())}),
        ]
        action, selected_ids, fields = edits[rng.integers(len(edits))]
        client.post_edit(action, *selected_ids, **fields)
        states.append(client.read_vessels())
    snapshot = client.open_survey().session.read_snapshot()
    assert snapshot.listed_records == storage.read_register(survey_directory).records
    for expected in states[-2::-1]:
        client.post_edit("undo")
        assert client.read_vessels() == expected
    for _ in states[1:]:
        client.post_edit("redo")
    assert client.read_vessels() == states[-1]
    client.workspace.close()
    assert not storage.read_register(survey_directory).pending_corrections


def test_saved_edit_survives_without_flush(client, survey_directory):
    client.post_edit("reject", 2)
    client.post_edit("update", 1, hull_number="辽大渔 15001")
    records = read_records(survey_directory)
    assert 2 not in records
    assert records[1].attributes == {"hull_number": "辽大渔 15001"}


def test_interrupted_transaction_is_discarded(client, survey_directory):
    client.post_edit("confirm", 1)
    client.post_edit("split", 2)
    path = survey_directory / "corrections.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    assert [entry.action for entry in read_corrections(path)] == ["confirm"]
    client.post_edit("reject", 3)
    assert [entry.action for entry in read_corrections(path)] == ["confirm", "reject"]


def test_edits_in_outdated_table_are_merged_with_page_edits(client, survey_directory):
    client.post_edit("update", 1, length_m=33)
    added_id = client.post_edit("add", box=[500, 0, 20, 6, 0])["vessels"][0]["id"]
    edit_table(survey_directory, lambda rows: (rows.pop(1), rows.append({"class": "tug", "length_m": 9})))
    vessels = client.read_vessels()
    assert (vessels[1]["length_m"], vessels[2]["status"]) == (33, "rejected")
    assert (vessels[added_id]["length_m"], vessels[added_id + 1]["length_m"]) == (20, 9)


@pytest.fixture
def save_open_copy(client, survey_directory):
    """Edits and saves a copy of vessels.csv that a spreadsheet opened before the test's edits in the page."""
    path = survey_directory / "vessels.csv"
    content = path.read_bytes()

    def edit_and_save(edit_rows):
        nonlocal content
        client.workspace.close()  # rewrites the table
        path.write_bytes(content)
        edit_table(survey_directory, edit_rows)
        content = path.read_bytes()
        return client.get("register").json["conflicts"]

    return edit_and_save


def test_saving_an_outdated_copy_reverts_no_page_edit(client, save_open_copy):
    client.post_edit("update", 1, length_m=33, hull_number="A1")
    client.post_edit("reject", 2)
    client.post_edit("add", box=[500, 0, 20, 6, 0])
    expected = client.read_vessels()
    assert not save_open_copy(lambda rows: rows[0].update({"class": "tug"}))
    expected[1] |= {"class_name": "tug", "corrected": "class length_m"}
    assert client.read_vessels() == expected


def test_conflicting_cell_is_named_and_can_be_undone(client, save_open_copy):
    client.post_edit("update", 1, length_m=33)
    (conflict,) = save_open_copy(lambda rows: rows[0].update(length_m=35))
    assert conflict.startswith("Vessel 1 was changed by officer")
    assert "length_m is now '35.0', in place of '33.0'" in conflict
    assert client.post_edit("undo")["vessels"][0]["length_m"] == 33
    save_open_copy(lambda rows: None)
    assert client.read_vessels()[1]["length_m"] == 33


def test_deleted_row_of_edited_vessel_and_edited_row_of_rejected_vessel_conflict(client, save_open_copy):
    client.post_edit("reject", 1)
    client.post_edit("confirm", 2)
    assert len(save_open_copy(lambda rows: (rows[0].update(length_m=35), rows.pop(2), rows.pop(1)))) == 2


def test_repeated_saves_of_one_copy_log_only_their_changes(client, save_open_copy):
    original = client.read_vessels()
    page_id = client.post_edit("add", box=[500, 0, 20, 6, 0])["vessels"][0]["id"]
    new_rows = [{"class": "tug", "length_m": 9}, {"id": page_id, "class": "tug", "length_m": 7}]
    save_open_copy(lambda rows: (rows[0].update(length_m=35), rows.extend(new_rows)))
    assert not save_open_copy(
        lambda rows: (rows[0].update(length_m=original[1]["length_m"]), rows[-2].update(length_m=8))
    )
    vessels = client.read_vessels()
    assert vessels.pop(1) == original[1]
    assert [vessel["length_m"] for key, vessel in vessels.items() if key not in original] == [20, 8, 7]


def test_table_that_cannot_be_rewritten_reverts_nothing(client, survey_directory, monkeypatch):
    def refuse_write(*_):
        raise PermissionError

    monkeypatch.setattr(storage, "write_vessel_table", refuse_write)
    edit_table(survey_directory, lambda rows: rows[0].update(length_m=30))
    client.post_edit("update", 1, length_m=40)
    client.workspace.close()
    assert read_records(survey_directory)[1].length_m == 40


def test_edit_during_flush_does_not_wait_and_is_flushed_next(client, survey_directory, monkeypatch):
    def edit_in_other_thread(*_, **__):
        monkeypatch.setattr(session, "write_derived_files", lambda *_, **__: None)
        executor.submit(client.post_edit, "update", 1, length_m=44).result(timeout=60)

    monkeypatch.setattr(session, "write_derived_files", edit_in_other_thread)
    client.post_edit("update", 1, length_m=33)
    with ThreadPoolExecutor() as executor:
        client.workspace.close()
    client.workspace.close()
    assert read_vessel_rows(survey_directory / "vessels.csv")[0].parse_number("length_m") == 44


def test_outdated_revision_is_refused(client):
    revision = client.get("status").json["revision"]
    client.post_edit("update", 1, notes="first")
    client.post_edit("update", 1, notes="second", revision=revision, status=409)
    assert client.read_vessels()[1]["notes"] == "first"


def test_invalid_edits_are_refused(client, survey_directory):
    invalid_fields = [{"length_m": -1}, {"length_m": 501}, {"beam_m": math.nan}, {"box": [0, 0, 0, 1, 0]}]
    for fields in [*invalid_fields, {"reviewer": " "}, {"class_name": ""}, {"notes": "a\x00"}]:
        client.post_edit("update", 1, status=400, **fields)
    client.post_edit("merge", 1, status=400)
    client.post_edit("confirm", 9999, status=400)
    assert not (survey_directory / "corrections.jsonl").exists()


def test_hull_number_reading_can_be_cleared(client, survey_directory, replace_metadata):
    replace_metadata(vessels=[replace(storage.read_metadata(survey_directory).vessels[0], hull_number_reading="A1")])
    assert client.read_vessels()[1]["hull_number"] == "A1"
    client.post_edit("update", 1, hull_number="")
    register = storage.read_register(survey_directory)
    assert derive_records(register.metadata, register.corrections)[0].hull_number_reading == ""


def create_record(vessel_id, x=0, length_m=8, **fields):
    defaults = {"class_name": "ship", "confidence": 0.9, "box": (x, 0, length_m, length_m / 3, 0)}
    return VesselRecord(id=vessel_id, length_m=length_m, outline=[(0, 0)] * 4, **defaults | fields)


def test_queue_orders_vessels_by_reason():
    records = [
        create_record(1, x=100),
        create_record(2, x=200, near_class_limit="yes"),
        create_record(3, x=300, confidence=0.3),
        create_record(4, x=400),
        create_record(5, x=403, is_confirmed=True),
        create_record(6, x=500),
        create_record(7, x=600, suggested_hull_number="A1"),
    ]
    queue = build_queue(records, {6: ["Unlicensed"]}, (12, 24))
    assert [(key, [reason.kind for reason in reasons]) for key, reasons in queue.items()] == [
        (6, ["finding"]),
        (4, ["overlap"]),
        (3, ["low_confidence"]),
        (7, ["hull_number"]),
        (2, ["class_limit"]),
        (1, []),
    ]


def test_classes_are_suggested_from_embeddings_unless_ambiguous():
    embeddings = dict(enumerate(np.array([(1, 0), (1, 0), (0, 1), (0, 1), (0.96, 0.28), (0.7, 0.7)]), 1))
    examples = [
        create_record(index, class_name=name, corrected="class")
        for index, name in enumerate(["tug", "tug", "yacht", "yacht"], 1)
    ]
    candidates = [create_record(5), create_record(6), create_record(7)]
    assert suggest_classes(examples + candidates, ["ship"], lambda: embeddings) == {5: "tug"}
    assert suggest_classes(examples[:2] + candidates, ["ship"], lambda: embeddings) == {}


def test_page_suggests_classes_by_thumbnail_for_vessels_of_one_size(client, survey_directory, replace_metadata):
    vessels = storage.read_metadata(survey_directory).vessels[:6]
    replace_metadata(class_names=["ship"], vessels=[replace(vessel, class_name="ship") for vessel in vessels])
    for vessel in vessels:
        thumbnail = np.full((96, 240, 3), (170, 60, 40) if vessel.id % 2 else (200, 200, 210), np.uint8)
        write_image(survey_directory / storage.THUMBNAIL_DIRECTORY_NAME / f"{vessel.id}.jpg", thumbnail)
    client.post_edit("update", 1, 2, 3, 4, 5, 6, length_m=20, beam_m=5)
    client.post_edit("update", 1, 3, class_name="tug")
    client.post_edit("update", 2, 4, class_name="yacht")
    assert client.get("assessment").json["suggestions"] == {"5": "tug", "6": "yacht"}
