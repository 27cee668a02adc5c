from pathlib import Path

import matplotlib
import numpy as np
import pytest

from shipdet.visualization import text
from shipdet.visualization.boxes import draw_caption


def test_render_text_uses_fallback_font_for_unsupported_script(monkeypatch):
    font_path = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")  # covers the Georgian script
    monkeypatch.setattr(text, "FALLBACK_FONTS", ["absent.ttc", str(font_path)])
    first_image, second_image = (text.render_text(word, (255, 221, 0), 1.7) for word in ("ნავი", "გემი"))
    assert first_image.max(axis=(0, 1)).tolist() == [255, 221, 0]
    assert not np.array_equal(first_image, second_image)


@pytest.mark.parametrize(("size", "x", "y"), [((40, 200), -50, -50), ((40, 200), 900, 900), ((9, 20), 5, 5)])
def test_caption_is_clamped_to_image(size, x, y):
    image = np.full((*size, 3), 90, np.uint8)
    draw_caption(image, "tug \udcff\n渔船 0.93", x, y)
    assert image.min() == 0
    assert image.max() > 200
