"""Corrupt and oversized files raise errors that name the file, and uncommon pixel formats are decoded."""

import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from shipdet.errors import InputError
from shipdet.io.images import read_image, read_image_size
from shipdet.io.telemetry.exif import read_photo_metadata

RESOURCE_LIMITED_SCRIPT = """
import resource, sys
from pathlib import Path
from shipdet.errors import InputError
from shipdet.annotations.reader import read_dataset
from shipdet.io.telemetry.srt import read_srt
from shipdet.io.csv_tables import read_table
loaded = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (loaded + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in map(Path, sys.argv[1:]):
    try:
        {".srt": read_srt, ".csv": lambda table: read_table(table, ["a"])}.get(path.suffix, read_dataset)(path)
    except InputError as error:
        print("refused:", " ".join(str(error).split())[:400])
"""
ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)) + "names: *a12"
LINE = "0 0.5 0.5 0.1 0.1\n"


def make_oversized_png():
    def encode_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
        + encode_chunk(b"IDAT")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are set as Linux sets them")
def test_oversized_files_are_rejected_within_memory_and_cpu_limits(make, tmp_path):
    cases = [  # an integer is the size of a sparse file in bytes
        ({"a.png": make_oversized_png(), "a.txt": LINE}, "exceeds limit"),
        ({"a.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e10;</annotation>'}, "XML entities"),
        ({"a.xml": "<annotation>" + "<a>" * 2_000_000}, "limit of 100 levels"),
        ({"a.json": '{"shapes": ' + "[" * 2_000_000}, "nested too deeply"),
        ({"a.txt": LINE, "data.yaml": "names: " + "[" * 100_000}, "nested too deeply"),
        ({"a.txt": LINE, "data.yaml": ALIASES}, "plain values"),
        ({"a.txt": LINE, "data.yaml": 2**31}, "limit of 1 MiB"),
        ({"a.txt": LINE * 100_001}, "limit of 100,000 lines"),
        ({"a.txt": "999999999 0.5 0.5 0.1 0.1"}, "from 0 to 9999"),
        ({"a.txt": 2**31}, "limit of 16 MiB"),
        ({"a.xml": 2**31}, "limit of 16 MiB"),
        ({"a.json": 2**31}, "limit of 256 MiB"),
        ({"a.srt": 2**31}, "limit of 256 MiB"),
        ({"a.srt": "0:00:00,0-->" * 2_000_001}, "limit of 2,000,000 cues"),
        ({"a.csv": 2**31}, "limit of 64 MiB"),
        ({"a.csv": "a\n" * 2_000_000}, "limit of 1,048,576 lines"),
    ]
    paths = []
    for index, (files, _) in enumerate(cases):
        root = make(
            tmp_path / str(index),
            {"a.png": None} | {name: "" if isinstance(content, int) else content for name, content in files.items()},
        )
        for name in (name for name, content in files.items() if isinstance(content, int)):
            with (root / name).open("wb") as file:
                file.truncate(files[name])
        paths.append(next((root / name for name in files if name.endswith((".srt", ".csv"))), root))
    process = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, *paths], capture_output=True, text=True, check=True
    )
    messages = [line for line in process.stdout.splitlines() if line.startswith("refused:")]
    for message, path, (_, cause) in zip(messages, paths, cases, strict=True):
        assert str(path) in message and cause in message


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("kind", ["L", "LA", "P", "RGBA", "16-bit grey", "16-bit colour"])
def test_grayscale_alpha_and_16_bit_images_decode_to_8_bit_rgb(tmp_path, rng, kind, suffix):
    gray = rng.integers(256, size=(20, 30), dtype=np.uint8)
    expected, path = np.dstack([gray] * 3), tmp_path / f"a.{suffix}"
    if "16" in kind:
        cv2.imwrite(str(path), (gray if "grey" in kind else expected).astype(np.uint16) * 257)
    else:
        Image.fromarray(gray).convert(kind).save(path)
    assert read_image_size(path) == (30, 20)
    assert np.abs(read_image(path) - expected.astype(int)).max() <= 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG", "WEBP"])
def test_corrupted_photos_parse_or_raise_input_error(tmp_path, mangle, rng, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif).update({36867: "2026:05:01 10:00:00", 41989: 24, 41988: 2.0, 40962: 4000})
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (10.0, 30.0, 0.0), 3: "E", 4: (20.0, 15.0, 0.0)})
    xmp = b'<x drone-dji:RelativeAltitude="+80.5" drone-dji:DewarpData="2026-01-01;3000,3000,1,2,0,0,0,0,0"/>'
    if kind == "TIFF":
        exif[ExifTags.Base.XMLPacket] = xmp
    Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), kind, exif=exif.tobytes(), xmp=xmp)
    (path := tmp_path / "a.jpg").write_bytes(original_bytes := buffer.getvalue())
    assert read_photo_metadata(path).telemetry_sample[1:3] == (-10.5, 20.25)
    for trial in range(300):
        mutated_bytes = np.frombuffer(original_bytes, np.uint8).copy()
        # Tag types and counts.
        mutated_bytes[rng.integers(min(len(original_bytes), 500), size=3)] = rng.integers(14, size=3)
        (path := tmp_path / f"{trial}a.jpg").write_bytes(
            mangle(original_bytes) if trial % 3 == 0 else mutated_bytes.tobytes()
        )
        for reader in (read_image_size, read_photo_metadata):
            try:
                result = reader(path)
            except InputError as error:
                assert "a.jpg" in str(error)
            else:
                assert reader is read_image_size or not (
                    abs(result.telemetry_sample.latitude) > 90 or abs(result.telemetry_sample.longitude) > 180
                )
