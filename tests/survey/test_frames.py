"""Tests of survey inputs: segmented videos, photo directories and degraded footage."""

import shutil
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shipdet.io.telemetry.srt import read_srt
from shipdet.io.video import Frame, Video, open_video_writer
from shipdet.register.records import VesselRecord
from shipdet.survey.outputs.annotated_video import write_annotated_video
from shipdet.survey.outputs.tracks_csv import COLUMNS
from shipdet.survey.sources.frames import VideoSource


def write_video_segments(flight, directory, *segments):
    """Write a video and an SRT file for each frame range in `segments`. Return the path of `boxes.csv`."""
    frames, cues = list(Video(flight / "flight.MP4")), (flight / "flight.SRT").read_text().split("\n\n")
    for index, segment in enumerate(segments):
        with open_video_writer(directory / f"DJI_{index}.MP4", Fraction(8)) as write_frame:
            for timing_frame, source_index in zip(frames, segment, strict=False):
                write_frame(frames[source_index]._replace(time_s=timing_frame.time_s))
        lines = (
            f"{timing_cue.rsplit('[focal')[0]}{cues[source_index].splitlines()[2]}\n\n"
            for timing_cue, source_index in zip(cues, segment, strict=False)
        )
        (directory / f"DJI_{index}.srt").write_text("".join(lines))
    order = pd.DataFrame({"frame": np.concatenate(segments)}).reset_index()
    boxes = order.merge(pd.read_csv(flight / "boxes.csv")).drop(columns="frame").rename(columns={"index": "frame"})
    boxes.to_csv(directory / "boxes.csv", index=False)
    return directory / "boxes.csv"


def test_segmented_video_matches_single_video(shipdet, flight, exact, surveyed, tmp_path):
    write_video_segments(flight, tmp_path, range(64), range(64, 128))
    shipdet("survey", tmp_path, "--out", tmp_path / "out", *exact, "--no-video")
    segmented, expected = (pd.read_csv(directory / "vessels.csv") for directory in (tmp_path / "out", surveyed))
    np.testing.assert_allclose(
        segmented[["latitude", "longitude"]], expected[["latitude", "longitude"]], atol=5e-6, rtol=0
    )
    assert list(segmented.tracks) == list(expected.tracks)


def test_discontinuous_recording_lists_each_vessel_once(moored_pairs, shipdet, flight, exact, surveyed, tmp_path):
    boxes = write_video_segments(flight, tmp_path, range(70), range(40, 128), range(20, 60))
    shipdet("survey", tmp_path, "--out", tmp_path / "out", "--boxes", boxes, *exact[2:], "--no-video")
    (_, true_vessels, distances_m), expected_vessels = moored_pairs(tmp_path / "out"), moored_pairs(surveyed)[1]
    assert sorted(true_vessels.id) == sorted(expected_vessels.id)
    assert distances_m.max() < 2


def test_vessels_are_not_merged_across_videos_without_gps(shipdet, tmp_path, rng):
    for index in range(2):
        image = rng.integers(256, size=(180, 320, 3), dtype=np.uint8)
        with open_video_writer(tmp_path / f"{index}.mp4", Fraction(4)) as write_frame:
            for frame in range(8):
                write_frame(Frame(image, frame / 4))
    rows = "".join(f"{frame},100,80,200,80,200,100,100,100\n" for frame in range(16))
    (tmp_path / "boxes.csv").write_text(f"frame,x1,y1,x2,y2,x3,y3,x4,y4\n{rows}")
    flags = ["--boxes", tmp_path / "boxes.csv", "--pitch", -90, "--no-video"]
    assert "Vessels: 2." in shipdet("survey", tmp_path, "--out", tmp_path / "out", *flags)


def reencode_with_b_frames(flight, path):
    """Re-encode the first 40 frames of `flight` to `path`, at 32 fps with B-frames."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 32, {"preset": "veryfast", "x264-params": "b-adapt=0:bframes=3"})
        stream.codec_context.width, stream.codec_context.height = 800, 450
        for frame in islice(Video(flight / "flight.MP4"), 40):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image)))
        container.mux(stream.encode())
    return path


def test_required_frames_are_decoded_with_their_indices(flight, tmp_path):
    path = reencode_with_b_frames(flight, tmp_path / "fast.mp4")
    images = [frame.image for frame in Video(path)] * 2
    frames = list(VideoSource([path, path]).read_lazy_frames(lambda time_s: round(time_s * 32) % 7 == 0))
    assert len(frames) < 60
    assert {frame.frame_index for frame in frames} >= set(range(0, 80, 7))
    assert all(np.array_equal(frame.get_image(), images[frame.frame_index]) for frame in frames)


def test_annotated_video_halves_a_high_frame_rate_and_keeps_boxes_on_their_frames(flight, tmp_path):
    path = reencode_with_b_frames(flight, tmp_path / "fast.mp4")
    rows = [f"{index},0,1,1,100,200,700,200,700,300,100,300" for index in (11, 20)]
    (tmp_path / "tracks.csv").write_text("\n".join([",".join(COLUMNS), *rows]))
    write_annotated_video(tmp_path, VideoSource([path]), [VesselRecord(id=1, class_name="fishing")], [], 10)
    frames = list(Video(tmp_path / "annotated.mp4"))
    assert [frame.time_s * 32 for frame in frames] == pytest.approx(range(0, 40, 2), abs=0.01)
    edges = np.array([frame.image[298:302, 100:700].max(axis=0) for frame in frames], float)
    has_outline = np.median(edges[..., 0], axis=1) > 140
    assert np.flatnonzero(has_outline).tolist() == [10]


def test_sparse_decoding_counts_skipped_frames(flight, tmp_path):
    path = reencode_with_b_frames(flight, tmp_path / "fast.mp4")
    frames, sampled_frames = list(Video(path)), list(VideoSource([path]).sample_frames(lambda: 0.22))
    assert sum(1 for _ in Video(path).read_lazy_frames(lambda _: False)) < 25
    assert [
        time_s
        for sampled_frame in sampled_frames
        for time_s in (*sampled_frame.skipped_times_s, sampled_frame.telemetry_sample.time_s)
    ] == [frame.time_s for frame in frames]
    assert len(sampled_frames) > 4
    assert all(
        np.array_equal(sampled_frame.image, frames[sampled_frame.frame_index].image) for sampled_frame in sampled_frames
    )


def test_tracking_uses_telemetry_on_featureless_frames(moored_pairs, shipdet, flight, exact, truth, tmp_path):
    with open_video_writer(tmp_path / "flight.MP4", Fraction(8)) as write_frame:
        for frame in range(128):
            write_frame(Frame(np.full((450, 800, 3), (30, 70, 90), np.uint8), frame / 8))
    shutil.copy(flight / "flight.SRT", tmp_path)
    shipdet("survey", tmp_path / "flight.MP4", "--out", tmp_path / "out", *exact, "--no-video")
    vessels, true_vessels, distances_m = moored_pairs(tmp_path / "out")
    # Without image features, the telemetry delay cannot be estimated.
    assert true_vessels.id.nunique() > 0.8 * (truth.speed_m_s == 0).sum()
    assert np.median(distances_m) < 4
    assert np.median(np.abs(vessels.length_m.values / true_vessels.length_m.values - 1)) < 0.01


def test_survey_accepts_photo_directory(shipdet, flight, exact, truth, tmp_path):
    telemetry_samples, boxes = (
        read_srt(flight / "flight.SRT"),
        pd.read_csv(flight / "boxes.csv").query("frame % 16 == 0"),
    )
    for index, frame in list(enumerate(Video(flight / "flight.MP4")))[::16]:
        sample = telemetry_samples[index + 2]  # photo metadata has no telemetry delay
        tags = {"GpsLatitude": sample.latitude, "GpsLongitude": sample.longitude, "RelativeAltitude": sample.height_m}
        tags |= {"GimbalYawDegree": sample.yaw, "GimbalPitchDegree": sample.pitch, "GimbalRollDegree": 0}
        xmp = " ".join(f'drone-dji:{name}="{value}"' for name, value in tags.items())
        Image.fromarray(frame.image).save(tmp_path / f"{index:03}.JPG", xmp=xmp.encode())
    boxes.assign(frame=boxes.frame // 16).to_csv(tmp_path / "boxes.csv")
    shipdet("survey", tmp_path, "--out", tmp_path / "out", "--boxes", tmp_path / "boxes.csv", *exact[2:])
    vessels = pd.read_csv(tmp_path / "out/vessels.csv")
    assert boxes.id.nunique() - 2 <= len(vessels) <= boxes.id.nunique() + 3  # moving vessels may be duplicated
    assert np.abs(vessels.length_m.values[:, None] / truth.length_m.values - 1).min(axis=1).max() < 0.01
