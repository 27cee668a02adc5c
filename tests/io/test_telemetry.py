import csv
import io
from contextlib import suppress
from datetime import UTC, datetime
from math import nan

import av
import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

from shipdet import InputError
from shipdet.cli import app
from shipdet.geometry.camera import Camera, Lens
from shipdet.io.telemetry.exif import parse_xmp, read_photo_gsd_m, read_photo_metadata
from shipdet.io.telemetry.series import Telemetry, TelemetrySample
from shipdet.io.telemetry.srt import parse_cue, parse_start_time, read_srt
from shipdet.survey.calibration.profiles import infer_camera_profile
from shipdet.survey.sources.frames import read_telemetry

CUE = "[focal_len: 24.00] [latitude: 10.5] [longitude: -20.25] [rel_alt: 80.5 abs_alt: 300] "
CUE += "[gb_yaw: 1 gb_pitch: -89 gb_roll: 0]"
SRT = f"1\n00:00:00,000 --> 00:00:00,033\n{CUE}\n\n0\n\n2\n00:01:02,500 --> 00:01:02,533\n{CUE}\n"
EXPECTED_VALUES = (10.5, -20.25, 80.5, 1, -89, 0, 24)


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        (CUE, EXPECTED_VALUES),
        (
            "[focal_len : 240] [dzoom_ratio: 15000, delta:0],[latitude : 1] [longtitude : 2] [altitude: 99]",
            (1, 2, *[nan] * 4, 36),
        ),
        ("[focal_len: 643.30] [dzoom_ratio: 4.00] [latitude: 0.000] [longitude: 0.000]", (*[nan] * 6, 643.3)),
        ("[focal_len: 24.00] [dzoom_ratio: 2.00] [Drone: Yaw:17.9, Pitch:-1.4, Roll:1.1]", (*[nan] * 6, 48)),
        ("HOME(9,8) GPS(149.5,-20.5,16) BAROMETER:1.9", (-20.5, 149.5, 1.9, *[nan] * 4)),
        ("GPS(36.5,-6.5,0.0M) BAROMETER:0.3M", (36.5, -6.5, 0.3, *[nan] * 4)),
        (
            "RTK (5.5, 6.5, 15), D 9.1m, H -2.50m, H.S 3m/s, F.PRY (1°, 2°, 3°), G.PRY (-24°, 0.5°, 110°)",
            (6.5, 5.5, -2.5, 110, -24, 0.5, nan),
        ),
        ("GPS(16.4,43.5,15) Hb:61.5 Hs:0.0", (43.5, 16.4, 61.5, *[nan] * 4)),
        ("GPS (16.4, 43.5, 15), D 10.0ft, H 100.0ft", (43.5, 16.4, 30.48, *[nan] * 4)),
        ("[focal_len: 28.00] [dzoom_ratio: 2.00]", (*[nan] * 6, 56)),
        ("GPS (n/a, n/a, 0), D n/a, H n/a", [nan] * 7),
    ],
)
def test_parse_cue_supports_each_dialect(cue, expected):
    np.testing.assert_array_equal(parse_cue(0, cue)[1:8], expected)


@pytest.mark.parametrize(
    "change",
    [
        str,
        str.upper,
        "\ufeff{}".format,
        "A flight\n\n{}".format,
        lambda text: text.replace(": ", ":\xa0"),
        lambda text: text.replace("\n", "\r\n").replace(",", "."),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_srt_text_variants_give_same_samples(tmp_path, change, encoding):
    (path := tmp_path / "飞行.SRT").write_bytes(change(SRT).encode(encoding))
    assert [sample[:8] for sample in read_srt(path)] == [(0, *EXPECTED_VALUES), (62.5, *EXPECTED_VALUES)]


@pytest.mark.parametrize("content", [b"", b"no cues"])
def test_invalid_srt_error_names_file(tmp_path, content):
    (path := tmp_path / "a.srt").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.srt"):
        read_srt(path)


def corrupt_bytes(content, rng):
    """Replace 1 to 3 short ranges with nothing, a syntax token or random bytes."""
    tokens = [b"", *(bytes([byte]) for byte in b'-09e.,;:"<>[]() \n\0\xff'), b"1e999", b"nan", b"9" * 400]
    content = bytearray(content)
    for start in rng.integers(len(content), size=rng.integers(1, 4)):
        content[start : start + rng.integers(5)] = [*tokens, rng.bytes(2)][rng.integers(len(tokens) + 1)]
    return bytes(content)


def write_photo(path, xmp_fields, size=(40, 30), exif_fields=(), gps_fields=()):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base.FocalLengthIn35mmFilm: 24, **dict(exif_fields)})
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps_fields)
    xmp = " ".join(f'drone-dji:{name}="{value}"' for name, value in xmp_fields.items())
    Image.new("RGB", size).save(path, exif=exif, xmp=xmp.encode())
    return path


def test_corrupted_cues_never_give_out_of_range_coordinates(rng):
    for _ in range(300):
        sample = parse_cue(0, "".join(np.delete(list(CUE), rng.integers(len(CUE), size=6))))
        assert not abs(sample.latitude) > 90
        assert not abs(sample.longitude) > 180


def test_random_cues_round_trip(rng):
    for _ in range(100):
        values = rng.uniform((-90, -180, -50, -180, -90, -180), (90, 180, 500, 180, 30, 180)).round(5)
        names = ("latitude", "longitude", "rel_alt", "gb_yaw", "gb_pitch", "gb_roll")
        separator = rng.choice([": ", " : ", ":"])
        fields = [f"[{name}{separator}{value:.5f}]" for name, value in zip(names, values, strict=True)]
        text = " ".join(rng.permutation(fields)).replace(".", rng.choice([".", ","]))
        np.testing.assert_array_equal(parse_cue(0, text)[1:7], values)


@pytest.mark.parametrize(
    "text",
    [
        f"{CUE} [dzoom_ratio: 2.00]",
        "HOME(9,8)\nGPS(149.5,-20.5,16) BAROMETER:116.45",
        "DZOOM 1.500, GPS (5.5, 6.5, 15), D 9.1m, H 82.50m, G.PRY (-24.5°, 0.5°, 110.5°)",
    ],
)
def test_srt_truncated_at_any_character_gives_no_partial_value(tmp_path, text):
    first_cue, second_cue = (f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n\n" for n in (1, 2))
    path = tmp_path / "a.srt"
    for length in range(len(second_cue) + 1):
        path.write_bytes((first_cue + second_cue[:length]).encode() + bytes(length % 2 * 16))
        samples = read_srt(path)
        values = np.array(samples)[:, 1:]
        assert ((values[-1] == values[0]) | np.isnan(values[-1])).all()
        assert len(samples) == 2 or length < len(second_cue.rstrip())


def test_digital_zoom_is_read_without_focal_length():
    assert parse_cue(0, "EV 0, DZOOM 2.000, GPS (16.4, 43.5, 19), H 80.00m").digital_zoom == 2


def test_start_time_is_that_of_cue_time_zero():
    assert parse_start_time([(1.0, "HOME(1,2) 2017.08.05 14:11:51")]) == datetime(2017, 8, 5, 14, 11, 50)


def test_photo_states_aircraft_and_utc_time(real_data_directory):
    recording = read_photo_metadata(real_data_directory / "dji/photos/m3t_thermal.JPG").recording
    assert recording.aircraft == "M3T"
    assert recording.start_time_utc == datetime(2023, 7, 7, 7, 39, 34, tzinfo=UTC)


@pytest.mark.parametrize("coordinate", ["+0.0000", "n/a", "999"])
def test_invalid_xmp_position_falls_back_to_exif(tmp_path, coordinate):
    xmp_fields = {"GpsLatitude": coordinate, "GpsLongitude": coordinate}
    path = write_photo(tmp_path / "a.jpg", xmp_fields, gps_fields={1: "S", 2: (43, 30, 0), 3: "E", 4: (16, 15, 0)})
    assert read_photo_metadata(path).recording.position == (-43.5, 16.25)


@pytest.mark.parametrize(
    ("angles", "size", "expected"),
    [
        ((0, 0, 0), (40, 30), (90, nan)),
        ((0, -60, 0), (40, 30), (nan, -60)),
        ((85, -60, 0), (40, 30), (85, -60)),
        ((85, -60, 0), (30, 40), (nan, nan)),  # rotated by an editor, in an unknown direction
        ((85, -90, 0), (30, 40), (nan, -90)),
    ],
)
def test_unreliable_photo_angles_are_not_used(tmp_path, angles, size, expected):
    xmp_fields = dict(zip(("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"), angles, strict=True))
    sample = read_photo_metadata(write_photo(tmp_path / "a.jpg", xmp_fields | {"FlightYawDegree": 90}, size))[1]
    np.testing.assert_array_equal((sample.yaw, sample.pitch), expected)


@pytest.mark.parametrize(("size", "expected_gsd_m"), [((400, 300), 0.36056), ((450, 300), None), ((300, 300), None)])
def test_photo_gsd_requires_the_original_aspect_ratio(tmp_path, size, expected_gsd_m):
    """At 100 m, a 24 mm lens covers 100 * 43.267 / 24 m along the diagonal of 500 px."""
    xmp_fields = {"RelativeAltitude": 100, "GimbalPitchDegree": -90}
    path = write_photo(tmp_path / "a.jpg", xmp_fields, size, {40962: 4000, 40963: 3000})
    assert read_photo_gsd_m(path) == (expected_gsd_m and pytest.approx(expected_gsd_m, rel=1e-4))


def test_corrupted_xmp_gives_finite_values_and_a_valid_profile(tmp_path, rng):
    xmp_fields = {"GpsLatitude": 43.5, "GpsLongitude": 16.4, "RelativeAltitude": 80, "GimbalPitchDegree": -60}
    xmp_fields |= {"CalibratedOpticalCenterX": 2000, "CalibratedOpticalCenterY": 1500}
    xmp_fields |= {"DewarpData": "2020-01-01;3600.5,3600.5,10.5,20.5,-0.2,0.1,0,0,0", "UTCAtExposure": "2026-05-01"}
    packet = " ".join(f'drone-dji:{name}="{value}"' for name, value in xmp_fields.items()).encode()
    for _ in range(300):
        Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg", xmp=corrupt_bytes(packet, rng))
        recording, sample = read_photo_metadata(tmp_path / "a.jpg")
        assert not np.isinf(sample).any()
        assert (infer_camera_profile(recording) is None) == (recording.lens_calibration is None)


def test_truncated_xmp_gives_no_partial_value():
    packet = b'drone-dji:RelativeAltitude="+85.30"'
    assert all(parse_xmp(packet[:length]) == {} for length in range(len(packet)))


@pytest.mark.parametrize("lost_fix", ["zero", "frozen", "absent"])
def test_position_is_unknown_while_gps_is_lost(lost_fix):
    """The aircraft flies north at 11 m/s, and has no fix from 3 to 8 s."""
    samples = []
    for time_s in np.arange(100) / 10:
        if not 3 < time_s < 8:
            samples.append(TelemetrySample(time_s, 40 + time_s / 10_000, 16))
        elif lost_fix != "absent":
            samples.append(TelemetrySample(time_s, *{"zero": (0, 0), "frozen": (40.0003, 16)}[lost_fix]))
    telemetry = Telemetry([sample.mask_invalid_values() for sample in samples])
    latitudes = [telemetry.interpolate_sample(time_s).latitude for time_s in (2.55, 4, 7, 8.55, 11)]
    np.testing.assert_allclose(latitudes, [40.000255, nan, nan, 40.000855, nan], atol=1e-9, rtol=0)


@pytest.mark.parametrize(("pitches", "expected"), [((0, 0, 0), nan), ((-90, 0, -90), -90), ((-2, 0, -2), 0)])
def test_zero_attitude_is_kept_only_if_reached_continuously(pitches, expected):
    samples = [TelemetrySample(index, yaw=0, pitch=pitch, roll=0) for index, pitch in enumerate(pitches)]
    np.testing.assert_equal(Telemetry(samples).interpolate_sample(1).pitch, expected)


def test_zoom_is_not_interpolated_between_different_values():
    telemetry = Telemetry([TelemetrySample(index, digital_zoom=zoom) for index, zoom in enumerate((1, 1, 2))])
    np.testing.assert_array_equal(
        [telemetry.interpolate_sample(time_s).digital_zoom for time_s in (0.5, 1.5, 2)], [1, nan, 2]
    )


def test_corrupted_srt_files_parse_or_raise_input_error(tmp_path, rng):
    text = SRT + "\n3\n00:01:03,000 --> 00:01:04,000\nGPS(36.5,-6.5,0.0M) H\xa02.5m G.PRY (-24°, 0.5°, 110°)"
    (path := tmp_path / "a.srt").write_bytes(text.encode())
    assert read_srt(path)[2].height_m == 2.5
    for trial in range(300):
        (path := tmp_path / f"{trial}.srt").write_bytes(corrupt_bytes(text.encode(), rng))
        with suppress(InputError):
            assert not np.isinf(Telemetry(read_srt(path)).interpolate_sample(1)).any()


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("srt/air2s.srt", 17, (41.424724, 2.234156, nan, nan, nan, nan, 24)),
        ("srt/fpv_goggles_no_gps.srt", 300, [nan] * 7),
        ("srt/m300_h20_zoom.SRT", 7, (49.125749, 14.634775, 54.821, -75.6, -12.5, 0, 47)),
        ("srt/m300_legacy.srt", 300, (36.6146, -6.112, 0.3, *[nan] * 4)),
        ("srt/mavic2_ent_adv.SRT", 10, (49.128048, 14.63563, 4.134, nan, nan, nan, 25.7904)),
        ("srt/mavic2_pro.SRT", 300, (-35.080155, -60.286702, nan, nan, nan, nan, 28)),
        ("srt/mavic3t_tele_zoom4.SRT", 12, (50.106373, 14.495168, 80.504, -107.3, -10.7, 0, 643.3)),
        ("srt/mavic_mini.SRT", 117, (48.0771, -121.7458, 200.7, *[nan] * 4)),
        ("srt/neo2_nogps.SRT", 6, (nan, nan, 0.4, *[nan] * 4)),
        ("srt/phantom4_rtk.SRT", 55, (-34.237922, -58.851745, 85.8, 110.4, -24.4, 0, nan)),
        ("photos/m4t_thermal.JPG", 1, (50.688284, 4.524504, 12.795, 100.9, -90, 180, 52)),
        ("photos/p4rtk_oblique_downsized.tif", 1, (24.680278, 120.951702, 99.96, 92.9, -60, 0, nan)),
        ("photos/phantom3_brighton_31.JPG", 1, (46.842371, -91.993954, 40.2, 41.4, -89.9, 0, 20)),
    ],
)
def test_telemetry_command_reads_real_files(real_data_directory, name, rows, first):
    header, *table = csv.reader(
        io.StringIO(CliRunner().invoke(app, ["telemetry", str(real_data_directory / "dji" / name)]).stdout)
    )
    assert header == ["time_s", "latitude", "longitude", "height_m", "yaw", "pitch", "roll", "focal_35mm"]
    assert len(table) == rows
    np.testing.assert_allclose([float(cell or "nan") for cell in table[0][1:]], first, atol=1e-6)


@pytest.mark.parametrize("name", ["mavic_mini.SRT", "mavic_pro.SRT", "phantom4_rtk.SRT", "m30t_thermal_a.SRT"])
def test_real_positions_are_not_taken_for_a_lost_fix(real_data_directory, name):
    samples = read_srt(real_data_directory / "dji/srt" / name)
    telemetry = Telemetry(samples)
    assert np.isfinite([telemetry.interpolate_sample(sample.time_s).latitude for sample in samples]).all()


def test_factory_calibration_scales_to_resized_photo(real_data_directory):
    calibration = read_photo_metadata(
        real_data_directory / "dji/photos/p4rtk_oblique_downsized.tif"
    ).recording.lens_calibration
    assert (calibration.focal * 1368, calibration.center[1] * 1368) == pytest.approx((3653.82 / 4, 23.1 / 4))


def test_photos_are_sorted_by_capture_time(tmp_path):
    for name, second in (("a", 9), ("b", 2)):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif).update({36867: f"2026:05:01 10:00:0{second}", 41989: 24, 41988: 2.0})
        xmp = f"<drone-dji:RelativeAltitude>+{second}.5</drone-dji:RelativeAltitude>".encode()
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.JPG", exif=exif, xmp=xmp)
    assert [(sample.time_s, sample.height_m, sample.focal_35mm) for sample in read_telemetry(tmp_path)] == [
        (0, 2.5, 48),
        (7, 9.5, 48),
    ]


def test_telemetry_is_read_from_embedded_subtitle_track(tmp_path):
    (tmp_path / "cues.srt").write_text(SRT.replace("\n0\n\n", ""))
    with av.open(tmp_path / "cues.srt") as cues, av.open(tmp_path / "flight.mkv", "w") as output:
        video, subtitles = output.add_stream("libx264", 30), output.add_stream_from_template(cues.streams[0])
        video.codec_context.width = video.codec_context.height = 64
        output.mux(video.encode(av.VideoFrame(64, 64, "yuv420p")) + video.encode())
        for packet in filter(lambda packet: packet.size, cues.demux()):
            packet.stream = subtitles
            output.mux(packet)
    assert [sample[:8] for sample in read_telemetry(tmp_path / "flight.mkv")] == [
        (0, *EXPECTED_VALUES),
        (62.5, *EXPECTED_VALUES),
    ]


def test_repeated_values_interpolate_linearly_and_yaw_unwraps():
    telemetry = Telemetry(
        [TelemetrySample(index / 10, height_m=index // 5, yaw=179 if index < 5 else -179) for index in range(11)]
    )
    assert telemetry.interpolate_sample(0.25)[3:5] == pytest.approx((0.5, 180))
    assert np.isnan(telemetry.interpolate_sample(0.25).pitch)
    assert np.isnan(telemetry.interpolate_sample(9).height_m)


def test_attitude_normalization_preserves_projection():
    samples = [sample := TelemetrySample(0, yaw=100.9, pitch=-88, roll=180), sample.normalize_attitude()]
    cameras = [Camera(Lens((640, 512), 700), 50, sample.pitch, sample.roll, sample.yaw) for sample in samples]
    assert samples[1].roll == 0
    np.testing.assert_allclose(*(camera.to_ground(np.array([[0, 0], [600, 100.0]])) for camera in cameras))
