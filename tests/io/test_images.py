import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from shipdet import InputError
from shipdet.io.images import count_pages, read_grayscale_image, read_image, read_image_size


@pytest.fixture
def photo(rng):
    """A smooth 8-bit RGB image (96, 128, 3) that spans most gray levels."""
    return cv2.resize(rng.integers(0, 256, (12, 16, 3), np.uint8), (128, 96))


def encode_photo(pixels, image_format="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(photo, tmp_path, suffix, orientation):
    image = Image.fromarray(photo)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = ImageOps.exif_transpose(image)
    path = tmp_path / f"photo.{suffix}"
    image.save(path, exif=image.getexif())
    assert read_image_size(path) == expected.size
    assert np.abs(read_image(path) - np.asarray(expected, float)).mean() < 8
    assert np.abs(read_grayscale_image(path, 4) - np.asarray(expected.convert("L").reduce(4), float)).mean() < 4


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("u2", 255), ("u2", 1023), ("u2", 4095), ("u2", 16383), ("u2", 65535), ("i2", 4095), ("f4", 1), ("f8", 255)],
)
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "byteorder": ">"}, {"planarconfig": "separate"}])
def test_tiff_of_any_bit_depth_gives_the_8_bit_photo(photo, tmp_path, dtype, white_level, options):
    bands = (photo / 255 * white_level).round(6 if dtype[0] == "f" else 0).astype(dtype)
    if "planarconfig" in options:
        bands = bands.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "photo.tif", bands, photometric="rgb", **options)
    np.testing.assert_array_equal(read_image(tmp_path / "photo.tif"), photo)


@pytest.mark.parametrize("white_level", [4095, 65535])
def test_16_bit_png_gives_the_8_bit_photo(photo, tmp_path, white_level):
    cv2.imwrite(tmp_path / "photo.png", np.rint(photo[..., ::-1] / 255 * white_level).astype(np.uint16))
    np.testing.assert_array_equal(read_image(tmp_path / "photo.png"), photo)


@pytest.mark.parametrize(("dtype", "fill_value"), [("f4", np.nan), ("f4", -3.4e38), ("i2", -9999), ("u2", 65535)])
def test_nodata_values_do_not_change_the_scaling(photo, tmp_path, dtype, fill_value):
    bands = np.rint(photo / 255 * 4095).astype(dtype)
    bands[:40] = fill_value
    tifffile.imwrite(tmp_path / "scene.tif", bands, photometric="rgb")
    np.testing.assert_array_equal(read_image(tmp_path / "scene.tif")[40:], photo[40:])


@pytest.mark.parametrize(("dtype", "low", "high"), [("u2", 29_000, 30_000), ("f4", -25, -2)])
def test_single_band_with_an_offset_is_stretched(tmp_path, dtype, low, high):
    ramp = np.tile(np.linspace(0, 1, 256), (8, 1))
    tifffile.imwrite(tmp_path / "band.tif", (low + ramp * (high - low)).astype(dtype))
    np.testing.assert_allclose(read_image(tmp_path / "band.tif"), np.dstack([255 * ramp] * 3), atol=1)


@pytest.mark.parametrize("extra_samples", [["unassalpha"], ["unspecified"], ["unspecified", "unassalpha"]])
def test_extra_bands_are_ignored(photo, tmp_path, extra_samples):
    bands = np.dstack([photo, np.full((96, 128, len(extra_samples)), 40, np.uint8)])
    tifffile.imwrite(tmp_path / "scene.tif", bands, photometric="rgb", extrasamples=extra_samples)
    np.testing.assert_array_equal(read_image(tmp_path / "scene.tif"), photo)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "CMYK", "YCbCr"])
def test_tiff_color_spaces_match_pillow(photo, tmp_path, mode):
    image = Image.fromarray(photo).convert(mode)
    image.save(tmp_path / "photo.tif")
    np.testing.assert_allclose(read_image(tmp_path / "photo.tif"), np.asarray(image.convert("RGB"), float), atol=1)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_jpeg_variants_match_pillow(photo, tmp_path, mode, options):
    Image.fromarray(photo).convert(mode).save(tmp_path / "photo.jpg", **options)
    expected = np.asarray(Image.open(tmp_path / "photo.jpg").convert("RGB"), float)
    np.testing.assert_allclose(read_image(tmp_path / "photo.jpg"), expected, atol=2)


def test_overviews_and_previews_are_not_pages(photo, tmp_path):
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as writer:
        writer.write(photo, compression="jpeg")
        writer.write(photo[::2, ::2], subfiletype=1)
    (tmp_path / "drone.jpg").write_bytes(
        encode_photo(photo, "MPO", save_all=True, append_images=[Image.fromarray(photo[::2, ::2])])
    )
    for name in ("pyramid.tif", "drone.jpg"):
        assert np.abs(read_image(tmp_path / name) - photo.astype(float)).mean() < 8


@pytest.mark.parametrize("image_format", ["TIFF", "PNG"])
def test_multi_page_file_requires_a_page_index(photo, tmp_path, image_format):
    path = tmp_path / "stack"
    path.write_bytes(encode_photo(photo, image_format, save_all=True, append_images=[Image.fromarray(~photo)]))
    assert count_pages(path) == 2
    np.testing.assert_array_equal(read_image(path, page_index=1), ~photo)
    with pytest.raises(InputError, match="2 pages"):
        read_image(path)


def test_tiff_that_lost_its_last_page_is_rejected(photo, tmp_path):
    content = encode_photo(photo, "TIFF", save_all=True, append_images=[Image.fromarray(photo)])
    (tmp_path / "stack.tif").write_bytes(content[: len(content) // 2 - 8])
    with pytest.raises(InputError, match="cut short"):
        count_pages(tmp_path / "stack.tif")


@pytest.mark.parametrize("start", range(1024, 8192, 1024))
def test_jpeg_with_zeroed_scan_data_is_rejected(rng, tmp_path, start):
    content = bytearray(encode_photo(rng.integers(0, 256, (160, 160, 3), np.uint8)))
    content[start : start + 4096] = bytes(4096)
    (tmp_path / "damaged.jpg").write_bytes(content)
    for read in (read_image, read_grayscale_image):
        with pytest.raises(InputError, match=r"damaged\.jpg: the image is damaged"):
            read(tmp_path / "damaged.jpg")


@pytest.mark.parametrize("padding", [b"\x12" * 12, bytes(500)])
def test_jpeg_with_padding_is_accepted(photo, tmp_path, padding):
    content = encode_photo(photo)
    (tmp_path / "padded.jpg").write_bytes(content[:-2] + padding + content[-2:] + b"trailer")
    np.testing.assert_array_equal(read_image(tmp_path / "padded.jpg"), Image.open(io.BytesIO(content)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF"])
def test_randomly_corrupted_file_gives_an_image_or_an_input_error(photo, rng, tmp_path, image_format):
    content = np.frombuffer(encode_photo(photo[:16, :24], image_format), np.uint8)
    for _ in range(60):
        corrupted = content[: rng.choice([len(content), rng.integers(len(content))])].copy()
        if len(corrupted):
            corrupted[rng.integers(min(len(corrupted), 300), size=2)] = rng.integers(256, size=2)
        corrupted.tofile(tmp_path / "image")
        try:
            pixels = read_image(tmp_path / "image")
        except InputError:
            continue
        assert pixels.shape[2:] == (3,)
        assert pixels.dtype == np.uint8
