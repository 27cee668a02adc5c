import av
import numpy as np
import pytest

from shipdet.geometry.boxes import to_corners
from shipdet.visualization.yuv import YuvCanvas

RED = (255, 61, 61)


def convert_to_rgb(frame):
    video_frame = av.VideoFrame.from_ndarray(frame, format="yuv420p")
    return video_frame.to_ndarray(format="rgb24", src_colorspace="ITU709").astype(int)


@pytest.mark.parametrize("box_count", [1, 100])
def test_outline_has_its_color_and_position_after_decoding(box_count):
    frame = np.full((135, 160), 128, np.uint8)
    corners = to_corners(np.array([[81.0, 51, 60, 20, 0]] * box_count)) + np.array([0, 0.4])
    YuvCanvas(frame).draw_outlines(corners, [RED] * box_count, ["7"] * box_count)
    rgb = convert_to_rgb(frame)
    assert rgb[61, 80] == pytest.approx(RED, abs=45)
    assert rgb[51, 80] == pytest.approx([130] * 3, abs=3)
    assert rgb[30:40, 50:56].min() < 20  # the caption's background


@pytest.mark.parametrize("position", [(-50, -50), (500, 500)])
def test_oversized_caption_is_clamped_to_the_frame(position):
    frame = np.full((15, 22), 128, np.uint8)
    YuvCanvas(frame).draw_caption("ID 1234  12.5 x 3.5 m", *position, RED)
    assert np.median(frame[:10]) < 60
