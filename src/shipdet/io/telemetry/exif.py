"""Read telemetry and lens calibration from the EXIF and XMP metadata of DJI photos."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags

from shipdet.errors import InputError
from shipdet.geometry.boxes import Size
from shipdet.geometry.camera import Camera, Lens
from shipdet.io.images import open_image_header, read_image_size
from shipdet.io.orientation import IDENTITY, ORIENTATION_BY_EXIF_VALUE, get_stored_size
from shipdet.io.telemetry.recording import (
    PHOTO_ASPECT_RATIOS,
    LensCalibration,
    Recording,
    compute_aspect_ratio,
    convert_equivalent_focal_length,
    is_same_aspect_ratio,
)
from shipdet.io.telemetry.series import NEAR_NADIR_PITCH_DEG, TelemetrySample, is_valid_position

# The closing delimiter is required, so that a truncated packet gives no partial number.
XMP_FIELD = re.compile(r"""(?<!/)drone-dji:(\w{1,40})\s{0,9}(?:=\s{0,9}["']|>)([^"'<]{0,400})["'<]""")
TAG = ExifTags.Base
GPS = ExifTags.GPS
MAX_GIMBAL_YAW_OFFSET_DEG = 10  # from the aircraft's yaw, beyond which a gimbal yaw of exactly 0 is a placeholder


class PhotoMetadata(NamedTuple):
    recording: Recording
    telemetry_sample: TelemetrySample  # `time_s` is NaN until `sort_by_capture_time` sets it


def read_photo_metadata(path: Path) -> PhotoMetadata:
    """Read a photo's telemetry and camera metadata. The angles and the lens describe the stored pixels."""
    with open_image_header(path) as image:
        tags = image.getexif()
        exif = tags.get_ifd(ExifTags.IFD.Exif)
        gps = tags.get_ifd(ExifTags.IFD.GPSInfo)
        orientation = ORIENTATION_BY_EXIF_VALUE.get(tags.get(TAG.Orientation, 1), IDENTITY)
        model = tags.get(TAG.Model, "")
        xmp = parse_xmp(image.info.get("xmp", b""))
    size = read_image_size(path)
    stored_size = get_stored_size(size, orientation)
    sample = _build_telemetry_sample(xmp, exif, gps)
    if stored_size[0] < stored_size[1] and not abs(abs(sample.roll) - 90) < 45:
        # Sensors are in landscape format, so the pixels were rotated in an unknown direction.
        sample = sample._replace(yaw=math.nan, pitch=sample.pitch if sample.pitch <= NEAR_NADIR_PITCH_DEG else math.nan)
    original_size = _get_original_size(xmp, exif)
    is_cropped = not any(
        is_same_aspect_ratio(compute_aspect_ratio(size), aspect_ratio)
        for aspect_ratio in ([compute_aspect_ratio(original_size)] if original_size else PHOTO_ASPECT_RATIOS)
    )
    is_calibration_valid = not (is_cropped or sample.digital_zoom > 1 or stored_size[0] < stored_size[1])
    start_time = _parse_time(exif.get(TAG.DateTimeOriginal), "%Y:%m:%d %H:%M:%S")
    recording = Recording(
        path=path,
        size=size,
        orientation=orientation,
        is_photo=True,
        is_cropped=is_cropped,
        has_telemetry=math.isfinite(sample.height_m),
        has_gimbal_angles=math.isfinite(sample.pitch) or math.isfinite(sample.yaw),
        focal_35mm=sample.focal_35mm,
        lens_calibration=_parse_lens_calibration(xmp, original_size) if is_calibration_valid else None,
        aircraft=str(xmp.get("dronemodel") or model).strip("\0 ") or None,
        start_time=start_time,
        start_time_utc=_parse_utc_time(xmp, exif, start_time),
        position=(sample.latitude, sample.longitude) if math.isfinite(sample.latitude) else None,
    )
    return PhotoMetadata(recording, sample)


def read_photo_gsd_m(path: Path) -> float | None:
    """Return the photo's largest ground sample distance in meters per pixel.

    Return None if its tags are damaged, or give no height, pitch or focal length.
    """
    try:
        recording, sample = read_photo_metadata(path)
    except InputError:
        return None
    focal = convert_equivalent_focal_length(sample.focal_35mm, compute_aspect_ratio(recording.size))
    if recording.lens_calibration:
        focal = recording.lens_calibration.focal
    sample = sample.normalize_attitude()
    if recording.is_cropped or not (sample.height_m > 0 and focal > 0 and math.isfinite(sample.pitch)):
        return None
    sensor_size = (max(recording.size), min(recording.size))
    return Camera(Lens(sensor_size, focal * sensor_size[0]), sample.height_m, sample.pitch).compute_max_gsd()


def sort_by_capture_time(photos: Sequence[PhotoMetadata]) -> list[PhotoMetadata]:
    """Set each `time_s` relative to the earliest photo, and sort by it. If any is unknown, keep the input order."""
    start_times = [photo.recording.start_time for photo in photos if photo.recording.start_time]
    earliest_time = min(start_times, default=datetime.min)
    timed_photos = []
    for recording, sample in photos:
        time_s = (recording.start_time - earliest_time).total_seconds() if recording.start_time else math.nan
        timed_photos.append(PhotoMetadata(recording, sample._replace(time_s=time_s)))
    if len(start_times) == len(photos):
        timed_photos.sort(key=lambda photo: photo.telemetry_sample.time_s)
    return timed_photos


def parse_xmp(packet: Any) -> dict[str, str]:
    """Return the `drone-dji` properties by lowercase name. In a TIFF, `packet` may have any type."""
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    return {name.lower(): value.strip() for name, value in XMP_FIELD.findall(text)}


def _build_telemetry_sample(xmp: Mapping[str, str], exif: Mapping[int, Any], gps: Mapping[int, Any]) -> TelemetrySample:
    latitude = _parse_float(xmp.get("gpslatitude"))
    longitude = _parse_float(xmp.get("gpslongitude", xmp.get("gpslongtitude")))
    if not is_valid_position(latitude, longitude):
        latitude = _parse_gps_degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef))
        longitude = _parse_gps_degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef))
    yaw, pitch, roll = (_parse_float(xmp.get(f"gimbal{axis}degree")) for axis in ("yaw", "pitch", "roll"))
    aircraft_yaw = _parse_float(xmp.get("flightyawdegree"))
    if yaw == pitch == roll == 0:  # written by aircraft that log no gimbal angles, and whose gimbal does not pan
        yaw = aircraft_yaw
        pitch = math.nan
    elif yaw == roll == 0 and abs(aircraft_yaw) > MAX_GIMBAL_YAW_OFFSET_DEG:
        yaw = math.nan
    zoom = _parse_float(exif.get(TAG.DigitalZoomRatio))
    focal_35mm = _parse_float(exif.get(TAG.FocalLengthIn35mmFilm)) * (zoom if zoom > 1 else 1)
    height_m = _parse_float(xmp.get("relativealtitude"))
    sample = TelemetrySample(math.nan, latitude, longitude, height_m, yaw, pitch, roll, focal_35mm, zoom)
    return sample.mask_invalid_values()


def _get_original_size(xmp: Mapping[str, str], exif: Mapping[int, Any]) -> Size | None:
    """Return the (width, height) in pixels that the camera wrote. Editors may update EXIF's size, but not XMP's."""
    for sides_px in (
        [2 * _parse_float(xmp.get(f"calibratedopticalcenter{axis}")) for axis in "xy"],
        [_parse_float(exif.get(tag)) for tag in (TAG.ExifImageWidth, TAG.ExifImageHeight)],
    ):
        if all(1 <= side_px < 1e6 for side_px in sides_px):
            size = (round(sides_px[0]), round(sides_px[1]))
            if any(is_same_aspect_ratio(compute_aspect_ratio(size), ratio) for ratio in PHOTO_ASPECT_RATIOS):
                return size
    return None


def _parse_float(value: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(value) if math.isfinite(float(value)) else math.nan
    return math.nan


def _parse_gps_degrees(components: Any, hemisphere: Any) -> float:
    """Convert (degrees, minutes, seconds) to signed decimal degrees."""
    if not isinstance(components, tuple) or len(components) > 3:
        return math.nan
    degrees = sum(_parse_float(component) / 60**index for index, component in enumerate(components))
    return -degrees if hemisphere in ("S", "W") else degrees


def _parse_time(value: Any, time_format: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(str(value).strip("\0 "), time_format)
    return None


def _parse_utc_time(xmp: Mapping[str, str], exif: Mapping[int, Any], local_time: datetime | None) -> datetime | None:
    """Return the capture time in UTC, from EXIF's time zone or from DJI's `UTCAtExposure`.

    Despite its name, `UTCAtExposure` can be GPS time, which is 18 s ahead, so it supplies only the time zone.
    """
    if not local_time or not 1970 < local_time.year < 9000:
        return None
    if zone_time := _parse_time(exif.get(TAG.OffsetTimeOriginal), "%z"):
        return local_time.replace(tzinfo=zone_time.tzinfo).astimezone(UTC)
    if exposure_time := _parse_time(xmp.get("utcatexposure", "")[:19], "%Y-%m-%dT%H:%M:%S"):
        zone_step = timedelta(minutes=15)
        offset = round((local_time - exposure_time) / zone_step) * zone_step
        if abs(offset) <= timedelta(hours=14):
            return (local_time - offset).replace(tzinfo=UTC)
    return None


def _parse_lens_calibration(xmp: Mapping[str, str], original_size: Size | None) -> LensCalibration | None:
    values = [_parse_float(token) for token in xmp.get("dewarpdata", "").rpartition(";")[2].split(",")]
    if len(values) != 9 or not math.isfinite(sum(values)) or not original_size or not min(values[:2]) >= 1:
        return None
    fx, fy, cx, cy, k1, k2, p1, p2, k3 = values
    width_px = original_size[0]
    if max(abs(cx), abs(cy)) > width_px / 2:
        return None
    focal = (fx + fy) / 2 / width_px
    if xmp.get("dewarpflag") == "1":  # the camera has already undistorted the image
        return LensCalibration(focal, (0, 0), (0, 0, 0, 0, 0))
    return LensCalibration(focal, (cx / width_px, cy / width_px), (k1, k2, p1, p2, k3))
