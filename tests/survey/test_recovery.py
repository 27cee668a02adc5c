"""Surveys that are stopped, repeated or run concurrently."""

import errno
import math
import shutil
import signal

import pandas as pd
import pytest

from shipdet.register.storage import lock_survey_directory
from shipdet.survey.outputs.tracks_csv import TrackBoxSpool


@pytest.fixture
def run_survey(shipdet, flight, exact, tmp_path):
    for name in ("flight.MP4", "flight.SRT"):
        shutil.copy(flight / name, tmp_path)

    def run_short_survey(*flags, status=0):
        arguments = [tmp_path / "flight.MP4", "--out", tmp_path / "out", "--seconds", 1.5, *exact, *flags]
        return shipdet("survey", *arguments, status=status)

    return run_short_survey


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_locked_directory_is_not_written(run_survey, tmp_path):
    (tmp_path / "out").mkdir()
    with lock_survey_directory(tmp_path / "out"):
        assert "Another shipdet command" in run_survey(status=1)
    assert not list((tmp_path / "out").glob("[!.]*"))


def test_terminated_survey_is_completed_by_the_same_command(run_survey, tmp_path, monkeypatch):
    original_add = TrackBoxSpool.append_boxes

    def add_and_terminate(self, sampled_frame, *boxes):
        original_add(self, sampled_frame, *boxes)
        if sampled_frame.frame_index >= 8:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(TrackBoxSpool, "append_boxes", add_and_terminate)
        run_survey("--no-video", status=143)
    partial_table = (tmp_path / "out/vessels.csv").read_bytes()
    assert b"partial" in partial_table
    assert "there already" in run_survey("--no-video", "--rate", 3, status=1)
    run_survey("--no-video")
    assert set(pd.read_csv(tmp_path / "out/vessels.csv").survey) == {"complete"}
    assert [path.read_bytes() for path in tmp_path.glob("out/earlier/*/vessels.csv")] == [partial_table]
    assert "there already" in run_survey("--no-video", status=1)


def test_checkpoints_survive_a_crash_and_do_not_change_the_result(shipdet, run_survey, tmp_path, monkeypatch):
    def read_table():
        return pd.read_csv(tmp_path / "out/vessels.csv").drop(columns="table_revision")

    def append_or_crash(self, sampled_frame, *boxes):
        if sampled_frame.frame_index >= 8:
            raise MemoryError
        original_append(self, sampled_frame, *boxes)

    run_survey("--no-video")
    expected_table = read_table()
    shutil.rmtree(tmp_path / "out")
    original_append = TrackBoxSpool.append_boxes
    monkeypatch.setattr("shipdet.survey.pipeline.checkpoints.INTERVAL_S", 0)
    monkeypatch.setattr("shipdet.survey.pipeline.checkpoints.MAX_DURATION_S", math.inf)
    with monkeypatch.context() as patch:
        patch.setattr(TrackBoxSpool, "append_boxes", append_or_crash)
        with pytest.raises(MemoryError):
            run_survey("--no-video")
    shipdet("report", tmp_path / "out")
    assert set(read_table().survey) == {"partial"}
    run_survey("--no-video")
    pd.testing.assert_frame_equal(read_table(), expected_table)


def test_remaining_files_are_written_later_from_the_same_video_only(shipdet, run_survey, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shipdet.survey.outputs.derived_files.write_report", raise_disk_full)
        assert "vessels.csv is saved" in run_survey(status=1)
    with (tmp_path / "out/.tracks.spool").open("ab") as spool:
        spool.write(b"\x93NUMPY\x01")  # a frame that the full disk truncated
    assert "already measured" in run_survey()
    assert set(pd.read_csv(tmp_path / "out/tracks.csv").id) == set(pd.read_csv(tmp_path / "out/vessels.csv").id)

    video_path = tmp_path / "out/annotated.mp4"
    assert video_path.stat().st_size > 0
    video_path.write_bytes(b"original")
    with (tmp_path / "flight.MP4").open("r+b") as source:
        source.seek(1000)
        source.write(b"another flight")
    assert "was replaced" in shipdet("report", tmp_path / "out")
    assert video_path.read_bytes() == b"original"
