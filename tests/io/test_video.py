"""Tests of video decoding: display geometry, color and truncation."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from shipdet import InputError
from shipdet.io.orientation import ORIENTATION_BY_EXIF_VALUE, apply_orientation
from shipdet.io.video import Frame, Video, convert_frame_to_yuv, open_video_writer

QUADRANT_COLORS = np.array([[[255, 0, 0], [0, 200, 0]], [[0, 0, 255], [128, 128, 128]]], np.uint8)
IMAGE = QUADRANT_COLORS.repeat(16, axis=0).repeat(32, axis=1)


def write_video(path, images=(IMAGE,), configure_stream=lambda stream: None, codec="libx264"):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, width=images[0].shape[1], height=images[0].shape[0])
        configure_stream(stream)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def get_quadrant_colors(image):
    height, width = image.shape[:2]
    return image[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


@pytest.mark.parametrize("value", range(1, 9))
def test_exif_orientations_match_pillow(value):
    image = Image.fromarray(IMAGE)
    image.getexif()[0x0112] = value
    expected = np.array(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(apply_orientation(IMAGE, ORIENTATION_BY_EXIF_VALUE[value]), expected)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    """FFmpeg rotates counterclockwise, and then mirrors."""
    path = write_video(
        tmp_path / "a.mp4", configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, is_mirrored)
    )
    expected = np.rot90(QUADRANT_COLORS, quarter_turns)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_allclose(get_quadrant_colors(next(iter(Video(path))).image), expected, atol=12)


def test_pixels_are_made_square_before_rotation(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    video = Video(write_video(tmp_path / "a.mp4", configure_stream=configure_stream))
    assert video.read_frame_geometry()[0] == (32, 96)
    assert next(video.read_lazy_frames()).read_yuv(48).shape == (72, 16)


def test_ten_bit_video_gives_the_same_colors(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", configure_stream=lambda stream: setattr(stream.codec_context, "pix_fmt", "yuv420p10le")
    )
    np.testing.assert_allclose(get_quadrant_colors(next(iter(Video(path))).image), QUADRANT_COLORS, atol=12)


def test_written_video_is_tagged_and_encoded_as_bt709(tmp_path):
    with open_video_writer(tmp_path / "a.mp4", Fraction(10)) as write_frame:
        write_frame(Frame(IMAGE, 0))
    with av.open(tmp_path / "a.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1, 1, 1, 1)
    assert frame.to_ndarray()[8, 16] == pytest.approx(16 + 219 * 0.2126, abs=3)  # the luma of pure red
    image = next(iter(Video(tmp_path / "a.mp4"))).image
    np.testing.assert_allclose(get_quadrant_colors(image), QUADRANT_COLORS, atol=6)


def test_untagged_hd_frame_keeps_its_yuv_values(rng):
    planes = rng.integers(16, 236, (1080, 1280), dtype=np.uint8)
    frame = av.VideoFrame.from_ndarray(planes.copy(), format="yuv420p")
    np.testing.assert_array_equal(convert_frame_to_yuv(frame, 1, 1920), planes)


@pytest.mark.parametrize("max_long_side_px", [1300, 650, 333])
def test_resized_planes_agree_with_swscale(rng, max_long_side_px):
    image = cv2.resize(rng.integers(256, size=(6, 10, 3), dtype=np.uint8), (1300, 722))
    frame = av.VideoFrame.from_ndarray(image).reformat(format="yuv420p", dst_colorspace="itu709")  # with padded rows
    planes = convert_frame_to_yuv(frame, 1, max_long_side_px)
    expected = frame.reformat(planes.shape[1], planes.shape[0] * 2 // 3).to_ndarray()
    np.testing.assert_allclose(planes, expected.astype(int), atol=4)


def test_yuv_frames_round_trip_through_the_writer(tmp_path):
    frame = next(Video(write_video(tmp_path / "a.mp4")).read_lazy_frames())
    with open_video_writer(tmp_path / "b.mp4", Fraction(10)) as write_frame:
        write_frame(Frame(frame.read_yuv(64), 0))
    image = next(iter(Video(tmp_path / "b.mp4"))).image
    np.testing.assert_allclose(get_quadrant_colors(image), QUADRANT_COLORS, atol=12)


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("avi", "mpeg4"), ("avi", "libx264")])
def test_truncation_raises_after_the_readable_frames(tmp_path, rng, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", rng.integers(256, size=(30, 48, 64, 3), dtype=np.uint8), codec=codec)
    assert len(list(Video(path))) == 30
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = []
    with pytest.raises(InputError, match=rf"a\.{suffix}"):
        frames.extend(Video(path))
    assert len(frames) > 5


def test_missing_mp4_index_is_named(tmp_path):
    content = write_video(tmp_path / "a.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(content[: content.index(b"moov") - 4])
    with pytest.raises(InputError, match=r"a\.mp4: the MP4 index"):
        Video(tmp_path / "a.mp4")
