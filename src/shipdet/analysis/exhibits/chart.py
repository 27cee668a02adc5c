"""Charts and image grids for an HTML page, a notebook or a manuscript."""

import base64
import html
import io
import logging
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from PIL import Image

from shipdet.geometry.boxes import Array
from shipdet.utils.files import write_atomically

logger = logging.getLogger(__name__)

FIGURE_WIDTH_INCHES = 7.0  # the width of a two-column journal page
DPI = 300
# Without dates, the same runs give identical files.
REPRODUCIBLE_METADATA: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
# The Okabe-Ito colorblind-safe palette, with a darker yellow.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c7b00"]
MARKERS = "osD^vPX"
FALLBACK_FONTS = ("Noto Sans CJK", "Source Han Sans", "WenQuanYi", "Microsoft YaHei", "PingFang", "Arial Unicode")


@cache
def _get_rc_params() -> dict[Any, Any]:
    fonts = sorted({font.name for font in fontManager.ttflist if font.name.startswith(FALLBACK_FONTS)})
    return {
        "font.family": ["DejaVu Sans", *fonts],
        "font.size": 8,
        "axes.titlesize": 8,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.linewidth": 1.2,
        "lines.markersize": 4,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers reject Type 3 fonts
        "svg.fonttype": "none",
        "svg.hashsalt": "shipdet",
        "text.parse_math": False,  # names may contain dollar signs
        "text.usetex": False,
    }


@cache
def _warn_missing_glyphs() -> None:
    logger.warning(
        "No installed font has every letter of the names, so the PDF and PNG charts lack some. For Chinese, install "
        "Noto Sans CJK, and empty matplotlib's cache directory."
    )


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color and marker of series `index`, which are the same in every chart."""
    return {"color": PALETTE[index % len(PALETTE)], "marker": MARKERS[index % len(MARKERS)]}


def add_subplots(figure: Figure, count: int, column_count: int, row_height_inches: float) -> list[Axes]:
    """Add `count` subplots to `figure`, in rows of at most `column_count`, and resize it to fit."""
    column_count = min(column_count, count)
    row_count = math.ceil(count / column_count)
    figure.set_size_inches(FIGURE_WIDTH_INCHES, row_count * row_height_inches + 0.4)
    grid = figure.add_gridspec(row_count, column_count)
    return [figure.add_subplot(grid[index]) for index in range(count)]


def add_legend(figure: Figure, names: Iterable[str]) -> None:
    """Add a legend below the subplots. Entry `i` of `names` has the style `get_line_style(i)`."""
    labels = list(names)
    column_count = int(np.clip(100 // (max(map(len, labels)) + 8), 1, len(labels)))
    figure.set_figheight(figure.get_figheight() + 0.18 * math.ceil(len(labels) / column_count))
    handles = [Line2D([], [], **get_line_style(index)) for index in range(len(labels))]
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)


def _render_html(title: str, note: str, file_format: str, content: bytes) -> str:
    source = f"data:image/{file_format};base64,{base64.b64encode(content).decode()}"
    title = html.escape(title)
    image = f'<img alt="{title}" style="width: 100%; max-width: 960px" src="{source}">'
    return f'<h3>{title}</h3>\n{image}\n<p class="quiet">{html.escape(note)}</p>'


def _write_bytes(path: Path, content: bytes) -> Path:
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)
    return path


@dataclass
class Chart:
    """A matplotlib figure that `draw` populates on first access."""

    name: str  # file name stem
    title: str
    note: str
    draw: Callable[[Figure], None]
    status: str = ""  # warning label, drawn on the chart so that every saved file includes it
    has_missing_glyphs: bool = field(default=False, init=False)  # set by `render`

    @cached_property
    def figure(self) -> Figure:
        with matplotlib.rc_context(_get_rc_params()):
            figure = Figure(layout="constrained")
            self.draw(figure)
            if self.status:
                figure.suptitle(self.status, x=0.99, ha="right", color="#b00020", fontsize=8)
        return figure

    def encode_figure(self, file_format: str, dpi: int = DPI) -> bytes:
        """Return the chart encoded as `file_format`: "png", "pdf" or "svg"."""
        buffer = io.BytesIO()
        with matplotlib.rc_context(_get_rc_params()), warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            self.figure.savefig(buffer, format=file_format, dpi=dpi, metadata=REPRODUCIBLE_METADATA.get(file_format))
            self.figure.set_layout_engine("none")  # layout is as slow as drawing and is needed only once
        if any("missing from" in str(warning.message) for warning in caught_warnings):
            self.has_missing_glyphs = True
            _warn_missing_glyphs()
        return buffer.getvalue()

    @cached_property
    def png(self) -> bytes:
        return self.encode_figure("png")

    def _repr_html_(self) -> str:
        png = self.png
        if self.has_missing_glyphs:  # the browser's fonts may have the glyphs
            return _render_html(self.title, self.note, "svg+xml", self.encode_figure("svg"))
        return _render_html(self.title, self.note, "png", png)

    def save(self, directory: str | Path) -> list[Path]:
        """Write the PNG and PDF files to `directory` and return their paths."""
        files = {"png": self.png, "pdf": self.encode_figure("pdf")}
        return [
            _write_bytes(Path(directory, f"{self.name}.{file_format}"), content)
            for file_format, content in files.items()
        ]


@dataclass(frozen=True)
class ImageGrid:
    """A grid of images from the data set."""

    name: str
    title: str
    note: str
    image: Array

    @cached_property
    def jpeg(self) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(self.image).save(buffer, "jpeg", quality=90, subsampling=0)  # preserves thin lines' color
        return buffer.getvalue()

    def _repr_html_(self) -> str:
        return _render_html(self.title, self.note, "jpeg", self.jpeg)

    def save(self, directory: str | Path) -> list[Path]:
        """Write the JPEG file to `directory` and return its path in a list."""
        return [_write_bytes(Path(directory, f"{self.name}.jpg"), self.jpeg)]
