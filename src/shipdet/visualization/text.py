"""Text rendering, in any script that an installed font covers."""

from contextlib import suppress
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shipdet.geometry.boxes import Array

Color = tuple[int, int, int]

# OpenCV's built-in font covers only European scripts. These fonts come with Windows, macOS and Linux desktops.
FALLBACK_FONTS = ("msyh.ttc", "Hiragino Sans GB.ttc", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc")
MAX_OPENCV_CHARACTER = "\u052f"
MAX_TEXT_LENGTH = 300


@cache
def _load_fallback_font(size: int) -> ImageFont.FreeTypeFont | None:
    for name in FALLBACK_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return None


@lru_cache(1024)  # a video repeats its captions in every frame
def render_text(text: str, color: Color, scale: float) -> Array:
    """Render `text` as one line on black, (height, width, 3). The array is cached, so callers must not modify it."""
    # A file name may not be valid Unicode.
    text = " ".join(text[:MAX_TEXT_LENGTH].encode(errors="replace").decode().splitlines())
    if max(text, default="") > MAX_OPENCV_CHARACTER and (font := _load_fallback_font(round(13 * scale))):
        pil_image = Image.new("RGB", (round(font.getlength(text)), sum(font.getmetrics())))
        ImageDraw.Draw(pil_image).text((0, 0), text, color, font)
        return np.asarray(pil_image)
    (width, height), baseline_px = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * scale, 1)
    background = np.zeros((height + baseline_px + 1, width + 1, 3), np.uint8)
    return cv2.putText(background, text, (0, height), cv2.FONT_HERSHEY_SIMPLEX, 0.4 * scale, color, 1, cv2.LINE_AA)
