import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import simplejpeg

from shipdet.geometry.homography import transform_points
from shipdet.io.video import Frame, open_video_writer
from shipdet.register import storage
from shipdet.review.evidence import list_views, render_view
from shipdet.survey.measurement.keyframes import create_keyframe, select_keyframes
from shipdet.survey.outputs.tracks_csv import read_tracks
from shipdet.survey.sources.source_frames import read_video_frames


def test_keyframes_include_turn_of_round_trip():
    candidates = [
        create_keyframe("a", index, index, (100, 100), np.array([[1, 0, x], [0, 1, 0], [0, 0, 1.0]]))
        for index, x in enumerate([0, 10, 25, 35, 45, 35, 25, 10, 0])
    ]
    assert [keyframe.frame_index for keyframe in select_keyframes(candidates)] == [0, 2, 4, 8]


def test_seeking_returns_exact_frames(tmp_path):
    with open_video_writer(tmp_path / "video.mp4", Fraction(30)) as write_frame:
        for index in range(600):  # several groups of pictures
            write_frame(Frame(np.full((16, 16, 3), index % 20 * 12, np.uint8), index / 30))
    indices = [0, 7, 249, 250, 251, 533, 599]
    images = read_video_frames(tmp_path / "video.mp4", [round(index / 30, 3) for index in indices])
    assert [round(image.mean() / 12) for image in images] == [index % 20 for index in indices]


@pytest.mark.parametrize("has_stored_poses", [True, False])
def test_keyframes_map_tracked_boxes_to_vessel_positions(client, survey_directory, replace_metadata, has_stored_poses):
    vessels = storage.read_metadata(survey_directory).vessels
    if not has_stored_poses:
        replace_metadata(keyframes=[], recordings=[], vessels=[replace(vessel, observations=[]) for vessel in vessels])
    keyframes = {keyframe.frame_index: keyframe for keyframe in client.open_survey().mosaic.list_keyframes()}
    positions = {vessel.id: vessel.box[:2] for vessel in vessels if not vessel.speed_m_s}
    errors_m = [
        np.linalg.norm(transform_points(np.array(keyframes[index].homography), box).mean(axis=0) - positions[key])
        for index, ids, corners in read_tracks(survey_directory / "tracks.csv")
        for key, box in zip(ids, corners, strict=True)
        if index in keyframes and key in positions
    ]
    assert len(errors_m) >= 10
    assert np.median(errors_m) < (0.5 if has_stored_poses else 1.5)
    assert client.get("vessels/1/views/0.jpg").status_code == 200


def test_observation_and_mosaic_show_vessel_in_same_orientation(client):
    survey = client.open_survey()
    for record in [record for record in survey.session.read_snapshot().listed_records if not record.speed_m_s][:4]:
        views = list_views(record, survey.mosaic)
        observed, stitched = (render_view(views[index], survey.mosaic)[::8, ::8].astype(float) for index in (0, -1))
        assert np.abs(observed - stitched).mean() < np.abs(observed - stitched[::-1, ::-1]).mean()


def test_moved_video_leaves_register_editable(client, review_flight, replace_metadata, tmp_path):
    replace_metadata(videos=[str(tmp_path / "moved" / "flight.MP4")])
    assert "flight.MP4 was moved" in client.open_survey().mosaic.problem
    assert client.get("vessels/1/views/0.jpg").status_code == 400
    assert simplejpeg.is_jpeg(client.get("vessels/1/thumbnail.jpg").data)
    assert client.post_edit("update", 1, length_m=9)["vessels"][0]["length_m"] == 9
    shutil.copy(review_flight / "flight.MP4", client.open_survey().directory)
    assert client.get("vessels/1/views/0.jpg").status_code == 200
