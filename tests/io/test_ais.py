import gzip
import math
import zipfile
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd
import pytest
from pyais.encode import encode_dict

from shipdet.errors import InputError
from shipdet.io.ais import AisQuery, read_ais_log

TIME_S = int(datetime(2026, 5, 4, 9, 30, tzinfo=UTC).timestamp())
WORLD = AisQuery(start_s=0, end_s=math.inf, south=-90, north=90, west=-180, east=180)
MMSI = 412000001
NOAA = f"""MMSI,BaseDateTime,LAT,LON,SOG,COG,Heading,VesselName,Length,Width
{MMSI},2026-05-04T09:30:10,38.901,121.7,10.0,360.0,511,,0,0
{MMSI},2026-05-04T09:30:00,38.9,121.7,10.0,45.5,44,HAI FENG,30,8
{MMSI},2026-05-04T09:30:20,91,181,102.3,360.0,511,,,
"""
DANISH = f"""# Timestamp,MMSI,Latitude,Longitude,SOG,COG,Heading,Name,Width,Length,A,B,C,D
04/05/2026 09:30:00,{MMSI},38.9,121.7,10.0,45.5,44,HAI FENG,8,30,20,10,3,5
04/05/2026 09:30:00,2190064,38.9,121.7,,,,,,,,,,
04/05/2026 09:30:10,{MMSI},38.901,121.7,10.0,,,,,,,,,
04/05/2026 09:30:20,{MMSI},0,0,,,,,,,,,,
"""


def create_nmea_log(line_format="\\s:1,c:{time}*00\\{sentence}"):
    dimensions = {"to_bow": 20, "to_stern": 10, "to_port": 3, "to_starboard": 5}
    messages = [
        (0, {"type": 1, "lat": 38.9, "lon": 121.7, "speed": 10, "course": 45.5, "heading": 44}),
        (5, {"type": 5, "shipname": "HAI FENG", **dimensions}),
        (10, {"type": 18, "lat": 38.901, "lon": 121.7, "speed": 10, "course": 360, "heading": 511}),
        (20, {"type": 1, "lat": 91, "lon": 181}),
    ]
    return "".join(
        line_format.format(
            time=TIME_S + delay_s, iso=datetime.fromtimestamp(TIME_S + delay_s, UTC).isoformat(), sentence=sentence
        )
        + "\n"
        for delay_s, fields in messages
        for sentence in encode_dict({"mmsi": MMSI, **fields}, sentence_type="VDM")
    )


LOGS = {
    "noaa": NOAA,
    "danish": DANISH,
    "decimal commas": "Export\n\n" + DANISH.replace(",", ";").replace(".", ","),
    "dotted dates": DANISH.replace("/", "."),
    "unknown values": DANISH.replace("10.0,,,,,,", "10.0,n/a,,,Unknown,inf,").replace(f"{MMSI},", f"{MMSI}.0,"),
    "tag blocks": create_nmea_log(),
    "trailing time": create_nmea_log("{sentence},r1,{time}"),
    "leading time": create_nmea_log("{iso} {sentence}"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_same_vessel(tmp_path, name, encoding):
    path = tmp_path / "log.txt"
    path.write_text(LOGS[name], encoding, newline="\r\n")
    log = read_ais_log(path, WORLD)
    assert log.vessels.keys() == {MMSI}
    assert log.invalid_line_count == 0
    vessel = log.vessels[MMSI]
    assert (vessel.name, vessel.length_m, vessel.beam_m) == ("HAI FENG", 30, 8)
    assert vessel.center_offset_m == ((0, 0) if name == "noaa" else (5, 1))
    assert [report.time_s - TIME_S for report in vessel.reports] == [0, 10]
    assert vessel.reports[0][1:] == pytest.approx((38.9, 121.7, 5.1444, 45.5, 44), abs=1e-4)
    assert vessel.reports[1][1:] == pytest.approx((38.901, 121.7, 5.1444, math.nan, math.nan), abs=1e-4, nan_ok=True)


def test_compressed_logs_are_read(tmp_path):
    (tmp_path / "log.csv.GZ").write_bytes(gzip.compress(NOAA.encode()))
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", NOAA)
    for path in tmp_path.iterdir():
        assert len(read_ais_log(path, WORLD).vessels[MMSI].reports) == 2


def test_query_selects_by_period_and_area(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(NOAA)
    log = read_ais_log(path, replace(WORLD, start_s=TIME_S + 5, west=120, east=-170))
    assert len(log.vessels[MMSI].reports) == 1
    assert (log.first_time_s, log.last_time_s) == (TIME_S, TIME_S + 10)
    assert not read_ais_log(path, replace(WORLD, west=170, east=120)).vessels


def test_only_the_nearest_report_in_each_margin_is_kept(tmp_path, rng):
    path = tmp_path / "log.csv"
    times = (datetime.fromtimestamp(TIME_S + delay_s, UTC) for delay_s in rng.permutation(range(-99, 99)))
    path.write_text("MMSI,Timestamp,Lat,Lon\n" + "".join(f"{MMSI},{time},38.9,121.7\n" for time in times))
    log = read_ais_log(path, replace(WORLD, start_s=TIME_S, end_s=TIME_S + 25, margin_s=60))
    assert [report.time_s - TIME_S for report in log.vessels[MMSI].reports] == [-1, 0, 10, 20, 26]


def test_sentence_with_a_wrong_checksum_is_counted_and_skipped(tmp_path):
    path = tmp_path / "log.nmea"
    path.write_text(create_nmea_log().replace(",A,1", ",A,2", 1))
    log = read_ais_log(path, WORLD)
    assert log.invalid_line_count == 1
    assert len(log.vessels[MMSI].reports) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (create_nmea_log("{sentence}"), "no timestamps"),
        ("id,length\n1,2\n", "neither NMEA"),
        ("", "neither NMEA"),
        (NOAA.replace("2026-05-04T", "5/4/2026 "), "its day or its month"),
    ],
)
def test_unusable_log_is_refused(tmp_path, text, message):
    path = tmp_path / "log.txt"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"log\.txt: .*{message}"):
        read_ais_log(path, WORLD)


@pytest.mark.parametrize("name", ["danish", "tag blocks"])
def test_corrupted_log_is_refused_or_gives_valid_reports(tmp_path, rng, name):
    path = tmp_path / "log.txt"
    for _ in range(100):
        content = bytearray(LOGS[name].encode())
        for index in rng.integers(len(content), size=3):
            content[index] = rng.choice(list(b',"\n09.-*\\!e'))
        path.write_bytes(content)
        try:
            log = read_ais_log(path, WORLD)
        except InputError:
            continue
        assert all(abs(report.latitude) <= 90 for vessel in log.vessels.values() for report in vessel.reports)


def test_real_noaa_log_agrees_with_pandas(real_data_directory):
    path = real_data_directory / "ais/noaa.csv"
    table = pd.read_csv(path, parse_dates=["BaseDateTime"]).query("200_000_000 <= MMSI < 800_000_000")
    expected = table.BaseDateTime.dt.floor("10s").groupby(table.MMSI).nunique()
    vessels = read_ais_log(path, WORLD).vessels
    assert {mmsi: len(vessel.reports) for mmsi, vessel in vessels.items()} == expected.to_dict()
