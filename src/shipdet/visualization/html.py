"""Renders self-contained HTML pages. Template values are HTML-escaped."""

import base64
import math
from pathlib import Path
from typing import Any

import jinja2

from shipdet.utils.files import write_text

TEMPLATE_FILTERS: dict[str, Any] = {
    "base64": lambda content: base64.b64encode(content).decode(),
    "figure": lambda value, decimals=1: f"{value:.{decimals}f}" if math.isfinite(value) else "",
    "rgb": lambda color: "rgb({},{},{})".format(*color),
}


def write_html_page(path: Path, template: Path, **values: Any) -> None:
    """Render the Jinja `template` with `values`, and write the result to `path` atomically."""
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(template.parent), autoescape=True)
    environment.filters.update(TEMPLATE_FILTERS)
    html = environment.get_template(template.name).render(values)
    write_text(path, html.encode(errors="replace").decode())  # a file name may not be valid Unicode
