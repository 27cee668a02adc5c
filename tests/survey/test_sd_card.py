import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pyproj
import pytest
from PIL import ExifTags, Image

from shipdet.register.records import SurveyMetadata, VesselMeasurement
from shipdet.register.storage import read_metadata
from shipdet.survey.measurement.photo_attachment import attach_photos
from shipdet.survey.sources.sd_card import group_flights, list_card_files

GEOD = pyproj.Geod(ellps="WGS84")
START_TIME = datetime(2024, 5, 23, 9)


def write_photo(path, time=START_TIME, position=(43.5, 16.4), yaw_deg=10, pitch_deg=-90, focal_35mm=24):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {ExifTags.Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}", ExifTags.Base.FocalLengthIn35mmFilm: focal_35mm}
    )
    tags = {"GpsLatitude": position[0], "GpsLongitude": position[1], "RelativeAltitude": 61.5}
    tags |= {"GimbalYawDegree": yaw_deg, "GimbalPitchDegree": pitch_deg, "GimbalRollDegree": 0}
    xmp = " ".join(f'drone-dji:{name}="{value}"' for name, value in tags.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 48), "navy").save(path, exif=exif, xmp=xmp.encode())
    return path


def list_flight_names(directory):
    return [
        ([path.name for path in flight.paths], [path.name for path in flight.zoom_photo_paths])
        for flight in group_flights(list_card_files(directory))
    ]


def test_files_are_grouped_by_time_and_position_across_directories(tmp_path):
    directory = tmp_path / "backup/dcim"
    for lens in "WTZ":
        write_photo(directory / f"100MEDIA/DJI_0999_{lens}.JPG")
    write_photo(directory / "101MEDIA/DJI_0001.JPG", START_TIME + timedelta(minutes=8))
    write_photo(directory / "101MEDIA/DJI_0002.JPG", START_TIME + timedelta(minutes=9), focal_35mm=162)
    write_photo(directory / "101MEDIA/DJI_0003.JPG", START_TIME + timedelta(hours=3))
    write_photo(directory / "101MEDIA/DJI_0004.JPG", START_TIME + timedelta(hours=3, minutes=9), (44, 16.4))
    write_photo(directory / "PANORAMA/100_0005/PANO0001.JPG")
    write_photo(tmp_path / "backup/MISC/THM/DJI_0001.JPG")
    assert list_flight_names(tmp_path) == [
        (["DJI_0999_W.JPG", "DJI_0001.JPG"], ["DJI_0999_Z.JPG", "DJI_0002.JPG"]),
        (["DJI_0003.JPG"], []),
        (["DJI_0004.JPG"], []),
    ]


@pytest.mark.parametrize(("photo_count", "survey_count"), [(2, 1), (5, 2)])
def test_mapping_photos_beside_a_video_get_their_own_survey(tmp_path, photo_count, survey_count):
    for index in range(photo_count):
        write_photo(tmp_path / f"DCIM/DJI_001/DJI_000{index}.JPG", START_TIME + timedelta(seconds=index))
    (tmp_path / "DCIM/DJI_001/DJI_20240523090100_0009_W.MP4").touch()
    flights = list_flight_names(tmp_path / "DCIM/DJI_001")
    assert flights[0] == (["DJI_20240523090100_0009_W.MP4"], [])
    assert len(flights) == survey_count


def test_directory_with_its_own_photos_is_not_a_card(tmp_path):
    write_photo(tmp_path / "DCIM/100MEDIA/DJI_0001.JPG")
    assert list_card_files(tmp_path / "DCIM/100MEDIA") is None


def test_damaged_flight_does_not_stop_the_others_and_finished_ones_are_kept(shipdet, tmp_path):
    write_photo(tmp_path / "card/DCIM/100MEDIA/DJI_0002.JPG")
    (tmp_path / "card/DCIM/100MEDIA/DJI_20240522090000_0001_W.MP4").touch()
    output = shipdet("survey", tmp_path / "card", "--out", tmp_path / "out", status=1)
    assert "1 of the 2 flights could not be surveyed" in output
    assert read_metadata(tmp_path / "out/flight-02-20240523-0900").sources == ["DJI_0002.JPG"]
    assert "already surveyed" in shipdet("survey", tmp_path / "card", "--out", tmp_path / "out", status=1)
    output = shipdet("survey", tmp_path / "card", "--out", tmp_path / "out", "--takeoff-height", 5, status=1)
    assert "2 of the 2 flights could not be surveyed" in output


def test_card_survey_uses_one_lens_and_attaches_a_zoom_photo(shipdet, flight, exact, truth, tmp_path):
    directory = tmp_path / "card/DCIM/DJI_001"
    targets = {f"DJI_{row.id + 10:04}_Z.JPG": row for row in truth[truth.speed_m_s == 0].itertuples()}
    for name, target in targets.items():
        write_photo(directory / name, position=(target.latitude, target.longitude))
    for ending in ("W.MP4", "W.SRT", "T.MP4"):
        shutil.copy(flight / f"flight.{ending[-3:]}", directory / f"DJI_20240523090100_0001_{ending}")
    shipdet("survey", tmp_path / "card", "--out", tmp_path / "out", "--no-video", "--seconds", 4, *exact)
    metadata = read_metadata(tmp_path / "out")
    assert metadata.sources == ["DJI_20240523090100_0001_W.MP4"]
    pairs = [(vessel, targets[Path(path).name]) for vessel in metadata.vessels for path in vessel.photo_paths]
    assert len(pairs) >= 3
    for vessel, target in pairs:
        assert GEOD.inv(vessel.longitude, vessel.latitude, target.longitude, target.latitude)[2] < 3


@pytest.mark.parametrize(("south_m", "expected_counts"), [(0, [1, 0]), (15, [0, 0]), (30, [0, 1]), (33, [0, 0])])
def test_oblique_photo_is_attached_only_to_an_unambiguous_hull(tmp_path, south_m, expected_counts):
    vessels = [
        VesselMeasurement(id=number, class_name="ship", box=(0, y, 20, 4, 0)) for number, y in enumerate([0, 30, 36], 1)
    ]
    metadata = SurveyMetadata(
        sources=[], videos=[], model="", class_names=[], metric=True, origin=(43.5, 16.4), seconds=1, path=[],
        notes=[], problems=[], vessels=vessels,
    )  # fmt: skip
    longitude, latitude, _ = GEOD.fwd(16.4, 43.5, 180, south_m)
    longitude, latitude, _ = GEOD.fwd(longitude, latitude, 270, 60 / 3**0.5)  # 60 m above the decks
    path = write_photo(tmp_path / "a.jpg", position=(latitude, longitude), yaw_deg=90, pitch_deg=-60)
    assert [len(vessel.photo_paths) for vessel in attach_photos(metadata, [path]).vessels[:2]] == expected_counts
