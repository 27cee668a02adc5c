"""Read and write image files as 8-bit RGB arrays, with the EXIF orientation applied."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from shipdet.errors import InputError, wrap_read_errors
from shipdet.geometry.boxes import Array, Size
from shipdet.io import tiff
from shipdet.io.bit_depth import convert_to_uint8_rgb
from shipdet.utils.files import write_atomically

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
JPEG_FORMATS = ("JPEG", "MPO")  # MPO is a JPEG with embedded previews, as drones write it
# The EXIF orientations that swap width and height, and the `cv2.flip` code that follows any such transposition.
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
# libjpeg reports lost scan data only in the text of a warning. Its other warnings concern harmless header quirks.
JPEG_DATA_LOSS = re.compile(
    r"(?i)premature end|bad \w+ code|instead of RST|(\d+) extraneous bytes before marker 0xd[0-79]"
)
MAX_JPEG_PADDING_BYTES = 16  # some encoders write a few bytes, or any number of zeros, before the end marker


@contextmanager
def open_image_header(path: Path) -> Iterator[Image.Image]:
    """Open an image without decoding its pixels. Pillow rejects images of more than 179 million pixels."""
    with wrap_read_errors(path, Image.DecompressionBombError, EOFError, RuntimeError):
        try:
            with Image.open(path) as image:
                yield image
        except UnidentifiedImageError as error:
            raise ValueError("not an image, or its header is damaged") from error
        except (LookupError, TypeError, SyntaxError, ArithmeticError, struct.error) as error:  # raised by tag parsing
            raise ValueError("its header or EXIF tags are damaged") from error


def _get_orientation(image: Image.Image) -> int:
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # the base method does not decode a PNG


def _get_page_count(image: Image.Image) -> int:
    return 1 if image.format in JPEG_FORMATS else getattr(image, "n_frames", 1)


def read_image_size(path: Path) -> Size:
    """Return (width, height) in pixels after applying the EXIF orientation."""
    if tiff.is_tiff(path):
        (width, height), orientation = tiff.read_geometry(path)
    else:
        with open_image_header(path) as image:
            width, height = image.size
            orientation = _get_orientation(image)
    return (height, width) if orientation in TRANSPOSED_ORIENTATIONS else (width, height)


def count_pages(path: Path) -> int:
    """Return the number of pages of a TIFF or frames of an animation. Previews and masks do not count."""
    if tiff.is_tiff(path):
        return tiff.count_pages(path)
    with open_image_header(path) as image:
        return _get_page_count(image)


def read_image(path: Path, *, page_index: int | None = None) -> Array:
    """Decode an image to a uint8 RGB array (height, width, 3). `convert_to_uint8_rgb` scales other bit depths.

    Raises:
        InputError: If the file is damaged, or if it has several pages and `page_index` is None.
    """
    if page_index is None:
        _check_single_page(path)
        page_index = 0
    if tiff.is_tiff(path):
        bands, orientation = tiff.read_page(path, page_index)
        return _apply_orientation(convert_to_uint8_rgb(bands), orientation)
    with open_image_header(path) as image:
        pixels: Array | None
        if _get_page_count(image) > 1 or image.format == "AVIF":
            image.seek(page_index)
            pixels = np.array(image.convert("RGB"))
        elif image.format not in JPEG_FORMATS or (pixels := _decode_jpeg(path.read_bytes())) is None:
            flags = cv2.IMREAD_COLOR_BGR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
            bands = cv2.cvtColor(_decode_with_opencv(path, flags), cv2.COLOR_BGR2RGB)
            pixels = convert_to_uint8_rgb(bands[..., :1] if image.mode == "I;16" else bands)
        return _apply_orientation(pixels, _get_orientation(image))


def read_grayscale_image(path: Path, downscale_factor: int = 1) -> Array:
    """Decode an image to uint8 gray levels (height, width), smaller by a `downscale_factor` of 1, 2, 4 or 8."""
    _check_single_page(path)
    if not tiff.is_tiff(path):
        with open_image_header(path) as image:
            if image.format in JPEG_FORMATS:  # libjpeg skips the color and the fine detail, which is much faster
                width, height = (-(-length_px // downscale_factor) for length_px in image.size)
                pixels = _decode_jpeg(path.read_bytes(), "GRAY", width, height)
                if pixels is not None:
                    return _apply_orientation(pixels[..., 0], _get_orientation(image))
    pixels = cv2.cvtColor(read_image(path, page_index=0), cv2.COLOR_RGB2GRAY)
    size = [max(length_px // downscale_factor, 1) for length_px in pixels.shape[::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _check_single_page(path: Path) -> None:
    if (page_count := count_pages(path)) > 1:
        hint = "Save each page as a file. Only `shipdet detect` reads all pages."
        raise InputError(f"{path}: it has {page_count} pages, where one image is expected.", hint=hint)


def _decode_jpeg(content: bytes, colorspace: str = "RGB", min_width: int = 0, min_height: int = 0) -> Array | None:
    """Decode a JPEG. Return None if it is only nonstandard, and raise ValueError if scan data is lost."""
    try:
        return simplejpeg.decode_jpeg(content, colorspace, False, False, min_height, min_width, strict=True)
    except ValueError as error:
        if not (match := JPEG_DATA_LOSS.search(str(error))):
            return None
        if match[1] and str(error).endswith("0xd9"):
            padding = bytes(max(int(match[1]) - MAX_JPEG_PADDING_BYTES, 0))
            if not padding or padding + b"\xff\xd9" in content:
                return None
        raise ValueError(f"the image is damaged or cut short ({error})") from error


def _decode_with_opencv(path: Path, flags: int) -> Array:
    with wrap_read_errors(path, cv2.error):
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None:
        raise InputError(f"{path}: the image is damaged or cut short")
    return pixels


def _apply_orientation(pixels: Array, orientation: int) -> Array:
    if orientation in TRANSPOSED_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, FLIP_CODES[orientation]) if orientation in FLIP_CODES else pixels


def resize_long_side(image: Array, long_side_px: int) -> Array:
    """Resize `image` to `long_side_px` with exactly the same factor on both axes, which preserves angles."""
    scale = long_side_px / max(image.shape[:2])
    if min(image.shape[:2]) * scale <= 0.5:  # the short side rounds to 0 pixels
        return image[:0, :0]
    height, width = (round(length_px * scale) for length_px in image.shape[:2])
    # Halving is several times faster than other area averaging, and the remaining factor causes negligible aliasing.
    while scale <= 0.5:
        image, scale = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 2 * scale
    image = cv2.resize(image, None, fx=scale, fy=scale)[:height, :width]
    return cv2.copyMakeBorder(image, 0, height - image.shape[0], 0, width - image.shape[1], cv2.BORDER_REPLICATE)


def encode_jpeg(image: Array) -> bytes:
    """Encode an RGB image as JPEG at quality 80, which is small enough to embed many in an HTML page."""
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()


def write_image(path: Path, image: Array) -> None:
    """Write an RGB image atomically, in the format given by the suffix of `path`."""
    with write_atomically(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, quality=92)
