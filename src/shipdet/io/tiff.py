"""Reads the pages of TIFF files with their stored bands and sample type."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shipdet.errors import wrap_read_errors
from shipdet.geometry.boxes import Array, Size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in both byte orders
MAX_PIXELS = 178_956_970  # Pillow's limit, which applies to the other formats
MAX_PAGE_BYTES = 2**32
MAX_PAGES = 1000


def is_tiff(path: Path) -> bool:
    """Return whether the file at `path` has a TIFF signature, whatever its suffix."""
    with wrap_read_errors(path), path.open("rb") as file:
        return file.read(4) in SIGNATURES


@contextmanager
def _open_pages(path: Path) -> Iterator[list[Any]]:
    """Yield the `tifffile.TiffPage`s of a file, without its masks and reduced-resolution copies."""
    import tifffile  # slow to import

    with wrap_read_errors(path):
        try:
            with tifffile.TiffFile(path) as file:
                pages = [page.aspage() for page in islice(file.pages, MAX_PAGES + 1)]
                if len(pages) > MAX_PAGES:
                    raise ValueError(f"more than the limit of {MAX_PAGES} pages")
                file.filehandle.seek(file.pages.next_page_offset or 0)
                if any(file.filehandle.read(file.tiff.offsetsize)):
                    raise ValueError(f"the image is damaged or cut short after page {len(pages)}")
                pages = [page for page in pages if not page.is_mask and not page.is_reduced] or pages[:1]
                for page in pages:
                    if not 0 < page.imagewidth * page.imagelength <= MAX_PIXELS or page.nbytes > MAX_PAGE_BYTES:
                        limit = f"1 to {MAX_PIXELS:,} pixels and {MAX_PAGE_BYTES // 2**30} GiB"
                        raise ValueError(f"its shape {page.shape} is outside the limit of {limit}")
                yield pages
        except (RuntimeError, LookupError, TypeError, ArithmeticError, struct.error) as error:  # codecs and tags
            raise ValueError(f"the image is damaged or cut short ({error})") from error


def _get_orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))


def count_pages(path: Path) -> int:
    """Return the number of full-resolution pages."""
    with _open_pages(path) as pages:
        return len(pages)


def read_geometry(path: Path) -> tuple[Size, int]:
    """Return the first page's stored (width, height) and its EXIF orientation."""
    with _open_pages(path) as pages:
        return (pages[0].imagewidth, pages[0].imagelength), _get_orientation(pages[0])


def read_page(path: Path, page_index: int) -> tuple[Array, int]:
    """Return a page's bands (height, width, n) and its EXIF orientation. Palettes and other colors become RGB."""
    with _open_pages(path) as pages:
        page = pages[page_index]
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        if max(offset + byte_count for offset, byte_count in segments) > page.parent.filehandle.size:
            raise ValueError("the image is damaged or cut short")
        planes = page.asarray(squeeze=False)[:, 0]  # (separate bands, height, width, interleaved bands)
        bands = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        if bands.dtype.kind == "c":
            bands = np.abs(bands)
        elif page.bitspersample < 8 and page.photometric.name != "PALETTE":
            bands = (bands * (255 / (2**page.bitspersample - 1))).round().astype(np.uint8)
        return _convert_colors(bands, page), _get_orientation(page)


def _convert_colors(bands: Array, page: Any) -> Array:
    match getattr(page.photometric, "name", page.photometric):
        case "RGB" | "MINISBLACK":
            return bands
        case "MINISWHITE":
            return ~bands
        case "PALETTE":
            return page.colormap.T[bands[..., 0]]
        case "YCBCR" if page.compression.name in ("JPEG", "OJPEG"):  # the JPEG decoder has converted the colors
            return bands
        case "YCBCR" | "SEPARATED" as name if bands.dtype == np.uint8:
            mode, band_count = ("YCbCr", 3) if name == "YCBCR" else ("CMYK", 4)
            image = Image.frombytes(mode, (page.imagewidth, page.imagelength), bands[..., :band_count].tobytes())
            return np.array(image.convert("RGB"))
        case name:
            raise ValueError(f"the color space {name} is not supported. Save the image as RGB.")
