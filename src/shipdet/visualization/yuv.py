"""Drawing on I420 frames in limited-range BT.709, which spares a video the conversion to RGB and back."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from shipdet.geometry.boxes import Array
from shipdet.visualization.boxes import MAX_ANTIALIASED_OUTLINES, REFERENCE_SIDE_PX, SUBPIXEL_BITS
from shipdet.visualization.text import Color, render_text

# ITU-R BT.709. Rows: Y, Cb and Cr.
_LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])
_COLOR_MATRIX = np.array([_LUMA_WEIGHTS, ((0, 0, 1) - _LUMA_WEIGHTS) / 1.8556, ((1, 0, 0) - _LUMA_WEIGHTS) / 1.5748])
RGB_TO_YUV = _COLOR_MATRIX * np.array([[219], [224], [224]]) / 255
YUV_OFFSETS = np.array([16, 128, 128])
SUBSAMPLING_FACTORS = (1, 2, 2)  # of the three planes


class YuvCanvas:
    """Draws in place on a contiguous I420 `frame` (height * 3 / 2, width). Colors are RGB."""

    def __init__(self, frame: Array) -> None:
        self.width = frame.shape[1]
        self.height = frame.shape[0] * 2 // 3
        self._luma = frame[: self.height]
        self._chroma = frame[self.height :].reshape(2, self.height // 2, self.width // 2)
        self._drawing_scale = max(max(self.width, self.height) / REFERENCE_SIDE_PX, 1)

    def draw_outlines(self, outlines: Array, colors: Sequence[Color], captions: Sequence[str]) -> None:
        """Draw `outlines` (n, 4, 2), with each caption at its outline's top corner."""
        rows_by_color = defaultdict(list)
        for row, color in enumerate(colors):
            rows_by_color[color].append(row)
        is_sparse = len(outlines) <= MAX_ANTIALIASED_OUTLINES
        line_type = cv2.LINE_AA if is_sparse else cv2.LINE_8
        for color, rows in rows_by_color.items():
            values = _convert_to_yuv(np.array(color)).tolist()
            for plane, value, factor in zip((self._luma, *self._chroma), values, SUBSAMPLING_FACTORS, strict=True):
                points = np.rint((outlines[rows] / factor - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
                # OpenCV fills a polygon for each thick line, which is several times slower.
                thickness = max(round(self._drawing_scale / factor), 1) if is_sparse else 1
                cv2.polylines(plane, list(points), True, (value,), thickness, line_type, SUBPIXEL_BITS)
        top_corners = outlines[np.arange(len(outlines)), outlines[..., 1].argmin(axis=1)].astype(int)
        for (x, y), color, caption in zip(top_corners.tolist(), colors, captions, strict=True):
            self.draw_caption(caption, x, y, color)

    def draw_caption(self, text: str, x: int, y: int, color: Color) -> None:
        """Draw `text` on a black background with its bottom left corner at (`x`, `y`), clamped to the frame."""
        luma, chroma = _render_caption(text, color, self._drawing_scale, self.width, self.height)
        height, width = luma.shape
        left = min(max(x, 0), self.width - width) & ~1
        top = min(max(y - height, 0), self.height - height) & ~1
        self._luma[top : top + height, left : left + width] = luma
        self._chroma[:, top // 2 : (top + height) // 2, left // 2 : (left + width) // 2] = chroma


def _convert_to_yuv(rgb: Array) -> Array:
    return np.rint(rgb @ RGB_TO_YUV.T + YUV_OFFSETS).astype(np.uint8)


@lru_cache(4096)  # a video repeats its captions in every frame
def _render_caption(text: str, color: Color, scale: float, max_width: int, max_height: int) -> tuple[Array, Array]:
    """Return the luma (height, width) and chroma (2, height / 2, width / 2) of a caption."""
    rgb = render_text(text, color, scale)[:max_height, :max_width]
    yuv = _convert_to_yuv(np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)]))
    chroma = cv2.resize(yuv, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)[..., 1:]
    return yuv[..., 0].copy(), chroma.transpose(2, 0, 1).copy()
